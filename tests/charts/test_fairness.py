"""The values that limit a team's requests, and the priority level that keeps Lease renewals apart."""

import asyncio
import contextlib
import http.client
import shutil
import ssl

import pytest
import yaml

from shardctl.testing import ControlPlane, wait_for
from tests import kit
from tests.charts import test_gateway_values
from tests.charts.helm import IMAGE, PLATFORM, TEAM, Helm, HelmError, container, only, team_values
from tests.charts.test_team_chart import LISTED
from tests.forking import ForkingCluster
from tests.throttling import throttled

SCHEMA, LEVEL = (("flowcontrol.apiserver.k8s.io/v1", kind) for kind in ("FlowSchema", "PriorityLevelConfiguration"))
SYSTEM = "shardctl-system"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases"
SITES = "/apis/demo.shardctl.io/v1/namespaces/default/sites"


def limits(found):
    return [each for each in found["args"] if each.startswith(("--qps", "--burst"))]


@pytest.mark.parametrize(
    ("given", "flags"),
    [({}, []), ({"qps": "0.5"}, ["--qps=0.5"]), ({"qps": 20, "burst": 100000}, ["--qps=20", "--burst=100000"])],
)
def test_a_shard_gets_the_limit_of_the_values(each_helm, given, flags):
    assert limits(container(only(each_helm.render(TEAM, team_values(LISTED, **given)), "Deployment"))) == flags


@pytest.mark.parametrize(("gateway", "flags"), [({}, ["--qps=5"]), ({"webhookOnly": True}, []), ({"dryRun": True}, [])])
def test_only_a_gateway_that_serves_a_shard_is_limited(helm, gateway, flags):
    manifests = helm.render(TEAM, test_gateway_values.values(gateway, qps=5))
    (workload,) = (each for each in manifests if each["kind"] in ("Deployment", "Job"))
    assert limits(workload["spec"]["template"]["spec"]["initContainers"][0]) == flags


def test_a_burst_needs_a_rate(helm):
    with pytest.raises(HelmError, match="burst limits nothing without qps"):
        helm.render(TEAM, team_values(LISTED, burst=5))


@pytest.mark.parametrize("chart", [PLATFORM, TEAM], ids=lambda chart: chart.name)
def test_flow_control_is_on_unless_it_is_turned_off_or_the_cluster_is_too_old(helm, chart, tmp_path):
    # `helm upgrade --reuse-values` replaces the chart's defaults with those of the older chart.
    older = shutil.copytree(chart, tmp_path / "chart")
    defaults = yaml.safe_load((chart / "values.yaml").read_text())
    kept = {key: value for key, value in defaults.items() if key not in ("flowControl", "webhook", "qps", "burst")}
    (older / "values.yaml").write_text(yaml.safe_dump(kept))
    values = team_values(LISTED, fence={"enabled": False}) if chart == TEAM else {"image": IMAGE}
    assert "kind: FlowSchema" in helm("template", older, values=values)
    for flag in ("--set=flowControl.enabled=false", "--kube-version=1.28.3"):
        assert "flowcontrol" not in helm("template", chart, flag, values=values)


def tls(cluster):
    context = ssl.create_default_context(cafile=cluster.control_plane.folder / "certs/apiserver.crt")
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def send(cluster, user, method, path):
    """The response's status, and the names of the FlowSchema and the priority level in its headers."""
    headers = {"Authorization": f"Bearer {user.token}", "Content-Type": "application/merge-patch+json"}
    connection = http.client.HTTPSConnection("127.0.0.1", cluster.control_plane.port, context=tls(cluster), timeout=30)
    with contextlib.closing(connection):
        connection.request(method, path, "{}" if method == "PATCH" else None, headers)
        response = connection.getresponse()
    names = {
        each["metadata"]["uid"]: each["metadata"]["name"] for kind in (SCHEMA, LEVEL) for each in cluster.list(*kind)
    }
    uids = (response.headers[f"X-Kubernetes-PF-{part}-UID"] for part in ("FlowSchema", "PriorityLevel"))
    return response.status, *(names.get(uid) for uid in uids)


async def overtaken_in_a_flood(cluster, flooder, other):
    """Fill one team's queues, send the other's renewal, and count the waiting requests that are served before it."""
    started = asyncio.Queue()

    async def renew(user, lease):
        reader, writer = await asyncio.open_connection("127.0.0.1", cluster.control_plane.port, ssl=context)
        stack.callback(writer.transport.abort)
        # The server asks for the body when the request gets a seat, and the request keeps the seat until it is sent.
        writer.write(
            f"PATCH {LEASES}/{lease} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {user.token}\r\n"
            "Content-Type: application/merge-patch+json\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\n".encode()
        )
        status = int((await reader.readline()).split()[1])
        if status == 100 or user == other:
            started.put_nowait((user, status, writer))
        return status

    def is_queued():
        return other.name in cluster.kubectl("get", "--raw", "/debug/api_priority_and_fairness/dump_requests")

    context, tasks = tls(cluster), []
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [task.cancel() for task in tasks])
        tasks += (asyncio.create_task(renew(flooder, "sites.a.0")) for _ in range(80))
        for done in asyncio.as_completed(tasks):
            if await done == 429:
                break
        tasks.append(asyncio.create_task(renew(other, "sites.b.0")))
        await asyncio.to_thread(wait_for, is_queued)
        served = -started.qsize()
        while (turn := await started.get())[0] == flooder:
            turn[2].write(b"{}")
            served += 1
        assert turn[1] == 100
        return served


def test_renewals_are_kept_apart_from_a_teams_work_and_from_other_teams(tmp_path):
    with ControlPlane() as plane, ForkingCluster(plane) as cluster:
        helm = Helm("helm4", tmp_path, cluster.kubeconfig)
        cluster.apply(*kit.CRDS)
        for team in "ab":
            helm("install", team, TEAM, values=team_values({"namespaces": ["default"]}, fence={"enabled": False}))
        cluster.apply(*(kit.manifest(kit.LEASE, name, SYSTEM) for name in ("sites.a.0", "sites.b.0", "coordinator")))
        a, b = cluster.user("a"), cluster.user("b")

        def renewal(user=a, lease="sites.a.0"):
            return send(cluster, user, "PATCH", f"{LEASES}/{lease}")

        wait_for(lambda: renewal() == (200, "a.default.leases-fallback.shardctl.io", "workload-high"))
        helm("install", "shardctl", PLATFORM, "-n", SYSTEM, values={"image": IMAGE, "installCRDs": False})
        apart = (200, "a.default.leases.shardctl.io", "shardctl-leases")
        wait_for(lambda: renewal() == apart)
        assert send(cluster, a, "GET", SITES) == (200, "service-accounts", "workload-low")
        coordinator = cluster.user("shardctl-coordinator", SYSTEM)
        wait_for(lambda: renewal(coordinator, "coordinator") == (200, "shardctl-coordinator", "shardctl-leases"))

        # The team's own level has no seat left. It refuses renewals too, until it has the default precedence.
        with throttled(cluster, a, SYSTEM):
            status, schema, level = renewal()
            assert status == 429
            cluster.patch(cluster.get(*SCHEMA, schema), {"spec": {"matchingPrecedence": 1000}})
            wait_for(lambda: renewal() == apart)
            assert send(cluster, a, "GET", f"/api/v1/namespaces/{SYSTEM}/configmaps") == (429, schema, level)

        # With three seats and room for 60 requests of each team, it takes fewer connections to flood the level.
        small = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0}
        limited = small | {"limitResponse": {"queuing": {"queueLengthLimit": 15}}}
        cluster.patch(cluster.get(*LEVEL, "shardctl-leases"), {"spec": {"limited": limited}})
        seats = 'apiserver_flowcontrol_current_limit_seats{priority_level="shardctl-leases"} 3\n'
        wait_for(lambda: seats in cluster.kubectl("get", "--raw", "/metrics"))
        assert asyncio.run(asyncio.wait_for(overtaken_in_a_flood(cluster, a, b), 60)) < 30
