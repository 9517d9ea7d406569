"""Rewrite what a parent and its children record at another API version, before or after that version is retired."""

from dataclasses import replace

from shardctl.children.api_versions import entries_due, other_versions
from shardctl.children.children import Children
from shardctl.children.metadata import references_at
from shardctl.children.parentage import Parent
from shardctl.kube.client import Client
from shardctl.model.errors import ApiError
from shardctl.model.namespaces import NOWHERE, SomeNamespaces
from shardctl.model.objects import Json, StoredObject
from shardctl.ownership.claims import edit_metadata


async def renew_versions(family: Children) -> None:
    """It reaches the children that no hook applies again. A failure holds up no hook, and is tried again."""
    served, parent = family.served, family.served.obj
    if served.versions_renewed and not parent.meta.deletion_timestamp:
        return
    done = all(cache.complete for cache in family.caches.values())
    try:
        entries = await _entries_due(family.client, parent, family.marks.prefix)
        children = family.cached()
        if entries or parent.meta.deletion_timestamp:
            home = SomeNamespaces.of(parent.meta.namespace) if parent.meta.namespace else family.scope
            for kind in (kind for kind, cache in family.caches.items() if cache.namespaces == NOWHERE):
                children += await family.listed(kind, home)
        for child in children:
            if (due := await versions_due(family.client, child, served.as_parent)) and family.is_ours(child):
                done = await family.edit(child, due) is not None and done
        if entries and done:
            send = edit_metadata(family.client, parent, entries, family.guard)
            done = await served.owned.cache.write(parent.key, send, quiet=False) is not None
    except ApiError as error:
        done = False
        family.log.warning("API versions not renewed", object=str(parent), error=str(error))
    served.versions_renewed = done


async def versions_due(client: Client, child: StoredObject, parent: Parent) -> Json:
    """The patch to the metadata of a proven child. It may be empty."""
    due = references_at(child, parent.obj.meta.uid, parent.obj.kind.api_version)
    labels = parent.stamps | {parent.marks.seal: parent.seal(child)}  # a proof that names no version
    if other_versions(child):
        due |= await _entries_due(client, child, parent.marks.prefix)
        due |= {} if parent.marks.seal in child.meta.labels else {"labels": labels}
    return due and due | {"labels": labels}


async def _entries_due(client: Client, obj: StoredObject, manager: str) -> Json:
    if not (versions := other_versions(obj)):
        return {}
    # Discovery remembers a version after it has gone, so the object itself is asked for.
    read = {
        each: await client.get(replace(obj.kind, api_version=each), obj.key, metadata_only=True) for each in versions
    }
    return entries_due(obj, manager, [version for version, found in read.items() if found is None])
