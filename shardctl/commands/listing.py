"""An operator's primary objects as a command has listed them, and the shard that each is assigned to."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from shardctl.model.assign import ShardIndex, Verdict, judge, owners_among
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
    """`judge` for many objects, whose owners must be among them."""
    index, find_owner = ShardIndex(shards), owners_among(objects)
    return ((obj, judge(obj, index, find_owner)) for obj in objects)
