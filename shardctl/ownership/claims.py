"""The writes that add and remove a claim. Only the holder of the partition's Lease makes them.

Each write carries the uid and resourceVersion that it was decided on, so it fails if the object has changed since. A
write counts as done only if the returned object shows it, because admission can undo a write and still return 200.

The marker is an annotation that a release leaves on the object. It tells the next owner that the claim was removed on
purpose, and which children to relabel.
"""

from collections.abc import Sequence

from shardctl.kube.client import Client
from shardctl.kube.exchange import Guard
from shardctl.model.errors import ApiError
from shardctl.model.names import DRAINING, MetadataKeys
from shardctl.model.objects import Json, StoredObject
from shardctl.model.shard import Partition
from shardctl.model.stripped_claims import CLAIMED, children_in_marker, has_release_marker

# The marker's value when its writer does not know the object's children. Otherwise it is a JSON list of them.
CHILDREN_UNKNOWN = "unknown"
_NEARLY_FULL = 1_000_000  # bytes


class Undone(ApiError):
    """The API server accepted a write, but the object that it returned does not show the change."""

    def __init__(self, obj: StoredObject, what: str, key: str) -> None:
        where = f"in namespace {obj.meta.namespace}" if obj.meta.namespace else f"of {obj.kind.resource}"
        super().__init__(
            403,
            "Undone",
            f"Cannot {what} {obj.kind.name} {obj.meta.name} {where}: the API server accepted the write, but an "
            f"admission policy or webhook undid it. Make it allow changes to {key}.",
        )
        self.public = str(self)


async def claim(
    client: Client,
    obj: StoredObject,
    keys: MetadataKeys,
    partition: Partition,
    guard: Guard,
    finalizers: Sequence[str] | None = None,
    annotations: dict[str, str] | None = None,
) -> StoredObject | None:
    """Add the claim, and set the finalizers if they are given. None means that the object has changed."""
    metadata: Json = {"labels": {keys.claim: str(partition)}}
    if annotations:
        metadata["annotations"] = annotations
    if finalizers is not None:
        metadata["finalizers"] = finalizers
    if not has_release_marker(obj, keys):
        return _require_claim(await edit_metadata(client, obj, metadata, guard), keys, str(partition))
    marker = CLAIMED + obj.meta.annotations[keys.release_marker]
    return _require_claim(await _edit_with_marker(client, obj, metadata, keys, marker, guard), keys, str(partition))


async def restore(client: Client, live: StoredObject, last: StoredObject, keys: MetadataKeys, guard: Guard) -> bool:
    """Restore the claim that `last` had, with its finalizer and annotations. False means that `live` has changed.

    The patch tests the metadata that it writes. It does not test the resourceVersion, because a running hook may change
    that faster than we can retry.
    """
    meta, partition = live.meta, last.meta.labels[keys.claim]
    ours = (keys.release_marker, keys.kinds, keys.propagation)
    annotations = {key: value for key, value in last.meta.annotations.items() if key in ours} | meta.annotations
    if keys.release_marker in annotations:
        annotations[keys.release_marker] = CLAIMED + annotations[keys.release_marker].removeprefix(CLAIMED)
    finalizers = list(meta.finalizers)
    if keys.finalizer in last.meta.finalizers and keys.finalizer not in finalizers and not meta.deletion_timestamp:
        finalizers.append(keys.finalizer)
    wanted = {"labels": meta.labels | {keys.claim: partition}, "annotations": annotations, "finalizers": finalizers}
    patch = [{"op": "test", "path": f"/metadata/{key}", "value": value} for key, value in _tested(live).items()]
    patch += [{"op": "add", "path": f"/metadata/{key}", "value": value} for key, value in wanted.items()]
    try:
        _require_claim(await client.patch(live.kind, live.key, patch, guard), keys, partition)
    except ApiError as error:
        if error.status not in (404, 409, 422):
            raise
        now = await client.get(live.kind, live.key, metadata_only=True)
        if error.status != 409 and now and _tested(now) == _tested(live):
            raise  # none of the patch's tests failed, so an admission policy refused it
        return False
    return True


async def release(
    client: Client, obj: StoredObject, keys: MetadataKeys, guard: Guard, children: str = CHILDREN_UNKNOWN
) -> bool:
    """Remove the claim and leave the marker. False means that the object has changed."""
    # An earlier marker that is still there lists children that have not been relabeled, which our list may not include.
    marker = children if children_in_marker(obj, keys) in (None, children) else CHILDREN_UNKNOWN
    unclaimed = {"labels": {keys.claim: None}, "annotations": {keys.drain_seconds: None}}
    return _require_claim(await _edit_with_marker(client, obj, unclaimed, keys, marker, guard), keys, None) is not None


async def start_draining(client: Client, obj: StoredObject, keys: MetadataKeys, seconds: int, guard: Guard) -> bool:
    """Hide an object from an external operator, which cannot say when it has stopped work on it."""
    metadata = {"labels": {keys.claim: DRAINING}, "annotations": {keys.drain_seconds: str(seconds)}}
    return _require_claim(await edit_metadata(client, obj, metadata, guard), keys, DRAINING) is not None


async def edit_metadata(client: Client, obj: StoredObject, metadata: Json, guard: Guard | None) -> StoredObject | None:
    """Patch exactly this version of the object. None means that the object has changed."""
    exactly = {"uid": obj.meta.uid, "resourceVersion": obj.meta.resource_version}
    try:
        return await client.patch(obj.kind, obj.key, {"metadata": metadata | exactly}, guard)
    except ApiError as error:
        if error.outdated:
            return None
        raise


async def _edit_with_marker(
    client: Client, obj: StoredObject, metadata: Json, keys: MetadataKeys, marker: str, guard: Guard
) -> StoredObject | None:
    """Patch the metadata and set the marker, or leave the marker out if the object is too large for it.

    Without a marker, the next owner treats the object as one whose claim was stripped.
    """

    def with_marker(value: str | None) -> Json:
        return metadata | {"annotations": metadata.get("annotations", {}) | {keys.release_marker: value}}

    try:
        return await edit_metadata(client, obj, with_marker(marker), guard)
    except ApiError as error:
        # An object that is too large for etcd gets a 500, so only the object's size tells that from an outage.
        if error.status not in (413, 422) and not (error.status == 500 and len(obj.raw) > _NEARLY_FULL):
            raise
    return await edit_metadata(client, obj, with_marker(None), guard)


def _tested(obj: StoredObject) -> Json:
    """The metadata on which `restore` decides. In a JSON patch, a test for null passes where the field is absent."""
    meta = obj.meta
    return {
        "uid": meta.uid,
        "deletionTimestamp": meta.deletion_timestamp,
        "labels": meta.labels or None,
        "annotations": meta.annotations or None,
        "finalizers": meta.finalizers or None,
    }


def _require_claim(response: StoredObject | None, keys: MetadataKeys, claim: str | None) -> StoredObject | None:
    if response and response.meta.labels.get(keys.claim) != claim:
        raise Undone(response, "set the claim on" if claim else "remove the claim from", f"the label {keys.claim}")
    return response
