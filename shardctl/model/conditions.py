"""Status conditions."""

from datetime import datetime

from shardctl.model.objects import Json

ACCEPTED = "Accepted"  # the type of a condition, and its reason when it is true
MAX_MESSAGE = 32_768  # the limit in Kubernetes' own Condition schema


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def read_timestamp(text: str | None) -> datetime | None:
    """None if the time is absent or invalid, or in a year such as 0 or 10000 that only the API server accepts."""
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None


def conditions_of(obj: Json) -> list[Json]:
    match obj:  # a CRD may give its status any shape
        case {"status": {"conditions": [*conditions]}}:
            return [each for each in conditions if isinstance(each, dict)]
    return []


def find_condition(obj: Json, type: str) -> Json | None:
    return next((each for each in conditions_of(obj) if each.get("type") == type), None)


def with_condition(
    conditions: list[Json], type: str, status: str, reason: str, message: str, *, generation: int, now: datetime
) -> list[Json]:
    """Set one condition and keep the others. `lastTransitionTime` moves only when `status` does."""
    old = next((each for each in conditions if each.get("type") == type), None)
    since = old.get("lastTransitionTime") if old and old.get("status") == status else None
    new = {
        "type": type,
        "status": status,
        "reason": reason,
        "message": str(message).encode(errors="backslashreplace").decode()[:MAX_MESSAGE],
        "observedGeneration": generation,
        "lastTransitionTime": since or timestamp(now),
    }
    return [new if each is old else each for each in conditions] if old else [*conditions, new]
