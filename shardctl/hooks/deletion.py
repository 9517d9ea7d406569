"""Find out the propagation policy of an object's deletion, and record it for whoever finalizes the object.

The API server shows Orphan and Foreground only as finalizers, which the garbage collector soon removes. Background
leaves no sign at all. Mistaking Orphan for Background would delete children that the user meant to keep.
"""

import asyncio
import time

from shardctl.children.propagation import Propagation, policy_annotation, propagation_of
from shardctl.children.pruning import shows_no_orphaning
from shardctl.children.served_parent import TooEarly
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.sdk.served import ServedObject

_WATCH_WAIT_SECONDS = 30.0


def observe_deletion(served: ServedObject, change: Change | None) -> None:
    """Read the policy from a watch event at once, because its finalizer may be gone before a running hook ends."""
    # Only in the watch event that began the deletion does the lack of a policy finalizer prove Background. A list
    # may have missed the versions that had one.
    saw_it_begin = change and change.old and not change.listed and not change.old.meta.deletion_timestamp
    obj, background = change.obj if change else served.obj, Propagation.BACKGROUND if saw_it_begin else None
    _set_policy(served, propagation_of(obj, served.partition.keys, served.seen_propagation, background))


async def resolve_propagation(served: ServedObject) -> None:
    """Before `finalize` runs, determine the policy as far as possible, and wait until it is recorded."""
    if served.seen_propagation is None:
        # A write's response has shown the deletion first. Wait for the watch, which shows how the deletion began.
        served.watch_awaited_until = served.watch_awaited_until or time.monotonic() + _WATCH_WAIT_SECONDS
        if (left := served.watch_awaited_until - time.monotonic()) > 0:
            raise TooEarly(left)
    if served.propagation is Propagation.UNKNOWN and await shows_no_orphaning(served.children()):
        policy = propagation_of(served.obj, served.primary.keys, served.seen_propagation, Propagation.BACKGROUND)
        _set_policy(served, policy)
    if served.recording and not served.recording.done():
        await asyncio.wait([served.recording])


def _set_policy(served: ServedObject, policy: Propagation | None) -> None:
    if policy != served.seen_propagation:
        served.seen_propagation = policy
        served.recording = served.partition.tasks.create_task(_record(served))


async def _record(served: ServedObject) -> None:
    """Write the policy to an annotation on the object. If that fails, the next owner at worst finds it unknown."""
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
