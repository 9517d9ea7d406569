"""Notice with which policy an object is deleted, and record it for whoever finalizes the object."""

import asyncio
import time

from shardctl.children.propagation import Propagation, policy_annotation, propagation_of
from shardctl.children.pruning import shows_no_orphaning
from shardctl.children.served_parent import TooEarly
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.sdk.served import ServedObject

_WATCH_PATIENCE_SECONDS = 30.0


def observe_deletion(served: ServedObject, change: Change | None) -> None:
    """Take the policy from the watch at once, as a hook may outlast the finalizer that shows the policy."""
    # A list may have skipped the versions that had the collector's finalizer. A watch skips none.
    saw_it_begin = change and change.old and not change.listed and not change.old.meta.deletion_timestamp
    obj, background = change.obj if change else served.obj, Propagation.BACKGROUND if saw_it_begin else None
    _learn(served, propagation_of(obj, served.partition.keys, served.seen_propagation, background))


async def settle_propagation(served: ServedObject) -> None:
    """Find out all that can be known of the deletion's policy, and wait until it is recorded."""
    if served.seen_propagation is None:  # a response has shown the deletion before the watch, which knows more
        served.watch_awaited_until = served.watch_awaited_until or time.monotonic() + _WATCH_PATIENCE_SECONDS
        if (left := served.watch_awaited_until - time.monotonic()) > 0:
            raise TooEarly(left)
    if served.propagation is Propagation.UNKNOWN and await shows_no_orphaning(served.children()):
        _learn(served, propagation_of(served.obj, served.primary.keys, served.seen_propagation, Propagation.BACKGROUND))
    if served.recording and not served.recording.done():
        await asyncio.wait([served.recording])


def _learn(served: ServedObject, policy: Propagation | None) -> None:
    if policy != served.seen_propagation:
        served.seen_propagation = policy
        served.recording = served.partition.tasks.create_task(_record(served))


async def _record(served: ServedObject) -> None:
    """Record the deletion's policy on the object. If that fails, the next owner finds it unknown at worst."""
    obj, policy, key = served.obj, served.propagation or Propagation.UNKNOWN, served.partition.keys.propagation
    recorded = obj.meta.annotations.get(key) == policy_annotation(obj, policy)
    if recorded or policy is Propagation.UNKNOWN or not served.primary.our_finalizers(obj):
        return
    patch = {"metadata": {"uid": obj.meta.uid, "annotations": {key: policy_annotation(obj, policy)}}}
    send = served.partition.client.patch(obj.kind, obj.key, patch, served.owned.writes)
    try:
        await served.owned.cache.write(obj.key, send, quiet=False)
    except (ApiError, LeaseLost) as error:
        if isinstance(error, ApiError) and not error.outdated:
            served.partition.log.warning("propagation policy not recorded", object=str(obj), error=str(error))
