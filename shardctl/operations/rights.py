"""Strip the coordinator's finalizer from teams' Roles and RoleBindings."""

from shardctl.kube.client import Client, Query
from shardctl.model.kept_rights import OPERATOR, ROLE_KINDS, finalizers, is_kept
from shardctl.model.objects import StoredObject
from shardctl.ownership.claims import edit_metadata
from shardctl.tasks import each


async def kept_roles(client: Client, operator: str | None) -> list[StoredObject]:
    """The Roles and RoleBindings that have the coordinator's finalizer, for one operator or for all."""
    lists = await each(ROLE_KINDS, lambda kind: client.find(Query(kind, metadata_only=True)))
    kept = (role for found in lists for role in found if is_kept(role))
    return [role for role in kept if operator in (None, role.meta.labels.get(OPERATOR, operator))]


async def let_go(client: Client, roles: list[StoredObject]) -> None:
    async def strip(listed: StoredObject) -> None:
        role: StoredObject | None = listed
        while role and is_kept(role):
            if await edit_metadata(client, role, {"finalizers": finalizers(role, kept=False)}, None):
                return
            role = await client.get(role.kind, role.key)

    await each(roles, strip)
