"""Collect what the operator tries, and tell a new attempt from a repeated one."""

import re
import time
from collections.abc import Hashable

from msgspec.structs import replace

from shardctl.gateway.dry_run.report import Finding

_MAX_FIELDS = 1000
_WORD_WITH_DIGIT = re.compile(r"[a-z0-9]*[0-9][a-z0-9]*")


def name_pattern(name: str) -> str:
    """A name without the parts that an operator may make up for each attempt: its last word, and those with digits."""
    return _WORD_WITH_DIGIT.sub("", name.rpartition("-")[0])


class FindingList:
    """One entry for each verb and object."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[tuple[str, ...], str], Finding] = {}

    def add(self, finding: Finding, applier: str = "") -> None:
        """`applier` is the field manager of a write that a later one may take back."""
        key = finding.key, applier
        self._by_key[key] = _merged(self._by_key.get(key), finding)

    def discard(self, finding: Finding, applier: str = "") -> None:
        self._by_key.pop((finding.key, applier), None)

    def sorted(self) -> list[Finding]:
        found: dict[tuple[str, ...], Finding] = {}
        for finding in self._by_key.values():
            found[finding.key] = _merged(found.get(finding.key), finding)
        return [found[key] for key in sorted(found)]


def _merged(earlier: Finding | None, later: Finding) -> Finding:
    fields = {field.path: field for field in (*(earlier.fields if earlier else ()), *later.fields)}
    return replace(later, fields=tuple(fields.values())[:_MAX_FIELDS])


class Findings:
    def __init__(self) -> None:
        self.changes, self.refusals, self.withheld = FindingList(), FindingList(), FindingList()
        self.held_back, self.heartbeats = FindingList(), FindingList()
        self.failures = FindingList()  # requests that the API server could not serve, until a retry succeeds
        self.new_at = time.monotonic()  # when the operator last tried something new
        self._tried: set[Hashable] = set()

    def tried(self, *what: Hashable) -> None:
        if what not in self._tried:
            self._tried.add(what)
            self.new_at = time.monotonic()

    def refused(self, finding: Finding, status: int) -> None:
        self.tried("refused", finding.verb, finding.kind, finding.namespace, name_pattern(finding.name))
        (self.failures if status in (0, 429) or status >= 500 else self.refusals).add(finding)
