"""What a hook is given to work with."""

import asyncio
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from shardctl.children.applying import ApplyRequest, create
from shardctl.children.children import Applier
from shardctl.children.editing import before_patch
from shardctl.children.label_copies import LabelCopies, ParentLabels, keys_selected_by
from shardctl.children.pruning import prune
from shardctl.instance.trigger import Reason, Trigger
from shardctl.kube.cache import Cache
from shardctl.model.assign import assign
from shardctl.model.conditions import ACCEPTED, conditions_of, with_condition
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.names import without_operator_labels
from shardctl.model.objects import GroupKind, Json, Key, Kind, StoredObject, merged
from shardctl.sdk.declaration import check_subresource
from shardctl.sdk.manifests import manifest_of, plain
from shardctl.sdk.reader import Reader
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import ServedObject
from shardctl.sdk.status_edits import StatusEdits
from shardctl.sdk.subresources import create_below, evict
from shardctl.sdk.threads import in_thread
from shardctl.telemetry.logs import Logger

if TYPE_CHECKING:
    from pydantic import BaseModel

    from shardctl.sdk.proxying import Proxy

P = ParamSpec("P")
T = TypeVar("T")
_REASON = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?")
_CONFLICTS = 5


class Context(Reader):
    """Reads and writes on behalf of one object. Every write fails once the object is no longer this instance's."""

    _quiet = True  # its patch of its own object, or of a child, triggers no reconcile

    def __init__(
        self,
        runtime: Runtime,
        served: ServedObject,
        obj: StoredObject,
        trigger: Trigger,
        *,
        applier: Applier = None,
        accepting: bool = False,
    ) -> None:
        """With `accepting`, `set_status` also sets Accepted=True, which saves a write."""
        super().__init__(runtime, SecretRedactor(runtime.redactor))
        self._served = served
        self._accepting = accepting
        self._own_cache = served.owned.cache
        self._children = served.children(applier)
        self.pruned = False
        self.wanted: set[tuple[GroupKind, Key]] = set()  # what this run has applied or ensured
        self._labels = obj.meta.labels
        self._labels_read = False
        self._guard = served.owned.writes
        self._generation = obj.meta.generation
        self._daemon: asyncio.Task[None] | None = None  # the one that it was given to
        self.status_edits = StatusEdits(served.primary.resource)
        self.partition = str(served.partition.me)
        self.trigger = trigger
        self.state: Any = runtime.lifespan

    @cached_property
    def log(self) -> Logger:
        """A structlog logger that names the partition and the object."""
        return self._served.partition.log.bind(object=str(self._served.obj))

    @property
    def labels(self) -> dict[str, str]:
        """The object's labels that are safe to copy: none of shardctl's or a deploy tool's, and none that moves it."""
        self._labels_read = True
        return dict(self._parent_labels.copyable)

    @property
    def propagation_policy(self) -> str | None:
        """How the object is being deleted: "Background", "Foreground", "Orphan" or "Unknown". None while it lives."""
        policy = self._served.propagation
        return policy.value if policy else None

    def proxy(self, *, secrets: Iterable[str] = (), adopt: bool = True) -> AbstractAsyncContextManager["Proxy"]:
        """Let another program use the cluster on this object's behalf, while the block runs.

        It is held to the same scope and Lease, and what it creates becomes a child. `secrets` are for `Proxy.redact`.
        With `adopt=False` nothing that it creates becomes a child.
        """
        if not self._served.primary.resource.owns_any:
            raise BadInput("A program behind ctx.proxy() may create any kind. Declare the resource with owns_any=True.")
        from shardctl.sdk.proxying import serve_proxy  # slow to import, and few operators need it

        return serve_proxy(self._children, self._place, self.redactor, secrets, adopt=adopt)

    async def in_thread(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a blocking call. It cannot be cancelled, so the object's next hook and its next owner wait for it."""
        if not callable(function):
            raise BadInput("in_thread takes the function, and then its arguments: ctx.in_thread(f, x), not (f(x)).")
        return await in_thread(
            self._runtime.watchdog, self._served, self.redactor, self._daemon, partial(function, *args, **kwargs)
        )

    async def create(self, manifest: "Json | BaseModel", *, subresource: str | None = None) -> Json:
        """Create a new child, as with `generateName`, and return it. `prune` leaves it alone.

        With a `subresource`, such as "eviction", the manifest is sent there and makes no child.
        """
        given = manifest_of(manifest, self._served.primary.resource.owns, named=subresource is not None)
        if subresource is not None:
            return await create_below(
                self._client, partial(self._place, reading=False), self._guard, given, subresource
            )
        kind = await self._client.discovery.kind(given["apiVersion"], given["kind"])
        namespace = self._place(kind, given["metadata"].get("namespace"), reading=False)
        self.redactor.wrote(kind, (namespace, ""), given)
        return self.redactor.read(await create(self._children, kind, namespace, given, self._label_copies))

    async def apply(self, manifest: "Json | BaseModel", *, adopt: bool = False) -> Json:
        """Create a child or bring it in line with `manifest`, and return it. Nothing is sent if it matches."""
        return await self._put(manifest, once=False, adopt=adopt)

    async def ensure(self, manifest: "Json | BaseModel", *, adopt: bool = False, strict: bool = True) -> Json:
        """Create a child if it is missing, and return the live one. Its content is never changed.

        With `strict=False` it is a plain create, which allows unknown fields and repeated list keys.
        """
        return await self._put(manifest, once=True, adopt=adopt, strict=strict)

    async def prune(self) -> None:
        """Delete this object's children that this run has neither applied nor ensured, but no timer's or daemon's."""
        await prune(self._children, self.wanted)
        self.pruned = True

    async def patch(
        self,
        api_version: str,
        kind: str,
        name: str,
        patch: Json,
        namespace: str | None = None,
        *,
        dry_run: bool = False,
        subresource: str | None = None,
    ) -> Json:
        """Send a JSON merge patch to any object in scope, and return the result. A dry run stores nothing."""
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._place(resolved, namespace, reading=False), name
        patch = plain(patch)
        self.redactor.wrote(resolved, key, patch)
        itself = (resolved, key) == (self._served.obj.kind, self._served.obj.key)
        if itself and not dry_run and isinstance(patch, dict) and isinstance(patch.get("status"), dict):
            self.status_edits.record_written(patch["status"])
        if subresource is not None:
            part = check_subresource(subresource)
            return (
                await self._client.subresource("patch", resolved, key, part, patch, self._guard, dry_run=dry_run) or {}
            )
        if dry_run:
            return self.redactor.read(await self._client.patch(resolved, key, patch, self._guard, dry_run=True))
        edit, patch = (None, patch) if itself else await before_patch(self._children, resolved, key, patch)
        send = self._reads.through(resolved, key, self._client.patch(resolved, key, patch, self._guard), self._served)
        cache = self._own_cache if itself else self._children.caches.get(resolved)
        known = cache.store.get(key) if cache else None
        if cache and known:
            mine = itself or known.meta.labels.get(self._instance.keys.parent) == self._served.parent_label
            # A patch that changes nothing returns somebody else's version, whose event must not be swallowed.
            before = known.to_dict()
            send = cache.write(key, send, quiet=self._quiet and mine and merged(before, patch) != before)
        result = await send
        assert result is not None
        if itself:
            self._generation = result.meta.generation
            if result.meta.deletion_timestamp and not self._served.seen_propagation:
                self._served.enqueue(Trigger.of(result, Reason.DELETED))  # the watch event may be taken for our echo
            if assign(result, self._instance.shards) != self._served.partition.me:
                self._served.partition.reconsider(self._served.owned.key, Trigger.of(result, Reason.MODIFIED))
        return self.redactor.read(await edit.settle(result) if edit else result)

    async def delete(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> None:
        """Delete any object in scope, or a pod by "eviction". One that is gone already is no error."""
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._place(resolved, namespace, reading=False), name
        if subresource is not None:
            await evict(self._client, resolved, key, self._guard, subresource)
            return
        cache = self._children.caches.get(resolved)
        child = cache.store.get(key) if cache else None
        if child and child.meta.labels.get(self._instance.keys.parent) == self._served.parent_label:
            await self._children.delete(child)
        else:
            await self._client.delete(resolved, key, self._guard)

    async def set_status(self, status: "Json | BaseModel") -> None:
        """Merge a dict, or the fields that are set in a model, into the status. None removes a field.

        Of the status that the hook was given, or a copy of that, only what the hook has changed is written.
        """
        obj = self._served.obj
        stored = obj.status
        edit = self.status_edits.edit(status, stored)
        patch = edit.patch
        if change := edit.conditions:
            others = {key: value for key, value in patch.items() if key != "conditions"}
            await self._write_conditions(lambda _, before: change(before), others)
        elif merged(stored, patch) != stored:
            if self._accepting and "conditions" not in patch:
                await self._write_conditions(partial(self._with_condition, ACCEPTED, "True", ACCEPTED, ""), patch)
            else:
                await self._write_status(obj, patch, {})
        self.status_edits.record_written(patch)

    async def set_condition(self, type: str, status: bool | str | None, reason: str, message: str = "") -> None:
        """Set one condition and keep the others. `status` is True, False, or None for Unknown."""
        text = "Unknown" if status is None else str(status)
        if text not in ("True", "False", "Unknown"):
            raise BadInput(f"The condition {type} cannot have the status {status!r}. Give True, False or None.")
        if not _REASON.fullmatch(reason):
            raise BadInput(f"{reason!r} cannot be a condition's reason. Use one word in CamelCase, such as 'NotReady'.")
        await self._write_conditions(partial(self._with_condition, type, text, reason, message), {})

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event on the object. A repeat raises the count of the first."""
        await self._instance.recorder.record(self._served.obj, reason, message, warning=warning, guard=self._guard)

    @property
    def _parent_labels(self) -> ParentLabels:
        selected = keys_selected_by(self._instance.shards, self._served.primary.kind.group_kind)
        return ParentLabels(without_operator_labels(self._labels), selected)

    def _label_copies(self, kind: Kind) -> LabelCopies:
        by_operator = self._instance.all_shards.by_operator
        assigning = keys_selected_by((it for shards in by_operator.values() for it in shards.values()), kind.group_kind)
        return LabelCopies(self._parent_labels, self._labels_read, assigning, self._children.workloads)

    async def _put(self, given: "Json | BaseModel", *, once: bool, adopt: bool, strict: bool = True) -> Json:
        manifest = manifest_of(given, self._served.primary.resource.owns)
        metadata = manifest["metadata"]
        kind = await self._client.discovery.kind(manifest["apiVersion"], manifest["kind"])
        namespace = self._place(kind, metadata.get("namespace"), reading=False)
        key = namespace, metadata["name"]
        self.wanted.add(child := (kind.group_kind, key))
        served = self._served
        shared = self._children.applier == "reconcile" and served.primary.resource.has_background_work
        if shared and child not in served.reconciled:
            served.reconciled |= {child}
        request = ApplyRequest(self._children, kind, namespace, manifest, self._label_copies, once=once)
        self.redactor.wrote(kind, key, manifest)
        return self.redactor.read(await request.put(adopt=adopt, strict=strict))

    def _with_condition(
        self, type: str, text: str, reason: str, message: str, obj: StoredObject, before: list[Json]
    ) -> list[Json]:
        def updated(generation: int) -> list[Json]:
            return with_condition(before, type, text, reason, message, generation=generation, now=datetime.now(UTC))

        if obj.kind.has_status:
            return updated(self._generation)
        # With no status subresource, each write of the status raises the generation. So the condition must name the
        # next generation, and must not be written again only because an earlier write of the status has raised it.
        after = updated(obj.meta.generation + 1 if self._generation else 0)
        unnumbered = {"observedGeneration": 0}
        same = [each | unnumbered for each in before] == [each | unnumbered for each in after]
        changed = (old for old, new in zip(before, after, strict=False) if old != new)
        up_to_date = same and all(old.get("observedGeneration", 0) >= self._generation for old in changed)
        return before if up_to_date else after

    async def _write_conditions(self, change: Callable[[StoredObject, list[Json]], list[Json]], status: Json) -> None:
        """`change` makes the new list from the stored one. `status` is merged in by the same write."""
        obj = self._served.obj
        for attempts_left in reversed(range(_CONFLICTS)):
            before = conditions_of(obj.to_dict())
            after = change(obj, before)
            if after == before:
                if status and merged(obj.status, status) != obj.status:
                    await self._write_status(obj, status, {})
                return
            try:
                # A merge patch replaces the whole list, so it must be made from the list that is there.
                unchanged = {"resourceVersion": obj.meta.resource_version}
                await self._write_status(obj, status | {"conditions": after}, unchanged)
                return
            except ApiError as error:
                live = await self._client.get(obj.kind, obj.key) if error.status == 409 and attempts_left else None
                if live is None or live.meta.uid != obj.meta.uid:
                    raise
                obj = live

    async def _write_status(self, obj: StoredObject, status: Json, condition: Json) -> None:
        send = self._client.set_status(obj, status, condition, self._guard)
        await self._own_cache.write(obj.key, send, quiet=False)

    def _own_namespace(self) -> str:
        return self._served.obj.meta.namespace

    def _caches(self, kind: Kind) -> Iterable[Cache]:
        if kind == self._served.obj.kind:
            yield self._own_cache
        if kind in self._children.caches:
            yield self._children.caches[kind]
        yield from self._reads.of(kind)

    def _record_read(self, kind: Kind, namespace: str | None, name: str | None) -> None:
        self._reads.depend(self._served, kind, namespace, name)
