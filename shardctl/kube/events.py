"""Record Kubernetes Events. Repeating an Event raises its count instead of creating another."""

import secrets
from datetime import UTC, datetime

from cachetools import LRUCache

from shardctl.kube.client import Client
from shardctl.kube.exchange import Guard
from shardctl.model.conditions import timestamp
from shardctl.model.errors import ApiError
from shardctl.model.failure_event import EVENT, MAX_EVENT_MESSAGE, event_namespace, involved
from shardctl.model.objects import StoredObject, digest
from shardctl.telemetry.logs import log

_REMEMBERED = 4096


class Recorder:
    def __init__(self, client: Client, component: str) -> None:
        self._client = client
        self._component = component
        self._salt = secrets.token_hex(8)  # keeps two processes from counting in one Event
        self._counts: LRUCache[str, int] = LRUCache(_REMEMBERED)

    async def record(
        self, obj: StoredObject, reason: str, message: str, *, warning: bool, guard: Guard | None = None
    ) -> None:
        """If the Event cannot be written, log that and raise nothing."""
        # An exception's text can hold a lone surrogate, which UTF-8 cannot encode.
        reason, message = (str(text).encode(errors="backslashreplace").decode() for text in (reason, message))
        message = message[:MAX_EVENT_MESSAGE]
        name = f"{obj.kind.name.lower()}.{digest(self._salt, obj.meta.uid, reason, message, warning)}"
        key = event_namespace(obj), name
        count = self._counts[name] = self._counts.get(name, 0) + 1
        now = timestamp(datetime.now(UTC))
        tally = {"count": count, "lastTimestamp": now}
        event = {
            "metadata": {"namespace": key[0], "name": name},
            "involvedObject": involved(obj),
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": self._component},
            "firstTimestamp": now,
            **tally,
        }
        try:
            if count > 1:
                try:
                    await self._client.patch(EVENT, key, tally, guard)
                    return
                except ApiError as error:
                    if error.status != 404:  # Events expire
                        raise
            await self._client.create(EVENT, event, guard)
        except ApiError as error:
            log.warning("event not recorded", object=str(obj), reason=reason, error=str(error))
