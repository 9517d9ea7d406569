"""Roll a release back, or uninstall it."""

import contextlib

from shardctl.drivers.helm.command import Release
from shardctl.drivers.helm.history import SECRET, Revision
from shardctl.drivers.helm.manifest import as_kept, identity, is_kept, is_taken
from shardctl.drivers.quoting import to_yaml
from shardctl.model.errors import LeaseLost, NotOurs, ShardctlError, UnknownKind
from shardctl.model.objects import Json


async def roll_back(release: Release, good: Revision, failed: Revision, *, force: bool) -> None:
    try:
        await release.roll_back(good.number, force=force)
    except ShardctlError as error:
        if not force or isinstance(error, LeaseLost):
            raise
        # Some objects can be patched but never replaced, such as a Job. Helm takes back what the last revision added,
        # so that must be the failed upgrade again.
        release.ctx.log.warning("forced rollback failed, patching instead", error=str(error))
        for revision in await release.history():
            if revision.number > failed.number:
                await release.ctx.delete(*SECRET, revision.name, release.namespace)
        await release.roll_back(good.number, force=False)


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

    It also overlooks a resource policy that is on the live object alone, or on an item of a List.
    """
    objects = release.objects_of(last)
    for index, wanted in enumerate(objects):
        live = await _live(release, wanted)
        if live and is_taken(live, wanted, parent_uid):
            objects[index] = as_kept(wanted)
            message = f"{live['kind']} {live['metadata']['name']} is kept: it is no longer this release's."
            release.ctx.log.warning(message, reason="ChildKept")
            await release.ctx.event("ChildKept", message, warning=True)
        elif live and is_kept(live):
            objects[index] = as_kept(wanted)
            with contextlib.suppress(NotOurs):
                await release.ctx.ensure(wanted, strict=False)  # takes our ownerReference away
    if any(map(is_kept, objects)):
        manifest = "".join(f"---\n{to_yaml(obj)}" for obj in objects)
        await release.ctx.patch(*SECRET, last.name, last.with_manifest(manifest), release.namespace)


async def _delete_leftovers(release: Release, last: Revision, parent_uid: str) -> list[str]:
    """Delete again what is still there after an uninstall, and name it."""
    left = []
    for wanted in release.objects_of(last):
        live = None if is_kept(wanted) else await _live(release, wanted)
        if live and not is_kept(live) and not is_taken(live, wanted, parent_uid):
            if not live["metadata"].get("deletionTimestamp"):
                await release.ctx.delete(*identity(wanted))
            left.append(f"{live['kind']} {live['metadata']['name']}")
    return left


async def _live(release: Release, wanted: Json) -> Json | None:
    try:
        return await release.ctx.get(*identity(wanted))
    except UnknownKind:  # its CRD has gone, and the object with it
        return None
