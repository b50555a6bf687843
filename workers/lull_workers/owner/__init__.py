"""The sources that notice the owner. A source yields a time, and never what was typed."""

# Input is reported at once, and then no faster than this, which hides the rhythm of typing.
PACE_S = 0.25
