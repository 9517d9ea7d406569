import asyncio
import json

import pytest

from shardctl.kube.client import Query
from shardctl.kube.joint_lists import JointLists
from shardctl.model.errors import ApiError
from shardctl.model.labels import Selector
from shardctl.model.objects import StoredObject
from shardctl.testing import wait_for
from tests import kit
from tests.kube.watching import SITES


class Sender:
    """Each list waits until the test gives it a response."""

    def __init__(self):
        self.lists = JointLists()
        self.sent = asyncio.Queue()

    def ask(self, *values):
        return [asyncio.create_task(self.lists.share("sites", "part", value, self._send)) for value in values]

    async def _send(self, values):
        version = asyncio.get_running_loop().create_future()
        self.sent.put_nowait((values, version))
        sites = (kit.site(value, "default", part=value) for value in values)
        return [StoredObject.decode(SITES, json.dumps(each).encode()) for each in sites], await version


def told(snapshots):
    return [([obj.meta.name for obj in objects], version) for objects, version in snapshots]


async def test_a_request_never_takes_the_response_of_a_list_that_was_sent_before_it():
    sender = Sender()
    asked = sender.ask("a")
    _, first = await sender.sent.get()
    asked += sender.ask("a", "b")
    first.set_result("1")
    values, second = await sender.sent.get()
    second.set_result("2")
    assert values == ["a", "b"]
    assert told(await asyncio.gather(*asked)) == [(["a"], "1"), (["a"], "2"), (["b"], "2")]


async def test_a_failure_reaches_all_who_shared_the_list_and_nobody_after_them():
    sender = Sender()
    alone, *together = sender.ask("a", "b", "c")
    (await sender.sent.get())[1].set_result("1")
    _, shared = await sender.sent.get()
    [late] = sender.ask("d")
    shared.set_exception(ApiError(403, "Forbidden", "No."))
    for each in together:
        with pytest.raises(ApiError):
            await each
    (await sender.sent.get())[1].set_result("3")
    assert told([await alone, await late]) == [(["a"], "1"), (["d"], "3")]


async def test_when_the_sender_is_cancelled_the_others_list_without_it():
    sender = Sender()
    _, cancelled, *others = sender.ask("a", "b", "c", "d")
    (await sender.sent.get())[1].set_result("1")
    assert (await sender.sent.get())[0] == ["b", "c", "d"]
    cancelled.cancel()
    values, version = await sender.sent.get()
    version.set_result("3")
    assert values == ["c", "d"]
    assert told(await asyncio.gather(*others)) == [(["c"], "3"), (["d"], "3")]


async def test_queries_share_a_list_only_if_they_differ_in_one_label_value(cluster, client, ns):
    cluster.apply(*(kit.site(f"{team}{part}", ns, team=team, part=part) for team in "ab" for part in "1234"))
    queries = [Query(SITES, Selector.equal("team", team)).of_part("part", part) for team in "ab" for part in "123"]
    snapshots = await asyncio.gather(*(client.snapshot(query, ns) for query in queries))
    assert [names for names, _ in told(snapshots)] == [["a1"], ["a2"], ["a3"], ["b1"], ["b2"], ["b3"]]

    def selectors():
        lists = (each for each in cluster.audit() if (each.verb, each.namespace) == ("list", ns))
        return sorted(each.uri.partition("labelSelector=")[2].partition("&")[0] for each in lists)

    wait_for(lambda: len(selectors()) >= 4)
    assert selectors() == ["part in (2,3),team=a", "part in (2,3),team=b", "part=1,team=a", "part=1,team=b"]
