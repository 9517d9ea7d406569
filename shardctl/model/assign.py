"""Which partition an object is due to. Instances, the coordinator and the CLI all ask here.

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
from shardctl.model.shard import Partition, Shard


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
    if shard.percent < 100 and _hash(f"{shard.name}:{obj.path}") % 100 >= shard.percent:
        return Miss.SAMPLE
    return None


def rank(shard: Shard) -> tuple[int, str, str]:
    """Orders shards so that the one which wins an object comes first."""
    return -shard.priority, shard.created, shard.name


@dataclass(frozen=True, slots=True)
class Verdict:
    due: Partition | None
    overlap: tuple[str, ...] = ()  # the shards that match at the winner's priority, and lose


def judge(obj: StoredObject, shards: Iterable[Shard]) -> Verdict:
    """Assign an object among the shards of one operator, and name those that tie for it."""
    matching = sorted((shard for shard in shards if mismatch(obj, shard) is None), key=rank)
    if not matching:
        return Verdict(None)
    winner, *others = matching
    due = Partition(winner.name, _jump(_hash(obj.path), winner.partitions) if winner.partitions > 1 else 0)
    return Verdict(due, tuple(shard.name for shard in others if shard.priority == winner.priority))


def assign(obj: StoredObject, shards: Iterable[Shard]) -> Partition | None:
    return judge(obj, shards).due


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
