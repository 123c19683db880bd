"""Waiting on conditions."""

import time

PATIENCE_SECONDS = 60


def eventually(condition, seconds=PATIENCE_SECONDS, every=0.1):
    """Returns the condition's first true value. A failed assertion inside it counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            value = condition()
            assert value, f"still {value!r} after {seconds} s"
            return value
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(every)


def becomes(read, expected, seconds=PATIENCE_SECONDS):
    def check():
        assert read() == expected
        return True

    eventually(check, seconds)
