"""Tell an object whose claim may have been stripped from one that is new, or that its last owner released.

A claim is stripped when someone else removes the label, as `kubectl replace` does. The last owner may then still be
working. A release, in contrast, leaves an annotation on the object: the marker.
"""

from datetime import datetime, timedelta

import msgspec

from shardctl.model import decoding
from shardctl.model.conditions import read_timestamp
from shardctl.model.names import MetadataKeys
from shardctl.model.objects import StoredObject

# Claiming an object adds this prefix to the marker's value, so that the marker no longer says that it is released.
CLAIMED = "claimed:"
# How long after its creation a watch may deliver a new object.
_WATCH_LAG = timedelta(seconds=10)


class _Entry(msgspec.Struct, gc=False):
    time: str | None = None


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    managed_fields: list[_Entry] = []


class _Envelope(msgspec.Struct, gc=False):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def write_times(obj: StoredObject) -> list[datetime]:
    """When each field manager last changed the object, by the API server's clock."""
    entries = decoding.decode(_ENVELOPE, obj.raw).metadata.managed_fields
    return [time for entry in entries if (time := read_timestamp(entry.time))]


def has_release_marker(obj: StoredObject, keys: MetadataKeys) -> bool:
    """Whether the object was released, and has not been claimed since."""
    return not obj.meta.annotations.get(keys.release_marker, CLAIMED).startswith(CLAIMED)


def children_in_marker(obj: StoredObject, keys: MetadataKeys) -> str | None:
    """The marker's value as the release wrote it."""
    marker = obj.meta.annotations.get(keys.release_marker)
    return marker and marker.removeprefix(CLAIMED)


def is_edited(obj: StoredObject, appeared: datetime | None = None) -> bool:
    """Whether the object has been written since its creation.

    `appeared` is when a watch reported it as ADDED, by the API server's clock. If the object was already old by then,
    an edit must have made it match the watch's selector.
    """
    meta, created = obj.meta, read_timestamp(obj.meta.creation_timestamp)
    if meta.generation > 1 or meta.deletion_timestamp or created is None:
        return True
    times = write_times(obj)
    if len(times) > 1 or any(time > created for time in times):
        return True
    return appeared is not None and appeared - created > _WATCH_LAG
