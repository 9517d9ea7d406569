"""All that an instance asks of whatever does the work, and all that it offers in return."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from shardctl.instance.caches import PartitionCaches
from shardctl.instance.failures import Failures
from shardctl.instance.owned import OwnedObject, OwnedObjects
from shardctl.instance.state import InstanceState
from shardctl.instance.trigger import ObjectKey, Trigger
from shardctl.kube.cache import CacheGroup
from shardctl.kube.store import Change
from shardctl.model.health_report import Backlog, LongRun
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import HeldLease


@dataclass(frozen=True)
class HeldPartition:
    state: InstanceState
    me: Partition
    lease: HeldLease
    cache_group: CacheGroup  # its tasks end with the Lease. Its `on_health` has the partition reviewed
    caches: PartitionCaches
    owned: OwnedObjects
    failures: Failures
    reconsider: Callable[[ObjectKey, Trigger], None]  # sends an object, or a candidate, through the gate
    draining: Callable[[], bool]


class Workload(Protocol):
    """It serves one partition, for one spell of its Lease. It makes every write through an object's `writes`."""

    def review(self) -> Iterable[str]:
        """The Shard, a watch or the Lease has changed. Return what the API server refuses the workload."""

    def delays(self) -> tuple[list[LongRun], Backlog | None]:
        """The work that has run for long, and that which has waited for long."""

    def admits(self, candidate: StoredObject) -> bool:
        """Whether it may be claimed yet. After a no, the workload must `reconsider` it."""

    def finalizers(self, candidate: StoredObject) -> list[str] | None:
        """What its finalizers should become in the write that claims it."""

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        """What that write should add to its annotations."""

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        """Do what is due for an object that is being served. With no `change`, it has just begun to be.

        A change to one that is `STOPPING` comes here too, and must start no work.
        """

    async def finish(self, owned: OwnedObject) -> None:
        """Wait until the work under way on an object that is `STOPPING` has ended by itself."""

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str | None:
        """Cancel all work on the object, wait for it, and tidy up by the `deadline`, a monotonic time.

        Return the marker: what the next owner should be told of the object's children.
        """

    def close(self) -> None:
        """The spell is over."""


OpenWorkload = Callable[[HeldPartition], Workload]
