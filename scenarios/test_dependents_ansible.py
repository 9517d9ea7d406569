"""An Ansible operator's selector is narrowed. The CronJob of a released object triggers no more reconciles."""

import json
from pathlib import Path

from shardctl.testing import wait_for
from tests.kit import crd, manifest

HERE = Path(__file__).with_name("dependents_ansible")
FRUIT = ("dependents.shardctl.io/v1", "Fruit")
CRON_JOB = ("batch/v1", "CronJob")


def logged(process, event, **wanted):
    lines = [json.loads(line) for line in process.output.split("\n")[:-1]]
    return [line for line in lines if (wanted | {"event": event}).items() <= line.items()]


def test_the_dependents_of_a_released_object_trigger_no_reconcile(cluster, ns):
    def start(watches):
        return cluster.start("run", HERE / watches, "--operator=fruits", "--shard=orchard", "-ojson")

    cluster.apply(crd("Fruit", group="dependents.shardctl.io"))
    _, banana = cluster.apply(
        *(
            manifest(FRUIT, name, ns, {"fruit": name}, spec={"harvestSchedule": "@daily"})
            for name in ("apple", "banana")
        )
    )
    wide = start("both.yaml")
    wait_for(lambda: len(logged(wide, "reconcile", outcome="success")) == 2)
    assert wide.stop() == 0

    narrow = start("apple.yaml")
    wait_for(lambda: logged(narrow, "reconcile", outcome="success") and cluster.owner(banana, "fruits") is None)
    watches = {line["watch"]: (line["kind"], line["labels"]) for line in logged(narrow, "watching")}
    assert watches["candidates"] == ("Fruit", "fruit=apple,!fruits.shardctl.io/owner")
    assert watches["children"] == ("CronJob", "fruits.shardctl.io/partition=orchard.0")

    # One watch carries both changes, in this order. Once the second is corrected, the first has been seen.
    jobs = {name: cluster.get(*CRON_JOB, name, ns) for name in ("banana", "apple")}
    for job in jobs.values():
        cluster.patch(job, {"spec": {"schedule": "@hourly"}})
    wait_for(lambda: logged(narrow, "reconcile", outcome="success", trigger=f"CronJob {ns}/apple modified"))
    assert {name: cluster.fresh(job)["spec"]["schedule"] for name, job in jobs.items()} == {
        "apple": "@daily",
        "banana": "@hourly",
    }
    [skipped] = logged(narrow, "reconcile", object=f"Fruit {ns}/banana")
    assert (skipped["outcome"], skipped["labels"], skipped["due"]) == ("skipped", "fruit=banana", "<none>")
