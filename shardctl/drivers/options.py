"""The options of a watches.yaml entry that the Helm and Ansible drivers share."""

import os
import re

from shardctl import Requeue
from shardctl.drivers.watches import Entry, located
from shardctl.model.errors import BadInput
from shardctl.model.labels import Selector
from shardctl.model.objects import Json
from shardctl.tasks import Limit

# Seconds for one reconcile. It may wait for maxConcurrentReconciles, and then for a chart's hooks or a task's `until`.
TIMEOUT = 3600.0

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(rf"([0-9]{{1,12}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_UNITS)})")


def parse_period(given: object) -> float:
    """The seconds in a Go duration, such as 1h30m."""
    text = str(given).strip()
    if text != "0" and (not text or _PART.sub("", text)):
        raise BadInput(
            f"{text!r:.100} is not a period. Give each number a unit, as in 30s, 5m or 1h30m, or 0 for none."
        )
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))


def selector_of(entry: Entry) -> Json | None:
    with located("selector"):
        return Selector.from_manifest(entry.selector).to_manifest() or None


def resync_of(entry: Entry, default: str) -> float | None:
    given = entry.reconcile_period
    with located("reconcilePeriod"):
        return parse_period(default if given is None else f"{given:g}" if isinstance(given, float) else given) or None


def run_limit_of(entry: Entry) -> Limit:
    return Limit(entry.max_concurrent_reconciles or os.cpu_count() or 1, "maxConcurrentReconciles")


def requeue_asked_by(obj: Json, annotation: str) -> Requeue | None:
    """The requeue that the object's reconcile-period annotation asks for, if it has one."""
    text = obj["metadata"].get("annotations", {}).get(annotation)
    try:
        seconds = parse_period(text or 0)
    except BadInput as error:
        raise BadInput(f"The annotation {annotation}: {error}") from None
    return Requeue(max(seconds, 1)) if seconds else None
