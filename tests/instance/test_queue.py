import asyncio

import pytest

from shardctl.instance.queue import Queue


def new_queue():
    return Queue("test", lambda key: str(key).rpartition("/")[0])


async def drain(queue, count):
    taken = []
    for _ in range(count):
        await queue.waiting()
        taken.append(queue.take())
        queue.done(taken[-1][0])
    return taken


async def is_empty(queue):
    queue.add("last", "", backlog=True)
    return await drain(queue, 1) == [("last", "")]


async def test_a_key_waits_once_and_keeps_its_first_cause():
    queue = new_queue()
    for cause in ("first", "second"):
        queue.add("a", cause)
    assert await drain(queue, 1) == [("a", "first")]
    assert await is_empty(queue)


async def test_a_key_that_changes_while_it_runs_comes_round_only_when_it_is_done():
    queue = new_queue()
    queue.add("a", "first")
    queue.take()
    queue.add("a", "meanwhile")
    assert await is_empty(queue)
    queue.done("a")
    assert await drain(queue, 1) == [("a", "meanwhile")]


async def test_fresh_changes_go_ahead_of_the_initial_list():
    queue = new_queue()
    for key in "abc":
        queue.add(key, "listed", backlog=True)
    queue.add("new", "added")
    queue.add("c", "modified")
    assert [key for key, _ in await drain(queue, 4)] == ["new", "c", "a", "b"]


async def test_a_key_that_asks_to_come_again_waits_behind_those_that_have_not_run():
    queue = new_queue()
    for key in "abc":
        queue.add(key, "listed", backlog=True)
    queue.take()
    queue.add("a", "requeue", backlog=True)
    queue.done("a")
    assert [key for key, _ in await drain(queue, 3)] == ["b", "c", "a"]


async def test_the_backlog_is_served_while_fresh_changes_keep_coming():
    queue = new_queue()
    queue.add("old", "listed", backlog=True)
    for number in range(100):
        queue.add(number, "modified")
    assert "old" in [key for key, _ in await drain(queue, 10)]


async def test_a_timer_fires_unless_the_key_is_worked_on_first():
    queue = new_queue()
    queue.add_after("a", "timer", 0.001)
    queue.add("a", "change")
    queue.add_after("b", "timer", 0.002)
    assert await asyncio.wait_for(drain(queue, 2), 60) == [("a", "change"), ("b", "timer")]
    assert await is_empty(queue)


async def test_a_timer_that_is_cancelled_does_not_fire():
    queue = new_queue()
    queue.retry("a", "retry", 0.001)
    queue.cancel_timer("a")
    queue.retry("b", "retry", 0.002)
    assert await asyncio.wait_for(drain(queue, 1), 60) == [("b", "retry")]
    assert await is_empty(queue)


@pytest.mark.parametrize("backlog", [False, True])
async def test_namespaces_take_turns(backlog):
    queue = new_queue()
    for key in ("busy/1", "busy/2", "busy/3", "busy/4", "quiet/1", "other/1", "other/2"):
        queue.add(key, "", backlog=backlog)
    taken = [key for key, _ in await drain(queue, 7)]
    assert taken == ["busy/1", "quiet/1", "other/1", "busy/2", "other/2", "busy/3", "busy/4"]
