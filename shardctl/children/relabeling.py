"""After an object moves to this partition, update the partition label of its children, so that our watches see them.

The previous owner names the children in an annotation on the object, the release marker, so a move normally needs no
list request. If the marker does not name them, they are listed by their parent label, for many parents at once. The
marker stays until every child is relabeled. A failure is retried with backoff, and the object is reconciled meanwhile.
"""

import asyncio
import time
from dataclasses import dataclass

import msgspec

from shardctl.children.children import keeps_changing
from shardctl.children.parentage import ChildOwnership, whose
from shardctl.children.served_parent import ServedParent, TooEarly
from shardctl.children.versions import version_patch
from shardctl.instance.backoff import Backoff
from shardctl.instance.partition import HeldPartition
from shardctl.instance.trigger import Reason, Trigger
from shardctl.kube.cache import Cache
from shardctl.kube.client import Query
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.model.labels import Selector
from shardctl.model.objects import Key, Kind, StoredObject, pointer
from shardctl.model.phases import Phase
from shardctl.model.stripped_claims import children_in_marker
from shardctl.ownership.claims import CHILDREN_UNKNOWN, Undone, edit_metadata
from shardctl.tasks import each, wait

Child = tuple[Kind, Key]

_SOURCE = "relabeling"  # the name under which failures are reported
_MAX_NAMED = 50  # children in one marker
_PARENTS_PER_LIST = 200  # keeps the URL under 8 kB, which is the limit of many HTTP proxies
# Objects often arrive in a burst, as when a dead instance's claims are removed. Listing waits for a gap in the
# arrivals, so that one list serves many parents.
_GAP_SECONDS = 0.1
_MAX_GAPS = 20
_MAX_WAIT_SECONDS = 10.0  # how long an object's first reconcile waits for its children to be found
_BACKOFF = Backoff(1.0, 300.0)


@dataclass(slots=True)
class _Pending:
    waits_until: float  # the monotonic time at which the parent is reconciled even if its children are not found
    next_try: float = 0.0
    failures: int = 0


class ChildRelabeler:
    def __init__(self, partition: HeldPartition) -> None:
        self._partition = partition
        self._client = partition.client
        self._keys = partition.keys
        self._log = partition.log
        self._pending: dict[ServedParent, _Pending] = {}
        self._arrived = asyncio.Event()

    def hand_over(self, served: ServedParent) -> str:
        """Stop relabeling the object's children, and return the marker that tells its next owner about them."""
        self._forget(served)
        if served.primary.owns_any:
            return CHILDREN_UNKNOWN  # the caches may lack a program's latest writes, and some kinds are not watched
        caches, owned = served.child_caches, served.owned
        named = [
            (str(kind.group_kind), *child.key)
            for kind, cache in caches.items()
            for child in cache.store.labelled(served.parent_label)
            if _is_ours(child, served)
        ]
        sure = served.children_known and not owned.marker_missing and owned.writes.unseen == served.unseen_writes
        sure = sure and not served.former_kinds and all(cache.complete for cache in caches.values())
        return msgspec.json.encode(sorted(named)).decode() if sure and len(named) <= _MAX_NAMED else CHILDREN_UNKNOWN

    def _forget(self, served: ServedParent) -> None:
        self._pending.pop(served, None)
        served.recovered(_SOURCE)

    async def relabel_children(self, served: ServedParent) -> None:
        """Relabel the children that the marker names, or else queue the object for `run` to list them.

        Raises `TooEarly` while the object should wait for that list. The object is enqueued when the wait ends.
        """
        if self._keys.release_marker not in served.obj.meta.annotations and not served.owned.marker_missing:
            return
        if served not in self._pending:
            if (named := self._named(served)) is not None:
                await self._finish(served, named, None)
                return
            self._pending[served] = _Pending(time.monotonic() + _MAX_WAIT_SECONDS)
            self._arrived.set()
        left = self._pending[served].waits_until - time.monotonic()
        if left > 0:
            raise TooEarly(left)

    async def run(self) -> None:
        """List the children of queued objects and retry failures, in a task that occupies no reconcile worker."""
        while True:
            soonest = min((pending.next_try for pending in self._pending.values()), default=None)
            await wait(self._arrived, None if soonest is None else soonest - time.monotonic())
            for _ in range(_MAX_GAPS):
                waiting = len(self._pending)
                await asyncio.sleep(_GAP_SECONDS)
                if len(self._pending) == waiting:
                    break
            ready = [served for served, pending in self._pending.items() if pending.next_try <= time.monotonic()]
            for start in range(0, len(ready), _PARENTS_PER_LIST):
                await self._process(ready[start : start + _PARENTS_PER_LIST])

    async def _process(self, parents: list[ServedParent]) -> None:
        named = {served: self._named(served) for served in parents if served in self._pending}
        found, errors = await self._find_children([served for served in named if named[served] is None])

        async def finish(served: ServedParent) -> None:
            if pending := self._pending.get(served):
                waited = pending.waits_until > time.monotonic()
                children = named[served]
                error = next(
                    (errors[kind] for kind in served.child_caches if kind in errors and children is None), None
                )
                await self._finish(served, found[served] if children is None else children, error)
                if waited or served not in self._pending:
                    served.enqueue(Trigger.of(served.owned.key, Reason.CLAIMED))

        await each(named, finish, self._partition.instance.settings.workers)

    async def _find_children(
        self, parents: list[ServedParent]
    ) -> tuple[dict[ServedParent, list[Child]], dict[Kind, ApiError]]:
        """List the children that still need relabeling. Errors are returned by kind, and do not stop other lists."""
        by_label = {served.parent_label: served for served in parents}
        found: dict[ServedParent, list[Child]] = {served: [] for served in parents}
        errors: dict[Kind, ApiError] = {}

        async def list_in(place: tuple[Kind, str | None]) -> None:
            kind, target = place
            query = Query(kind, Selector.equal(self._keys.parent, *by_label), metadata_only=True)
            try:
                children, _ = await self._client.snapshot(query, target)
            except ApiError as error:
                if error.status != 404:  # if the kind's CRD has been deleted, so have its objects
                    errors[kind] = error
                return
            for child in children:
                served = by_label[child.meta.labels[self._keys.parent]]
                if kind in served.child_caches and not self._is_relabeled(child) and _is_ours(child, served):
                    found[served].append((kind, child.key))

        kinds = {kind for served in parents for kind in served.child_caches}
        scope = self._partition.instance.namespaces()
        await each(
            [(kind, target) for kind in kinds for target in (scope.targets if kind.namespaced else [None])], list_in
        )
        return found, errors

    async def _finish(self, served: ServedParent, children: list[Child], error: ApiError | None) -> None:
        """Relabel these children and remove the marker. After any error, the marker stays and a retry is scheduled."""
        scope = self._partition.instance.namespaces()
        try:
            for kind, key in children:
                if key[0] and key[0] not in scope:
                    self._log.warning("a child is outside the scope", object=str(served.obj), child="/".join(key))
                else:
                    error = await self._relabel(served, served.child_caches[kind], key) or error
            error = error or await self._clear_marker(served)
        except LeaseLost:
            error = None  # the marker stays, so the next owner does this work
        if error is None:
            self._forget(served)
            return
        pending = self._pending.setdefault(served, _Pending(0))
        self._log.warning("cannot relabel children, will retry", object=str(served.obj), error=str(error))
        if served.owned.phase is Phase.SERVING:
            message = f"Its children could not be relabeled after a move, so changes to them are not noticed: {error}"
            served.failed(_SOURCE, message)
        pending.waits_until, pending.next_try = 0, time.monotonic() + _BACKOFF.delay(pending.failures)
        pending.failures += 1
        self._arrived.set()

    async def _relabel(self, served: ServedParent, cache: Cache, key: Key) -> ApiError | None:
        kind = cache.query.kind
        try:
            # The marker is no proof of ownership: users can edit it, and version 0.1.0 also named copies of children in
            # it.
            live = await self._client.get(kind, key)
            if live is None or self._is_relabeled(live) or not _is_ours(live, served):
                return None
            if edit := await version_patch(self._client, live, served.as_parent):  # it sets the partition label too
                renewed = await cache.write(
                    key, edit_metadata(self._client, live, edit, served.owned.writes), quiet=True
                )
                if renewed is None:
                    return keeps_changing(live)
                if self._is_relabeled(renewed):
                    return None
            me = str(self._partition.me)
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": live.meta.uid},
                {"op": "test", "path": pointer("metadata", "labels", self._keys.parent), "value": served.parent_label},
                {"op": "add", "path": pointer("metadata", "labels", self._keys.partition), "value": me},
            ]
            child = await cache.write(key, self._client.patch(kind, key, patch, served.owned.writes), quiet=True)
        except ApiError as error:
            return None if error.status == 404 else error
        if child and not self._is_relabeled(child):
            return Undone(child, "relabel", f"the label {self._keys.partition}")
        return None

    async def _clear_marker(self, served: ServedParent) -> ApiError | None:
        obj, marker = served.obj, self._keys.release_marker
        if marker in obj.meta.annotations:
            patch = {"metadata": {"uid": obj.meta.uid, "annotations": {marker: None}}}
            send = self._client.patch(obj.kind, obj.key, patch, served.owned.writes)
            try:
                response = await served.owned.cache.write(obj.key, send, quiet=False)
            except ApiError as error:
                return error
            if response and marker in response.meta.annotations:
                return Undone(response, "remove an annotation from", f"the annotation {marker}")
        served.owned.marker_missing = False
        return None

    def _is_relabeled(self, child: StoredObject) -> bool:
        return child.meta.labels.get(self._keys.partition) == str(self._partition.me)

    def _named(self, served: ServedParent) -> list[Child] | None:
        """The children that the marker names. None if the marker does not say, or is malformed."""
        by_name = {str(kind.group_kind): kind for kind in served.child_caches}
        if not by_name:
            return []
        marker = children_in_marker(served.obj, self._keys) or CHILDREN_UNKNOWN
        try:
            named = msgspec.json.decode(marker, type=list[tuple[str, str, str]])
        except msgspec.DecodeError:
            return None
        escapes_path = any(part in (".", "..") or "/" in part for _, *key in named for part in key)
        if escapes_path or not all(name for _, _, name in named):
            return None
        return [(by_name[kind], (namespace, name)) for kind, namespace, name in named if kind in by_name]


def _is_ours(child: StoredObject, served: ServedParent) -> bool:
    return whose(child, served.as_parent).ownership is ChildOwnership.OURS
