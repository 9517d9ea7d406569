"""Keep a team's rights in a namespace that is being deleted, until its primary objects have gone."""

import asyncio

from shardctl.coordinator.view import View
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.fields import FieldSelector, Term
from shardctl.model.namespaces import EVERYWHERE, NAMESPACE
from shardctl.model.objects import GroupKind, StoredObject
from shardctl.model.rbac_finalizer import OPERATOR, ROLE_KINDS, finalizer_patch, is_kept, kept_for
from shardctl.model.shard import Shard
from shardctl.tasks import each, wait
from shardctl.telemetry.logs import log


class RightsKeeper:
    def __init__(self, view: View, tasks: asyncio.TaskGroup) -> None:
        self._view = view
        self._changed = asyncio.Event()
        self._roles: dict[str, StoredObject] = {}  # by uid, those with the label or the finalizer
        self._errors: dict[str, str] = {}  # by uid, the last one that was logged
        # With no selector, or one that lost its labels would keep the finalizer for good.
        for kind in ROLE_KINDS:
            query = Query(kind, metadata_only=True)
            Cache(CacheGroup(view.client, tasks, log), "rights", query, self._file).cover(EVERYWHERE)

    async def run(self) -> None:
        with self._view.waking(self._changed):
            while True:
                settled = await each(list(self._roles.values()), self._settle, at_once=8)
                await wait(self._changed, None if all(settled) else self._view.timing.retry)

    def _file(self, change: Change) -> None:
        self._roles.pop(change.obj.meta.uid, None)
        self._errors.pop(change.obj.meta.uid, None)
        if change.new and (OPERATOR in change.new.meta.labels or is_kept(change.new)):
            self._roles[change.new.meta.uid] = change.new
            self._changed.set()

    async def _settle(self, role: StoredObject) -> bool:
        """Add or remove the finalizer. Return False if the role must be looked at again though nothing changes."""
        shard = kept_for(role, self._view.shards.by_operator)
        keep = shard is not None and not role.meta.deletion_timestamp
        if keep == is_kept(role):
            return True
        try:
            if shard and role.meta.deletion_timestamp and await self._has_work(shard, role.meta.namespace):
                return False
            await self._view.client.patch(role.kind, role.key, finalizer_patch(kept=keep), strategic=True)
        except ApiError as error:
            if error.status == 404:
                return True
            if self._errors.get(role.meta.uid) != str(error):
                self._errors[role.meta.uid] = str(error)
                log.warning("cannot keep or let go of a team's rights, will retry", object=str(role), error=str(error))
            return False
        return True

    async def _has_work(self, shard: Shard, namespace: str) -> bool:
        """Ask the API server. A watch may show the role's deletion before another shows that of its namespace."""
        named = FieldSelector((Term("metadata.name", True, namespace),))
        found = await self._view.client.find(Query(NAMESPACE, fields=named, metadata_only=True))
        if not any(obj.meta.deletion_timestamp for obj in found):
            return False
        return any(await each(shard.kinds, lambda kind: self._has_objects(kind, namespace)))

    async def _has_objects(self, group_kind: GroupKind, namespace: str) -> bool:
        try:
            kind = await self._view.client.discovery.preferred(group_kind)
            return kind.namespaced and await self._view.client.exists(Query(kind, metadata_only=True), namespace)
        except UnknownKind:
            return False
        except ApiError as error:
            if error.status == 404:  # a kind that has gone has no objects
                return False
            raise
