import asyncio
import contextlib

import pytest

from shardctl.kube.exchange import ApiResponse
from shardctl.kube.writes import InFlightWrites
from shardctl.model.errors import ApiError, LeaseLost

NO_RESPONSE = ApiError(0, "NoAnswer", "")


def allow():
    pass


def refuse():
    raise LeaseLost


class Exchange:
    """A write that is sent once `connected` is set, and that ends with `result`."""

    def __init__(self, *, connected=True):
        self.connected, self.begun = asyncio.Event(), asyncio.Event()
        self.result = asyncio.get_running_loop().create_future()
        self.sent = False
        if connected:
            self.connected.set()

    async def __call__(self, guard):
        self.begun.set()
        await self.connected.wait()
        guard()
        self.sent = True
        return await self.result

    async def abandoned_in(self, writes):
        sender = asyncio.create_task(writes.follow(self))
        await self.begun.wait()
        sender.cancel()
        await asyncio.wait([sender])


@pytest.mark.parametrize(
    ("sent", "ending", "may_be_persisted"),
    [
        (True, 200, False),
        (True, 409, False),
        (True, 429, False),
        (True, 500, True),
        (True, 504, True),
        (True, NO_RESPONSE, True),
        (False, NO_RESPONSE, False),
    ],
)
async def test_a_write_can_still_be_persisted_if_it_was_sent_and_got_no_clear_response(sent, ending, may_be_persisted):
    async def exchange(guard):
        if sent:
            guard()
        if isinstance(ending, Exception):
            raise ending
        return ApiResponse(ending, {}, b"")

    writes = InFlightWrites(allow, 3600)
    with contextlib.suppress(ApiError):
        await writes.follow(exchange)
    assert (writes.may_be_persisted, writes.unseen, writes.has_pending) == (may_be_persisted, may_be_persisted, False)


async def test_a_write_that_its_guard_refuses_is_not_sent():
    writes, exchange = InFlightWrites(allow, 3600).part(refuse), Exchange()
    with pytest.raises(LeaseLost):
        await writes.follow(exchange)
    assert not exchange.sent and not writes.may_be_persisted


async def test_a_write_outlives_its_sender_and_counts_in_every_parent_tracker():
    lease = InFlightWrites(allow, 3600)
    one, other = lease.part(allow), lease.part(allow)
    share, exchange = one.part(allow), Exchange()
    await exchange.abandoned_in(share)
    assert [each.may_be_persisted for each in (share, one, lease, other)] == [True, True, True, False]
    exchange.result.set_result(ApiResponse(200, {}, b""))
    await lease.settled()
    assert not share.may_be_persisted and share.unseen == 1


async def test_a_write_that_is_cancelled_before_it_is_sent_never_is():
    writes, exchange = InFlightWrites(allow, 3600), Exchange(connected=False)
    await exchange.abandoned_in(writes)
    exchange.connected.set()
    await writes.settled()
    assert not exchange.sent and not writes.unseen


async def test_a_write_with_no_response_stops_counting_after_a_while():
    writes, exchange = InFlightWrites(allow, 0.01), Exchange()
    await exchange.abandoned_in(writes)
    exchange.result.set_exception(NO_RESPONSE)
    await writes.settled()
    assert not writes.may_be_persisted
