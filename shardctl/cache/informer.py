"""One watch, in one namespace or across the cluster, that feeds a store."""

import asyncio
from collections.abc import Callable

from shardctl.cache.store import Store
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject
from shardctl.telemetry.logs import Logger


class Informer:
    def __init__(self, store: Store, namespace: str | None, log: Logger, on_health: Callable[[], None]) -> None:
        self._store = store
        self._namespace = namespace
        self._log = log
        self._on_health = on_health
        self.synced = False
        self.error: ApiError | None = None
        self.tried = asyncio.Event()  # the first list has come in, or has failed

    def listed(self, objects: list[StoredObject]) -> None:
        self.synced = True
        self._store.replace(self._namespace, objects)
        self.tried.set()
        self._on_health()

    def changed(self, obj: StoredObject, *, deleted: bool) -> None:
        self._store.observe(obj, deleted=deleted)

    def connected(self) -> None:
        if self.error:
            self.error = None
            self._log.info("watch mended")
            self._on_health()

    def failed(self, error: ApiError) -> None:
        self._log.warning("watch failed, will retry", error=str(error))
        self.error = error
        self.tried.set()
        self._on_health()
