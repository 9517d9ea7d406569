"""Strip the coordinator's finalizer from teams' Roles and RoleBindings."""

from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError
from shardctl.model.objects import StoredObject
from shardctl.model.rbac_finalizer import OPERATOR, ROLE_KINDS, finalizer_patch, is_kept
from shardctl.tasks import each


async def kept_roles(client: Client, operator: str | None) -> list[StoredObject]:
    """The Roles and RoleBindings that have the coordinator's finalizer, for one operator or for all."""
    lists = await each(ROLE_KINDS, lambda kind: client.find(Query(kind, metadata_only=True)))
    kept = (role for found in lists for role in found if is_kept(role))
    return [role for role in kept if operator in (None, role.meta.labels.get(OPERATOR, operator))]


async def let_go(client: Client, roles: list[StoredObject]) -> None:
    async def strip(role: StoredObject) -> None:
        try:
            await client.patch(role.kind, role.key, finalizer_patch(kept=False), strategic=True)
        except ApiError as error:
            if error.status != 404:
                raise

    await each(roles, strip)
