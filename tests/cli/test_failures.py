"""If an object is not being reconciled, `explain` and `status` say why."""

import asyncio
import json
import threading
import time

from shardctl import PermanentError, Requeue
from shardctl.tasks import Limit
from shardctl.testing import wait_for
from tests import kit
from tests.gateways import Gateway, gateway_user, maps_in, watcher
from tests.probe import Latch, Probe, nothing
from tests.throttling import throttled

PASSWORD = "hunter2/&é"


def explained(cli, ns, name, cause, words="", **options):
    """What `explain` says, once it names the cause with these words."""

    def said():
        found = cli.json("explain", "site", name, "-n", ns, status=None, **options)
        texts = (f"{each['message']} {each['remedy']}" for each in found["problems"] if each["cause"] == cause)
        return next((text for text in texts if words in text), None)

    return wait_for(said, what=f"{cause} on {name} with {words!r}")


def status_problems(cli, *arguments, **options):
    [operator] = cli.json("status", *arguments, status=None, **options)["operators"]
    return [(each["cause"], sorted(obj["name"] for obj in each["objects"])) for each in operator["problems"]]


def shard_condition(cluster, type, name="a"):
    return kit.condition(cluster.get(*kit.SHARD, f"sites.{name}"), type)


def test_a_failing_hook_is_reported_only_in_its_own_namespace_and_clears_when_it_recovers(cli, cluster, ns, capfd):
    logins = []

    async def log_in(obj, ctx):
        if obj["spec"].get("broken"):
            if not logins:  # only the first run reads the Secret, and the later errors must be redacted too
                logins.append(await ctx.get(*kit.SECRET, "login"))
            raise ConnectionError(f"db.internal refuses the password {PASSWORD}")

    other, probe = cluster.namespace(), Probe(log_in)
    coordinator = kit.start_coordinator(cluster)
    instance = kit.team_user(cluster, "a", [ns, other], rules=[*kit.SITE_RULES, kit.rule("", "secrets")])
    cluster.apply(kit.shard("a", namespaces=[ns, other]), kit.site("fine", other))
    cluster.apply(kit.manifest(kit.SECRET, "login", ns, stringData={"password": PASSWORD}))
    cluster.serve(probe.operator, "a", kubeconfig=instance.kubeconfig)
    web, blog = cluster.apply(*(kit.site(name, ns, {"broken": True}) for name in ("web", "blog")))

    error = "The reconcile hook failed: ConnectionError: db.internal refuses the password <withheld>"
    assert wait_for(lambda: kit.events(cluster, web, "HookFailing")) == [error]
    explained(cli, ns, "web", "HookFailing", "times since 20")
    failure = cli.json("explain", "site/web", "-n", ns, status=1)["failure"]
    assert failure["message"] == error and failure["count"] > 1 and failure["since"] <= failure["last"]
    wait_for(lambda: status_problems(cli) == [("HookFailing", ["blog", "web"])])
    assert status_problems(cli, "-n", other) == [] and cli.json("explain", "site/fine", "-n", other)["problems"] == []
    wait_for(lambda: kit.metric(coordinator, "shardctl_problems", shard="a", problem="HookFailing") == 2)
    wait_for(lambda: "2 objects" in shard_condition(cluster, "HookFailing")["message"])
    assert shard_condition(cluster, "Ready")["status"] == "True"
    header, row = (line.split() for line in cluster.kubectl("get", "shards").splitlines())
    assert (header[-3:-1], row[-3:-1]) == (["READY", "PROBLEMS"], ["True", "HookFailing(2)"])
    [of_shard] = cli.json("explain", "site/fine", "-n", other)["shardProblems"]
    assert of_shard["cause"] == "HookFailing" and "db.internal" not in str(of_shard)

    # A developer may read no Lease, and an auditor no Event.
    developer, auditor = cluster.user(), kit.team_user(cluster, "a", [ns], rules=kit.SITE_RULES[:1])
    cluster.grant(developer, [kit.rule("shardctl.io", "shards", "list")])
    for namespace in (ns, other):
        cluster.grant(developer, kit.SITE_RULES, namespace)
    assert error in explained(cli, ns, "web", "HookFailing", kubeconfig=developer.kubeconfig)
    assert status_problems(cli, "-n", other, kubeconfig=developer.kubeconfig) == []
    assert "which you may not list" in explained(cli, ns, "web", "HookFailing", kubeconfig=auditor.kubeconfig)

    events = cluster.list("v1", "Event")
    shared = [*cluster.list(*kit.SHARD), *cluster.list(*kit.LEASE)]
    shared += [event for event in events if event["metadata"]["namespace"] != ns]
    assert "db.internal" not in json.dumps(shared) + coordinator.output
    assert "hunter2" not in json.dumps(events) + capfd.readouterr().err
    healthy = [each.resource for each in cluster.audit(instance) if each.is_write and each.namespace == other]
    assert healthy == ["sites"]  # the write of the claim

    cluster.patch(web, {"spec": {"broken": False}})
    cluster.delete(blog)
    wait_for(lambda: not shard_condition(cluster, "HookFailing") and status_problems(cli) == [])
    wait_for(lambda: kit.events(cluster, web, "Mended"))
    assert kit.events(cluster, web, "HookFailing") == []
    assert cli.json("explain", "site/web", "-n", ns)["failure"] is None
    assert not kit.metric(coordinator, "shardctl_problems", problem="HookFailing")
    assert not shard_condition(cluster, "Problems")
    assert "shardctl.io/bulletin" not in kit.lease(cluster, "sites.a.0")["metadata"]["annotations"]


def test_each_way_to_fail_is_reported_and_the_next_holder_starts_afresh(cli, cluster, ns):
    async def reconcile(obj, ctx):
        match obj["metadata"]["name"]:
            case "permanent":
                raise PermanentError("no such region")
            case "slow":
                await asyncio.Event().wait()
            case "polling":
                return Requeue(0.5)
        return None

    async def finalize(obj, ctx):
        raise KeyError("bucket")

    probe = Probe(reconcile, finalize=finalize, timeout=0.5)
    first = cluster.serve(probe.operator, "a", namespaces=[ns])
    *_, leaving = cluster.apply(*(kit.site(name, ns) for name in ("permanent", "slow", "polling", "leaving")))
    probe.wait(name="leaving")
    cluster.delete(leaving)
    for name, words in {
        "permanent": "is not retried until the object changes: no such region",
        "slow": "timeout",
        "leaving": "The finalize hook failed: KeyError: 'bucket'",
    }.items():
        explained(cli, ns, name, "HookFailing", words)
    assert ("HookFailing", ["leaving", "permanent", "slow"]) in status_problems(cli)

    first.stop()
    assert "has no live instance" in explained(cli, ns, "permanent", "NoLiveInstance")
    fixed = Probe(nothing, finalize=nothing)
    cluster.serve(fixed.operator, "a")
    fixed.wait(name="permanent")
    assert cli.json("explain", "site/permanent", "-n", ns)["problems"] == []


def test_a_flood_of_failures_is_reported_at_a_bounded_rate_and_all_are_named(cli, cluster, ns, monkeypatch):
    async def fail(obj, ctx):
        raise PermanentError("no")

    monkeypatch.setattr("shardctl.health.publisher._TRANSITIONS_PER_SECOND", 2)
    quiet, user = cluster.namespace(), kit.team_user(cluster, "a", [None])
    cluster.apply(kit.shard("a"), *(kit.site(f"web-{n}", ns) for n in range(100)))
    began = time.monotonic()
    cluster.serve(Probe(fail).operator, "a", kubeconfig=user.kubeconfig)
    wait_for(lambda: len(dict(status_problems(cli))["HookFailing"]) == 100)
    [late] = cluster.apply(kit.site("late", quiet))
    wait_for(lambda: kit.events(cluster, late, "HookFailing"))
    written = [each for each in cluster.audit(user) if each.resource == "events"]
    assert len(written) <= 1 + 2 * (time.monotonic() - began)
    wait_for(lambda: "and 96 more" in cli("status", status=1).stdout)


def test_a_hung_hook_and_the_backlog_behind_it_are_reported(cli, cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.hooks.dispatcher._LONG_SECONDS", 1)
    monkeypatch.setattr("shardctl.hooks.dispatcher._STUCK_SECONDS", (1, 1))
    latch = Latch()
    probe = Probe(lambda obj, ctx: latch.passed())
    kit.start_coordinator(cluster)
    cluster.serve(probe.operator, "a", namespaces=[ns], workers=1)
    cluster.apply(kit.site("hung", ns))
    probe.wait(phase="start")
    paused = kit.site("paused", ns)
    paused["metadata"]["annotations"] = {"shardctl.io/paused": "true"}
    cluster.apply(kit.site("waiting", ns), paused)
    assert "has been running on Site" in explained(cli, ns, "hung", "HookStuck")
    backlog = explained(cli, ns, "waiting", "Backlog")
    assert "The longest wait is" in backlog and "Raise --workers" in backlog
    assert status_problems(cli) == [("Backlog", []), ("HookStuck", ["hung"])]
    wait_for(lambda: shard_condition(cluster, "Backlog") and shard_condition(cluster, "HookStuck"))
    latch.open()
    wait_for(lambda: not shard_condition(cluster, "Backlog") and not shard_condition(cluster, "HookStuck"))
    assert "no problems, 1 paused" in cli("status").stdout


def test_a_wait_at_a_drivers_own_limit_is_a_backlog_and_no_hung_hook(cli, cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.hooks.dispatcher._LONG_SECONDS", 1)
    limit = Limit(0, "maxConcurrentReconciles")

    async def run(obj, ctx):
        async with limit.hold(ns):
            pass

    cluster.serve(Probe(run).operator, "a", namespaces=[ns])
    cluster.apply(kit.site("web", ns))
    assert "Raise maxConcurrentReconciles" in explained(cli, ns, "web", "Backlog")
    assert len(cli.json("explain", "site/web", "-n", ns, status=1)["problems"]) == 1


def test_a_hook_that_blocks_the_event_loop_is_reported(cli, cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.ownership.renewal._BLOCKED_SECONDS", 1)
    released = threading.Event()

    async def block(obj, ctx):
        released.wait(120)

    cluster.serve(Probe(block).operator, "a", namespaces=[ns])
    cluster.apply(kit.site("web", ns))
    try:
        assert "ctx.in_thread" in explained(cli, ns, "web", "HookStuck", "blocks its event loop")
    finally:
        released.set()
    wait_for(lambda: status_problems(cli) == [])


def test_a_namespace_whose_lists_get_no_response_is_reported(cli, cluster, ns, monkeypatch):
    monkeypatch.setattr("shardctl.instance.partition_runner._OUTAGE_SECONDS", 1)
    user = kit.team_user(cluster, "a", [ns])
    cluster.apply(kit.shard("a", namespaces=[ns]), kit.site("web", ns))
    with throttled(cluster, user, ns, hang=True):
        cluster.serve(Probe().operator, "a", kubeconfig=user.kubeconfig)
        assert f"in namespace {ns}: the API server does not respond" in explained(cli, ns, "web", "WatchFailing")
    wait_for(lambda: status_problems(cli) == [])


def test_one_missing_permission_is_one_entry_and_only_where_it_is_missing(cli, cluster, ns):
    barred = sorted(cluster.namespace() for _ in range(3))
    cluster.apply(kit.shard("a", namespaces=[ns, *barred]), kit.shard("elsewhere", namespaces=["default"]))
    cluster.serve(Probe(owns=[]).operator, "a", kubeconfig=kit.team_user(cluster, "a", [ns]).kubeconfig)
    wait_for(lambda: all(name in kit.problems(cluster, "sites.a.0") for name in barred))
    assert status_problems(cli) == [("Forbidden", []), ("NoLiveInstance", [])]
    assert status_problems(cli, "-n", ns) == []
    words = cli("status", "-n", barred[1], status=1).words.partition("Forbidden An instance")[2]
    assert barred[1] in words and barred[0] not in words and "elsewhere" not in words


def test_an_external_shard_whose_kind_the_coordinator_may_not_read_is_not_ready(cli, cluster, ns):
    user = cluster.user()
    rules = [kit.rule("shardctl.io", "shards shards/status"), kit.rule("", "namespaces events")]
    cluster.grant(user, [*rules, kit.rule("coordination.k8s.io", "leases")])
    cluster.apply(kit.shard("a", namespaces=[ns, "absent"], external={"drainSeconds": 1}), kit.site("web", ns))
    kit.start_coordinator(cluster, kubeconfig=user.kubeconfig)
    wait_for(lambda: shard_condition(cluster, "Ready")["reason"] == "Forbidden")
    assert shard_condition(cluster, "Ready")["status"] == "False"
    assert "The coordinator cannot watch Site" in explained(cli, ns, "web", "Forbidden")
    wait_for(lambda: {"Forbidden", "MissingNamespace"} <= dict(status_problems(cli)).keys())
    assert "MissingNamespace" not in dict(status_problems(cli, "-n", ns))
    cluster.grant(user, kit.SITE_RULES)
    wait_for(lambda: shard_condition(cluster, "Ready")["status"] == "True" and status_problems(cli, "-n", ns) == [])


def test_a_403_behind_the_gateway_is_forbidden(cli, cluster, ns):
    user = gateway_user(cluster, [ns], [*kit.SITE_RULES[:1], kit.rule("", "configmaps", "get list watch")], ns)
    [web] = cluster.apply(kit.site("web", ns))
    gateway = Gateway(cluster, "a", "--namespaces", ns, command=watcher, kubeconfig=user.kubeconfig).ready()
    wait_for(lambda: cluster.owner(web, "sites"))
    page = kit.manifest(kit.CONFIG_MAP, "page", ns)
    assert gateway.status("POST", maps_in(ns), page) == 403
    assert f"Cannot create configmaps in namespace {ns}" in explained(cli, ns, "web", "Forbidden")
    cluster.grant(user, kit.SITE_RULES, ns)
    assert gateway.status("POST", maps_in(ns), page) == 201
    wait_for(lambda: status_problems(cli) == [])


def test_a_user_who_may_list_only_shards_gets_the_problems_from_their_conditions(cli, cluster, ns, monkeypatch):
    monkeypatch.setattr(
        "shardctl.commands.status_report.PATIENCE_SECONDS", 3600
    )  # as if the object were edited constantly
    latch, outsider = Latch(), cluster.user()
    cluster.grant(outsider, [kit.rule("shardctl.io", "shards", "list")])
    probe = Probe(lambda obj, ctx: latch.passed(), timeout=3600)
    coordinator = kit.start_coordinator(cluster)
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}")
    web, _ = cluster.apply(kit.site("web", ns, team="a"), kit.site("stray", ns))
    probe.wait(phase="start")
    cluster.label(web, team="b")
    wait_for(lambda: status_problems(cli) == [("HandoverStuck", ["web"]), ("Unowned", ["stray"])])
    assert sorted(status_problems(cli, kubeconfig=outsider.kubeconfig)) == [("HandoverStuck", []), ("Unowned", [])]
    assert coordinator.stop() == 0
    assert status_problems(cli) == [("Unowned", ["stray"])]


def test_an_object_that_waits_for_a_coordinator_says_so(cli, cluster):
    labelled = cluster.namespace(tenant="a")
    cluster.apply(kit.shard("a", namespaceSelector={"matchLabels": {"tenant": "a"}}))
    cluster.apply(kit.site("new", labelled), kit.site("restored", labelled, **{kit.CLAIM: "gone.0"}))
    assert "has come to match a namespaceSelector" in explained(cli, labelled, "new", "NoCoordinator")
    assert "removes the claim gone.0" in explained(cli, labelled, "restored", "NoCoordinator")
