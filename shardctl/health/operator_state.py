"""One operator's Shards and Leases at one moment. The coordinator and the commands both find problems in this."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from shardctl.model.gateway import Record
from shardctl.model.health_report import HealthReport
from shardctl.model.lease import UNKNOWN_HOLDER, Lease, is_coordinator_or_command, primary_kinds
from shardctl.model.names import keys_of
from shardctl.model.objects import GroupKind, Meta, StoredObject
from shardctl.model.progress import LONG_AGO
from shardctl.model.shard import Partition, Shard

# Stands in for a Lease that the user may not read, so that its shard is not reported dead without evidence.
_UNREADABLE_LEASE = Lease("", "", "", "its instance", 0, 0, None, {})


class NamespaceState(StrEnum):
    """Why a namespace counts as missing. Each value completes the sentence "The namespace ..."."""

    TERMINATING = "is being deleted"
    GONE = "does not exist"

    @classmethod
    def of(cls, namespace: StoredObject | None) -> "NamespaceState | None":
        """None for a namespace that exists and is not being deleted."""
        if namespace is None:
            return cls.GONE
        return cls.TERMINATING if namespace.meta.deletion_timestamp else None


@dataclass(frozen=True)
class OperatorState:
    operator: str
    shards: Mapping[str, Shard] = field(default_factory=dict)
    invalid_shards: Mapping[str, str] = field(default_factory=dict)  # the error of each Shard that cannot be parsed
    leases: Mapping[Partition, Lease] = field(default_factory=dict)  # including free and expired ones
    live: Set[Partition] = frozenset()  # the partitions whose Lease has a live holder
    missing_namespaces: Mapping[str, NamespaceState] = field(default_factory=dict)  # of those that were checked

    # Only the commands set the rest. They read the cluster once, with a user's permissions.
    unreadable: Set[Partition] = frozenset()  # the partitions whose Lease the user may not read
    coordinator: bool | None = None  # whether one is running. None if the user may not read its Lease
    # Each Shard's condition messages, by type. Empty if no coordinator is running, because they are then out of date.
    conditions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    shard_metadata: Mapping[str, Meta] = field(default_factory=dict)
    shards_edited_at: datetime = LONG_AGO
    read_at: datetime = LONG_AGO  # by the API server's clock

    @cached_property
    def live_leases(self) -> dict[Partition, Lease]:
        live = {partition: lease for partition, lease in self.leases.items() if partition in self.live}
        return dict.fromkeys(self.unreadable, _UNREADABLE_LEASE) | live

    @cached_property
    def health_reports(self) -> dict[Partition, HealthReport]:
        return {partition: lease.health_report for partition, lease in self.live_leases.items()}

    @cached_property
    def contested(self) -> dict[str, dict[str, str]]:
        """For each object that a gateway's operator keeps writing against someone else: each such holder's shard."""
        found: dict[str, dict[str, str]] = {}
        for partition, lease in self.live_leases.items():
            for name in lease.gateway_problems.contested:
                found.setdefault(name, {})[lease.holder] = partition.shard
        return found

    @cached_property
    def shards_with_duties(self) -> list[str]:
        """A shard keeps the cluster duties while its pod is replaced, so a free Lease counts too."""
        firsts = ((name, self.leases.get(Partition(name, 0))) for name in sorted(self.shards))
        return [name for name, lease in firsts if lease and (lease.gateway_record or Record()).duties]

    @cached_property
    def too_deep(self) -> frozenset[str]:
        """The objects that instances report as nested too deeply. A metadata-only list cannot show that."""
        return frozenset(name for lease in self.live_leases.values() for name in lease.too_deep)

    @property
    def kinds(self) -> list[GroupKind]:
        return sorted(primary_kinds(self.shards.values(), self.leases.values()))

    @property
    def shard_names(self) -> set[str]:
        """Every shard that has a Shard, valid or not, or a Lease."""
        return {*self.shards, *self.invalid_shards, *(partition.shard for partition in self.leases)}

    def is_served(self, partition: Partition) -> bool:
        """Whether an instance holds the partition's Lease or, for an external shard, the coordinator does."""
        lease, shard = self.live_leases.get(partition), self.shards.get(partition.shard)
        if lease is None or lease.holder == UNKNOWN_HOLDER:
            return False
        return not is_coordinator_or_command(lease.holder) or (shard is not None and shard.drain_seconds is not None)

    def holder_watches(self, partition: Partition, obj: StoredObject) -> bool:
        """Whether the holder watches the object's kind and namespace. If not, only the coordinator can release it."""
        if not self.is_served(partition):
            return False
        scope = self.live_leases[partition].watch_scope
        return scope is None or scope.covers(obj.kind.group_kind, obj.meta.namespace)

    def instances(self, shard: str) -> list[str]:
        """The identities of the live instances that hold the shard's Leases."""
        return sorted(self._instances.get(shard, ()))

    @cached_property
    def _instances(self) -> dict[str, set[str]]:
        by_shard: dict[str, set[str]] = {}
        for partition, lease in self.live_leases.items():
            if not is_coordinator_or_command(lease.holder):
                by_shard.setdefault(partition.shard, set()).add(lease.holder)
        return by_shard

    def has_gateway(self, shard: str) -> bool:
        return shard in self._gateway_shards

    @property
    def may_split_references(self) -> bool:
        return any(map(self.sees_only_its_own, self.shards))

    def sees_only_its_own(self, shard: str) -> bool:
        """Whether the shard's operator cannot read other shards' objects. Only one that runs hooks can.

        A shard that has never had an instance is taken to be like the others.
        """
        if self.has_gateway(shard) or (shard in self.shards and self.shards[shard].drain_seconds is not None):
            return True
        return shard not in self._hook_shards and (not self._hook_shards or bool(self._gateway_shards))

    @cached_property
    def _gateway_shards(self) -> set[str]:
        return {each.shard for each, lease in self.leases.items() if lease.gateway_record is not None}

    @cached_property
    def _hook_shards(self) -> set[str]:
        served = {each.shard for each, lease in self.leases.items() if lease.watch_scope is not None}
        return served - self._gateway_shards

    def can_read_leases(self, shard: Shard) -> bool:
        return self.unreadable.isdisjoint(shard.all_partitions)

    def condition(self, shard: str, type: str) -> str:
        """The message of a Shard's condition, or "" if it has no such condition."""
        return self.conditions.get(shard, {}).get(type, "")

    def claim(self, obj: StoredObject) -> str | None:
        """The value of the object's claim label."""
        return obj.meta.labels.get(keys_of(self.operator).claim)

    def claimed_by(self, obj: StoredObject) -> Partition | None:
        return Partition.parse(self.claim(obj) or "")

    def claiming_shard(self, obj: StoredObject) -> str | None:
        partition = self.claimed_by(obj)
        return partition.shard if partition else None
