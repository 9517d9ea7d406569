"""The objects that this gateway has claimed, beside those that its operator process is shown."""

import contextlib
import time
from collections.abc import Callable, Iterator

from shardctl.gateway.cursors import WatchCursors
from shardctl.gateway.health import OperatorHealth
from shardctl.gateway.namespaces import VisibleNamespaces
from shardctl.gateway.phases import Phase
from shardctl.gateway.view import ProcessStart, View
from shardctl.instance.owned import OwnedObject
from shardctl.instance.state import InstanceState
from shardctl.instance.trigger import ObjectKey
from shardctl.instance.workload import HeldPartition
from shardctl.model import phases
from shardctl.model.assign import assign
from shardctl.model.errors import ApiError
from shardctl.model.gateway import Record
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.tasks import Wakers


class HeldPartitions:
    """The state that the gateway's parts have in common. Only `Lifecycle` changes `phase` or replaces `view`."""

    def __init__(self, state: InstanceState, start: ProcessStart, compete: Callable[[], None]) -> None:
        """`compete` has the instance look at its Leases and partitions again."""
        self.compete = compete
        self.state = state
        self.start = start
        self.phase = Phase.STARTING
        self.view = View()
        self.changes = Wakers()
        self.record = Record()
        self.health = OperatorHealth()
        self.cursors = WatchCursors()
        self.namespaces = VisibleNamespaces(state, self.record, self.changes)
        self.held: dict[Partition, HeldPartition] = {}
        self.served: dict[Partition, set[OwnedObject]] = {}
        self.taken = time.monotonic()  # when a partition was last taken
        self.progressed = self.taken  # that, or when an older object was last claimed
        self.lost_by: float | None = None  # once a Lease is lost: when the process must have ended
        self.was_down = False  # the operator was down when it last had a share

    @property
    def kept(self) -> list[Partition]:
        """The partitions that are held and that no other replica has asked for."""
        return [me for me, held in self.held.items() if held.lease.good and not held.lease.asked_by]

    @property
    def leads(self) -> bool:
        """Whether the process's cache can be trusted to have its share. Until then every object counts as hidden."""
        return self.view.acting and not self.view.unknown

    def notice_operator(self) -> None:
        """The operator has asked for its leader lock or for a primary kind. A leader must show more: its watches."""
        absent = not self.health.present
        if not (self.leads and self.held):
            self.health.seen()
        if absent and self.health.present:
            self.compete()

    def forget_history(self) -> None:
        """The cluster may have gone back in time, so every watch lists again."""
        self.cursors.history += 1
        self.changes.wake()

    def wanted(self) -> Iterator[OwnedObject]:
        """The objects that a process which started now would be shown."""
        blind = self.namespaces.blind
        for me in self.kept:
            for owned in self.served[me]:
                # An object that has been dropped stays here until a read has shown whether it was deleted.
                stays = owned.phase is not phases.Phase.STOPPING and owned.obj.meta.uid in self.view.objects
                if owned.slot.namespace not in blind and (stays or self.due(owned.obj) == me):
                    yield owned

    def difference(self) -> set[object]:
        """What separates the view from the share. It is empty while the process can stay."""
        view = self.view
        uids = {owned.obj.meta.uid for owned in self.wanted()} - view.deleted.keys()
        found: set[object] = {*(uids ^ view.objects.keys()) - view.expected, *self.namespaces.outdated}
        # A new object in a namespace that is still joining must not wait for the older ones there.
        if joining := self.namespaces.scope - self.namespaces.visible:
            found |= {slot for slot in view.objects.values() if slot.namespace in joining}
        return found | ({"everything"} if view.unknown or not self.kept else set())

    def fill(self) -> None:
        """Fix the share of the process."""
        view = self.view
        view.shard, view.claims = self.state.shard, frozenset(map(str, self.kept))
        view.objects = {owned.obj.meta.uid: owned.slot for owned in self.wanted()}
        self.namespaces.show(self.namespaces.scope)

    def find(self, slot: ObjectKey) -> tuple[HeldPartition, OwnedObject] | None:
        """The object, if the process has been shown it and may write on its behalf."""
        for held in self.held.values():
            owned = held.owned.get(slot)
            if owned and owned.phase.may_write and owned.obj.meta.uid in self.view.objects:
                return held, owned
        return None

    def due(self, obj: StoredObject) -> Partition | None:
        return assign(obj, self.state.shards)

    def is_new(self, obj: StoredObject) -> bool:
        if self.state.candidates.stripped_since(obj) and obj.status:
            return False  # `kubectl replace` takes every sign of the last owner away, but for the status
        unmanaged = any(shard.unmanaged for shard in self.state.shards)
        return self.start.is_new(obj, self.state.marks, beside_unmanaged=unmanaged)

    def needs_no_restart(self, obj: StoredObject) -> bool:
        uid = obj.meta.uid
        return uid in self.view.objects or uid in self.view.expected or self.is_new(obj)

    def arrives_by_restart(self, obj: StoredObject) -> bool:
        return self.due(obj) in self.held and not self.needs_no_restart(obj)

    async def check_deletion(self, slot: ObjectKey, uid: str) -> None:
        """On a watch by claim, a stripped claim looks like a deletion. Only a read tells them apart."""
        with contextlib.suppress(ApiError):
            if uid in self.view.objects:
                live = await self.state.client.get(slot.kind, slot.key, metadata_only=True)
                if live is None or live.meta.uid != uid:
                    self.view.note_deletion(uid)
