"""One operator as a command finds it in a cluster, with what the caller's rights kept from view."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from shardctl.health.problems import Absence, Survey
from shardctl.model.assign import Verdict, judge
from shardctl.model.conditions import read_timestamp
from shardctl.model.failure_event import FailureEvent
from shardctl.model.lease import Lease, primary_kinds
from shardctl.model.names import marks
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import GroupKind, Kind, Meta, StoredObject
from shardctl.model.shard import Partition, Shard

_LONG_AGO = datetime.min.replace(tzinfo=UTC)
# Stands in for a Lease that may not be read, so that its shard is not reported dead on no evidence.
_UNREAD = Lease("", "", "", "its instance", 0, 0, None, {})


@dataclass
class Roster:
    """An operator's Shards and Leases."""

    operator: str
    now: datetime  # by the API server's clock
    coordinator: bool | None = None  # whether one is running, if that could be seen
    shards: dict[str, Shard] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # Shards that cannot be read, and why
    leases: dict[Partition, Lease] = field(default_factory=dict)  # held or not
    live: set[Partition] = field(default_factory=set)  # those whose holder is alive
    unread: set[Partition] = field(default_factory=set)
    edited: datetime = _LONG_AGO  # the last write to one of the Shards
    conditions: dict[str, dict[str, str]] = field(default_factory=dict)  # each Shard's messages, by type
    events: dict[str, FailureEvent] = field(default_factory=dict)  # by their objects' uids, as far as they were read
    events_unread: set[str] = field(default_factory=set)  # namespaces
    metadata: dict[str, Meta] = field(default_factory=dict)  # of each Shard
    missing: dict[str, Absence] = field(default_factory=dict)  # namespaces, as far as they were looked for

    @property
    def kinds(self) -> list[GroupKind]:
        return sorted(primary_kinds(self.shards.values(), self.leases.values()))

    @property
    def names(self) -> set[str]:
        """Every shard that there is a trace of."""
        return {*self.shards, *self.broken, *(partition.shard for partition in self.leases)}

    def survey(self) -> Survey:
        live = dict.fromkeys(self.unread, _UNREAD)
        live |= {partition: lease for partition, lease in self.leases.items() if partition in self.live}
        lapsed = {partition: lease for partition, lease in self.leases.items() if partition not in live}
        return Survey(self.operator, self.shards, live, lapsed, self.missing)

    def condition(self, shard: str, type: str) -> str:
        """The message of a Shard's condition. With no coordinator it is out of date, and counts for nothing."""
        return "" if self.coordinator is False else self.conditions.get(shard, {}).get(type, "")

    def instances(self, shard: Shard) -> list[str] | None:
        """The holders of a shard's Leases. None if those may not be read."""
        return self.survey().instances(shard.name) if self.unread.isdisjoint(shard.all_partitions) else None

    def claim(self, obj: StoredObject) -> str | None:
        return obj.meta.labels.get(marks(self.operator).claim)

    def holder(self, obj: StoredObject) -> Partition | None:
        return Partition.parse(self.claim(obj) or "")

    def holding_shard(self, obj: StoredObject) -> str | None:
        holder = self.holder(obj)
        return holder.shard if holder else None


@dataclass
class Listing:
    """An operator's primary objects."""

    objects: list[StoredObject] = field(default_factory=list)
    seen: dict[Kind, Namespaces] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    missing: list[GroupKind] = field(default_factory=list)  # kinds that the cluster does not serve

    @property
    def gaps(self) -> list[str]:
        return [*self.refusals, *(f"The cluster has no kind {kind}. Install its CRD." for kind in self.missing)]


def verdicts(objects: Iterable[StoredObject], shards: Iterable[Shard]) -> Iterator[tuple[StoredObject, Verdict]]:
    """Judge many objects. Those with the same labels share the work of ruling shards out."""
    shards = list(shards)
    keys = list({each.key for shard in shards for own in shard.selectors.values() for each in own.requirements})
    selecting: dict[object, list[Shard]] = {}
    for obj in objects:
        labels = obj.meta.labels
        if (alike := (obj.kind, *map(labels.get, keys))) not in selecting:
            kind = obj.kind.group_kind
            selecting[alike] = [each for each in shards if kind in each.kinds and each.selectors[kind].matches(labels)]
        yield obj, judge(obj, selecting[alike])


def last_edit(obj: StoredObject) -> datetime:
    """When the object was last written, its status aside."""
    entries = obj.outline()["metadata"].get("managedFields") or ()
    times = [entry.get("time") for entry in entries if not entry.get("subresource")]
    times += [obj.meta.creation_timestamp, obj.meta.deletion_timestamp]
    return max(filter(None, map(read_timestamp, times)), default=_LONG_AGO)
