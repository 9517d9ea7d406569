"""`shardctl migrate`: remove every mention of a kind's older versions from what the cluster stores."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime

import msgspec

from shardctl.children.kinds import listed_kinds
from shardctl.children.metadata import references_at
from shardctl.children.parentage import ChildOwnership, Parent, parent_label_of, whose
from shardctl.children.versions import version_patch
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.names import MetadataKeys, keys_of
from shardctl.model.objects import GroupKind, Json, Kind, StoredObject, merged
from shardctl.ownership.claims import edit_metadata
from shardctl.sdk.declaration import Declaration
from shardctl.sdk.operator import Operator
from shardctl.tasks import each
from shardctl.webhooks.conversion import CannotConvert, convert
from shardctl.webhooks.names import CRD

_ATTEMPTS = 10
# Each API server goes on storing the old version until it has seen the CRD change, and nothing shows when that is.
_SETTLE_SECONDS = 5


class Migrated(msgspec.Struct, rename="camel"):
    crd: str
    version: str
    stored_versions: list[str]
    objects: int = 0
    references: int = 0
    failures: list[str] = []


async def migrate_all(client: Client, operator: Operator, *, dry_run: bool) -> list[Migrated]:
    migrations, previews = [], []
    for resource in operator.resources:
        kind = await client.discovery.preferred(resource.group_kind)
        if crd := await client.get(CRD, ("", kind.resource)):
            if dry_run and (stored := _storage_version(crd.to_dict())) in resource.versions:
                previews.append(await _try_converting(client, resource, crd, stored))
                continue
            check_crd(resource, crd.to_dict())
            kind = await client.discovery.kind(resource.api_version, resource.kind)
            migrations.append(_Migration(client, keys_of(operator.name), resource, kind, crd, dry_run))
    if not migrations and not previews:
        raise BadInput(f"No kind of the operator {operator.name} has a CRD, so there is nothing to migrate.")
    # Objects come before children, because an object of one kind may be the child of another.
    for step in (_Migration.rewrite_objects, _Migration.update_children, _Migration.clear_stored_versions):
        for migration in (it for it in migrations if not it.result.failures):
            try:
                await step(migration)
            except ApiError as error:
                migration.result.failures.append(str(error))
    return [*previews, *(migration.result for migration in migrations)]


async def _try_converting(client: Client, resource: Declaration, crd: StoredObject, stored: str) -> Migrated:
    """Find the objects that `up` refuses, while the CRD still stores their version and they can still be edited."""
    result = Migrated(crd.meta.name, resource.main_version, crd.status["storedVersions"])
    kind = await client.discovery.kind(f"{resource.group_kind.group}/{stored}", resource.kind)
    for obj in await client.find(Query(kind)):
        try:
            convert(resource, obj.to_dict(), resource.main_version)
            result.objects += 1
        except CannotConvert as error:
            result.failures.append(f"{obj}: {error}. Correct it before you apply the new CRD.")
    return result


def _storage_version(crd: Json) -> str:
    return str(next(version["name"] for version in crd["spec"]["versions"] if version["storage"]))


def check_crd(resource: Declaration, crd: Json) -> None:
    spec, name = crd["spec"], crd["metadata"]["name"]
    stored = _storage_version(crd)
    if stored != resource.main_version:
        raise ShardctlError(
            f"The CRD {name} stores {stored}, and the operator's main version is {resource.main_version}. "
            "Apply the output of `shardctl crd` first."
        )
    older = set(crd["status"]["storedVersions"]) - {stored}
    if older and resource.versions and spec.get("conversion", {}).get("strategy") != "Webhook":
        raise ShardctlError(
            f"The CRD {name} has no conversion webhook, so a rewrite would drop fields. Start `shardctl webhook` first."
        )


def entries_at(entries: list[Json], api_version: str) -> list[Json]:
    """`managedFields`, with every entry at one version. An entry at a retired version would fail every apply."""
    moved: dict[tuple[object, ...], Json] = {}
    for entry in entries:
        identity = tuple(entry.get(part) for part in ("manager", "operation", "subresource"))
        moved[identity] = merged(moved.get(identity), entry | {"apiVersion": api_version})
    return list(moved.values())


class _Migration:
    def __init__(
        self, client: Client, keys: MetadataKeys, resource: Declaration, kind: Kind, crd: StoredObject, dry_run: bool
    ) -> None:
        self._client = Client(client.transport, "shardctl-migrate")
        self._as_operator = Client(client.transport, keys.prefix)
        self._keys = keys
        self._resource = resource
        self._kind = kind
        self._crd = crd
        self._dry_run = dry_run
        self._parents: dict[str, StoredObject] = {}  # by uid
        self.result = Migrated(crd.meta.name, resource.main_version, crd.status["storedVersions"])

    async def rewrite_objects(self) -> None:
        if len(self.result.stored_versions) > 1 and not self._dry_run:
            await self._settle()
        found = await self._client.find(Query(self._kind, metadata_only=True))
        self._parents = {obj.meta.uid: obj for obj in found}
        self.result.objects = sum(await each(found, lambda obj: self._retrying(obj, self._rewrite)))

    async def update_children(self) -> None:
        named = {(watch.api_version, watch.kind) for watch in self._resource.owns}
        for parent in self._parents.values():
            named.update(listed_kinds(parent.meta.annotations.get(self._keys.kinds, "")))
        served = [await self._client.discovery.serving(*pair) for pair in sorted(named)]
        for kind in {kind.group_kind: kind for kind in served if kind}.values():
            outdated = filter(self._outdated_owners, await self._client.find(Query(kind, metadata_only=True)))
            self.result.references += sum(await each(outdated, lambda obj: self._retrying(obj, self._update_child)))

    async def clear_stored_versions(self) -> None:
        result = self.result
        if self._dry_run or result.stored_versions == [result.version]:
            return
        # If the CRD has changed, objects may have been stored in another version meanwhile.
        same = {"uid": self._crd.meta.uid, "generation": self._crd.meta.generation}
        patch: list[Json] = [{"op": "test", "path": f"/metadata/{key}", "value": value} for key, value in same.items()]
        patch.append({"op": "replace", "path": "/status/storedVersions", "value": [result.version]})
        try:
            crd = await self._client.patch(CRD, self._crd.key, patch, status=True)
            result.stored_versions = crd.status["storedVersions"]
        except ApiError as error:
            if error.status != 422:
                raise
            result.failures.append("The CRD was changed during the migration.")

    async def _settle(self) -> None:
        entries = self._crd.to_dict()["metadata"].get("managedFields", ())
        times = [datetime.fromisoformat(entry["time"]) for entry in entries if "time" in entry]
        age = (await self._client.server_time() - max(times)).total_seconds() if times else 0
        await asyncio.sleep(min(max(_SETTLE_SECONDS - age, 0), _SETTLE_SECONDS))

    async def _retrying(self, listed: StoredObject, write: Callable[[StoredObject], Awaitable[object]]) -> bool:
        """Repeat a write, which returns None if the object has changed. False means that it is gone, or has failed."""
        obj: StoredObject | None = listed
        try:
            for _ in range(_ATTEMPTS):
                if obj is None:
                    return False
                if self._dry_run or await write(obj):
                    return True
                obj = await self._client.get(obj.kind, obj.key, metadata_only=True)
            self.result.failures.append(f"{listed} keeps changing.")
        except ApiError as error:
            self.result.failures.append(f"{listed}: {error}")
        return False

    async def _rewrite(self, obj: StoredObject) -> StoredObject | None:
        """Even a patch that changes nothing makes the API server store the object in the CRD's storage version."""
        entries = obj.to_dict()["metadata"].get("managedFields", [])
        moved = entries_at(entries, self._kind.api_version)
        return await edit_metadata(self._client, obj, {} if moved == entries else {"managedFields": moved}, None)

    def _outdated_owners(self, child: StoredObject) -> list[str]:
        kind = self._kind
        owners = (it for it in child.meta.owner_references if GroupKind.of(it.api_version, it.kind) == kind.group_kind)
        return [owner.uid for owner in owners if owner.api_version != kind.api_version]

    async def _update_child(self, listed: StoredObject) -> StoredObject | None:
        child: StoredObject | None = listed
        for uid in self._outdated_owners(listed):
            if child is None:
                break
            client, edit = self._client, references_at(child, uid, self._kind.api_version)
            if (obj := self._parents.get(uid)) and (partition := child.meta.labels.get(self._keys.partition)):
                parent = Parent(obj, self._keys, parent_label_of(self._kind.group_kind, obj.key), partition)
                if whose(child, parent).ownership is ChildOwnership.OURS:
                    # managedFields is the proof that the child is the operator's, so this is the operator's own write.
                    client, edit = self._as_operator, await version_patch(self._client, child, parent)
            child = await edit_metadata(client, child, edit, None)
        return child
