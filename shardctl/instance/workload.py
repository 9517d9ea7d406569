"""What an instance asks of a workload, which is whatever does the work: Python hooks, or a program behind a gateway."""

from collections.abc import Callable
from typing import ClassVar, Protocol

from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Trigger
from shardctl.kube.store import Change
from shardctl.model.health_report import Backlog, LongRun
from shardctl.model.lease import GATEWAY, Lease, lease_to_ask_for
from shardctl.model.namespaces import Namespaces
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import Annotations
from shardctl.ownership.leases import Leases


class Workload(Protocol):
    """It serves one partition while its Lease is held, and makes every write through an object's `writes`."""

    def review(self, namespaces: Namespaces) -> None:
        """The Shard, a watch or the Lease has changed. The partition may now hold objects in these namespaces."""

    def delays(self) -> tuple[list[LongRun], Backlog | None]:
        """The work that has run for long, and the work that has waited for long."""

    def admits(self, candidate: StoredObject) -> bool:
        """Whether the object may be claimed yet. If not, the workload must call `reconsider` for it later."""

    def finalizers(self, candidate: StoredObject) -> list[str] | None:
        """What the object's finalizers should become in the write that claims it."""

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        """The annotations to add in the write that claims the object."""

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        """Act on a change to an object. With no `change`, the object has just become `SERVING`.

        A change to an object that is `STOPPING` comes here too, and must start no work.
        """

    async def finish(self, owned: OwnedObject) -> None:
        """Wait until the work under way on an object that is `STOPPING` has ended by itself."""

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str | None:
        """Cancel all work on the object, wait for it, and clean up by the `deadline`, a monotonic time.

        Return the marker, which tells the next owner about the object's children.
        """

    def close(self) -> None:
        """Called when this instance stops holding the partition's Lease."""


OpenWorkload = Callable[[HeldPartition], Workload]


class Strategy:
    """Hooks move from replica to replica at little cost, so by default an instance takes whatever it can."""

    annotations: ClassVar[Annotations] = {GATEWAY: None}  # written as a Lease is taken

    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    def to_take(self, free: list[str], *, listed: bool) -> list[str]:
        """Choose among the Leases that are not held here. `listed` says that the watches on them have all begun."""
        return free

    def to_ask_for(self, held: list[Lease]) -> list[Lease]:
        """Choose among all the shard's Leases, each of which has a live holder."""
        lease = lease_to_ask_for(self._leases.identity, held)
        return [lease] if lease else []

    def may_yield(self, partition: Partition) -> bool:
        """Whether a partition that another process has asked for may begin to drain."""
        return True
