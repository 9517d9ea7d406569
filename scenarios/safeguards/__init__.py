"""Mutation tests. Each row names a line of source that keeps a guarantee, and a test that must fail without it."""

from typing import NamedTuple


class Safeguard(NamedTuple):
    failure: str  # a sentence that says what goes wrong without the safeguard
    file: str
    text: str  # the safeguard, which must occur exactly once in the file
    without: str  # what replaces `text` to remove the safeguard
    test: str  # a test file, a space, and part of the test's name
