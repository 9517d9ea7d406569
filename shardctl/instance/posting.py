"""Keep a partition's Lease saying how its work goes. While all goes well it says nothing, and costs no write."""

import asyncio
import time
from collections.abc import Iterable

from shardctl.instance.workload import HeldPartition, Workload
from shardctl.model.health_report import HealthReport
from shardctl.model.lease import BULLETIN, PROBLEMS, TOO_DEEP

_TICK_SECONDS = 1.0
_FIGURES_SECONDS = 10.0  # how old a wait on the Lease may get, where renewals are further apart than that
_BLIND_SECONDS = 10.0
_MAX_NOTES = 50


async def post_bulletins(partition: HeldPartition, workload: Workload) -> None:
    """Notes go with the next renewal. News brings that forward, once a tick at most."""
    lease, failures = partition.lease, partition.failures
    told: object = _news(HealthReport(), None, None)
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        running, backlog = workload.delays()
        groups = partition.cache_group, partition.state.cache_group
        blind = first_notes(sorted(outage for group in groups for outage in group.outages(_BLIND_SECONDS)))
        bulletin = HealthReport(failures.failing, failures.refused, tuple(running), backlog, tuple(blind))
        lease.note({BULLETIN: bulletin.note})
        if (news := _news(bulletin, *map(lease.wanted[1].get, (PROBLEMS, TOO_DEEP)))) != told:
            told = news
            lease.hurry()


def first_notes(notes: Iterable[str]) -> list[str]:
    """As many notes as a Lease has room for. The line for the rest names no namespace, so it concerns all."""
    unique = list(dict.fromkeys(notes))
    more = [f"There are {len(unique) - _MAX_NOTES} more cases, which its log has."] if len(unique) > _MAX_NOTES else []
    return unique[:_MAX_NOTES] + more


def _news(bulletin: HealthReport, *notes: str | None) -> object:
    """A hook that is slow and not stuck is healthy, so it is no news."""
    stuck = [run for run in bulletin.running if run.stuck]
    backlog = bulletin.backlog and time.monotonic() // _FIGURES_SECONDS
    return bulletin.failing, bulletin.refused, bulletin.blind, stuck, backlog, notes
