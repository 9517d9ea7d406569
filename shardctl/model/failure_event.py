"""The one Event that an object has while work on it keeps failing.

The error's text is stored only here, in the object's namespace, because every team can read a Lease.
"""

from dataclasses import dataclass
from datetime import datetime

from shardctl.model.conditions import read_timestamp, timestamp
from shardctl.model.objects import Json, Kind, StoredObject, digest

EVENT = Kind("v1", "Event", "events")
MAX_EVENT_MESSAGE = 1024
HOOK_FAILING = "HookFailing"
CLAIM_FAILING = "ClaimFailing"
RECOVERED = "Mended"


def event_namespace(obj: StoredObject) -> str:
    return obj.meta.namespace or "default"


def involved(obj: StoredObject) -> Json:
    names = {"namespace": obj.meta.namespace, "name": obj.meta.name, "uid": obj.meta.uid}
    return {"apiVersion": obj.kind.api_version, "kind": obj.kind.name, **names}


@dataclass(frozen=True, slots=True)
class FailureEvent:
    reason: str
    message: str
    count: int
    since: datetime | None
    last: datetime | None
    instance: str  # the Lease holder identity of the instance that wrote it

    @classmethod
    def read(cls, event: Json) -> "FailureEvent":
        since, last = (read_timestamp(event.get(key)) for key in ("firstTimestamp", "lastTimestamp"))
        words = event.get("reason", ""), event.get("message", "")
        return cls(*words, event.get("count", 1), since, last, event.get("reportingInstance", ""))

    def manifest(self, obj: StoredObject, operator: str) -> Json:
        """Every instance gives the Event the same name, so an object never has two."""
        name = f"{obj.kind.name.lower()}.{digest(operator, obj.meta.uid)}"
        return {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.name,
            "metadata": {"namespace": event_namespace(obj), "name": name},
            "involvedObject": involved(obj),
            "type": "Normal" if self.reason == RECOVERED else "Warning",
            "reason": self.reason,
            "message": self.message[:MAX_EVENT_MESSAGE],
            "count": self.count,
            "firstTimestamp": self.since and timestamp(self.since),
            "lastTimestamp": self.last and timestamp(self.last),
            "source": {"component": operator},
            "reportingInstance": self.instance,
        }
