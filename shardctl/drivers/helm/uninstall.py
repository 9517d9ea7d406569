"""Uninstall a release, without deleting the objects that must outlive it."""

import contextlib

from shardctl.drivers.helm.command import Release
from shardctl.drivers.helm.history import SECRET, Revision
from shardctl.drivers.helm.manifest import as_kept, identity, is_kept, is_taken, objects_in, written
from shardctl.drivers.helm.retired import ServedVersions, resolvable_hooks
from shardctl.model.errors import NotOurs


async def uninstall(release: Release, last: Revision, parent_uid: str, *, wait: bool) -> list[str]:
    """Return the objects to wait for. Until they are gone the history stays, so that any owner can tell which."""
    if last.status != "uninstalled":
        await _spare(release, last, parent_uid)
        if wait:
            await release.uninstall(keep_history=True)
    if wait and (left := await _delete_leftovers(release, last, parent_uid)):
        return left
    await release.uninstall()
    return []


async def _spare(release: Release, last: Revision, parent_uid: str) -> None:
    """Helm's uninstall deletes by name, whoever's the object has become.

    It also overlooks a resource policy that is on the live object alone, or on an item of a List, and stops at an API
    version that is no longer served.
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
                await release.ctx.ensure(wanted, strict=False)  # takes our ownerReference away
    hooks, stored = await resolvable_hooks(release.ctx, last), last.release.get("manifest", "")
    if (
        any(map(is_kept, objects))
        or hooks != last.hooks
        or objects != objects_in(stored, release.name, release.namespace)
    ):
        patch = last.with_parts({"manifest": written(objects), "hooks": hooks})
        await release.ctx.patch(*SECRET, last.name, patch, release.namespace)


async def _delete_leftovers(release: Release, last: Revision, parent_uid: str) -> list[str]:
    """Delete again what is still there after an uninstall, and name it."""
    left = []
    for wanted in await ServedVersions(release.ctx).of_all(release.objects_of(last)):
        live = None if is_kept(wanted) else await release.ctx.get(*identity(wanted))
        if live and not is_kept(live) and not is_taken(live, wanted, parent_uid):
            if not live["metadata"].get("deletionTimestamp"):
                await release.ctx.delete(*identity(wanted))
            left.append(f"{live['kind']} {live['metadata']['name']}")
    return left
