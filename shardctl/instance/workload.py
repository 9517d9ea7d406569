"""The interface between an instance and whatever works on its objects: Python hooks, or a program behind a gateway."""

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
    """Serves one partition while its Lease is held. Every write for an object must use that object's `writes`."""

    def review(self, namespaces: Namespaces) -> None:
        """Called when the Shard, a watch or the Lease changes. The partition may hold objects in `namespaces`."""

    def delays(self) -> tuple[list[LongRun], Backlog | None]:
        """Return the hooks that have been running for long, and the backlog if work has been waiting for long."""

    def admits(self, candidate: StoredObject) -> bool:
        """Whether the object may be claimed yet. If not, the workload must call `reconsider` for it later."""

    def finalizers(self, candidate: StoredObject) -> list[str] | None:
        """The finalizers to set in the write that claims the object. None leaves them as they are."""

    def annotations(self, candidate: StoredObject) -> dict[str, str]:
        """The annotations to add in the write that claims the object."""

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        """Handle a change to an object. With no `change`, the object has just become `SERVING`.

        This is also called for an object that is `STOPPING`, and must then start no work.
        """

    async def finish(self, owned: OwnedObject) -> None:
        """Wait for the running work on a `STOPPING` object to end, without cancelling it."""

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> str | None:
        """Cancel all work on the object, wait for it, and clean up by the `deadline`, a monotonic time.

        Return the value of the release marker, which tells the next owner about the object's children.
        """

    def close(self) -> None:
        """Called when this instance stops holding the partition's Lease."""


OpenWorkload = Callable[[HeldPartition], Workload]


class Strategy:
    """Chooses which Leases to take, ask for and give up. Hooks are cheap to move, so by default it takes all it can."""

    # Written when a Lease is taken. This removes the record of a gateway that held it before.
    annotations: ClassVar[Annotations] = {GATEWAY: None}

    def __init__(self, leases: Leases) -> None:
        self._leases = leases

    def to_take(self, free: list[str], *, listed: bool) -> list[str]:
        """Choose among the Leases that we do not hold. `listed` says that each Lease's initial list has ended."""
        return free

    def to_ask_for(self, held: list[Lease]) -> list[Lease]:
        """Choose which Leases to ask their holders for. `held` has all of the shard's Leases."""
        lease = lease_to_ask_for(self._leases.identity, held)
        return [lease] if lease else []

    def may_yield(self, partition: Partition) -> bool:
        """Whether to start draining a partition whose Lease another process has asked for."""
        return True
