"""One watch, in one namespace or across the cluster, that feeds a store."""

import asyncio
import time
from collections.abc import Callable

from shardctl.kube.store import Store
from shardctl.kube.transport import TOO_MANY_FILES
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject
from shardctl.telemetry.logs import Logger


class Informer:
    def __init__(
        self,
        store: Store,
        namespace: str | None,
        log: Logger,
        on_health: Callable[[], None],
        unhealthy: dict["Informer", float],
        resource: str,
        keeps: Callable[[StoredObject], bool] | None,
    ) -> None:
        """The informer enters itself in `unhealthy`, with the time, until its first list and while its watch fails."""
        self._unhealthy = unhealthy
        self._resource = resource
        self._keeps = keeps
        unhealthy[self] = time.monotonic()
        self._store = store
        self._namespace = namespace
        self._log = log
        self._on_health = on_health
        self.synced = False
        self.error: ApiError | None = None
        self.tried = asyncio.Event()  # the first list has succeeded or failed

    @property
    def refused(self) -> bool:
        """Whether the server refuses the watch, or there is no socket for it. False during an outage."""
        error = self.error
        return error is not None and (error.reason == TOO_MANY_FILES or not (error.in_doubt or error.status == 429))

    @property
    def outage(self) -> str:
        """The failure as a sentence. It omits the server's message, in which a conversion webhook can quote objects."""
        where = f" in namespace {self._namespace}" if self._namespace else ""
        reason = (
            f"responds with {self.error.status}" if self.error and self.error.status else "does not respond in time"
        )
        return f"Cannot {'watch' if self.synced else 'list'} {self._resource}{where}: the API server {reason}."

    def listed(self, objects: list[StoredObject]) -> None:
        if not self.error:
            self._unhealthy.pop(self, None)
        self.synced = True
        self._store.replace(self._namespace, filter(self._keeps, objects) if self._keeps else objects)
        self.tried.set()
        self._on_health()

    def changed(self, obj: StoredObject, *, deleted: bool) -> None:
        self._store.observe(obj, deleted=deleted or bool(self._keeps and not self._keeps(obj)))

    def connected(self) -> None:
        if self.error:
            self.error = None
            self._unhealthy.pop(self, None)
            self._log.info("watch recovered")
            self._on_health()

    def failed(self, error: ApiError) -> None:
        if str(error) != str(self.error):  # a namespace that has been deleted refuses every retry alike
            self._log.warning("watch failed, will retry", error=str(error))
        self._unhealthy.setdefault(self, time.monotonic())
        self.error = error
        self.tried.set()
        self._on_health()
