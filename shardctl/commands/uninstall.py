"""`shardctl uninstall`: remove all that shardctl wrote for an operator, and keep the operator's objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from shardctl.commands.freeing import (
    Say,
    all_partitions,
    awaiting_finalizer,
    list_all_or_fail,
    open_claim_remover,
    time_limit,
)
from shardctl.commands.lookup import find_kind
from shardctl.commands.reading import list_objects, read_operators
from shardctl.health.operator_state import OperatorState
from shardctl.health.problems import ObjectName, some
from shardctl.kube.client import Client, Query
from shardctl.model.errors import ApiError, BadInput, ShardctlError
from shardctl.model.lease import LEASE, lease_name
from shardctl.model.names import DRAINING, SYSTEM_NAMESPACE, check_name, keys_of
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.model.rbac_finalizer import OPERATOR, ROLE_KINDS, finalizer_patch, is_kept
from shardctl.model.shard import Partition
from shardctl.model.suggestions import did_you_mean
from shardctl.ownership.claims import edit_metadata
from shardctl.ownership.leases import require_lease_permissions
from shardctl.tasks import each


class UninstallSummary(msgspec.Struct):
    operator: str
    kinds: list[str]
    shards: list[str]
    leases: list[str]
    objects: int
    terminating: int  # the length of `unfinalized`
    unfinalized: list[ObjectName]  # objects that are being deleted and still have the operator's finalizer
    roles: int | None  # Roles and RoleBindings with the coordinator's finalizer. None if they may not be listed
    done: bool = False


@dataclass
class Uninstallation:
    summary: UninstallSummary
    _state: OperatorState
    _kinds: list[Kind]
    _skip_finalize: bool

    @classmethod
    async def prepare(
        cls, client: Client, operator: str, typed_kinds: Sequence[str], say: Say, *, skip_finalize: bool
    ) -> "Uninstallation":
        operators, _ = await read_operators(client)
        name = check_name("operator", operator.strip())
        if name not in operators and not typed_kinds:
            raise BadInput(
                f"No operator {name} has a Shard or a Lease in this cluster.{did_you_mean(name, operators)} "
                "If objects still carry its claims or finalizers, name their kind with --kind."
            )
        state = operators.get(name) or OperatorState(name)
        named = [(await find_kind(client, typed, operators)).group_kind for typed in typed_kinds]
        listing = await list_all_or_fail(client, state, [*state.kinds, *named])
        if any(state.instances(shard) for shard in state.shard_names):
            # A pod that Helm has just uninstalled has lost its RBAC, so it could not free its Leases. They expire.
            async with open_claim_remover(client, state, [], say) as remover:
                await remover.require_no_instance()
        roles = await _roles_if_allowed(client, name)
        touched = [obj for obj in listing.objects if _cleanup_patch(obj, name)]
        unfinalized = awaiting_finalizer(touched, name)
        summary = UninstallSummary(
            name,
            [str(kind.group_kind) for kind in listing.seen],
            sorted([*state.shards, *state.invalid_shards]),
            sorted(lease.name for lease in state.leases.values()),
            len(touched),
            len(unfinalized),
            unfinalized,
            None if roles is None else len(roles),
        )
        return cls(summary, state, list(listing.seen), skip_finalize)

    def require_finalized(self, unfinalized: list[ObjectName]) -> None:
        """Without its finalizer a terminating object is deleted at once, and its `finalize` hook never runs."""
        if unfinalized and not self._skip_finalize:
            raise ShardctlError(
                f"These objects are being deleted, and {self._state.operator} has yet to finalize them: "
                f"{some(map(str, unfinalized), 20)}. They keep their finalizer. Run an instance of their shard until "
                "they have gone, and then run this again. To have them deleted with no `finalize` hook, so that "
                "whatever it would save or clean up is lost or left behind, give --skip-finalize."
            )

    async def run(self, client: Client, seconds: float, say: Say) -> None:
        state, kinds = self._state, [kind.group_kind for kind in self._kinds]
        await require_lease_permissions(client, lease_name(state.operator, Partition("any", 0)))
        async with time_limit(seconds):
            async with open_claim_remover(client, state, self._kinds, say) as remover:
                await remover.require_no_instance()
                # While the Shards are still there, an instance can be started to finalize such objects.
                self.require_finalized(
                    awaiting_finalizer((await list_objects(client, kinds, [])).objects, state.operator)
                )
                await remover.delete_shards(self.summary.shards)
                await remover.free(all_partitions(state, await list_objects(client, kinds, [])))
                await remover.finish_draining()
            await each((await list_objects(client, kinds, [])).objects, lambda obj: self._clean_up(client, obj))
            await strip_role_finalizers(client, await _roles_if_allowed(client, state.operator) or [])
            # The Leases go last, because a second run learns the kinds from them.
            leases, _ = await client.snapshot(Query(LEASE, metadata_only=True), SYSTEM_NAMESPACE)
            ours = [obj for obj in leases if obj.meta.name.startswith(f"{state.operator}.")]
            await each(ours, lambda obj: client.delete(LEASE, obj.key, uid=obj.meta.uid))
        self.summary.done = True

    async def _clean_up(self, client: Client, listed: StoredObject) -> None:
        obj: StoredObject | None = listed
        while obj and (patch := _cleanup_patch(obj, self._state.operator)):
            if self._state.claimed_by(obj) or self._state.claim(obj) == DRAINING:
                raise ShardctlError(f"{obj} has been claimed again. Stop every instance, and run this again.")
            self.require_finalized(awaiting_finalizer([obj], self._state.operator))
            if await edit_metadata(client, obj, patch, None):
                return
            obj = await client.get(obj.kind, obj.key)


async def roles_with_finalizer(client: Client, operator: str | None) -> list[StoredObject]:
    """The Roles and RoleBindings that have the coordinator's finalizer, for one operator or for all."""
    lists = await each(ROLE_KINDS, lambda kind: client.find(Query(kind, metadata_only=True)))
    kept = (role for found in lists for role in found if is_kept(role))
    return [role for role in kept if operator in (None, role.meta.labels.get(OPERATOR, operator))]


async def strip_role_finalizers(client: Client, roles: list[StoredObject]) -> None:
    async def strip(role: StoredObject) -> None:
        try:
            await client.patch(role.kind, role.key, finalizer_patch(kept=False), strategic=True)
        except ApiError as error:
            if error.status != 404:
                raise

    await each(roles, strip)


async def _roles_if_allowed(client: Client, operator: str) -> list[StoredObject] | None:
    try:
        return await roles_with_finalizer(client, operator)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


def _cleanup_patch(obj: StoredObject, operator: str) -> Json:
    """The patch of metadata that removes the operator's claim, annotations and finalizer."""
    names, meta = keys_of(operator), obj.meta
    patch: Json = {}
    if names.claim in meta.labels:
        patch["labels"] = {names.claim: None}
    if annotations := meta.annotations.keys() & {names.release_marker, names.drain_seconds, names.kinds}:
        patch["annotations"] = dict.fromkeys(annotations)
    if names.finalizer in meta.finalizers:
        patch["finalizers"] = [name for name in meta.finalizers if name != names.finalizer]
    return patch
