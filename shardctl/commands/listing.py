"""An operator's primary objects as a command has listed them, and the shard that each is assigned to."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from shardctl.model.assign import Verdict, judge, owners_among, primary_owner_of
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import Shard


@dataclass
class Listing:
    objects: list[StoredObject] = field(default_factory=list)
    seen: dict[Kind, Namespaces] = field(default_factory=dict)  # where each kind could be listed
    refusals: list[str] = field(default_factory=list)  # a sentence for each list that was forbidden
    missing: list[GroupKind] = field(default_factory=list)  # kinds that the cluster does not serve
    other_kinds: set[str] = field(default_factory=set)  # the names of the cluster's kinds, if references were read

    @property
    def gaps(self) -> list[str]:
        """What the listing leaves out, in sentences."""
        return [*self.refusals, *(f"The cluster has no kind {kind}. Install its CRD." for kind in self.missing)]


def verdicts(objects: Collection[StoredObject], shards: Iterable[Shard]) -> Iterator[tuple[StoredObject, Verdict]]:
    """`judge` for many objects, whose owners must be among them.

    Label selectors are evaluated once for all objects with the same relevant labels.
    """
    shards, find_owner = list(shards), owners_among(objects)
    keys = list({each.key for shard in shards for own in shard.selectors.values() for each in own.requirements})
    selecting: dict[object, list[Shard]] = {}
    for obj in objects:
        labels = obj.meta.labels
        if (alike := (obj.kind, *map(labels.get, keys))) not in selecting:
            kind = obj.kind.group_kind
            selecting[alike] = [each for each in shards if kind in each.kinds and each.selectors[kind].matches(labels)]
        yield obj, judge(obj, shards if primary_owner_of(obj, shards) else selecting[alike], find_owner)
