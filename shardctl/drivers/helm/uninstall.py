"""Uninstall a release, without deleting the objects that must outlive it."""

import contextlib

from shardctl.drivers.helm.command import Release
from shardctl.drivers.helm.history import SECRET, Revision
from shardctl.drivers.helm.manifest import as_kept, as_manifest, identity, is_kept, is_taken, objects_in
from shardctl.drivers.helm.retired import ServedVersions, hooks_at_served_versions
from shardctl.model.errors import NotOurs


async def uninstall(release: Release, last: Revision, parent_uid: str, *, wait: bool) -> list[str]:
    """Return the objects to wait for. The history stays until they are gone, so that any instance can resume."""
    if last.status != "uninstalled":
        await _protect_from_uninstall(release, last, parent_uid)
        if wait:
            await release.uninstall(keep_history=True)
    if wait and (left := await _delete_remaining(release, last, parent_uid)):
        return left
    await release.uninstall()
    return []


async def _protect_from_uninstall(release: Release, last: Revision, parent_uid: str) -> None:
    """Rewrite the stored manifest so that Helm's uninstall deletes only what it should.

    Helm deletes by name, even an object that now belongs to something else. It also overlooks a resource policy that is
    only on the live object or on an item of a List, and fails at an API version that is no longer served.
    """
    objects = await ServedVersions(release.ctx).of_all(release.objects_of(last))
    for index, wanted in enumerate(objects):
        live = await release.ctx.get(*identity(wanted))
        if live and is_taken(live, wanted, parent_uid):
            objects[index] = as_kept(wanted)
            message = f"{live['kind']} {live['metadata']['name']} is kept: it is no longer this release's."
            release.ctx.log.warning(message, reason="ChildKept")
            await release.ctx.event("ChildKept", message, warning=True)
        elif live and is_kept(live):
            objects[index] = as_kept(wanted)
            with contextlib.suppress(NotOurs):
                await release.ctx.ensure(wanted, strict=False)  # removes our ownerReference
    hooks, stored = await hooks_at_served_versions(release.ctx, last), last.release.get("manifest", "")
    if (
        any(map(is_kept, objects))
        or hooks != last.hooks
        or objects != objects_in(stored, release.name, release.namespace)
    ):
        patch = last.record_patch({"manifest": as_manifest(objects), "hooks": hooks})
        await release.ctx.patch(*SECRET, last.name, patch, release.namespace)


async def _delete_remaining(release: Release, last: Revision, parent_uid: str) -> list[str]:
    """Delete the objects that still exist after an uninstall, and return their names."""
    left = []
    for wanted in await ServedVersions(release.ctx).of_all(release.objects_of(last)):
        live = None if is_kept(wanted) else await release.ctx.get(*identity(wanted))
        if live and not is_kept(live) and not is_taken(live, wanted, parent_uid):
            if not live["metadata"].get("deletionTimestamp"):
                await release.ctx.delete(*identity(wanted))
            left.append(f"{live['kind']} {live['metadata']['name']}")
    return left
