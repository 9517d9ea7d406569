"""Update the API versions in the metadata of a parent and its children, so that retiring a version breaks nothing.

The garbage collector cannot follow an ownerReference to a version that is not served. And once an entry of
`managedFields` names a version that its CRD has dropped, every server-side apply fails, and any other write erases all
the entries. Those entries are what proves that this operator created the child.
"""

import re
from dataclasses import replace
from functools import lru_cache

from shardctl.children.children import Children
from shardctl.children.metadata import references_at
from shardctl.children.parentage import Parent
from shardctl.kube.client import Client
from shardctl.model.errors import ApiError
from shardctl.model.managed_fields import writers_of
from shardctl.model.namespaces import NOWHERE, SomeNamespaces
from shardctl.model.objects import Json, StoredObject, merged
from shardctl.ownership.claims import edit_metadata

_STABLE_BUILT_IN = re.compile(r"(([a-z]+|.*\.k8s\.io)/)?v\d+")


@lru_cache(maxsize=1024)
def may_be_retired(api_version: str) -> bool:
    """False only for the stable versions of built-in API groups, such as `v1` and `apps/v1`."""
    return not _STABLE_BUILT_IN.fullmatch(api_version)


async def renew_versions(children: Children) -> None:
    """Update the API versions that a parent and its children name, including children that no hook applies again.

    A failure is only logged, so that it blocks no hook. The next reconcile tries again.
    """
    served, parent = children.served, children.served.obj
    if served.versions_renewed and not parent.meta.deletion_timestamp:
        return
    done = all(cache.complete for cache in children.caches.values())
    try:
        entries = await _managed_fields_patch(children.client, parent, children.keys.prefix)
        found = children.cached()
        if entries or parent.meta.deletion_timestamp:
            own_namespace = SomeNamespaces.of(parent.meta.namespace) if parent.meta.namespace else children.scope
            for kind in (kind for kind, cache in children.caches.items() if cache.namespaces == NOWHERE):
                found += await children.listed(kind, own_namespace)
        for child in found:
            if (edit := await version_patch(children.client, child, served.as_parent)) and children.is_ours(child):
                done = await children.edit(child, edit) is not None and done
        if entries and done:
            send = edit_metadata(children.client, parent, entries, children.guard)
            done = await served.owned.cache.write(parent.key, send, quiet=False) is not None
    except ApiError as error:
        done = False
        children.log.warning("cannot update API versions in metadata", object=str(parent), error=str(error))
    served.versions_renewed = done


async def version_patch(client: Client, child: StoredObject, parent: Parent) -> Json:
    """Return the metadata patch that updates the API versions which a proven child names. It may be empty."""
    edit = references_at(child, parent.obj.meta.uid, parent.obj.kind.api_version)
    # The seal label proves whose child this is even if its managedFields are erased.
    labels = parent.tracking_labels | {parent.keys.seal: parent.seal(child)}
    if _other_versions(child):
        edit |= await _managed_fields_patch(client, child, parent.keys.prefix)
        edit |= {} if parent.keys.seal in child.meta.labels else {"labels": labels}
    return edit and edit | {"labels": labels}


async def _managed_fields_patch(client: Client, obj: StoredObject, manager: str) -> Json:
    """Return the metadata patch that moves `managedFields` entries to the API version at which `obj` was read.

    The entries that move are `manager`'s updates and those at a retired version. An apply at a version that is still
    served stays, because the API server converts its paths.
    """
    if not (versions := _other_versions(obj)):
        return {}
    # Cached discovery may still list a retired version, so each version is tested by reading the object at it.
    read = {
        each: await client.get(replace(obj.kind, api_version=each), obj.key, metadata_only=True) for each in versions
    }
    retired = [version for version, found in read.items() if found is None]
    stored: list[Json] = obj.to_dict()["metadata"].get("managedFields") or []
    wanted: dict[tuple[object, ...], Json] = {}
    for entry in stored:
        ours = (entry.get("manager"), entry.get("operation")) == (manager, "Update")
        moved = entry | {"apiVersion": obj.kind.api_version} if ours or entry.get("apiVersion") in retired else entry
        identity = tuple(moved.get(part) for part in ("manager", "operation", "apiVersion", "subresource"))
        wanted[identity] = merged(wanted.get(identity), moved)
    return {} if list(wanted.values()) == stored else {"managedFields": list(wanted.values())}


def _other_versions(obj: StoredObject) -> set[str]:
    """The API versions in the object's `managedFields` that may be retired, except the one at which it was read."""
    named = {entry.api_version for entry in writers_of(obj).entries}
    return set(filter(may_be_retired, named - {"", obj.kind.api_version}))
