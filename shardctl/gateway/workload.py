"""An unchanged program as an instance's workload, and the parts that stand between the two."""

import asyncio
from collections.abc import Callable, Collection, Iterable

from shardctl.cache.store import Change
from shardctl.gateway.arrivals import Arrivals
from shardctl.gateway.departures import Departures
from shardctl.gateway.fence import Fence
from shardctl.gateway.leadership import Leadership
from shardctl.gateway.owners import Owners
from shardctl.gateway.reading import ReadHandler
from shardctl.gateway.reconciles import Reconciles
from shardctl.gateway.refusals import Refusals
from shardctl.gateway.returns import Returns
from shardctl.gateway.router import Router
from shardctl.gateway.share import Share
from shardctl.gateway.view import NamespaceView
from shardctl.gateway.writing import WriteHandler
from shardctl.instance.owned import OwnedObject
from shardctl.instance.trigger import Trigger
from shardctl.instance.workload import HeldPartition
from shardctl.model.bulletin import LongRun
from shardctl.model.objects import StoredObject
from shardctl.model.shard import Shard


class Gateway:
    def __init__(
        self,
        share: Share,
        leader_leases: Collection[str],
        reconciles: Reconciles | None,
        *,
        sidecar: bool,
        ownerless_deletes: bool,
    ) -> None:
        self.share = share
        self.view = view = NamespaceView(share)
        self.refusals = refusals = Refusals(share.state)
        self.arrivals = Arrivals(share, view)
        self.departures = Departures(share, reconciles)
        self.returns = Returns(view)
        self.leadership = Leadership(share, refusals, leader_leases, sidecar=sidecar)
        owners = Owners(share)
        fence = Fence(share, view, owners, self.departures, self.returns, refusals, ownerless_deletes=ownerless_deletes)
        reader, writer = (
            ReadHandler(share, view, self.arrivals, owners, refusals),
            WriteHandler(share, owners, fence, refusals),
        )
        self.router = Router(share, view, reader, writer, self.leadership, refusals)
        self.on_stranded: Callable[[], None] = lambda: None  # the operator must not go on with what it has seen
        self._shards: list[Shard] = []
        view.on_shown = self.arrivals.expect
        view.on_problems = refusals.on_problems = self._problems_changed

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self.review()
        view, arrivals = self.view, self.arrivals
        jobs = view.join, view.probe, arrivals.admit, arrivals.follow_claims, self.returns.follow, self.refusals.expire
        for job in jobs:
            tasks.create_task(job())

    def review(self) -> None:
        """A Shard, a Lease or what a partition owns may have changed."""
        before, self._shards = self._shards, self.share.state.shards
        if before != self._shards:
            changed = [shard for shard in before + self._shards if (shard in before) != (shard in self._shards)]
            self.arrivals.expect(frozenset(target for shard in changed for target in shard.namespaces.targets))
            self.departures.shards_changed()
        self.share.review()
        self.view.review()

    def operator_replaced(self) -> None:
        """Forget what the last operator process was shown, as the next one has seen nothing."""
        self.share.missing.clear()
        self.leadership.forget()
        self.returns.forget()
        self.view.trails.clear()
        self.review()

    def _problems_changed(self) -> None:
        for holding in self.share.held.values():
            holding.partition.cache_group.on_health()


class GatewayWorkload:
    """The operator finds its own work, through its watches. What is left to do here is to let go in good order."""

    def __init__(self, gateway: Gateway, partition: HeldPartition) -> None:
        self._gateway = gateway
        self._partition = partition
        self._holding = gateway.share.add(partition)
        gateway.arrivals.expect(frozenset([None]))
        gateway.view.review()

    def review(self) -> Iterable[str]:
        self._gateway.view.review()
        return [*self._gateway.view.forbidden.values(), *self._gateway.refusals.problems]

    def delays(self) -> tuple[list[LongRun], None]:
        """None are known, as the operator's queue is its own."""
        return [], None

    def admits(self, candidate: StoredObject) -> bool:
        return self._gateway.arrivals.admits(candidate.meta.namespace)

    def finalizers(self, candidate: StoredObject) -> None:
        """None, as the operator adds its own finalizers."""

    def serve(self, owned: OwnedObject, trigger: Trigger, change: Change | None) -> None:
        if change is None:
            self._holding.served.add(owned)
            self._gateway.returns.arrived(owned)
            self._partition.cache_group.log.info("serving", object=str(owned.slot), trigger=trigger.change)

    async def finish(self, owned: OwnedObject) -> None:
        await self._gateway.departures.finish(owned)

    async def stop(self, owned: OwnedObject, trigger: Trigger, deadline: float | None) -> None:
        """The children have no stamps, so there is no marker."""
        self._holding.served.discard(owned)
        self._left(owned)

    def close(self) -> None:
        gateway = self._gateway
        for owned in self._holding.served:
            self._left(owned)
        gateway.share.remove(self._partition.me)
        if not self._partition.lease.good or (gateway.leadership.has_led and not gateway.share.held):
            gateway.on_stranded()
        gateway.review()

    def _left(self, owned: OwnedObject) -> None:
        self._gateway.departures.left(owned)
        self._gateway.returns.left(owned)
