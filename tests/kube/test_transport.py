import asyncio
import gc
import http.client
import json
import weakref
from functools import partial

import psutil
import pytest
import tenacity

from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.kube.transport import Request, as_the_server_asks, refusal
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.testing import wait_for
from tests import kit
from tests.kube.watching import CONFIG_MAPS

pytestmark = pytest.mark.usefixtures("both_protocols")

FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"


async def test_a_missing_permission_names_verb_resource_and_namespace(cluster, ns):
    async with connect(Source(str(cluster.user().kubeconfig))) as client:
        with pytest.raises(
            ApiError, match=f"Cannot list configmaps in namespace {ns}: .* Grant that permission"
        ) as raised:
            await client.snapshot(Query(CONFIG_MAPS), ns)
    assert raised.value.status == 403


async def test_an_unreachable_server_is_named(cluster):
    relay, kubeconfig = cluster.relay()
    relay.cut()
    async with connect(Source(str(kubeconfig))) as client:
        with pytest.raises(ApiError, match=f"No response from the API server at https://127.0.0.1:{relay.port} "):
            await client.get(CONFIG_MAPS, ("default", "any"))


async def test_a_read_is_sent_again_when_the_link_is_back(cluster, ns):
    relay, kubeconfig = cluster.relay()
    request = Query(CONFIG_MAPS).request("list", ns)
    steps = [lambda: None, *[lambda: (relay.cut(), relay.mend())] * 2]  # each step cuts the current connection
    request.guard = lambda: steps.pop()()
    async with connect(Source(str(kubeconfig))) as client:
        assert b"ConfigMapList" in await client.transport.send(request)
    assert steps == []


async def test_a_write_with_no_response_is_in_doubt_and_is_not_sent_again(cluster, ns):
    relay, kubeconfig = cluster.relay()
    attempts = []

    def guard():
        attempts.append(relay.freeze())

    async with connect(Source(str(kubeconfig)), timeout=2) as client:
        with pytest.raises(ApiError, match="timed out") as raised:
            await client.create(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "late", ns), guard)
    assert raised.value.in_doubt and len(attempts) == 1


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_a_write_whose_connection_breaks_is_not_sent_again(cluster, ns, method):
    [stored] = cluster.apply(kit.manifest(kit.CONFIG_MAP, "once", ns))
    relay, kubeconfig = cluster.relay()
    body = json.dumps(stored).encode() if method == "PUT" else None
    request = Request(method, f"/api/v1/namespaces/{ns}/configmaps/once", "write", "configmaps", ns, body)
    attempts = []
    request.guard = lambda: attempts.append((relay.cut(), relay.mend()))
    async with connect(Source(str(kubeconfig))) as client:
        with pytest.raises(ApiError) as raised:
            await client.transport.send(request)
    assert raised.value.in_doubt and len(attempts) == 1


async def test_a_guard_is_called_after_a_slow_connection_is_made_and_not_before(cluster, ns):
    relay, kubeconfig = cluster.relay()
    relay.freeze()
    asked = []
    async with connect(Source(str(kubeconfig)), timeout=0.2) as client:
        with pytest.raises(ApiError, match="timed out"):
            await client.create(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "late", ns), lambda: asked.append(1))
    assert not asked


async def test_an_abandoned_response_is_not_returned_for_the_next_request(cluster, ns):
    cluster.apply(*(kit.manifest(kit.CONFIG_MAP, name, ns) for name in ("first", "second")))
    relay, kubeconfig = cluster.relay()
    async with connect(Source(str(kubeconfig))) as client:
        sent, request = asyncio.Event(), Query(CONFIG_MAPS).request("list", ns)
        request.guard = lambda: (relay.freeze(requests=False), sent.set())
        abandoned = asyncio.create_task(client.transport.send(request))
        await sent.wait()
        abandoned.cancel()
        await asyncio.wait([abandoned])
        relay.mend()
        async with client.transport.stream(Query(CONFIG_MAPS).request("watch", ns, watch="true"), 60):
            pass
        assert (await client.get(CONFIG_MAPS, (ns, "second"))).meta.name == "second"


async def test_lists_keep_to_connections_of_their_own(cluster, ns):
    relay, through = cluster.relay()

    def connections():
        return sum(bool(each.raddr) and each.raddr.port == relay.port for each in psutil.Process().net_connections())

    async with connect(Source(str(through))) as client:
        for _ in range(3):
            await client.snapshot(Query(CONFIG_MAPS), ns)
        assert connections() == 1
        await client.get(CONFIG_MAPS, (ns, "any"))
        assert connections() == 2


async def test_a_guard_that_raises_stops_the_write(cluster, client, ns):
    def guard():
        raise LeaseLost

    with pytest.raises(LeaseLost):
        await client.create(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, "never", ns), guard)
    assert cluster.list(*kit.CONFIG_MAP, ns) == []


async def test_a_connection_does_not_keep_the_guard_of_the_write_that_opened_it(client, ns):
    def guard():
        pass

    kept = weakref.ref(guard)
    await asyncio.gather(*(client.create(CONFIG_MAPS, kit.manifest(kit.CONFIG_MAP, name, ns), guard) for name in "ab"))
    guard = None
    gc.collect()
    assert kept() is None


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("86400", 60), ("soon", 0.5), (None, 0.5)])
def test_the_pause_before_a_retry_follows_retry_after_up_to_a_limit(header, seconds):
    error = refusal(Request("GET", "/", "get", "sites"), 429, b"Too many requests", header)
    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.set_exception((ApiError, error, None))
    assert as_the_server_asks(otherwise=tenacity.wait_fixed(0.5))(state) == seconds


async def test_a_throttled_write_is_sent_again(cluster, ns, request):
    user = cluster.user()
    cluster.grant(user, [kit.rule("", "configmaps")], ns)
    no_seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}
    rule = {"subjects": [{"kind": "User", "user": {"name": user.name}}], "resourceRules": [everything]}
    schema = {"priorityLevelConfiguration": {"name": ns}, "matchingPrecedence": 2, "rules": [rule]}
    jail = cluster.apply(
        kit.manifest((FLOW_CONTROL, "PriorityLevelConfiguration"), ns, spec={"type": "Limited", "limited": no_seats}),
        kit.manifest((FLOW_CONTROL, "FlowSchema"), ns, spec=schema),
    )
    request.addfinalizer(lambda: [cluster.delete(each) for each in jail])

    metrics = partial(cluster.kubectl, "get", "--raw", "/metrics")
    async with connect(Source(str(user.kubeconfig))) as client:
        # Even a priority level with no seats runs one request at a time. This request's body never comes, so it blocks
        # the level.
        slow = http.client.HTTPSConnection("127.0.0.1", cluster.control_plane.port, context=client.transport.access.tls)
        request.addfinalizer(slow.close)
        wait_for(lambda: f'current_limit_seats{{priority_level="{ns}"}} 0' in metrics())
        wait_for(lambda: kit.condition(cluster.fresh(jail[1]), "Dangling")["status"] == "False")
        headers = {"Authorization": f"Bearer {user.token}", "Content-Type": "application/json", "Content-Length": "9"}
        slow.request("POST", f"/api/v1/namespaces/{ns}/configmaps", headers=headers)
        wait_for(lambda: f'current_executing_requests{{flow_schema="{ns}",priority_level="{ns}"}} 1' in metrics())
        steps = [slow.close, lambda: None]
        manifest = kit.manifest(kit.CONFIG_MAP, "late", ns)
        await client.create(CONFIG_MAPS, manifest, lambda: steps and steps.pop()())
    wait_for(lambda: {429, 201} <= {each.status for each in cluster.audit(user) if each.agent == "shardctl"})
