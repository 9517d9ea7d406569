"""Choose the Leases that a gateway takes and asks for. It is slow to move one, as that restarts two operators."""

import dataclasses
import time
from typing import ClassVar

import msgspec

from shardctl.gateway.held_partitions import HeldPartitions
from shardctl.gateway.phases import Phase
from shardctl.instance.workload import Strategy
from shardctl.model.gateway import Record, Repeats, Reservation
from shardctl.model.lease import GATEWAY, RESERVED, Lease, ObservedLease, lease_name, lease_to_ask_for
from shardctl.model.shard import Partition
from shardctl.ownership.held_lease import Annotations
from shardctl.ownership.leases import Leases

_MAX_DOUBLINGS = 5
# How long a reservation lasts, in Lease durations. It is longer when the gateway has deleted its own pod, because a
# replacement is then certain to come, however slowly it starts.
_RESERVED_AFTER_RESTART, _RESERVED_OTHERWISE = 8, 1


class GatewayStrategy(Strategy):
    annotations: ClassVar[Annotations] = {}  # taking a Lease keeps the `Record` that its last holder wrote

    def __init__(self, partitions: HeldPartitions, leases: Leases, *, in_pod: bool) -> None:
        super().__init__(leases)
        self._partitions = partitions
        self._in_pod = in_pod
        self._timing = leases.timing
        self._predecessors: set[str] = set()  # the last holders of the Leases that were taken
        self._holders: object = None
        self._holders_since = 0.0

    def to_take(self, free: list[str], *, listed: bool) -> list[str]:
        if not listed or not self._partitions.health.present or self._partitions.phase is Phase.ENDING:
            return []
        now, me = time.monotonic(), self._leases.identity
        observed = self._observed()
        mine = {name for name, seen in observed.items() if seen.lease.holder == me}
        reserved = {name: found for name, seen in observed.items() if (found := seen.reservation(now))}
        # A replica that holds nothing yet takes the Leases that one replaced pod has reserved, and no other pod's.
        vacant = sorted(name for name, reservation in reserved.items() if reservation.first == name)
        firsts = [] if mine else vacant[:1]

        def wanted(name: str, seen: ObservedLease) -> bool:
            if name in reserved:
                return name in firsts or reserved[name].first in mine
            if not seen.open_to(me, now):
                return False
            # Taking a Lease would restart a pod that already has a share, so it first waits for an idle pod to take it.
            opened = seen.expires if seen.lease.holder else seen.since
            busy = self._in_pod and self._partitions.phase.has_share and name not in mine
            return not busy or now > opened + self._timing.deadline

        chosen = [name for name in free if name not in observed or wanted(name, observed[name])]
        for name in filter(observed.__contains__, chosen):
            self._predecessors.add(reserved[name].holder if name in reserved else observed[name].lease.holder)
        return chosen

    def expects_more(self) -> bool:
        """Whether a Lease is about to be taken, so that an operator which started now would have to restart."""
        me, taken = self._leases.identity, {each.lease.lease.name for each in self._partitions.held.values()}
        free = [name for name in self._names() if name not in taken]
        if self.to_take(free, listed=True):
            return True
        others = [seen.lease for name, seen in self._observed().items() if name in free]
        coming = any(lease.asked_by == me or lease.holder in self._predecessors - {"", me} for lease in others)
        return coming and bool(taken)

    def to_ask_for(self, held: list[Lease]) -> list[Lease]:
        """Ask for all the Leases that are needed at once, and only after their holders have been stable for a while.

        That wait doubles whenever a Lease is given up for an operator that is down, so that a crash loop does not
        keep restarting the other replicas.
        """
        now, me = time.monotonic(), self._leases.identity
        if (holders := [(lease.holder, lease.term) for lease in held]) != self._holders:
            self._holders, self._holders_since = holders, now
        yields = max((lease.gateway_record or Record()).yields.times for lease in held)
        delay = self._timing.duration * 2 ** min(yields, _MAX_DOUBLINGS)
        stable = min(now - self._holders_since, self._partitions.health.works_for) >= delay
        if not stable or self._partitions.phase in (Phase.GATHERING, Phase.ENDING, Phase.STUCK):
            return []
        wanted = [lease for lease in held if lease.gateway_problems.down and lease.holder != me]
        while True:
            after = [dataclasses.replace(lease, holder=me) if lease in wanted else lease for lease in held]
            if (another := lease_to_ask_for(me, after)) is None:
                return wanted
            wanted.append(another)

    def may_yield(self, partition: Partition) -> bool:
        partitions = self._partitions
        if any(partitions.view.may_have(owned.obj.meta.uid) for owned in partitions.served[partition]):
            return False
        if partitions.was_down:
            record = msgspec.structs.replace(
                partitions.record, yields=Repeats(partitions.record.yields.times + 1, time.time())
            )
            partitions.held[partition].lease.final_annotations[GATEWAY] = msgspec.json.encode(record).decode()
        return True

    def reserve(self, *, restarting: bool) -> None:
        """Reserve this pod's Leases for the pod that replaces it, except those that another replica has asked for."""
        leases = [each.lease for each in self._partitions.held.values() if not each.lease.asked_by]
        if self._in_pod and leases and self._partitions.instance.shard and not self._partitions.was_down:
            seconds = self._timing.duration * (_RESERVED_AFTER_RESTART if restarting else _RESERVED_OTHERWISE)
            reservation = Reservation(self._leases.identity, min(each.lease.name for each in leases), seconds)
            for each in leases:
                each.final_annotations[RESERVED] = msgspec.json.encode(reservation).decode()

    def _names(self) -> list[str]:
        shard = self._partitions.instance.shard
        return [lease_name(shard.operator, partition) for partition in shard.all_partitions] if shard else []

    def _observed(self) -> dict[str, ObservedLease]:
        return {
            name: self._leases.observed_leases[name] for name in self._names() if name in self._leases.observed_leases
        }
