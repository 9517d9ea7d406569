"""Tell an object whose claim may have been stripped from one that is new, or that its last owner has released."""

from datetime import datetime, timedelta

import msgspec

from shardctl.model import decoding
from shardctl.model.conditions import read_timestamp
from shardctl.model.names import Marks
from shardctl.model.objects import StoredObject

# A claim puts this before the marker's value. From then on the marker no longer shows that the object is released.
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


def has_release_marker(obj: StoredObject, marks: Marks) -> bool:
    """Whether the object has a marker that no claim has followed."""
    return not obj.meta.annotations.get(marks.restamp, CLAIMED).startswith(CLAIMED)


def marked_children(obj: StoredObject, marks: Marks) -> str | None:
    """The marker's value as the release wrote it."""
    marker = obj.meta.annotations.get(marks.restamp)
    return marker and marker.removeprefix(CLAIMED)


def is_edited(obj: StoredObject, appeared: datetime | None = None) -> bool:
    """Whether the object shows a write since its creation.

    `appeared` is when a watch added it, by the API server's clock. Only an edit makes a watch add an old object.
    """
    meta, created = obj.meta, read_timestamp(obj.meta.creation_timestamp)
    if meta.generation > 1 or meta.deletion_timestamp or created is None:
        return True
    times = write_times(obj)
    if len(times) > 1 or any(time > created for time in times):
        return True
    return appeared is not None and appeared - created > _WATCH_LAG
