"""Waits for what another thread or process brings about."""

import time


def eventually(check, what="a condition", seconds=60):
    """Returns the first result of `check` that is true."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain for {what}"
        time.sleep(0.05)
    return result
