"""Waiting for something that another process does."""

import time

# Generous, since only a failing test waits this long.
TIMEOUT = 40
POLL_PERIOD = 0.02


def wait_until(condition, what, *, timeout=TIMEOUT, explain=str):
    """Return the first truthy `condition()`, or fail, naming `what` and adding `explain()`."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        # Read first, so that a stall of this process still ends with one more look.
        overdue = time.monotonic() > deadline
        if result := condition():
            return result
        if overdue:
            raise AssertionError(f"Waited {timeout} s in vain for {what}.\n{explain()}")
        time.sleep(POLL_PERIOD)
