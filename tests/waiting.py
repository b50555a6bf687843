import time


def wait_until(look, timeout_s=30):
    """The first true result of `look`. Tests wait on conditions, never for a fixed time."""
    deadline = time.monotonic() + timeout_s
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {timeout_s} s"
        time.sleep(0.02)
    return found
