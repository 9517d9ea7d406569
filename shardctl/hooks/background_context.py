"""The `ctx` of a timer or a daemon. These run between or alongside reconciles, and must not undo their work."""

import asyncio
from typing import Any

from shardctl.hooks.calling import argument
from shardctl.instance.trigger import Reason, Trigger
from shardctl.model.errors import BadInput
from shardctl.model.fields import FieldSelector
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.sdk.context import Context
from shardctl.sdk.runtime import Runtime
from shardctl.sdk.served import ServedObject


class BackgroundContext(Context):
    _quiet = False  # a timer's or daemon's write to its own object triggers a reconcile

    def __init__(self, runtime: Runtime, served: ServedObject, reason: Reason) -> None:
        trigger = Trigger.of(served.owned.key, reason)
        super().__init__(runtime, served, served.obj, trigger, applier="timer" if reason is Reason.TIMER else "daemon")

    async def prune(self) -> None:
        raise BadInput("prune() in a timer or a daemon would delete the children of reconcile. Call it in reconcile.")

    def _record_read(self, kind: Kind, namespace: str | None, wanted: str | FieldSelector) -> None:
        """Record nothing: a change to an object triggers a reconcile only if `reconcile` has read that object."""


class DaemonContext(BackgroundContext):
    """Also keeps the daemon's first argument, its primary object, up to date by changing it in place."""

    def __init__(self, runtime: Runtime, served: ServedObject, supervisor: asyncio.Task[None]) -> None:
        super().__init__(runtime, served, Reason.DAEMON)
        self._daemon = supervisor
        self.redactor.limit_memory()
        self._given: dict[str, Any] = {}  # the dict itself, or the attributes of the `Object`

    def first_argument(self) -> object:
        given = self._read(self._version)
        self._given = given if isinstance(given, dict) else vars(given)
        return given

    def follow(self) -> None:
        """Copy the object's latest accepted version into the daemon's argument."""
        try:
            newer = self._read(self._version)
        except Exception as error:  # an operator's validator may raise anything
            self.log.warning("cannot update a daemon's copy of its object", error=type(error).__name__)
            return
        values = newer if isinstance(newer, dict) else vars(newer)
        self._given.update(values)
        for key in self._given.keys() - values.keys():
            del self._given[key]

    @property
    def _version(self) -> StoredObject:
        """The current version of the object if it is accepted, and otherwise the last version that was."""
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
