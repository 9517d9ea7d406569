"""Roll a release back, or uninstall it."""

import contextlib

from shardctl.drivers.helm.command import Release
from shardctl.drivers.helm.history import SECRET, Revision
from shardctl.drivers.helm.manifest import as_kept, identity, is_kept, is_of_release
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


async def uninstall(release: Release, last: Revision, *, wait: bool) -> list[str]:
    """Return the objects to wait for. Until they are gone the history stays, so that any owner can tell which."""
    if last.status != "uninstalled":
        await _spare_the_kept(release, last)
        if wait:
            await release.uninstall(keep_history=True)
    if wait and (left := await _delete_leftovers(release, last)):
        return left
    await release.uninstall()
    return []


async def _spare_the_kept(release: Release, last: Revision) -> None:
    """Helm's uninstall overlooks a resource policy that is on the live object alone, or on an item of a List."""
    objects = release.objects_of(last)
    for index, wanted in enumerate(objects):
        if (live := await _live(release, wanted)) and is_kept(live):
            objects[index] = as_kept(wanted)
            with contextlib.suppress(NotOurs):
                await release.ctx.ensure(wanted, strict=False)  # takes our ownerReference away
    if any(map(is_kept, objects)):
        manifest = "".join(f"---\n{to_yaml(obj)}" for obj in objects)
        await release.ctx.patch(*SECRET, last.name, last.with_manifest(manifest), release.namespace)


async def _delete_leftovers(release: Release, last: Revision) -> list[str]:
    """Delete again what is still there after an uninstall, and name it."""
    left = []
    for wanted in release.objects_of(last):
        if not is_kept(wanted) and (live := await _live(release, wanted)) and not is_kept(live):
            if not live["metadata"].get("deletionTimestamp"):
                await release.ctx.delete(*identity(wanted))
            left.append(f"{live['kind']} {live['metadata']['name']}")
    return left


async def _live(release: Release, wanted: Json) -> Json | None:
    """None as well if something else has taken its name."""
    try:
        live = await release.ctx.get(*identity(wanted))
    except UnknownKind:  # its CRD has gone, and the object with it
        return None
    return live if live and is_of_release(live, release.name, release.namespace) else None
