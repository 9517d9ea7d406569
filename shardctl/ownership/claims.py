"""The writes that add and remove a claim. Only the holder of the partition's Lease makes them.

Each carries the uid and resourceVersion that its decision was made on, so it fails if the object has changed since.
"""

from collections.abc import Sequence

from shardctl.kube.client import Client
from shardctl.kube.transport import Guard
from shardctl.model.errors import ApiError
from shardctl.model.names import DRAINING, Marks
from shardctl.model.objects import Json, StoredObject
from shardctl.model.shard import Partition

# The marker's value when its writer does not know the object's children. Otherwise it is a JSON list of them.
CHILDREN_UNKNOWN = "unknown"


async def claim(
    client: Client,
    obj: StoredObject,
    marks: Marks,
    partition: Partition,
    guard: Guard,
    finalizers: Sequence[str] | None = None,
) -> StoredObject | None:
    """Add the claim, and set the finalizers if they are given. None means that the object has changed."""
    metadata: Json = {"labels": {marks.claim: str(partition)}}
    if finalizers is not None:
        metadata["finalizers"] = finalizers
    return await edit_metadata(client, obj, metadata, guard)


async def release(
    client: Client, obj: StoredObject, marks: Marks, guard: Guard, children: str = CHILDREN_UNKNOWN
) -> bool:
    """Remove the claim and leave the marker. False means that the object has changed."""
    # A marker that is still there is for children that nobody has restamped yet.
    marker = children if obj.meta.annotations.get(marks.restamp) in (None, children) else CHILDREN_UNKNOWN
    unclaimed = {"labels": {marks.claim: None}}
    marked = unclaimed | {"annotations": {marks.restamp: marker, marks.drain_seconds: None}}
    try:
        return await edit_metadata(client, obj, marked, guard) is not None
    except ApiError as error:
        if "Too long" not in str(error) and "too large" not in str(error):
            raise
    # The object has no room for the marker. The next owner can tell without it that there was an earlier one.
    return await edit_metadata(client, obj, unclaimed, guard) is not None


async def start_draining(client: Client, obj: StoredObject, marks: Marks, seconds: int, guard: Guard) -> bool:
    """Hide an object from an external operator, which cannot say when it has stopped work on it."""
    metadata = {"labels": {marks.claim: DRAINING}, "annotations": {marks.drain_seconds: str(seconds)}}
    return await edit_metadata(client, obj, metadata, guard) is not None


async def edit_metadata(client: Client, obj: StoredObject, metadata: Json, guard: Guard | None) -> StoredObject | None:
    """Patch just this version of the object. None means that it has changed."""
    exactly = {"uid": obj.meta.uid, "resourceVersion": obj.meta.resource_version}
    try:
        return await client.patch(obj.kind, obj.key, {"metadata": metadata | exactly}, guard)
    except ApiError as error:
        if error.outdated:
            return None
        raise
