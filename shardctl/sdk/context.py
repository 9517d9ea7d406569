"""The `ctx` argument of a hook: its reads, its writes, and the children and status of its object."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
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
from shardctl.model.conditions import ACCEPTED, conditions_of, with_condition
from shardctl.model.errors import ApiError, BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.names import without_operator_labels
from shardctl.model.objects import GroupKind, Json, Key, Kind, StoredObject, merged
from shardctl.sdk.declaration import check_subresource
from shardctl.sdk.manifests import manifest_of, plain
from shardctl.sdk.read_methods import GetRequest
from shardctl.sdk.reader import Reader
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import ServedObject
from shardctl.sdk.status_edits import StatusEdits
from shardctl.sdk.subresources import create_subresource, evict
from shardctl.sdk.threads import in_thread
from shardctl.telemetry.logs import Logger

if TYPE_CHECKING:
    from pydantic import BaseModel

    from shardctl.sdk.proxying import Proxy

P = ParamSpec("P")
T = TypeVar("T")
_REASON = re.compile(r"[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?")
_MAX_ATTEMPTS = 5


class Context(Reader):
    """Reads and writes the cluster for one primary object. Each hook gets one as its second argument.

    A namespace defaults to the object's own, except in `list`. A call outside the shard's namespaces raises
    `OutOfScope`, and a request that the API server refuses raises `ApiError`. Every write fails once this instance no
    longer owns the object.

    Attributes:
        shard: The name of the shard, such as "team-a".
        partition: The name of the partition, such as "team-a.0".
        home: The operator's own namespace.
        trigger: The change that started this run, with its `kind`, `namespace`, `name` and `change`.
        state: The value that the lifespan hook yielded, or None.
    """

    _quiet = True  # whether `patch` on the object or on a child avoids triggering a reconcile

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
        """With `accepting`, `set_status` also sets the condition Accepted=True, which saves a separate write."""
        super().__init__(runtime, SecretRedactor(runtime.redactor))
        self._served = served
        self._accepting = accepting
        self._own_cache = served.owned.cache
        self._children = served.children(applier)
        self.pruned = False
        self.wanted: set[tuple[GroupKind, Key]] = set()  # the children that this run has applied or ensured
        self._labels = obj.meta.labels
        self._labels_read = False
        self._guard = served.owned.writes
        self._generation = obj.meta.generation
        self._daemon: asyncio.Task[None] | None = None  # the task of the daemon that uses this context, if any
        self._run: AsyncExitStack | None = None  # while a hook runs: what to close when it ends
        self._api_client: object = None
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
        """Those of the object's labels that are safe to copy to a child, a selector or a pod template.

        This leaves out shardctl's labels, those by which deploy tools such as Argo CD track objects, and those that
        Shards select on, which change when the object moves.
        """
        self._labels_read = True
        return dict(self._parent_labels.copyable)

    @property
    def propagation_policy(self) -> str | None:
        """How the object is being deleted: "Background", "Foreground", "Orphan" or "Unknown". None if it is not.

        With "Orphan" or "Unknown", `finalize` should delete nothing.
        """
        policy = self._served.propagation
        return policy.value if policy else None

    def proxy(self, *, secrets: Iterable[str] = (), adopt: bool = True) -> AbstractAsyncContextManager["Proxy"]:
        """Serve the Kubernetes API on loopback for another program: `async with ctx.proxy() as proxy`.

        The program is limited to the shard's namespaces, though it may read in `ctx.home` and each `--read-namespace`.
        It cannot write once this instance has lost the object. What it creates becomes a child, unless `adopt` is
        False. `secrets` are further values for `Proxy.redact` to hide. The resource must have `owns_any=True`.
        """
        if not self._served.primary.resource.owns_any:
            raise BadInput("A program behind ctx.proxy() may create any kind. Declare the resource with owns_any=True.")
        from shardctl.sdk.proxying import serve_proxy  # slow to import, and few operators need it

        return serve_proxy(self._children, self._resolve_namespace, self.redactor, secrets, adopt=adopt)

    # The type is `Any`, because naming ApiClient would make mypy read the whole package for every operator.
    def api_client(self) -> Any:
        """Return a `kubernetes.aio.client.ApiClient`, as in `CoreV1Api(ctx.api_client())`.

        It is limited to the same namespaces as `ctx`, and stops working once this instance has lost the object. What it
        creates does not become a child. It is closed when this run of the hook ends.
        """
        if self._run is None:
            raise BadInput("The hook that got this ctx has ended. Call ctx.api_client() while a hook runs.")
        if self._api_client is None:
            from shardctl.sdk.api_client import HookClient  # slow to import, and few operators need it
            from shardctl.sdk.proxying import forwarding_for_client

            forwarding = forwarding_for_client(
                self._children, self._resolve_namespace, self._record_read, self.redactor
            )
            self._api_client = HookClient(self._run.enter_context(forwarding), self._run)
        return self._api_client

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """shardctl calls each hook inside this block, which closes the hook's `api_client`."""
        async with AsyncExitStack() as self._run:
            try:
                yield
            finally:
                self._run = self._api_client = None

    async def in_thread(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a blocking function in a thread of its own, and return its result.

        A thread cannot be cancelled, so the object's next hook and its next owner wait for the function to return. If
        it is still running when the Lease is about to pass to another instance, this process exits. So give the call a
        timeout of its own.
        """
        if not callable(function):
            raise BadInput(
                "in_thread takes the function, and then its arguments: write in_thread(f, x), not in_thread(f(x))."
            )
        return await in_thread(
            self._runtime.watchdog, self._served, self.redactor, self._daemon, partial(function, *args, **kwargs)
        )

    async def create(self, manifest: "Json | BaseModel", *, subresource: str | None = None) -> Json:
        """Create a new child on every call, such as a Job with `generateName`, and return it.

        `prune` does not delete the child, but it is deleted with its parent. With a `subresource` ("eviction",
        "binding" or "token"), the manifest is posted to that subresource of the object that it names, and no child is
        created.
        """
        given = manifest_of(manifest, self._served.primary.resource.owns, named=subresource is not None)
        if subresource is not None:
            created = await create_subresource(
                self._client, partial(self._resolve_namespace, reading=False), self._guard, given, subresource
            )
            if subresource == "token":
                self.redactor.remember_token(created["status"]["token"])
            return created
        kind = await self._client.discovery.kind(given["apiVersion"], given["kind"])
        namespace = self._resolve_namespace(kind, given["metadata"].get("namespace"), reading=False)
        self.redactor.wrote(kind, (namespace, ""), given)
        return self.redactor.read(await create(self._children, kind, namespace, given, self._label_copies))

    async def apply(self, manifest: "Json | BaseModel", *, adopt: bool = False) -> Json:
        """Create a child, or update it to match `manifest` with a forced server-side apply, and return it.

        Nothing is sent if the child already matches. Its kind must be under `owns`. Raises `NotOurs` if someone else's
        object has the name. With `adopt=True`, an object that has no owner is taken over instead.
        """
        return await self._put(manifest, once=False, adopt=adopt)

    async def ensure(self, manifest: "Json | BaseModel", *, adopt: bool = False, strict: bool = True) -> Json:
        """Create a child if it is missing, and return the live child. The content of an existing one is never changed.

        Use it for a value that must be generated only once, such as a password. `adopt` and `NotOurs` are as for
        `apply`. With `strict=False` the write is a plain create, which allows unknown fields and repeated list keys.
        """
        return await self._put(manifest, once=True, adopt=adopt, strict=strict)

    async def prune(self) -> None:
        """Delete the object's children that this run of the hook has neither applied nor ensured, so call it last.

        It keeps children that came from `create`, a timer or a daemon, those that were orphaned, and those with the
        annotation `helm.sh/resource-policy: keep`.
        """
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
        """Send a JSON merge patch to any object in the shard's scope, or to its `subresource`, and return the result.

        With `dry_run`, nothing is stored. A patch that removes a child's ownerReferences orphans the child, so that it
        outlives its parent.
        """
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._resolve_namespace(resolved, namespace, reading=False), name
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
            # A patch that changes nothing returns a version that someone else wrote, whose watch event must still
            # trigger a reconcile.
            before = known.to_dict()
            send = cache.write(key, send, quiet=self._quiet and mine and merged(before, patch) != before)
        result = await send
        assert result is not None
        if itself:
            self._generation = result.meta.generation
            if result.meta.deletion_timestamp and not self._served.seen_propagation:
                # The cache may take the deletion for our own write, and trigger no reconcile.
                self._served.enqueue(Trigger.of(result, Reason.DELETED))
            if self._instance.may_have_to_leave(result, self._served.partition.me):
                self._served.partition.reconsider(self._served.owned.key, Trigger.of(result, Reason.MODIFIED))
        return self.redactor.read(await edit.record_result(result) if edit else result)

    async def delete(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, subresource: str | None = None
    ) -> None:
        """Delete any object in the shard's scope. It is not an error if the object does not exist.

        With `subresource="eviction"` a Pod is evicted, which raises an `ApiError` with status 429 if a
        PodDisruptionBudget forbids it.
        """
        resolved = await self._client.discovery.kind(api_version, kind)
        key = self._resolve_namespace(resolved, namespace, reading=False), name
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
        """Merge a dict, or the fields that are set in a model, into the object's status. None removes a field.

        If you pass the status that the hook was given, or a copy of it, only the fields that you changed are written.
        Nothing is sent if nothing would change.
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
        """Set one condition in the object's status, and keep the others. Nothing is sent if nothing would change.

        `status` is True, False, or None for Unknown, and `reason` is one CamelCase word. `observedGeneration` and
        `lastTransitionTime` are set for you.
        """
        text = "Unknown" if status is None else str(status)
        if text not in ("True", "False", "Unknown"):
            raise BadInput(f"The condition {type} cannot have the status {status!r}. Give True, False or None.")
        if not _REASON.fullmatch(reason):
            raise BadInput(f"{reason!r} cannot be a condition's reason. Use one word in CamelCase, such as 'NotReady'.")
        await self._write_conditions(partial(self._with_condition, type, text, reason, message), {})

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record a Normal or a Warning Event on the object. Repeating an Event raises its count."""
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
        namespace = self._resolve_namespace(kind, metadata.get("namespace"), reading=False)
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
        """Write the conditions that `change` computes from the stored ones, and merge `status` in the same write."""
        obj = self._served.obj
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            before = conditions_of(obj.to_dict())
            after = change(obj, before)
            if after == before:
                if status and merged(obj.status, status) != obj.status:
                    await self._write_status(obj, status, {})
                return
            try:
                # A merge patch replaces the whole list, so the write must fail if the list has changed since it was
                # read.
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

    async def _get(self, request: GetRequest) -> Json | None:
        found, kind, warned_of = await super()._get(request), request.kind, self._runtime.warned_of
        if found is not None or self._children.applier != "reconcile" or kind in warned_of:
            return found
        if not (self._reads.of(kind) or kind in self._children.caches):
            warned_of.add(kind)
            self.log.warning(
                f"ctx.get found no {kind.name}, and nothing will trigger a retry when it is created. "
                f"Add ({kind.api_version!r}, {kind.name!r}) to `reads`, or return Requeue.",
                name=request.name,
            )
        return None

    def _own_namespace(self) -> str:
        return self._served.obj.meta.namespace

    def _caches(self, kind: Kind) -> Iterable[Cache]:
        if kind == self._served.obj.kind:
            yield self._own_cache
        if kind in self._children.caches:
            yield self._children.caches[kind]
        yield from self._reads.of(kind)

    def _record_read(self, kind: Kind, namespace: str | None, wanted: str | FieldSelector) -> None:
        self._reads.depend(self._served, kind, namespace, wanted)
