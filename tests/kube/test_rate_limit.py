import asyncio
import types

import pytest

from shardctl.kube import rate_limit
from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.rate_limit import RateLimit
from shardctl.kube.writes import InFlightWrites
from shardctl.model.errors import LeaseLost
from tests import kit
from tests.kube.watching import CONFIG_MAPS


@pytest.fixture
def clock(monkeypatch):
    """The limit's clock, which stands still until a test sets `now`."""
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(rate_limit, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


async def waiting(limit, count):
    tasks = [asyncio.create_task(limit.take()) for _ in range(count)]
    await asyncio.sleep(0)
    return tasks


@pytest.mark.parametrize(("quiet_seconds", "at_once"), [(0, 0), (0.125, 1), (0.3, 2), (3600, 3)])
async def test_tokens_come_back_at_the_rate_and_up_to_the_burst(clock, quiet_seconds, at_once):
    limit = RateLimit(8, 3)
    assert all(task.done() for task in await waiting(limit, 3))
    clock.now = quiet_seconds
    assert [task.done() for task in await waiting(limit, 4)] == [True] * at_once + [False] * (4 - at_once)


async def test_a_cancelled_waiter_takes_no_token_and_the_others_keep_their_order(clock):
    _, first, second, third, fourth = await waiting(RateLimit(1024, 1), 5)
    first.cancel()
    second.cancel()
    clock.now = 1 / 1024
    await third
    assert not fourth.done()


async def test_a_write_that_waits_for_a_token_is_not_in_flight_and_is_checked_afterwards(cluster, ns, clock):
    def check():
        if clock.now:
            raise LeaseLost

    writes = InFlightWrites(check, 3600)
    async with connect(Source(str(cluster.kubeconfig)), limit=RateLimit(1024, 1)) as client:
        await client.limited.get(CONFIG_MAPS, (ns, "any"))
        work = client.under(lambda: None).limited
        late = asyncio.create_task(work.create(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "late", ns), writes))
        lists = [asyncio.create_task(work.snapshot(Query(CONFIG_MAPS), ns)) for _ in range(20)]
        await client.create(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "exempt", ns))
        assert await client.exists(Query(CONFIG_MAPS), ns)
        assert not any(task.done() for task in (late, *lists)) and not writes.may_be_persisted
        clock.now = 1
        with pytest.raises(LeaseLost):
            await late
    assert [each["metadata"]["name"] for each in cluster.list(*kit.CONFIG_MAP, ns)] == ["exempt"]
