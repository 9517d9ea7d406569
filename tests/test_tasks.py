import asyncio
import contextlib

import pytest

from shardctl.tasks import background, each, wait


async def test_leaving_the_block_cancels_its_tasks():
    async with background() as tasks:
        endless = tasks.create_task(asyncio.Event().wait())
    assert endless.cancelled()


async def test_a_tasks_error_ends_the_block_and_is_raised_bare():
    async def fail():
        raise KeyError("why")

    with pytest.raises(KeyError, match="why"):
        async with background() as tasks:
            tasks.create_task(fail())
            await asyncio.Event().wait()


async def test_wait_ends_on_the_event_or_the_time_and_clears_the_event():
    event = asyncio.Event()
    event.set()
    await wait(event, None)
    assert not event.is_set()
    await wait(event, 0)


async def test_a_cancellation_that_comes_with_an_error_is_not_swallowed():
    async def fail(victim):
        victim.cancel()
        raise KeyError("why")

    async def survive_errors():
        with contextlib.suppress(KeyError):
            async with background() as tasks:
                tasks.create_task(fail(asyncio.current_task()))
                await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(survive_errors())


async def test_a_cancellation_while_the_tasks_wind_down_is_not_swallowed():
    async def linger(victim):
        try:
            await asyncio.Event().wait()
        finally:
            victim.cancel()
            await asyncio.sleep(0)

    async def block():
        async with background() as tasks:
            tasks.create_task(linger(asyncio.current_task()))
            await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(block())


async def test_the_pool_keeps_the_order_and_its_bound():
    running = []

    async def double(number):
        running.append(number)
        assert len(running) <= 3
        await asyncio.sleep(0)
        running.remove(number)
        return 2 * number

    assert await each(range(10), double, at_once=3) == list(range(0, 20, 2))
