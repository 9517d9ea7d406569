"""The partitions that the gateway holds, and the comparison of its share with its view.

The *share* is the set of primary objects that the gateway has claimed and should serve now. The *view* is the set that
the running operator process is shown.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardctl.gateway.cursors import WatchCursors
from shardctl.gateway.health import OperatorHealth
from shardctl.gateway.last_seen import LastSeen
from shardctl.gateway.namespaces import VisibleNamespaces
from shardctl.gateway.phases import Phase
from shardctl.gateway.reviews import Access
from shardctl.gateway.view import ProcessStart, View
from shardctl.instance.instance import Instance
from shardctl.instance.owned import OwnedObject
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import ObjectKey
from shardctl.model import phases
from shardctl.model.errors import ApiError
from shardctl.model.gateway import Record
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import HeldLease
from shardctl.tasks import Notifier


@dataclass
class Refusals:
    """What one operator process has been denied. Most operators ask only as they start, so it lasts as long."""

    reviews: set[Access] = field(default_factory=set)
    held_back: set[str] = field(default_factory=set)  # the objects whose update was sent as a dry run
    lifted: bool = False  # one of them would now be allowed, so the process must start again


class HeldPartitions:
    """The state that the gateway's parts have in common. Only `Lifecycle` changes `phase` or replaces `view`."""

    def __init__(self, instance: Instance, start: ProcessStart, compete: Callable[[], None], *, duties: bool) -> None:
        """`compete` makes the instance decide again which Leases to take, and refresh its health report."""
        self.compete = compete
        self.instance = instance
        self.start = start
        self.phase = Phase.STARTING
        self.view = View()
        self.changes = Notifier()
        self.record = Record(duties=duties)
        self.refusals = Refusals()
        self.health = OperatorHealth()
        self.cursors = WatchCursors()
        self.last_seen = LastSeen()
        self.held: dict[Partition, HeldPartition] = {}
        self.served: dict[Partition, set[OwnedObject]] = {}
        self.namespaces = VisibleNamespaces(instance, self.record, self.changes, self._occupied)
        self.taken_at = time.monotonic()  # when a partition was last taken
        self.progressed_at = self.taken_at  # the same, or when an object that needs a restart was last claimed
        self.kill_deadline: float | None = None  # set when a Lease is lost: when the process must have ended
        self.was_down = False  # the operator was down when it last had a share

    @property
    def kept(self) -> list[Partition]:
        """The partitions that are held and that no other replica has asked for."""
        return [me for me, held in self.held.items() if held.lease.good and not held.lease.asked_by]

    @property
    def leads(self) -> bool:
        """Whether the process's cache can be trusted to have its share. Until then every object counts as hidden."""
        return self.view.acting and not self.view.cache_unknown

    @property
    def shard_has_duties(self) -> bool:
        return self.record.duties or len(self.instance.shards) == 1

    @property
    def duty_lease(self) -> HeldLease | None:
        """The Lease under which this gateway may update the cluster-scoped objects that all shards have in common."""
        first = self.held.get(Partition(self.instance.shard_name, 0))
        return first.lease if first and self.shard_has_duties and first.lease.good and not first.draining else None

    def notice_operator(self) -> None:
        """Record that the operator has sent a request for its leader Lease or for a primary kind.

        Once the operator leads, such a request no longer counts as a sign of health. Only its lists and watches do.
        """
        absent = not self.health.present
        if not (self.leads and self.held):
            self.health.seen()
        if absent and self.health.present:
            self.compete()

    def forget_history(self) -> None:
        """Make every watch list again. Called when the cluster may have been restored from a backup."""
        self.cursors.history += 1
        self.last_seen = LastSeen()  # resourceVersions may be used again
        self.changes.notify()

    def wanted(self) -> Iterator[OwnedObject]:
        """The objects that a process which started now would be shown."""
        restricted = self.namespaces.restricted
        for me in self.kept:
            for owned in self.served[me]:
                # An object that has left the watch by claim stays until a get has shown whether it was deleted.
                stays = owned.phase is not phases.Phase.STOPPING and owned.obj.meta.uid in self.view.objects
                if owned.key.namespace not in restricted and (stays or self.assigned_to(owned.obj) == me):
                    yield owned

    def difference(self) -> set[object]:
        """The objects and namespaces in which the view differs from the share. Any of them needs a restart."""
        view = self.view
        uids = {owned.obj.meta.uid for owned in self.wanted()} - view.deleted.keys()
        found: set[object] = {*(uids ^ view.objects.keys()) - view.expected, *self.namespaces.outdated}
        # A new object in a namespace that is still joining must not wait for the older ones there.
        if joining := self.namespaces.joining:
            found |= {key for key in view.objects.values() if key.namespace in joining}
        return found | ({"everything"} if view.cache_unknown or self.refusals.lifted or not self.kept else set())

    def fill(self) -> None:
        """Set the view to the current share. From now on it changes only by creations and deletions."""
        view = self.view
        view.shard, view.claims = self.instance.shard, frozenset(map(str, self.kept))
        view.objects = {owned.obj.meta.uid: owned.key for owned in self.wanted()}
        self.namespaces.show_scope()

    def find(self, key: ObjectKey) -> tuple[HeldPartition, OwnedObject] | None:
        """The object, if the process has been shown it and may write on its behalf."""
        for held in self.held.values():
            owned = held.owned.get(key)
            if owned and owned.phase.may_write and owned.obj.meta.uid in self.view.objects:
                return held, owned
        return None

    def assigned_to(self, obj: StoredObject) -> Partition | None:
        return self.instance.judge(obj).assigned

    def is_new(self, obj: StoredObject) -> bool:
        """Whether the object can have no children yet, so that it can be shown with no restart."""
        if self.instance.candidates.stripped_since(obj) and obj.status:
            return False  # `kubectl replace` removes every sign of the previous owner except the status
        unmanaged = any(shard.unmanaged for shard in self.instance.shards)
        if not self.start.is_new(obj, self.instance.keys, beside_unmanaged=unmanaged):
            return False
        # The last shard may have created a follower just before its owner moved here. The two must be shown together.
        root = self.instance.judge(obj).root
        return root is None or self.needs_no_restart(root)

    def needs_no_restart(self, obj: StoredObject) -> bool:
        uid = obj.meta.uid
        return uid in self.view.objects or uid in self.view.expected or self.is_new(obj)

    def arrives_by_restart(self, obj: StoredObject) -> bool:
        return self.assigned_to(obj) in self.held and not self.needs_no_restart(obj)

    def _occupied(self, namespaces: frozenset[str]) -> set[str]:
        """Those of the namespaces in which an object is served here."""
        if not any(namespace in namespaces for held in self.held.values() for _, namespace in held.owned.places):
            return set()
        return {owned.key.namespace for owned in self.wanted()} & namespaces

    async def check_deletion(self, key: ObjectKey, uid: str) -> None:
        """On a watch by claim label, the removal of that label looks like a deletion. Only a get tells them apart."""
        with contextlib.suppress(ApiError):
            if uid in self.view.objects:
                live = await self.instance.client.get(key.kind, key.namespaced_name, metadata_only=True)
                if live is None or live.meta.uid != uid:
                    self.view.record_deletion(uid)
