"""What `check -f` reports of a set of manifests."""

import itertools
from collections.abc import Iterable

import msgspec

from shardctl.commands.manifests import Manifests
from shardctl.commands.overlap import Overlap, OverlapWitness, overlaps
from shardctl.model.errors import BadInput
from shardctl.model.suggestions import did_you_mean

MAX_OVERLAPS = 100


class Pair(msgspec.Struct):
    shards: list[str]
    places: list[str]
    priority: int
    witness: OverlapWitness


class Proof(msgspec.Struct):
    shards: int
    overlaps: list[Pair]
    truncated: bool


def prove(manifests: Manifests, cluster_scoped: Iterable[str]) -> Proof:
    """A kind is namespaced unless it is named here, or its CRD is among the manifests and says otherwise."""
    namespaced = dict(manifests.namespaced)
    kinds = {kind for shard in manifests.shards.values() for kind in shard.kinds}
    for typed in cluster_scoped:
        meant = [kind for kind in kinds if typed.strip().lower() in (kind.kind.lower(), str(kind).lower())]
        if not meant:
            remedy = did_you_mean(typed, (kind.kind for kind in kinds)) or " Spell it as spec.kinds does."
            raise BadInput(f"No Shard lists the kind {typed!r:.100}.{remedy}")
        namespaced |= dict.fromkeys(meant, False)

    def pair(found: Overlap) -> Pair:
        names = [found.first.object_name, found.second.object_name]
        return Pair(names, [manifests.places[name] for name in names], found.first.priority, found.witness)

    found = overlaps(manifests.shards.values(), lambda kind: namespaced.get(kind, True))
    pairs = [pair(each) for each in itertools.islice(found, MAX_OVERLAPS + 1)]
    return Proof(len(manifests.shards), pairs[:MAX_OVERLAPS], len(pairs) > MAX_OVERLAPS)
