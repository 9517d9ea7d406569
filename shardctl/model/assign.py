"""Assign an object to a partition. Instances, the coordinator and the CLI all use these functions.

The two hashes are part of the stored format: a change to either would move objects on an upgrade.
"""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import NamedTuple

from shardctl.model.fields import Term
from shardctl.model.labels import Requirement
from shardctl.model.names import keys_of
from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces
from shardctl.model.objects import GroupKind, StoredObject
from shardctl.model.shard import HashBy, Partition, Shard

_MAX_INDEXED = 4096


class Miss(Enum):
    KIND = "the shard does not list the kind"
    NAMESPACE = "the namespace is not one of the shard's"
    CLUSTER_SCOPED = "a shard that is limited to namespaces needs a label selector to take a cluster-scoped object"
    SAMPLE = "the object is not in the shard's percent"


Mismatch = Miss | Requirement | Term


def mismatch(obj: StoredObject, shard: Shard) -> Mismatch | None:
    """The first part of the shard's scope that the object fails."""
    if miss := _out_of_bounds(obj, shard):
        return miss
    if unmet := shard.selectors[obj.kind.group_kind].unmet(obj.meta.labels) or shard.scope.fields.unmet(obj):
        return unmet
    if shard.percent < 100 and not _sampled(shard, _hash_key(obj, shard)):
        return Miss.SAMPLE
    return None


def _out_of_bounds(obj: StoredObject, shard: Shard) -> Miss | None:
    """Why the shard's instances do not watch for the object at all. They may have no permission to."""
    selector = shard.selectors.get(obj.kind.group_kind)
    if selector is None:
        return Miss.KIND
    if obj.meta.namespace:
        return None if obj.meta.namespace in shard.namespaces else Miss.NAMESPACE
    return Miss.CLUSTER_SCOPED if shard.namespaces != EVERYWHERE and not selector else None


class ShardIndex(list[Shard]):
    """Shards that are not changed again, with an index that spares `judge` from trying each of them on each object."""

    def __init__(self, shards: Iterable[Shard] = ()) -> None:
        super().__init__(shards)
        selectors = (selector for shard in self for selector in shard.selectors.values())
        self._keys = {each.key for selector in selectors for each in selector.requirements}
        # The positions of the shards whose label selector, or whose namespaces, an object passes.
        self._by_labels = lru_cache(_MAX_INDEXED)(partial(_selecting, list(self)))
        self._by_namespace = lru_cache(_MAX_INDEXED)(partial(_covering, list(self)))

    def that_may_match(self, obj: StoredObject) -> list[Shard]:
        labels = obj.meta.labels
        relevant = frozenset([(key, labels[key]) for key in self._keys.intersection(labels)])
        return [
            self[at] for at in self._by_labels(obj.kind.group_kind, relevant) & self._by_namespace(obj.meta.namespace)
        ]


def _selecting(shards: list[Shard], kind: GroupKind, labels: frozenset[tuple[str, str]]) -> set[int]:
    given = dict(labels)
    return {at for at, shard in enumerate(shards) if kind in shard.kinds and shard.selectors[kind].matches(given)}


def _covering(shards: list[Shard], namespace: str) -> set[int]:
    return {at for at, shard in enumerate(shards) if not namespace or namespace in shard.namespaces}


def rank(shard: Shard) -> tuple[int, str, str]:
    """Orders shards so that the one which wins an object comes first."""
    return -shard.priority, shard.created, shard.name


@dataclass(frozen=True, slots=True)
class Verdict:
    assigned: Partition | None
    overlap: tuple[str, ...] = ()  # the shards that match at the winner's priority, and lose
    unmanaged: str | None = None  # the winner, if it is unmanaged. The object is then assigned to no partition
    follows: StoredObject | None = None  # the object's owner, if the object goes where that owner goes
    root: StoredObject | None = None  # for a follower: the owner at the top, which follows no other
    depth: int = 0  # how many owners there are from the object up to its root
    keeps_claim: bool = False  # the object, or its root, stays where it is claimed because its owner is gone

    @property
    def winner(self) -> str | None:
        return self.assigned.shard if self.assigned else self.unmanaged


class OwnerRef(NamedTuple):
    kind: GroupKind
    namespace: str  # the follower's. The owner is in that namespace, or is cluster-scoped
    name: str
    uid: str

    def names(self, obj: StoredObject) -> bool:
        same = obj.meta.uid == self.uid and obj.meta.name == self.name and obj.kind.group_kind == self.kind
        return same and obj.meta.namespace in ("", self.namespace)


FindOwner = Callable[[OwnerRef], StoredObject | None]  # None means that the owner is gone


def no_owners(ref: OwnerRef) -> None:
    return None


def owners_among(objects: Iterable[StoredObject]) -> FindOwner:
    by_uid = {obj.meta.uid: obj for obj in objects}
    return lambda ref: owner if (owner := by_uid.get(ref.uid)) and ref.names(owner) else None


def controller_of(obj: StoredObject) -> OwnerRef | None:
    for ref in obj.meta.owner_references:
        if ref.controller:
            return OwnerRef(GroupKind.of(ref.api_version, ref.kind), obj.meta.namespace, ref.name, ref.uid)
    return None


def primary_owner_of(obj: StoredObject, shards: Iterable[Shard]) -> OwnerRef | None:
    """The object's controller, if a shard lists both its kind and the object's."""
    ref = controller_of(obj)
    return ref if ref and any(ref.kind in each.kinds and obj.kind.group_kind in each.kinds for each in shards) else None


def judge(obj: StoredObject, shards: Iterable[Shard], find_owner: FindOwner = no_owners) -> Verdict:
    """Assign an object among the shards of one operator. One that another primary object controls follows it."""
    if not obj.meta.owner_references:
        return judge_by_scope(obj, shards)
    shards = shards if isinstance(shards, list) else list(shards)
    chain, positions, kept = [obj], {obj.meta.uid: 0}, None
    while ref := primary_owner_of(chain[-1], shards):
        if (owner := find_owner(ref)) is None:
            kept = _keeping_claim(chain[-1], shards)
            break
        if ref.uid in positions:  # each member of a cycle goes by its own labels
            del chain[positions[ref.uid] + 1 :]
            break
        positions[ref.uid] = len(chain)
        chain.append(owner)
    owner = chain.pop()
    verdict = kept or judge_by_scope(owner, shards)
    for follower in reversed(chain):
        if _can_follow(follower, owner, verdict, shards):
            root = verdict.root or owner
            verdict = Verdict(
                verdict.assigned, (), verdict.unmanaged, owner, root, verdict.depth + 1, verdict.keeps_claim
            )
        else:
            verdict = judge_by_scope(follower, shards)
        owner = follower
    return verdict


def _can_follow(obj: StoredObject, owner: StoredObject, owners_verdict: Verdict, shards: list[Shard]) -> bool:
    """An owner that no shard selects takes its followers along, so that they never are served without it."""
    if owners_verdict.winner is None:
        return any(_is_primary(owner, shard) for shard in shards)
    return any(shard.name == owners_verdict.winner and _can_serve(obj, shard) for shard in shards)


def _keeping_claim(obj: StoredObject, shards: list[Shard]) -> Verdict | None:
    """An object whose owner is gone is about to be deleted. Its own labels may match no shard to finalize it."""
    for shard in shards:
        claim = Partition.parse(obj.meta.labels.get(keys_of(shard.operator).claim, ""))
        if claim and claim.shard == shard.name and claim in shard.all_partitions and _can_serve(obj, shard):
            return Verdict(claim, keeps_claim=True)
    return None


def _is_primary(obj: StoredObject, shard: Shard) -> bool:
    """A kind's own selector says which objects of that kind the operator reconciles at all."""
    own = shard.kinds.get(obj.kind.group_kind)
    return own is not None and own.matches(obj.meta.labels)


def _can_serve(obj: StoredObject, shard: Shard) -> bool:
    return _is_primary(obj, shard) and _out_of_bounds(obj, shard) is None


def judge_by_scope(obj: StoredObject, shards: Iterable[Shard]) -> Verdict:
    """Assign an object by its own labels, fields and name, and name the shards that tie with the winner."""
    shards = shards.that_may_match(obj) if isinstance(shards, ShardIndex) else shards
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


def assign(obj: StoredObject, shards: Iterable[Shard], find_owner: FindOwner = no_owners) -> Partition | None:
    return judge(obj, shards, find_owner).assigned


def controller_uid(obj: StoredObject | None) -> str | None:
    return ref.uid if obj and (ref := controller_of(obj)) else None


def may_reassign(old: StoredObject | None, new: StoredObject | None, shards: Iterable[Shard]) -> bool:
    """Whether a change to an object can affect where it, or one that follows it, is assigned."""
    if old is None or new is None or old.meta.uid != new.meta.uid:
        return True
    edited = old.meta.labels != new.meta.labels or old.meta.owner_references != new.meta.owner_references
    return edited or any(shard.scope.fields for shard in shards)


def won_whole_by_others(me: Shard, shards: Iterable[Shard], kinds: Iterable[GroupKind]) -> frozenset[str]:
    """The namespaces in which shards that outrank `me` win every object of these kinds."""
    won: list[set[str]] = []
    rivals = [shard for shard in shards if rank(shard) < rank(me) and not shard.scope.fields]
    for kind in me.kinds.keys() & set(kinds):
        won.append(
            {
                name
                for shard in rivals
                if isinstance(shard.namespaces, SomeNamespaces)
                and kind in shard.kinds
                and me.selectors[kind].implies(shard.selectors[kind])
                for name in shard.namespaces.names
                if shard.percent == 100 or (shard.hash_by is HashBy.NAMESPACE and _sampled(shard, name))
            }
        )
    return frozenset(set.intersection(*won) if won else ())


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
