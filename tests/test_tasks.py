import asyncio
import contextlib

import pytest

from shardctl.tasks import Limit, TimedSemaphore, background, each, run_to_end, wait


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


async def stay(turnstile, inside, name):
    async with turnstile.hold():
        inside.put_nowait(name)
        await asyncio.Event().wait()


async def passes():
    """Let every task that can run do so."""
    for _ in range(10):
        await asyncio.sleep(0)


async def test_a_turnstile_lets_the_next_one_through_when_one_leaves():
    turnstile, inside = TimedSemaphore(2, 3600), asyncio.Queue()
    async with background() as tasks:
        first, *_ = [tasks.create_task(stay(turnstile, inside, name)) for name in "abcd"]
        await passes()
        assert inside.qsize() == 2
        first.cancel()
        await passes()
        assert inside.qsize() == 3


async def test_one_that_stays_too_long_gives_up_its_place_once():
    turnstile, inside = TimedSemaphore(1, 0.001), asyncio.Queue()
    async with background() as tasks:
        for name in "ab":
            tasks.create_task(stay(turnstile, inside, name))
        assert [await inside.get(), await inside.get()] == ["a", "b"]
    turnstile._seconds = 3600
    async with background() as tasks:
        for name in "cd":
            tasks.create_task(stay(turnstile, inside, name))
        await passes()
        assert inside.qsize() == 1


async def throw(error):
    raise error


@pytest.mark.parametrize("error", [SystemExit(0), KeyboardInterrupt(), ValueError()], ids=repr)
def test_what_another_task_raises_fails_that_task_alone(error):
    async def main():
        other = asyncio.create_task(throw(error))
        await asyncio.wait([other])
        return other.exception()

    with asyncio.Runner() as runner:
        try:
            assert run_to_end(runner, main()) is error
        except KeyboardInterrupt:
            pytest.fail("It has ended the run.")


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt(), ValueError()], ids=repr)
def test_what_the_main_task_raises_ends_the_run(error):
    with asyncio.Runner() as runner, pytest.raises(type(error)):
        run_to_end(runner, throw(error))


async def test_namespaces_take_turns_at_a_limit_and_a_cancelled_waiter_takes_no_place():
    limit, order, go = Limit(1, "setting"), [], asyncio.Event()

    async def run(name):
        async with limit.hold(name[0]):
            order.append(name)
            await go.wait()

    tasks = {name: asyncio.create_task(run(name)) for name in ("a1", "a2", "a3", "a4", "c1", "b1")}
    await asyncio.sleep(0)
    tasks["c1"].cancel()
    go.set()
    await asyncio.wait(tasks.values())
    assert order == ["a1", "a2", "b1", "a3", "a4"]
