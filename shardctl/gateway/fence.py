"""Which of the operator's writes pass. docs/gateway.md has the table."""

from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field, replace

from shardctl.gateway.call import Call
from shardctl.gateway.departures import Departures
from shardctl.gateway.owners import Nobody, Ours, Owners, Standing, Theirs, Unreadable, references_of
from shardctl.gateway.refusals import Refusals, Refused, Rule
from shardctl.gateway.returns import Returns
from shardctl.gateway.share import Holding, Share
from shardctl.gateway.view import NamespaceView
from shardctl.instance.trigger import Slot
from shardctl.kube.transport import Request
from shardctl.kube.wire import Answer, Guard
from shardctl.kube.writes import Writes
from shardctl.model.assign import partition_of_namespace
from shardctl.model.errors import ApiError
from shardctl.model.objects import Meta, StoredObject
from shardctl.model.shard import HashBy
from shardctl.model.sharing import is_shared
from shardctl.proxy.bodies import Format, Reference
from shardctl.tasks import each

_RECORDS = ("events", "events.events.k8s.io")  # they have no owners, and few operators may read them


@dataclass
class Permit:
    """What a write is made on behalf of."""

    namespace: str
    objects: list[Ours] = field(default_factory=list)
    target: Meta | None = None  # of a primary object that exists
    needs_lease: bool = True


class Fence:
    def __init__(
        self,
        share: Share,
        view: NamespaceView,
        owners: Owners,
        departures: Departures,
        returns: Returns,
        refusals: Refusals,
        *,
        ownerless_deletes: bool,
    ) -> None:
        self._share = share
        self._view = view
        self._owners = owners
        self._departures = departures
        self._returns = returns
        self._refusals = refusals
        self._ownerless_deletes = ownerless_deletes

    async def permit(self, call: Call, *, tunnel: bool = False) -> Permit:
        """For a write to one object, or the creation of one."""
        deleting = call.request.method == "DELETE" or call.route.subresource == "eviction"
        permit = await self._permit(call, deleting=deleting, tunnel=tunnel)
        return self._unless_cleanup(call, permit) if deleting else permit

    async def _permit(self, call: Call, *, deleting: bool, tunnel: bool) -> Permit:
        route, method, namespace = call.route, call.request.method, call.namespace
        if deleting and call.kind.resource == "namespaces" and not self._holdings(route.name):
            raise self._out_of_scope(route.name)
        plain = not deleting and not tunnel and not route.subresource.startswith("proxy")
        given = call.body.owners if plain else []
        if call.primary and route.name:
            standing = await self._owners.of_primary(Slot(call.primary, namespace, route.name))
            if standing is not Nobody.GONE:
                ours = _ours([standing], self._share)
                return Permit(namespace, ours, ours[0].owned.obj.meta)
            if method != "PUT" and (method != "PATCH" or call.body.format is not Format.APPLY):
                raise ApiError(404, "NotFound", f'{call.kind.resource} "{route.name}" not found')
        live = await self._live(call) if route.name and not call.primary else None
        present = references_of(live) if live else []
        found = [await self._chain(present, namespace, deleting=deleting)]
        if added := [one for one in given if one.uid not in {each.uid for each in present}]:
            found.append(await self._chain(added, namespace, deleting=False))
        permit = Permit(namespace, [ours for each in found if isinstance(each, list) for ours in each])
        if not call.primary and all(each is Nobody.NO_PRIMARY for each in found):
            if deleting and live:
                self._allow_ownerless_delete(live)
            permit.needs_lease = not plain or namespace not in ("", self._view.home)
        return permit

    async def permit_all(self, call: Call, objects: list[StoredObject]) -> Permit:
        """For the deletion of a collection."""

        async def behalf_of(obj: StoredObject) -> list[Ours]:
            if call.primary:
                return _ours([await self._owners.of_primary(Slot(call.primary, *obj.key), obj.meta.uid)], self._share)
            found = await self._chain(references_of(obj), call.namespace, deleting=True)
            if found is Nobody.NO_PRIMARY:
                self._allow_ownerless_delete(obj)
            return found if isinstance(found, list) else []

        behalf = {ours for found in await each(objects, behalf_of) for ours in found}
        return self._unless_cleanup(call, Permit(call.namespace, list(behalf)))

    def guard(self, permit: Permit) -> Guard:
        """The guard of a tunnel. Each time that it is asked counts as a write."""
        parts = self._writes(permit)
        return lambda: self._check(permit, parts)

    async def send(self, request: Request, permit: Permit) -> Answer:
        """Every object, namespace and Lease that the write is made for waits for its answer before it is let go."""
        parts = self._writes(permit)

        def exchange(guards: tuple[Guard, ...]) -> Coroutine[None, None, Answer]:
            if len(guards) < len(parts):
                return parts[len(guards)].follow(lambda guard: exchange((*guards, guard)))
            guarded = replace(request, guard=lambda: self._check(permit, guards))
            return self._share.state.client.transport.exchange(guarded)

        try:
            return await exchange(())
        finally:
            self._departures.wrote(permit.namespace, [ours.owned for ours in permit.objects])

    def _unless_cleanup(self, call: Call, permit: Permit) -> Permit:
        for ours in permit.objects:
            if self._returns.seemed_gone(ours.owned, call.received):
                raise Refused(
                    Rule.NOT_OWNER,
                    f"{ours.owned.slot} left this shard and has only just come back. It was not deleted. "
                    "If this deletion is still wanted, try again.",
                )
        return permit

    def _check(self, permit: Permit, guards: Sequence[Guard]) -> None:
        namespace = permit.namespace
        if permit.objects or (permit.needs_lease and namespace != self._view.home):
            if self._departures.is_shut(namespace):
                raise Refused(Rule.OUT_OF_SCOPE, f"The namespace {namespace} is leaving this shard.")
            if not self._view.is_shown(namespace):
                raise Refused(Rule.OUT_OF_SCOPE, self._view.why_hidden(namespace))
        for guard in guards:
            guard()
        self._departures.wrote(namespace, [ours.owned for ours in permit.objects])

    def _writes(self, permit: Permit) -> list[Writes]:
        namespace = permit.namespace
        holdings = list({ours.holding for ours in permit.objects})
        if not holdings and permit.needs_lease:
            anywhere = namespace in ("", self._view.home) or self._departures.is_leaving(namespace)
            allowed = list(self._share.held.values()) if anywhere else self._holdings(namespace)
            holdings = [holding for holding in allowed if holding.open][:1]
            if not holdings and not allowed and self._share.held:
                raise self._out_of_scope(namespace)
            if not holdings:
                raise Refused(Rule.NO_LEASE, f"This gateway holds no Lease of {self._share.state.shard_name} now.")
        return [*(holding.writes(namespace) for holding in holdings), *{ours.owned.writes for ours in permit.objects}]

    def _holdings(self, namespace: str) -> list[Holding]:
        """The partitions held here that can own objects in the namespace."""
        shard, held = self._share.state.shard, self._share.held
        if shard is None or namespace not in shard.namespaces:
            return []
        if shard.hash_by is HashBy.NAMESPACE:
            return [holding for me, holding in held.items() if me == partition_of_namespace(shard, namespace)]
        return list(held.values())

    def _out_of_scope(self, namespace: str) -> Refused:
        state, shard = self._share.state, self._share.state.shard
        if shard and shard.hash_by is HashBy.NAMESPACE and (partition := partition_of_namespace(shard, namespace)):
            holder = self._share.holder(partition) or "nobody"
            return Refused(
                Rule.OUT_OF_SCOPE, f"The namespace {namespace} belongs to {partition}, which {holder} holds."
            )
        return Refused(Rule.OUT_OF_SCOPE, f"The namespace {namespace} is outside the shard {state.shard_name}.")

    async def _live(self, call: Call) -> StoredObject | None:
        if call.kind.resource in _RECORDS:
            return None
        try:
            return await self._owners.look_up(call.kind, (call.namespace, call.route.name))
        except Unreadable as error:
            if not self._is_shared(call.namespace):
                return None  # it can be nobody else's
            self._refusals.report(str(error))
            raise Refused(Rule.UNREADABLE, f"{error} Grant that right with RBAC.") from None

    async def _chain(self, references: list[Reference], namespace: str, *, deleting: bool) -> list[Ours] | Nobody:
        found = await self._owners.nearest(references, namespace)
        if isinstance(found, Nobody):
            return found
        # Several parents may share a child. Its controller decides, or else any of them, but none may lose it.
        standings = [standing for _, standing in found]
        if not deleting:
            deciding = [standing for reference, standing in found if reference.controller] or standings
            standings = [standing for standing in deciding if isinstance(standing, Ours)] or deciding
        return _ours(standings, self._share) or (Nobody.GONE if Nobody.GONE in standings else Nobody.NO_PRIMARY)

    def _allow_ownerless_delete(self, obj: StoredObject) -> None:
        if not self._ownerless_deletes and self._is_shared(obj.meta.namespace):
            raise Refused(
                Rule.OWNERLESS_DELETE,
                f"{obj} has no owner to tell whose it is, and another shard or partition can own objects in its "
                "namespace. If this operator deletes only its own, start the gateway with --allow-ownerless-deletes.",
            )

    def _is_shared(self, namespace: str) -> bool:
        state = self._share.state
        return bool(namespace) and is_shared(namespace, state.shards, state.shard_name, self._share.held)


def _ours(standings: list[Standing], share: Share) -> list[Ours]:
    """The primary objects that are ours. Raises if any of them is another instance's."""
    for standing in standings:
        if isinstance(standing, Theirs):
            raise not_ours(standing, share)
    return [standing for standing in standings if isinstance(standing, Ours)]


def not_ours(theirs: Theirs, share: Share) -> Refused:
    held = ", ".join(map(str, sorted(share.held))) or "no partition"
    return Refused(Rule.NOT_OWNER, f"{theirs.why} This gateway, of shard {share.state.shard_name}, holds {held}.")
