"""Notice with which policy an object is deleted, and record it for whoever finalizes the object."""

from shardctl.children.propagation import Propagation, note, propagation_of
from shardctl.hooks.served import ServedObject
from shardctl.instance.workload import HeldPartition
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, LeaseLost


def notice(partition: HeldPartition, served: ServedObject, change: Change | None) -> None:
    """Take what the watch shows. It waits for no turn, as a hook may run for longer than the evidence lasts."""
    # A list may have skipped the versions that had the collector's finalizer. A watch skips none.
    witnessed = change and change.old and not change.listed and not change.old.meta.deletion_timestamp
    obj, background = change.obj if change else served.obj, Propagation.BACKGROUND if witnessed else None
    learn(partition, served, propagation_of(obj, partition.state.marks, served.seen_propagation, background))


def learn(partition: HeldPartition, served: ServedObject, policy: Propagation | None) -> None:
    if policy != served.seen_propagation:
        served.seen_propagation = policy
        served.recording = partition.cache_group.tasks.create_task(_record(partition, served))


async def _record(partition: HeldPartition, served: ServedObject) -> None:
    """Note the deletion's policy on the object. If that fails, the next owner finds it unknown at worst."""
    obj, policy, key = served.obj, served.propagation or Propagation.UNKNOWN, partition.state.marks.propagation
    noted = obj.meta.annotations.get(key) == note(obj, policy)
    if noted or policy is Propagation.UNKNOWN or not served.primary.our_finalizers(obj):
        return
    patch = {"metadata": {"uid": obj.meta.uid, "annotations": {key: note(obj, policy)}}}
    send = partition.state.client.patch(obj.kind, obj.key, patch, served.owned.writes)
    try:
        await served.owned.cache.write(obj.key, send, quiet=False)
    except (ApiError, LeaseLost) as error:
        if isinstance(error, ApiError) and not error.outdated:
            partition.cache_group.log.warning("propagation policy not recorded", object=str(obj), error=str(error))
