"""Wait on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], timeout: float = 60, what: str = "") -> T:
    """Return the first true value of `condition`. A missing key or index counts as "not yet"."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while True:
        began = time.monotonic()
        try:
            if result := condition():
                return result
            last: object = result
        except LookupError as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what or 'a condition'}. It was last {last!r}.")
        # A slow condition, such as one that runs a command, would otherwise take CPU time from what it waits for.
        time.sleep(pause + min(2 * (time.monotonic() - began), 1))
        pause = min(pause * 1.5, 0.1)
