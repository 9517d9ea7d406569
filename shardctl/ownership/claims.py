"""The writes that add and remove a claim. Only the holder of the partition's Lease makes them.

Each carries the uid and resourceVersion that its decision was made on, so it fails if the object has changed since.
A write has happened when the returned object shows it: admission may undo one and still answer 200.
"""

from collections.abc import Sequence

from shardctl.kube.client import Client
from shardctl.kube.wire import Guard
from shardctl.model.errors import ApiError
from shardctl.model.names import DRAINING, Marks
from shardctl.model.objects import Json, StoredObject
from shardctl.model.shard import Partition

# The marker's value when its writer does not know the object's children. Otherwise it is a JSON list of them.
CHILDREN_UNKNOWN = "unknown"
_NEARLY_FULL = 1_000_000  # bytes


class Undone(ApiError):
    """The API server took a write, but the object that it returned does not show it."""

    def __init__(self, obj: StoredObject, what: str, key: str) -> None:
        where = f"in namespace {obj.meta.namespace}" if obj.meta.namespace else f"of {obj.kind.resource}"
        super().__init__(
            403,
            "Undone",
            f"Cannot {what} {obj.kind.name} {obj.meta.name} {where}: the API server took the write, but an admission "
            f"policy or webhook undid it. Have it let changes to {key} through.",
        )
        self.public = str(self)


async def claim(
    client: Client,
    obj: StoredObject,
    marks: Marks,
    partition: Partition,
    guard: Guard,
    finalizers: Sequence[str] | None = None,
    annotations: dict[str, str] | None = None,
) -> StoredObject | None:
    """Add the claim, and set the finalizers if they are given. None means that the object has changed."""
    metadata: Json = {"labels": {marks.claim: str(partition)}}
    if annotations:
        metadata["annotations"] = annotations
    if finalizers is not None:
        metadata["finalizers"] = finalizers
    return _showing(await edit_metadata(client, obj, metadata, guard), marks, str(partition))


async def release(
    client: Client, obj: StoredObject, marks: Marks, guard: Guard, children: str | None = CHILDREN_UNKNOWN
) -> bool:
    """Remove the claim and leave the marker, unless `children` is None. False means that the object has changed."""
    # A marker that is still there is for children that nobody has restamped yet.
    marker = children if obj.meta.annotations.get(marks.restamp) in (None, children) else CHILDREN_UNKNOWN
    unclaimed = {"labels": {marks.claim: None}}
    marked = unclaimed | {"annotations": {marks.restamp: marker, marks.drain_seconds: None}}
    try:
        return _showing(await edit_metadata(client, obj, marked, guard), marks, None) is not None
    except ApiError as error:
        # etcd's limit on an object's size comes as a 500, so that alone cannot be told from an outage.
        if error.status not in (413, 422) and not (error.status == 500 and len(obj.raw) > _NEARLY_FULL):
            raise
    # The object may have no room for the marker. The next owner can tell without it that there was an earlier one.
    return _showing(await edit_metadata(client, obj, unclaimed, guard), marks, None) is not None


async def start_draining(client: Client, obj: StoredObject, marks: Marks, seconds: int, guard: Guard) -> bool:
    """Hide an object from an external operator, which cannot say when it has stopped work on it."""
    metadata = {"labels": {marks.claim: DRAINING}, "annotations": {marks.drain_seconds: str(seconds)}}
    return _showing(await edit_metadata(client, obj, metadata, guard), marks, DRAINING) is not None


async def edit_metadata(client: Client, obj: StoredObject, metadata: Json, guard: Guard | None) -> StoredObject | None:
    """Patch just this version of the object. None means that it has changed."""
    exactly = {"uid": obj.meta.uid, "resourceVersion": obj.meta.resource_version}
    try:
        return await client.patch(obj.kind, obj.key, {"metadata": metadata | exactly}, guard)
    except ApiError as error:
        if error.outdated:
            return None
        raise


def _showing(answer: StoredObject | None, marks: Marks, claim: str | None) -> StoredObject | None:
    if answer and answer.meta.labels.get(marks.claim) != claim:
        raise Undone(answer, "set the claim on" if claim else "remove the claim from", f"the label {marks.claim}")
    return answer
