"""The work that side_by_side.py gives to Lull and to its peers."""
