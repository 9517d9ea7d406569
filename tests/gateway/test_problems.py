import asyncio
from types import SimpleNamespace

import pytest

from shardctl.gateway.authorize import Withhold
from shardctl.gateway.problems import Problems
from shardctl.model.gateway import Record
from shardctl.model.objects import StoredObject
from shardctl.telemetry.logs import log
from tests.kube.watching import CONFIG_MAPS


def config_map(uid):
    return StoredObject.of(CONFIG_MAPS, {"metadata": {"name": "key", "namespace": "shop", "uid": uid}})


@pytest.mark.parametrize(
    ("uid_at_delete", "live", "reported"),
    [
        ("1", config_map("1"), True),
        ("1", config_map("2"), False),
        ("1", None, False),
        ("", config_map("1"), True),  # the target could not be read at the time of the delete
        ("", None, False),
    ],
)
async def test_a_withheld_delete_is_reported_while_its_target_exists(monkeypatch, uid_at_delete, live, reported):
    monkeypatch.setattr("shardctl.gateway.problems._RECHECK_SECONDS", 0)
    record, instance = Record(), SimpleNamespace(operator="sites", shard_name="a", log=log)
    problems = Problems(SimpleNamespace(instance=instance, record=record))
    problems.withheld(CONFIG_MAPS, config_map(uid_at_delete).meta, Withhold("It may be another's.", may_leak=True))
    looked_up = asyncio.Event()

    async def look_up(kind, key):
        looked_up.set()
        return live

    rechecking = asyncio.create_task(problems.recheck(look_up))
    await looked_up.wait()
    rechecking.cancel()
    assert bool(record.withheld) == reported
