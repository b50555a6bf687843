"""The sources that notice the owner. A source yields a time, and never what was typed."""
