"""What one partition holds and could claim, and the queue that their changes feed."""

import time
from functools import partial

from shardctl.cache.cache import Cache, CacheGroup
from shardctl.cache.store import Change
from shardctl.kube.client import Query
from shardctl.model.assign import assign
from shardctl.model.errors import LeaseLost
from shardctl.model.labels import Requirement, Selector
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, Namespaces, SomeNamespaces
from shardctl.model.objects import StoredObject, digest
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import HeldLease
from shardctl.runtime.held import Held, Ref, Trigger
from shardctl.runtime.open_kinds import OpenKinds
from shardctl.runtime.primary import Primary
from shardctl.runtime.queue import Queue
from shardctl.runtime.shared import Shared
from shardctl.telemetry import metrics


def parent_stamp(obj: StoredObject) -> str:
    """It leaves out the uid, so that it survives a restore. Part of the stored format."""
    return digest(*obj.kind.group_kind, *obj.key)


class Holdings:
    def __init__(self, shared: Shared, watches: CacheGroup, me: Partition, held_lease: HeldLease) -> None:
        self.shared = shared
        self.me = me
        self.held_lease = held_lease
        self.log = watches.log
        self.queue: Queue[Ref, Trigger] = Queue(shared.operator)
        self.held: dict[Ref, Held] = {}
        self.departed: dict[Ref, Held] = {}  # dropped by the watch, and still owed the handover hook
        self.claiming: dict[Ref, bool] = {}  # claims sent and not yet seen, and whether each had an earlier owner
        self._by_stamp: dict[str, Held] = {}
        self._enqueue = self.queue.add
        self.review = watches.on_health  # has the partition look again at its watches and its Lease
        self._lingering = False
        self._gauges = {
            each: metrics.objects_held.labels(shared.operator, me.shard, each.kind.name) for each in shared.primaries
        }
        claimed = Selector.equal(shared.marks.claim, str(me))
        stamped = Selector.equal(shared.marks.partition, str(me))
        self.held_caches = {
            each: Cache(watches, "held", Query(each.kind, claimed), partial(self._held_changed, each))
            for each in shared.primaries
        }
        self.candidates = {
            each: Cache(watches, "candidates", Query(each.kind), partial(self._candidate_changed, each))
            for each in shared.primaries
        }
        self._children = {
            query: Cache(
                watches,
                "children",
                Query(query.kind, query.labels & stamped, query.fields),
                self._child_changed,
                index=shared.marks.parent,
            )
            for each in shared.primaries
            for query in each.watched_from_the_start.values()
        }
        self._owned = {
            each: {kind: self._children[query] for kind, query in each.watched_from_the_start.items()}
            for each in shared.primaries
        }
        self.caches = [*self.held_caches.values(), *self.candidates.values(), *self._children.values()]
        self.open_kinds = OpenKinds(watches, shared.marks, stamped, self.caches.append, self._child_changed)

    def current(self, held: Held) -> StoredObject:
        """The object with this process's own writes, which the watch may not have shown yet."""
        obj = self.held_caches[held.ref[0]].store.get(held.ref[1])
        return obj if obj and not held.lost else held.obj

    def check(self, held: Held) -> None:
        """The guard of every write on an object's behalf."""
        self.held_lease.check()
        if held.lost or held.leaving_since is not None:
            raise LeaseLost(f"{held.obj} has left this instance, so nothing more is written for it.")

    @property
    def retired(self) -> bool:
        shard = self.shared.shard
        return shard is None or self.me.number >= shard.partitions

    @property
    def empty(self) -> bool:
        return not (self.held or self.departed or self.claiming) and all(cache.tried for cache in self.caches)

    def cover(self, also: Namespaces = NOWHERE) -> None:
        """Watch the Shard's scope, and go on watching wherever there is still something to hand over."""
        shard = None if self.retired else self.shared.shard
        unclaimed = Selector((Requirement(self.shared.marks.claim, "DoesNotExist"),))
        families = self.shared.namespaces()
        self._lingering = shard is None
        for primary, held in self.held_caches.items():
            selector = shard.selectors.get(primary.kind.group_kind) if shard else None
            scope: Namespaces = NOWHERE
            if shard and selector is not None:
                if primary.kind.namespaced or selector or shard.namespaces == EVERYWHERE:
                    scope = shard.namespaces if primary.kind.namespaced else EVERYWHERE
                self.candidates[primary].cover(scope, Query(primary.kind, selector & unclaimed, shard.scope.fields))
            else:
                self.candidates[primary].cover(NOWHERE)
            occupied = {*held.store.namespaces, *(key[0] for owner, key in self.claiming if owner is primary)}
            wider = scope | (EVERYWHERE if "" in occupied else SomeNamespaces(frozenset(occupied))) | also
            self._lingering |= wider != scope
            if not held.tried:
                wider |= held.namespaces  # until its list comes in, a namespace is not known to be empty
            held.cover(wider)
            if primary.kind.namespaced:
                families |= wider
        for cache in self._children.values():
            cache.cover(families if cache.query.kind.namespaced else EVERYWHERE)
        self.open_kinds.cover(families)

    def reassign(self) -> None:
        """Run `assign` again on everything, after a change to a Shard. What stays is not woken."""
        shards = self.shared.shards
        for held in self.held.values():
            if assign(held.obj, shards) != self.me:
                held.wake(Trigger.of(held.obj, "reassigned"))
        for primary, cache in self.candidates.items():
            for obj in cache.store:
                if assign(obj, shards) == self.me:
                    self.queue.add((primary, obj.key), Trigger.of(obj, "reassigned"))

    def released(self) -> None:
        """Something has been let go, which may have been the last reason for a watch or for the Lease."""
        if self._lingering:
            self.review()

    def close(self) -> None:
        self.queue.close()
        for held in list(self.held.values()):
            self._drop(held)

    def _held_changed(self, primary: Primary, change: Change) -> None:
        obj = change.obj
        ref = primary, obj.key
        held = self.held.get(ref)
        if change.new is None:
            if held:
                self._drop(held)
                if held.reconciled:
                    self.departed[ref] = held
                # It may be a candidate again already, and due to us.
                self.queue.add(ref, Trigger.of(obj, "released"))
                self.released()
        elif held is None:
            unmarked = self.claiming.pop(ref, False)
            held = Held(ref, obj, parent_stamp(obj), time.monotonic(), self._enqueue, self._owned[primary], unmarked)
            self.held[ref] = self._by_stamp[held.parent] = held
            self._gauges[primary].inc()
            self.queue.add(ref, Trigger.of(obj, "listed" if change.listed else "claimed"), backlog=change.listed)
        else:
            held.obj = obj
            if change.old and primary.wakes(change.old, obj):
                self.queue.add(ref, Trigger.of(obj, "deleted" if obj.meta.deletion_timestamp else "modified"))
            elif self._selects_on_fields() and assign(obj, self.shared.shards) != self.me:
                self.queue.add(ref, Trigger.of(obj, "modified"))  # a status field can be selectable

    def _selects_on_fields(self) -> bool:
        return any(shard.scope.fields for shard in self.shared.shards)

    def _drop(self, held: Held) -> None:
        held.lost = True
        held.cancel()
        del self.held[held.ref], self._by_stamp[held.parent]
        self.shared.dependents.forget(held)
        self._gauges[held.ref[0]].dec()

    def _candidate_changed(self, primary: Primary, change: Change) -> None:
        obj = change.new
        # What is held is looked at again when its own watch drops it.
        if obj is None or (primary, obj.key) in self.held:
            return
        due = assign(obj, self.shared.shards)
        if due is None or due == self.me or due.shard != self.me.shard:
            self.queue.add((primary, obj.key), Trigger.of(obj, change.verb), backlog=change.listed)

    def _child_changed(self, change: Change) -> None:
        label = self.shared.marks.parent
        before, after = (obj.meta.labels.get(label, "") if obj else "" for obj in (change.old, change.new))
        for stamp in {before, after}:
            if held := self._by_stamp.get(stamp):
                if stamp != after:
                    held.strays = (*held.strays[-999:], change.obj.meta.uid)
                self.queue.add(held.ref, Trigger.of(change.obj, change.verb), backlog=change.verb == "listed")
