"""What a dry run has found. This is also the format of `-o json`."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from shardctl.gateway.dry_run.differences import Field

WARNING = "A dry run cannot hold back what the operator does outside the cluster."


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    verb: str
    kind: str
    namespace: str = ""
    name: str = ""  # a name that the API server would generate ends with *
    subresource: str = ""
    fields: tuple[Field, ...] = ()
    message: str = ""

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind, self.namespace, self.name, self.subresource, self.verb


class Report(msgspec.Struct, rename="camel"):
    warning: str = WARNING
    shard: str = ""
    scope: str = ""
    objects: int = 0  # in the share
    changes: list[Finding] = []
    refusals: list[Finding] = []
    withheld: list[Finding] = []  # deletes that a real gateway would not send
    held_back: list[Finding] = []  # updates that a real gateway would send as dry runs, for want of the cluster duties
    heartbeats: list[Finding] = []  # updates that only set a time to the present
    errors: list[str] = []  # why the run cannot be trusted to have found everything

    @property
    def status(self) -> int:
        return int(bool(self.changes or self.refusals or self.errors))

    def texts(self) -> Iterator[str]:
        """Every value and message, as any of them may quote a Secret."""
        for finding in (*self.changes, *self.refusals, *self.heartbeats):
            yield finding.message
            yield from (str(value) for field in finding.fields for value in (field.before, field.after))

    def redacted(self, redact: Callable[[str], str]) -> "Report":
        def value(given: object) -> object:
            if given in (None, "", [], {}) or isinstance(given, bool):
                return given
            return given if (text := redact(str(given))) == str(given) else text

        def finding(one: Finding) -> Finding:
            fields = tuple(replace(each, before=value(each.before), after=value(each.after)) for each in one.fields)
            return replace(one, fields=fields, message=one.message and redact(one.message))

        lists = {name: list(map(finding, getattr(self, name))) for name in ("changes", "refusals", "heartbeats")}
        return replace(self, **lists)
