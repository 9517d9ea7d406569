"""What a Shard's conditions know, and a command cannot see for itself."""

import re
from collections.abc import Iterator

from shardctl.commands.roster import Roster
from shardctl.health.problems import THE_NAMESPACE, Absence, Cause, Problem
from shardctl.health.reports import namespace_in
from shardctl.model.shard import Shard

# A condition has one line for each case. Those that start with this or THE_NAMESPACE take the coordinator to find.
COORDINATOR_CANNOT = "The coordinator cannot"

_FROM_LEASES = (
    Cause.NO_LIVE_INSTANCE,
    Cause.FORBIDDEN,
    Cause.WATCH_FAILING,
    Cause.BACKLOG,
    Cause.HOOK_STUCK,
    Cause.OPERATOR_DOWN,
    Cause.DELETE_WITHHELD,
)
_FROM_OBJECTS = (Cause.UNOWNED, Cause.OVERLAP, Cause.HANDOVER_STUCK, Cause.DELETION_BLOCKED, Cause.TOO_DEEP)
ABOUT_OBJECTS = (Cause.HOOK_FAILING, Cause.NOT_ACCEPTED)
_REMEDY = "The coordinator reports this, in the Shard's conditions."


def from_conditions(roster: Roster, shard: Shard, namespace: str | None) -> Iterator[Problem]:
    """The problems in a Shard's conditions. With a `namespace`, those of other namespaces are left out."""
    unread = not roster.unread.isdisjoint(shard.all_partitions)
    for cause in (*_FROM_LEASES, *ABOUT_OBJECTS, Cause.MISSING_NAMESPACE):
        for line in roster.condition(shard.name, cause).splitlines():
            on_unread_lease = unread and cause is not Cause.MISSING_NAMESPACE
            news = on_unread_lease or line.startswith((COORDINATOR_CANNOT, THE_NAMESPACE))
            if news and (namespace is None or _concerns(line, namespace)):
                yield Problem(cause, shard.name, line, _REMEDY)


def about_unseen_objects(roster: Roster, shard: Shard) -> Iterator[Problem]:
    """The conditions about objects, for a caller who may not list all of the shard's objects."""
    for cause in _FROM_OBJECTS:
        if message := roster.condition(shard.name, cause):
            yield Problem(cause, shard.name, message, _REMEDY)


def reported_absence(roster: Roster, namespace: str) -> Absence | None:
    """What the coordinator says of a namespace, for a caller who may not read namespaces."""
    for shard in roster.shards:
        message = roster.condition(shard, Cause.MISSING_NAMESPACE)
        for absence in Absence:
            if f"{THE_NAMESPACE} {namespace} of shard {shard} {absence}." in message:
                return absence
    return None


def _concerns(line: str, namespace: str) -> bool:
    if line.startswith(THE_NAMESPACE):
        return line.startswith(f"{THE_NAMESPACE} {namespace} ")
    if only := re.search(r"^[^.,]* [A-Z]\w* ([a-z0-9-]+)/", line):  # a line about one object
        return only[1] == namespace
    others = line.partition(" The same goes for ")[2].partition(". ")[0]
    return namespace_in(line) in (None, namespace) or namespace in others.split(", ") or others.endswith(" more")
