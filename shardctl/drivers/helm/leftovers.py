"""Remove the objects and fields that a failed install or upgrade has made, and that the release no longer has.

Helm compares a new manifest only with the last one that succeeded, so it never removes them.
"""

from collections.abc import Sequence

from shardctl import ApiError
from shardctl.drivers.helm.command import Release
from shardctl.drivers.helm.drift import removal_patch
from shardctl.drivers.helm.history import SECRET, Revision, abandoned_attempts, last_successful
from shardctl.drivers.helm.manifest import describes, identity, is_kept, is_taken
from shardctl.drivers.helm.overrides import withheld
from shardctl.drivers.helm.retired import ServedVersions
from shardctl.model.errors import OutOfScope
from shardctl.model.objects import Json

_REFUSED = (400, 403, 422)  # an admission webhook's refusal is a 400 unless it says otherwise


async def remove_leftovers(release: Release, history: Sequence[Revision], parent_uid: str) -> None:
    """A failed revision's Secret is the only record of what the revision created, so the Secret is deleted last."""
    if not (attempts := abandoned_attempts(history)):
        return
    ctx, versions = release.ctx, ServedVersions(release.ctx)
    wanted = []
    for revision in filter(None, (history[-1], last_successful(history))):
        wanted += await versions.of_all(release.objects_of(revision))
    for attempt in attempts:
        refusals = []
        for made in await versions.of_all(release.objects_of(attempt)):
            try:
                await _remove(release, made, wanted, parent_uid)
            except ApiError as error:
                if error.status not in _REFUSED:
                    raise
                refusals.append(f"{made['kind']} {made['metadata']['name']}: {withheld(str(error), release.secrets)}")
        if not refusals:
            await ctx.delete(*SECRET, attempt.name, release.namespace)
        elif history[-1].status == "deployed":  # until then, a later attempt may make the removal possible
            for refusal in refusals:
                message = f"What the failed revision {attempt.number} has added cannot be removed from {refusal}"
                ctx.log.warning(message, reason="LeftoverKept")
                await ctx.event("LeftoverKept", message, warning=True)


async def _remove(release: Release, made: Json, wanted: list[Json], parent_uid: str) -> None:
    ctx = release.ctx
    if made in wanted:
        return
    try:
        live = await ctx.get(*identity(made))
    except OutOfScope:  # the proxy refused Helm's write too, so the object was never created
        return
    if live is None or is_taken(live, made, parent_uid):
        return
    if not (still_wanted := [each for each in wanted if describes(each, live)]):
        if not is_kept(made) and not is_kept(live):
            await ctx.delete(*identity(made))
            ctx.log.info("leftover deleted", child=f"{made['kind']} {made['metadata']['name']}")
    elif patch := removal_patch(made, still_wanted, live):
        api_version, kind, name, namespace = identity(made)
        # A merge patch replaces whole lists, so it is valid only for the resourceVersion that it was computed from.
        metadata = patch.get("metadata", {}) | {"resourceVersion": live["metadata"]["resourceVersion"]}
        await ctx.patch(api_version, kind, name, patch | {"metadata": metadata}, namespace)
