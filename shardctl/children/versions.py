"""Rewrite what a parent and its children record at another API version, before or after that version is retired."""

from dataclasses import replace

from shardctl.children.api_versions import managed_fields_patch, other_versions
from shardctl.children.children import Children
from shardctl.children.metadata import references_at
from shardctl.children.parentage import Parent
from shardctl.kube.client import Client
from shardctl.model.errors import ApiError
from shardctl.model.namespaces import NOWHERE, SomeNamespaces
from shardctl.model.objects import Json, StoredObject
from shardctl.ownership.claims import edit_metadata


async def renew_versions(children: Children) -> None:
    """This covers the children that no hook applies again. A failure holds up no hook, and is tried again."""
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
        children.log.warning("API versions not renewed", object=str(parent), error=str(error))
    served.versions_renewed = done


async def version_patch(client: Client, child: StoredObject, parent: Parent) -> Json:
    """The patch to the metadata of a proven child. It may be empty."""
    edit = references_at(child, parent.obj.meta.uid, parent.obj.kind.api_version)
    labels = parent.tracking_labels | {parent.keys.seal: parent.seal(child)}  # a proof that names no version
    if other_versions(child):
        edit |= await _managed_fields_patch(client, child, parent.keys.prefix)
        edit |= {} if parent.keys.seal in child.meta.labels else {"labels": labels}
    return edit and edit | {"labels": labels}


async def _managed_fields_patch(client: Client, obj: StoredObject, manager: str) -> Json:
    if not (versions := other_versions(obj)):
        return {}
    # Discovery remembers a version after it has gone, so the object itself is asked for.
    read = {
        each: await client.get(replace(obj.kind, api_version=each), obj.key, metadata_only=True) for each in versions
    }
    return managed_fields_patch(obj, manager, [version for version, found in read.items() if found is None])
