"""Apply a manifest to a stored child, and clear out of its way what a forced apply would leave there."""

import contextlib

from shardctl.children.children import Children
from shardctl.children.convergence import Path, edited_items, in_the_way, refused_fields, seized
from shardctl.children.metadata import KEEP_ANNOTATION
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, StoredObject


async def converge(family: Children, live: StoredObject, manifest: Json, *, drifted: bool) -> StoredObject:
    """`drifted` says that this very manifest was applied before. If `live` is out of date, the error is `outdated`."""
    whole, manager = live.to_dict(), family.marks.prefix
    paths = edited_items(manifest, whole, manager) if drifted else set()
    current = live
    while True:
        if paths:
            current = await _set_owners(family, current, seized(whole, manager, paths))
        try:
            return await _apply(family, current, manifest)
        except ApiError as error:
            more = in_the_way(manifest, whole, manager, error.causes) - paths if error.status == 422 else set[Path]()
            if more:
                paths |= more
                continue
            if paths:  # or a later apply would drop fields that were not in its way
                with contextlib.suppress(ApiError):
                    await _set_owners(family, current, whole["metadata"].get("managedFields") or [{}])
            if error.status == 422 and not error.outdated and (fields := refused_fields(manifest, whole, error.causes)):
                advice = _advice(live, fields)
                await family.warn("ChildRefused", advice)
                error.args = (f"{advice} {error}",)
            raise


async def _apply(family: Children, live: StoredObject, manifest: Json) -> StoredObject:
    # At any other version the child may have been let go, orphaned, or adopted by another parent.
    exactly = {"uid": live.meta.uid, "resourceVersion": live.meta.resource_version}
    send = family.client.apply(live.kind, {**manifest, "metadata": manifest["metadata"] | exactly}, family.guard)
    result = await family.write(live.kind, live.key, send)
    assert result is not None
    return result


async def _set_owners(family: Children, live: StoredObject, entries: list[Json]) -> StoredObject:
    result = await family.edit(live, {"managedFields": entries})
    if result is None:
        raise ApiError(409, "Conflict", f"{live} has changed.")
    return result


def _advice(live: StoredObject, fields: list[str]) -> str:
    return (
        f"{live} does not take the manifest's {', '.join(fields):.400}. If the value is valid, the field is immutable: "
        f"put the old value back. Or annotate this one {KEEP_ANNOTATION}=keep, so that it is never pruned, and then "
        "give the child another name and copy its data over."
    )
