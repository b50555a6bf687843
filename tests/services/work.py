"""Counts work, for tests of how a cost grows. Time would depend on the machine."""

import sys


def calls_in(work):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count
