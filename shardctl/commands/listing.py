"""An operator's primary objects as a command has listed them, and the shard that each is assigned to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from shardctl.health.operator_state import LONG_AGO
from shardctl.model.assign import Verdict, judge
from shardctl.model.conditions import read_timestamp
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import GroupKind, Kind, StoredObject
from shardctl.model.shard import Shard


@dataclass
class Listing:
    objects: list[StoredObject] = field(default_factory=list)
    seen: dict[Kind, Namespaces] = field(default_factory=dict)  # where each kind could be listed
    refusals: list[str] = field(default_factory=list)  # a sentence for each list that was forbidden
    missing: list[GroupKind] = field(default_factory=list)  # kinds that the cluster does not serve

    @property
    def gaps(self) -> list[str]:
        """What the listing leaves out, in sentences."""
        return [*self.refusals, *(f"The cluster has no kind {kind}. Install its CRD." for kind in self.missing)]


def verdicts(objects: Iterable[StoredObject], shards: Iterable[Shard]) -> Iterator[tuple[StoredObject, Verdict]]:
    """`judge` for many objects. Label selectors are evaluated once for all objects with the same relevant labels."""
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
    """When the object was last written, not counting writes to a subresource such as its status."""
    entries = obj.to_dict()["metadata"].get("managedFields") or ()
    times = [entry.get("time") for entry in entries if not entry.get("subresource")]
    times += [obj.meta.creation_timestamp, obj.meta.deletion_timestamp]
    return max(filter(None, map(read_timestamp, times)), default=LONG_AGO)
