"""The context of a timer or a daemon, which works beside `reconcile` and must not undo what that has done."""

import asyncio
from typing import Any

from shardctl.hooks.calling import argument
from shardctl.instance.trigger import Reason, Trigger
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.sdk.context import Context
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import ServedObject


class BackgroundContext(Context):
    _quiet = False  # what it changes of its object triggers a reconcile

    def __init__(self, runtime: Runtime, served: ServedObject, reason: Reason) -> None:
        trigger = Trigger.of(served.owned.key, reason)
        super().__init__(runtime, served, served.obj, trigger, applier="timer" if reason is Reason.TIMER else "daemon")

    async def prune(self) -> None:
        raise BadInput("prune() in a timer or a daemon would delete the children of reconcile. Call it in reconcile.")

    def _record_read(self, kind: Kind, namespace: str | None, name: str | None) -> None:
        """Only what `reconcile` has read triggers a reconcile."""


class DaemonContext(BackgroundContext):
    """It keeps the object that its daemon was given up to date, in place."""

    def __init__(self, runtime: Runtime, served: ServedObject, supervisor: asyncio.Task[None]) -> None:
        super().__init__(runtime, served, Reason.DAEMON)
        self._daemon = supervisor
        self.redactor.lasting = True
        self._given: dict[str, Any] = {}  # the dict itself, or the attributes of the `Object`

    def first_argument(self) -> object:
        given = self._read(self._version)
        self._given = given if isinstance(given, dict) else vars(given)
        return given

    def follow(self) -> None:
        try:
            newer = self._read(self._version)
        except Exception as error:  # the author's validators may raise anything
            self.log.warning("a daemon keeps the last version of its object", error=type(error).__name__)
            return
        values = newer if isinstance(newer, dict) else vars(newer)
        self._given.update(values)
        for key in self._given.keys() - values.keys():
            del self._given[key]

    @property
    def _version(self) -> StoredObject:
        """The version of the object to show the daemon, which is never one that has yet to be accepted."""
        served = self._served
        assert served.accepted is not None
        return served.obj if served.is_accepted and not served.obj.too_deep else served.accepted

    def _read(self, obj: StoredObject) -> object:
        given = argument(self._served, obj, self)
        self._generation, self._labels = obj.meta.generation, obj.meta.labels
        return given

    async def _write_status(self, obj: StoredObject, status: Json, condition: Json) -> None:
        await super()._write_status(obj, status, condition)
        self.follow()
