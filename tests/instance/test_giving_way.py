"""An instance that cannot work must not keep its standby from working."""

import os
import subprocess
import sys

import pytest

from shardctl.testing import wait_for
from tests.kit import site
from tests.probe import Probe

OPERATOR = """
import asyncio, logging, time
from shardctl import Operator
from shardctl.ownership import renewal

renewal._BLOCKED_SECONDS = 1
logging.basicConfig()
operator = Operator("sites")
sites = operator.resource("demo.shardctl.io/v1", "Site")

def beat():
    with open(__file__ + ".beats", "a") as beats:
        print(time.time(), file=beats)

def block():
    while True:
        beat()
        time.sleep(0.02)

@sites.reconcile
async def reconcile(site, ctx):
    match site["spec"]["title"]:
        case "hook":
            block()
        case "callback":
            asyncio.get_running_loop().call_later(0.1, block)
        case "deaf":
            while True:
                beat()
                try:
                    await asyncio.sleep(0.02)
                except asyncio.CancelledError:
                    pass
        case "talk":
            for say in (ctx.log.info, logging.warning, print):
                for _ in range(200):
                    say("x" * 1000)
            await ctx.set_status({"servedBy": ctx.shard})
"""


@pytest.fixture
def run(tmp_path, ns):
    (tmp_path / "sites.py").write_text(OPERATOR)
    return "run", tmp_path / "sites.py", "--shard", "a", "--namespaces", ns, "--lease-duration", "3"


@pytest.mark.parametrize(
    ("work", "named"),
    [("hook", "blocks the event loop"), ("callback", "blocks the event loop"), ("deaf", "a hook of Site")],
)
def test_the_standby_takes_over_once_the_work_has_ended_with_its_process(cluster, ns, tmp_path, run, work, named):
    beats, seen = tmp_path / "sites.py.beats", []

    async def observe(obj, ctx):
        seen.append(beats.read_text())

    cluster.apply(site("web", ns, {"title": work}))
    relay, kubeconfig = cluster.relay()
    process = cluster.start(*run, kubeconfig=kubeconfig)
    wait_for(beats.exists)
    cluster.serve(Probe(observe).operator, "a", lease_duration=3)
    if work == "deaf":  # its event loop runs, so it keeps the Lease for as long as it can renew
        relay.cut()
    assert process.wait() == 1
    assert wait_for(lambda: seen)[0] == beats.read_text()
    assert named in process.wait_for_line("ending the process")


def test_an_instance_works_and_stops_while_nobody_reads_its_output(cluster, ns, run):
    [web] = cluster.apply(site("web", ns, {"title": "talk"}))
    command, env = [sys.executable, "-m", "shardctl", *run], os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_for(lambda: cluster.fresh(web)["status"])
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
