"""A selector is narrowed to apple and the operator restarted. Banana's CronJob must trigger no more reconciles."""

from shardctl.testing import wait_for
from tests.kit import site

CRON_JOB = ("batch/v1", "CronJob")
OPERATOR = """
from shardctl import Operator

operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site", owns=[("batch/v1", "CronJob")])

@sites.reconcile
async def reconcile(site, ctx):
    pod = {"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]}
    spec = {"schedule": "@hourly", "jobTemplate": {"spec": {"template": {"spec": pod}}}}
    metadata = {"name": site["metadata"]["name"]}
    await ctx.apply({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec})
"""


def test_banana_is_released_and_never_reconciled_again(cluster, ns, tmp_path):
    target = tmp_path / "sites.py"
    target.write_text(OPERATOR)
    apple, banana = cluster.apply(site("apple", ns, fruit="apple"), site("banana", ns, fruit="banana"))
    before = cluster.start("run", target, "--shard", "fruit", "--selector", "fruit in (apple, banana)")
    for name in ("apple", "banana"):
        before.wait_for_line(f'/{name}" outcome=success')
    assert before.stop() == 0

    after = cluster.start("run", target, "--shard", "fruit", "--selector", "fruit=apple")
    wait_for(lambda: cluster.owner(banana, "sites") is None)
    after.wait_for_line("watching", "candidates kind=Site namespace=<all> labels=fruit=apple,!sites.shardctl.io/owner")
    after.wait_for_line("watching", "held kind=Site namespace=<all> labels=sites.shardctl.io/owner=fruit.0")
    after.wait_for_line("watching", "children kind=CronJob namespace=<all> labels=sites.shardctl.io/partition=fruit.0")
    after.wait_for_line('/apple" outcome=success')

    for name in ("banana", "apple"):  # one watch carries both, in this order
        cluster.patch(cluster.get(*CRON_JOB, name, ns), {"spec": {"schedule": "@daily"}})
    after.wait_for_line('/apple" outcome=success', f'trigger="CronJob {ns}/apple modified"')
    schedules = {each["metadata"]["name"]: each["spec"]["schedule"] for each in cluster.list(*CRON_JOB, ns)}
    assert schedules == {"apple": "@hourly", "banana": "@daily"}
    [only] = [line for line in after.output.splitlines() if "/banana" in line]
    assert "outcome=skipped" in only and "labels=fruit=banana due=<none>" in only
    assert cluster.owner(apple, "sites") == "fruit.0"
