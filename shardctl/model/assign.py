"""Assign an object to a partition. Instances, the coordinator and the CLI all use these functions.

The two hashes are part of the stored format: a change to either would move objects on an upgrade.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from shardctl.model.fields import Term
from shardctl.model.labels import Requirement
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import StoredObject
from shardctl.model.shard import HashBy, Partition, Shard


class Miss(Enum):
    KIND = "the shard does not list the kind"
    NAMESPACE = "the namespace is not one of the shard's"
    CLUSTER_SCOPED = "a shard that is limited to namespaces needs a label selector to take a cluster-scoped object"
    SAMPLE = "the object is not in the shard's percent"


Mismatch = Miss | Requirement | Term


def mismatch(obj: StoredObject, shard: Shard) -> Mismatch | None:
    """The first part of the shard's scope that the object fails."""
    selector = shard.selectors.get(obj.kind.group_kind)
    if selector is None:
        return Miss.KIND
    if obj.meta.namespace:
        if obj.meta.namespace not in shard.namespaces:
            return Miss.NAMESPACE
    elif shard.namespaces != EVERYWHERE and not selector:
        return Miss.CLUSTER_SCOPED
    if unmet := selector.unmet(obj.meta.labels) or shard.scope.fields.unmet(obj):
        return unmet
    if shard.percent < 100 and not _sampled(shard, _hash_key(obj, shard)):
        return Miss.SAMPLE
    return None


def rank(shard: Shard) -> tuple[int, str, str]:
    """Orders shards so that the one which wins an object comes first."""
    return -shard.priority, shard.created, shard.name


@dataclass(frozen=True, slots=True)
class Verdict:
    assigned: Partition | None
    overlap: tuple[str, ...] = ()  # the shards that match at the winner's priority, and lose
    unmanaged: str | None = None  # the winner, if it is unmanaged. The object is then assigned to no partition

    @property
    def winner(self) -> str | None:
        return self.assigned.shard if self.assigned else self.unmanaged


def judge(obj: StoredObject, shards: Iterable[Shard]) -> Verdict:
    """Assign an object among the shards of one operator, and name the shards that tie with the winner."""
    matching = sorted((shard for shard in shards if mismatch(obj, shard) is None), key=rank)
    if not matching:
        return Verdict(None)
    winner, *others = matching
    tied = tuple(shard.name for shard in others if contend(winner, shard))
    if winner.unmanaged:
        return Verdict(None, tied, winner.name)
    return Verdict(_partition(winner, _hash_key(obj, winner)), tied)


def contend(one: Shard, other: Shard) -> bool:
    """Whether an object that both shards match counts as an overlap. Two unmanaged shards never overlap."""
    return one.priority == other.priority and not (one.unmanaged and other.unmanaged)


def assign(obj: StoredObject, shards: Iterable[Shard]) -> Partition | None:
    return judge(obj, shards).assigned


def partition_of_namespace(shard: Shard, namespace: str) -> Partition | None:
    """The partition of a shard with `hashBy: Namespace` that a namespace falls in.

    None if the namespace is outside the shard's scope or its percent. Selectors and other shards play no part.
    """
    if shard.hash_by is not HashBy.NAMESPACE:
        raise ValueError(f"{shard.object_name} hashes by name, so a namespace falls in no one partition.")
    taken = not shard.unmanaged and namespace in shard.namespaces and _sampled(shard, namespace)
    return _partition(shard, namespace) if taken else None


def _hash_key(obj: StoredObject, shard: Shard) -> str:
    # A cluster-scoped object is always hashed by its name, so a Namespace is in the same partition as its contents.
    return (obj.meta.namespace or obj.meta.name) if shard.hash_by is HashBy.NAMESPACE else obj.path


def _sampled(shard: Shard, key: str) -> bool:
    return _hash(f"{shard.name}:{key}") % 100 < shard.percent


def _partition(shard: Shard, key: str) -> Partition:
    return Partition(shard.name, _jump(_hash(key), shard.partitions) if shard.partitions > 1 else 0)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def _jump(key: int, buckets: int) -> int:
    """Jump consistent hash: a new bucket takes keys from the others, and no key moves between old ones."""
    bucket, following = 0, 0
    while following < buckets:
        bucket = following
        key = (key * 2862933555777941757 + 1) % 2**64
        following = ((bucket + 1) << 31) // ((key >> 33) + 1)
    return bucket
