"""The partitions that the gateway holds, and those that the operator still believes it has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardctl.instance.owned import OwnedObject
from shardctl.instance.state import InstanceState
from shardctl.instance.trigger import Slot
from shardctl.instance.workload import HeldPartition
from shardctl.kube.writes import Writes
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.labels import Selector
from shardctl.model.lease import is_caretaker, lease_name, parse_lease_name
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.ownership.leases import Leases


@dataclass(eq=False)
class Holding:
    """One spell of one partition."""

    partition: HeldPartition
    served: set[OwnedObject] = field(default_factory=set)
    _writes: dict[str, Writes] = field(default_factory=dict)

    @property
    def open(self) -> bool:
        """Whether a write may start under its Lease. In a drain, that ends with the last object's work."""
        return self.partition.lease.good and (bool(self.served) or not self.partition.draining())

    def writes(self, namespace: str) -> Writes:
        if namespace not in self._writes:
            self._writes[namespace] = self.partition.lease.writes.part(self._check)
        return self._writes[namespace]

    def _check(self) -> None:
        if not self.open:
            raise LeaseLost(f"This gateway no longer holds {self.partition.me}, so it writes nothing for it.")


class Share:
    """A partition that is no longer held is `missing` until it is back, or is seen with another holder.

    Meanwhile the operator is told neither that it has those objects nor that they have gone.
    """

    def __init__(
        self, state: InstanceState, leases: Leases, noted: dict[str, str], note: Callable[[dict[str, str]], None]
    ) -> None:
        """`noted` is what `note` was last given before a restart: the names of Leases, and who held each."""
        self.state = state
        self.held: dict[Partition, Holding] = {}
        self.missing: dict[Partition, str] = {}
        self._leases = leases
        self.identity = leases.identity
        self._note = note
        for name, holder in noted.items():
            if (found := parse_lease_name(name)) and (found[0], found[1].shard) == (state.operator, state.shard_name):
                self.missing[found[1]] = holder

    @property
    def claims(self) -> frozenset[str]:
        """The claims whose objects the operator is shown."""
        return frozenset(map(str, (*self.held, *self.missing)))

    @property
    def selector(self) -> str:
        """Selects the objects with those claims, or nothing."""
        key, claims = self.state.marks.claim, sorted(self.claims)
        return str(Selector.equal(key, *claims)) if claims else f"{key},!{key}"

    def add(self, partition: HeldPartition) -> Holding:
        self.missing.pop(partition.me, None)
        holding = self.held[partition.me] = Holding(partition)
        self.review()
        return holding

    def remove(self, partition: Partition) -> None:
        del self.held[partition]
        self.missing[partition] = self.identity

    def review(self) -> None:
        shard = self.state.shard
        for partition, last in list(self.missing.items()):
            holder = self.holder(partition)
            elsewhere = holder not in ("", last, self.identity) and not is_caretaker(holder)
            if elsewhere or shard is None or partition.number >= shard.partitions:
                del self.missing[partition]
        holders = self.missing | dict.fromkeys(self.held, self.identity)
        self._note({lease_name(self.state.operator, partition): holder for partition, holder in holders.items()})

    def holder(self, partition: Partition) -> str:
        sighting = self._leases.sightings.get(lease_name(self.state.operator, partition))
        return sighting.lease.holder if sighting else ""

    def require_whole(self) -> None:
        if self.missing:
            names = ", ".join(map(str, sorted(self.missing)))
            raise ApiError(503, "ServiceUnavailable", f"The gateway is waiting to hold {names} again. Try again soon.")

    def find(self, slot: Slot) -> tuple[Holding, OwnedObject] | None:
        """The object, if writes on its behalf are open."""
        for holding in self.held.values():
            if (owned := holding.partition.owned.get(slot)) and owned.phase.may_write:
                return holding, owned
        return None

    def objects(self) -> Iterator[tuple[Partition, OwnedObject]]:
        """The objects on whose behalf the operator may write."""
        for partition, holding in self.held.items():
            yield from ((partition, owned) for owned in holding.served if owned.phase.may_write)

    def occupied(self) -> set[str]:
        """The namespaces with an object in any phase."""
        return {name for holding in self.held.values() for _, name in holding.partition.owned.places if name}

    def due(self, obj: StoredObject) -> Partition | None:
        return assign(obj, self.state.shards)
