import asyncio

import pytest

from shardctl.cache.tasks import background, wait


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
