"""Whether an object's status describes its latest spec, by Kubernetes' convention of `observedGeneration`."""

from datetime import UTC, datetime

from shardctl.model.conditions import conditions_of, read_timestamp
from shardctl.model.objects import StoredObject

LONG_AGO = datetime.min.replace(tzinfo=UTC)


def observed_generation(mapping: object) -> int | None:
    """The field of a status or of a condition. A CRD may give those any shape."""
    match mapping:
        case {"observedGeneration": int(generation)}:
            return generation
    return None


def latest_observed(obj: StoredObject) -> int | None:
    """The status's own `observedGeneration`, or else the latest among its conditions."""
    status = obj.status
    if (observed := observed_generation(status)) is not None:
        return observed
    return max(filter(None, map(observed_generation, conditions_of({"status": status}))), default=None)


def is_behind(obj: StoredObject, observed: int | None) -> bool:
    # With no status subresource, the write that records a generation raises it by one.
    return observed is not None and observed < obj.meta.generation - (0 if obj.kind.has_status else 1)


def last_edit(obj: StoredObject) -> datetime:
    """When the object was last written, not counting writes to a subresource such as its status."""
    entries = obj.to_dict()["metadata"].get("managedFields") or ()
    times = [entry.get("time") for entry in entries if not entry.get("subresource")]
    times += [obj.meta.creation_timestamp, obj.meta.deletion_timestamp]
    return max(filter(None, map(read_timestamp, times)), default=LONG_AGO)
