"""The lines of source that keep each promise, and the test that must fail without each."""

from typing import NamedTuple


class Safeguard(NamedTuple):
    against: str
    file: str
    text: str
    without: str
    test: str  # a file, and words of the test's name
