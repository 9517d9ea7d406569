"""Keep a team's Roles and RoleBindings in a terminating namespace, with a finalizer, until its objects have gone."""

import asyncio

from shardctl.coordinator.view import ClusterView
from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query
from shardctl.kube.store import Change
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.fields import FieldSelector
from shardctl.model.namespaces import EVERYWHERE, NAMESPACE
from shardctl.model.objects import GroupKind, StoredObject
from shardctl.model.rbac_finalizer import OPERATOR, ROLE_KINDS, finalizer_patch, is_kept, kept_for
from shardctl.model.shard import Shard
from shardctl.tasks import each, wait
from shardctl.telemetry.logs import log


class RbacFinalizer:
    def __init__(self, view: ClusterView, tasks: asyncio.TaskGroup) -> None:
        self._view = view
        self._changed = asyncio.Event()
        self._roles: dict[str, StoredObject] = {}  # by uid. Only those with shardctl's label or finalizer
        self._errors: dict[str, str] = {}  # by uid, the last error that was logged
        # The watch has no label selector. With one, a role that lost its labels would keep the finalizer forever.
        for kind in ROLE_KINDS:
            query = Query(kind, metadata_only=True)
            Cache(CacheGroup(view.client, tasks, log), "roles", query, self._add).cover(EVERYWHERE)

    async def run(self) -> None:
        with self._view.notifying(self._changed):
            while True:
                settled = await each(list(self._roles.values()), self._reconcile, at_once=8)
                await wait(self._changed, None if all(settled) else self._view.timing.retry)

    def _add(self, change: Change) -> None:
        self._roles.pop(change.obj.meta.uid, None)
        self._errors.pop(change.obj.meta.uid, None)
        if change.new and (OPERATOR in change.new.meta.labels or is_kept(change.new)):
            self._roles[change.new.meta.uid] = change.new
            self._changed.set()

    async def _reconcile(self, role: StoredObject) -> bool:
        """Add or remove the finalizer. Return False if the role must be checked again later, even with no event."""
        shard = kept_for(role, self._view.shards.by_operator)
        keep = shard is not None and not role.meta.deletion_timestamp
        if keep == is_kept(role):
            return True
        try:
            if shard and role.meta.deletion_timestamp and await self._needs_permissions(shard, role.meta.namespace):
                return False
            await self._view.client.patch(role.kind, role.key, finalizer_patch(kept=keep), strategic=True)
        except ApiError as error:
            if error.status == 404:
                return True
            if self._errors.get(role.meta.uid) != str(error):
                self._errors[role.meta.uid] = str(error)
                log.warning("cannot change the finalizer of a role, will retry", object=str(role), error=str(error))
            return False
        return True

    async def _needs_permissions(self, shard: Shard, namespace: str) -> bool:
        """Whether the namespace is terminating and still has objects of the shard's kinds.

        This reads from the API server, because the watches may show the role's deletion before the namespace's.
        """
        named = FieldSelector.named(namespace)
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
