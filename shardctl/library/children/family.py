"""The children of one primary object: apply, ensure, prune and delete."""

import base64
from collections.abc import Awaitable

from shardctl.cache.cache import Cache
from shardctl.kube.client import Query
from shardctl.library.child_caches import kinds_note
from shardctl.library.served import ServedObject
from shardctl.library.state import PartitionState
from shardctl.model.errors import ApiError, BadInput, NotOurs
from shardctl.model.labels import Selector
from shardctl.model.managed_fields import still_applied
from shardctl.model.namespaces import Namespaces, SomeNamespaces
from shardctl.model.objects import Json, Key, Kind, StoredObject, digest
from shardctl.ownership.claims import edit_metadata

_SET_BY_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
# Each attempt fails only if someone else writes the child between our read and our write.
_ATTEMPTS = 4
# Helm's way to say that an object outlives its release. GitOps tools honour it too.
_POLICY = "helm.sh/resource-policy"


class Family:
    """It lasts for one run of a hook, and remembers what that run has applied."""

    def __init__(self, state: PartitionState, served: ServedObject) -> None:
        self._state = state
        self._served = served
        self._client = state.instance.client
        self._marks = state.instance.marks
        self._guard = served.owned.writes
        self.stamps = {self._marks.partition: str(state.partition.me), self._marks.parent: served.parent}
        self._kept: set[tuple[Kind, Key]] = set()
        self._owns_any = served.primary.resource.owns_any

    @property
    def caches(self) -> dict[Kind, Cache]:
        return self._served.children

    async def put(
        self, kind: Kind, namespace: str, manifest: Json, *, once: bool, adopt: bool, strict: bool
    ) -> StoredObject:
        """Create the child or bring it in line. With `once`, one that exists keeps its content."""
        if kind not in self.caches:
            await self._admit(kind)
        key = namespace, manifest["metadata"]["name"]
        self._kept.add((kind, key))
        wanted = self._cleaned(kind, namespace, manifest)
        applied = digest(self._served.parent, None if once else wanted)
        if not _outlives(wanted["metadata"].get("annotations")):
            if self._collected(namespace):
                wanted["metadata"]["ownerReferences"] = self._with_owner(wanted["metadata"].get("ownerReferences"))
            else:
                await self._secure_finalizer()
        unlisted = self._owns_any or self.caches[kind].listing(namespace)
        live = await self.find(kind, key) if unlisted else self.caches[kind].store.get(key)
        for attempt in range(_ATTEMPTS):
            if live is None:
                create = self._client.apply_new if strict else self._client.create_new
                send = create(kind, self._stamped(wanted, applied), self._guard)
                result = await self._write(kind, key, send)
            elif self._is_ours(live, applied) or (adopt and _has_no_owner(live)):
                result = await self._update(live, wanted, applied, once=once)
            elif attempt:  # the first look was at the cache, which may be behind
                raise NotOurs(self._whose(live))
            else:
                result = None
            if result:
                return result
            live = await self._client.get(kind, key)
        raise ApiError(409, "Conflict", f"{kind.name} {key[1]} keeps changing under us. Find who else writes it.")

    async def find(self, kind: Kind, key: Key) -> StoredObject | None:
        cache = self.caches.get(kind)
        return (cache.store.get(key) if cache else None) or await self._client.get(kind, key)

    def has(self, live: StoredObject) -> bool:
        """Whether it is this parent's child by its stamp, or else by an ownerReference."""
        stamp = live.meta.labels.get(self._marks.parent)
        return stamp == self._served.parent if stamp else self._refers_to_parent(live)

    async def marks_due(self, child: StoredObject, namespace: str) -> Json:
        """The patch to its metadata that makes an object a child, which somebody else's code is writing."""
        if not self._collected(namespace) and not _outlives(child.meta.annotations):
            await self._secure_finalizer()
        return self._lacking(child, namespace)

    async def stamp(self, child: StoredObject) -> StoredObject:
        """Make a child of an object that somebody else's code has written."""
        if child.kind not in self.caches:
            await self._admit(child.kind)
        live: StoredObject | None = child
        for _ in range(_ATTEMPTS):
            if live is None or live.meta.uid != child.meta.uid:
                return child
            if not (metadata := await self.marks_due(live, live.meta.namespace)):
                return live
            send = edit_metadata(self._client, live, metadata, self._guard)
            if result := await self._write(live.kind, live.key, send):
                return result
            live = await self._client.get(child.kind, child.key)
        raise ApiError(409, "Conflict", f"{child} keeps changing under us. Find who else writes it.")

    async def prune(self) -> None:
        for kind, cache in self.caches.items():
            for child in cache.store.labelled(self._served.parent):
                unwanted = (kind, child.key) not in self._kept and not _outlives(child.meta.annotations)
                if unwanted and not child.meta.deletion_timestamp:
                    await self.delete(child)

    async def delete(self, child: StoredObject) -> None:
        send = self._client.delete(child.kind, child.key, self._guard, uid=child.meta.uid)
        await self.caches[child.kind].store.delete(child, send)

    async def delete_uncollected(self) -> None:
        """Delete the children that garbage collection cannot reach. They are found live, whoever stamped them."""
        home = self._served.obj.meta.namespace
        if not home:
            return  # a cluster-scoped parent can be the owner of anything
        scope = self._state.instance.namespaces()
        elsewhere = SomeNamespaces(scope.names - {home}) if isinstance(scope, SomeNamespaces) else scope
        stamped = Selector.equal(self._marks.parent, self._served.parent)
        for kind in self.caches:
            for child in await self._find_all(Query(kind, stamped, metadata_only=True), elsewhere):
                if not self._collected(child.meta.namespace) and not _outlives(child.meta.annotations):
                    await self.delete(child)

    async def _find_all(self, query: Query, namespaces: Namespaces) -> list[StoredObject]:
        try:
            return await self._client.find(query, namespaces)
        except ApiError as error:
            if error.status == 404:  # a kind that has gone has no objects
                return []
            raise

    async def _admit(self, kind: Kind) -> None:
        """Note a new kind of child on the parent, for whoever owns it next, and watch it."""
        parent, child_caches = self._served.obj, self._state.children
        if not self._owns_any:
            raise BadInput(
                f"{kind.name} is not under `owns` of {parent.kind.name}. "
                f"Add ({kind.api_version!r}, {kind.name!r}) there, so that it is watched and cleaned up."
            )
        async with child_caches.admitting:
            note = {self._marks.kinds: kinds_note([*self.caches, kind])}
            patch = {"metadata": {"uid": parent.meta.uid, "annotations": note}}
            send = self._client.patch(parent.kind, parent.key, patch, self._guard)
            await self._served.owned.cache.write(parent.key, send, quiet=False)
            cache = child_caches.add(self._served, kind)
        await cache.settle_briefly()

    def _lacking(self, live: StoredObject, namespace: str) -> Json:
        metadata: Json = {} if self.stamps.items() <= live.meta.labels.items() else {"labels": self.stamps}
        due = self._collected(namespace) and not _outlives(live.meta.annotations)
        if due != self._refers_to_parent(live):
            references = self._with_owner(live.to_dict()["metadata"].get("ownerReferences"))
            metadata["ownerReferences"] = references if due else references[:-1]
        return metadata

    async def _update(self, live: StoredObject, wanted: Json, applied: str, *, once: bool) -> StoredObject | None:
        """None means that `live` was out of date."""
        stamped = self.stamps.items() <= live.meta.labels.items()
        if _outlives(live.meta.annotations):  # someone may have said so on the child itself
            wanted["metadata"]["ownerReferences"] = self._with_owner(wanted["metadata"].get("ownerReferences"))[:-1]
        if once or (
            live.meta.annotations.get(self._marks.applied) == applied
            and still_applied(wanted, live.to_dict(), self._marks.prefix)
        ):
            if not (metadata := self._lacking(live, live.meta.namespace)):
                return live
            return await self._write(live.kind, live.key, edit_metadata(self._client, live, metadata, self._guard))
        manifest = self._stamped(wanted, applied)
        manifest["metadata"]["uid"] = live.meta.uid
        if not stamped:  # so that two parents cannot both adopt it
            manifest["metadata"]["resourceVersion"] = live.meta.resource_version
        try:
            return await self._write(live.kind, live.key, self._client.apply(live.kind, manifest, self._guard))
        except ApiError as error:
            if error.outdated:
                return None
            raise

    def _write(self, kind: Kind, key: Key, send: Awaitable[StoredObject | None]) -> Awaitable[StoredObject | None]:
        return self.caches[kind].write(
            key, self._state.operator.reads.through(kind, key, send, self._served), quiet=True
        )

    def _collected(self, namespace: str) -> bool:
        """Whether Kubernetes allows an ownerReference from a child there to this parent."""
        return self._served.obj.meta.namespace in ("", namespace)

    async def _secure_finalizer(self) -> None:
        """A child that only the finalizer can delete is never created before the finalizer is in place."""
        primary, key = self._served.primary, self._served.owned.slot.key
        parent: StoredObject | None = self._served.obj
        while parent and parent.meta.uid == self._served.obj.meta.uid:
            finalizers = primary.finalizers_due(parent, needed=True)
            if finalizers is None and primary.our_finalizers(parent):
                return
            if finalizers is None:
                break
            send = edit_metadata(self._client, parent, {"finalizers": finalizers}, self._guard)
            edited = await self._served.owned.cache.write(key, send, quiet=False)
            parent = edited or await self._client.get(primary.kind, key)
        raise ApiError(409, "Conflict", f"{self._served.obj} is being deleted, so it gets no new child.")

    def _cleaned(self, kind: Kind, namespace: str, manifest: Json) -> Json:
        metadata = {key: value for key, value in manifest["metadata"].items() if key not in _SET_BY_THE_SERVER}
        metadata.pop("namespace", None)
        if namespace:
            metadata["namespace"] = namespace
        for part in ("labels", "annotations"):
            if metadata.get(part):
                own = f"{self._marks.prefix}/"
                metadata[part] = {key: value for key, value in metadata[part].items() if not key.startswith(own)}
        wanted = {**manifest, "metadata": metadata}
        if kind.resource == "secrets" and (text := wanted.pop("stringData", None)):
            # The server would move these to `data`, where an edit would no longer show against what we own.
            if not all(isinstance(value, str) for value in text.values()):
                raise BadInput(f"Secret {metadata['name']} has a value in stringData that is not text. Use str().")
            encoded = {name: base64.b64encode(value.encode()).decode() for name, value in text.items()}
            wanted["data"] = (wanted.get("data") or {}) | encoded
        return wanted

    def _stamped(self, wanted: Json, applied: str) -> Json:
        metadata = wanted["metadata"]
        labels = (metadata.get("labels") or {}) | self.stamps
        annotations = (metadata.get("annotations") or {}) | {self._marks.applied: applied}
        return {**wanted, "metadata": {**metadata, "labels": labels, "annotations": annotations}}

    def _with_owner(self, references: list[Json] | None) -> list[Json]:
        parent = self._served.obj
        # A reference to an earlier parent of this name, from before a restore, gives way.
        others = [
            each for each in references or () if (each["kind"], each["name"]) != (parent.kind.name, parent.key[1])
        ]
        ours = {"apiVersion": parent.kind.api_version, "kind": parent.kind.name, "name": parent.meta.name}
        controller = not any(each.get("controller") for each in others)
        return [*others, {**ours, "uid": parent.meta.uid, "controller": controller, "blockOwnerDeletion": True}]

    def _refers_to_parent(self, live: StoredObject) -> bool:
        return any(owner.uid == self._served.obj.meta.uid for owner in live.meta.owner_references)

    def _is_ours(self, live: StoredObject, applied: str) -> bool:
        stamp = live.meta.labels.get(self._marks.parent)
        if stamp == self._served.parent or self._refers_to_parent(live):
            return True
        # A child with no ownerReference that has lost its labels is known by its digest, or by having just left us.
        known = live.meta.annotations.get(self._marks.applied) == applied or live.meta.uid in self._served.strays
        return known and _has_no_owner(live)

    def _whose(self, live: StoredObject) -> str:
        if live.meta.owner_references:
            owner = live.meta.owner_references[0]
            why = f"belongs to {owner.kind} {owner.name}. Give the child another name."
        elif not _has_no_owner(live):
            why = "is stamped as another object's child. Give the child another name."
        else:
            why = "has no owner. Delete it, give the child another name, or pass adopt=True to take it over."
        return f"{live} is not a child of {self._served.obj}: it exists already, and {why}"


def _outlives(annotations: dict[str, str] | None) -> bool:
    return annotations is not None and str(annotations.get(_POLICY)).strip().lower() == "keep"


def _has_no_owner(live: StoredObject) -> bool:
    return not live.meta.owner_references and not any(key.endswith(".shardctl.io/parent") for key in live.meta.labels)
