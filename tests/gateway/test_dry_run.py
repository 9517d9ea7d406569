"""`gateway --dry-run` and `gateway --webhook-only`, which persist nothing."""

import base64
import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from shardctl.cli import main
from shardctl.gateway.dry_run.report import WARNING
from shardctl.ownership.renewal import micro_time
from shardctl.proxy.bodies import Format
from shardctl.testing import wait_for
from tests import kit
from tests.gateways import POD, Gateway, maps_in, owned_by, sites_in
from tests.kit import CLAIM, CLUSTER_ROLE, CONFIG_MAP, LEASE, NOTE, SECRET, manifest, rule, shard, site
from tests.webhook import Refused, webhook

PASSWORD = "hunter2-hunter2"
API_SERVICES = rule("apiregistration.k8s.io", "apiservices", "get")
STAND_IN = [sys.executable, Path(__file__).with_name("monitoring_operator.py")]


def leases_in(namespace):
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def secret(name, namespace, **values):
    return manifest(SECRET, name, namespace, data={k: base64.b64encode(v.encode()).decode() for k, v in values.items()})


def report_in(folder):
    wait_for((folder / "status").exists, what="the report")
    return int((folder / "status").read_text()), json.loads((folder / "report").read_text())


def summary(findings):
    return {" ".join(filter(None, map(each.get, ("verb", "kind", "name", "subresource")))) for each in findings}


def persisted_by(cluster, user):
    return [entry for entry in cluster.audit(user) if entry.is_write and not entry.resource.endswith("reviews")]


def try_every_way_to_write(cluster, gateway, ns):
    """Returns the objects that were written to, which must be unchanged."""
    pod = manifest(POD, "pod", ns, spec={"containers": [{"name": "app", "image": "app"}]})
    account = manifest(("v1", "ServiceAccount"), "default", ns)
    objects = [*cluster.apply(account, manifest(CONFIG_MAP, "kept", ns, {"sweep": "mine"})), *cluster.apply(pod)]
    within = f"/api/v1/namespaces/{ns}"
    binding = manifest(("v1", "Binding"), "pod", target={"name": "node"})
    event = manifest(("v1", "Event"), "event", involvedObject={"namespace": ns})
    for expected, method, path, body in [
        (200, "PATCH", "configmaps/kept?dryRun=&x=;", {"data": {"a": "b"}}),
        (200, "PATCH", "pods/pod/status", {"status": {"message": "x"}}),
        (200, "DELETE", "configmaps/kept?dryRun=All", {"kind": "DeleteOptions", "apiVersion": "v1"}),
        (200, "DELETE", "configmaps?labelSelector=sweep", None),
        (201, "POST", "pods/pod/eviction", manifest(("policy/v1", "Eviction"), "pod")),
        (201, "POST", "pods/pod/binding", binding),
        (201, "POST", "bindings", binding),
        (201, "POST", "events", event),
        (201, "POST", "serviceaccounts/default/token", {"spec": {}}),
        (403, "POST", "pods/pod/exec?command=true", None),
        (403, "GET", "pods/pod/attach", None),
        (403, "GET", "pods/pod/proxy/reset", None),
        (403, "PUT", "pods/pod/proxy/reset", {}),
        (403, "POST", "pods/pod/unheard-of", {}),
    ]:
        status, response = gateway.request(method, f"{within}/{path}", body)
        assert status == expected, (path, response)
    return objects


def test_the_real_rules_decide_each_write_and_nothing_is_persisted(cluster, ns, tmp_path):
    elsewhere, label, user = cluster.namespace(), kit.unique("team"), cluster.user(namespace=ns)
    cluster.label(cluster.get("v1", "Namespace", ns), **{label: "a"})
    cluster.grant(user, [rule("shardctl.io", "shards", "list"), rule("", "namespaces", "list")])
    cluster.grant(user, [rule("rbac.authorization.k8s.io", "clusterroles"), API_SERVICES])
    cluster.grant(user, [rule("demo.shardctl.io", "sites sites/status"), rule("", "*")], ns)
    mine, theirs, role, *others = cluster.apply(
        site("mine", ns, team="a", **{CLAIM: "b.0"}),
        site("theirs", ns, team="b", **{CLAIM: "a.0"}),
        manifest(CLUSTER_ROLE, kit.unique("common")),
        secret("login", ns, password=PASSWORD),
        secret("guarded", ns, pin="1"),
        manifest(CONFIG_MAP, "beat", ns, data={"at": "2020-01-01T00:00:00Z"}),
        shard("b", labels={"team": "b"}),
    )
    mine = cluster.patch(mine, {"status": {"url": "ready"}}, status=True)
    others += cluster.apply(
        owned_by(site("follower", ns), mine),
        owned_by(manifest(CONFIG_MAP, "child", ns), theirs),
        owned_by(manifest(CONFIG_MAP, "env", ns), mine),
    )
    flags = ("--dry-run", "-l", "team=a", "--namespace-selector", f"{label}=a", "--leader-lease", "lock")
    gateway = Gateway(cluster, "a", *flags, "--report-dir", tmp_path, "-o", "json", kubeconfig=user.kubeconfig).ready()
    secrets = f"/api/v1/namespaces/{ns}/secrets"

    def quoting(new, old):
        if new["metadata"]["name"] == "guarded":
            raise Refused("the pin 987 is weak")

    with webhook(cluster, ns, "secrets", quoting):
        assert gateway.status("PATCH", f"{secrets}/guarded", {"stringData": {"pin": "987"}}) == 403
    assert gateway.names(sites_in()) == ["follower", "mine"]
    watch = gateway.watch(sites_in())
    assert gateway.status("POST", leases_in(ns), manifest(LEASE, "lock", spec={"holderIdentity": "me"})) == 201
    _, shown = gateway.request("GET", f"{sites_in(ns)}/mine")
    assert shown["metadata"]["labels"] == {"team": "a"}
    assert gateway.status("PUT", f"{sites_in(ns)}/mine", shown) == 200
    assert gateway.status("PATCH", f"{sites_in(ns)}/follower/status", {"status": {"url": "x"}}) == 200
    for status in ({"url": "starting"}, {"url": "ready"}):  # the second takes the first back
        path, applying = f"{sites_in(ns)}/mine/status?fieldManager=operator&force=true", Format.APPLY.value
        assert (
            gateway.status("PATCH", path, manifest(kit.SITE, "mine", status=status), {"Content-Type": applying}) == 200
        )
    assert gateway.status("GET", f"{secrets}/login") == 200
    gateway.status("PATCH", f"{maps_in(ns)}/env", {"data": {"url": f"db://{PASSWORD}@db"}})
    gateway.status("PATCH", f"{maps_in(ns)}/child", {"data": {"a": "b"}})
    gateway.status("DELETE", f"{maps_in(ns)}/child")
    gateway.status("POST", maps_in(elsewhere), manifest(CONFIG_MAP, "outside"))
    gateway.status("POST", f"{maps_in(ns)}?dryRun=All", manifest(CONFIG_MAP, "probe"))
    gateway.status("POST", f"/apis/demo.shardctl.io/v1/namespaces/{ns}/notes", manifest(NOTE, "denied"))
    roles = f"/apis/{CLUSTER_ROLE[0]}/clusterroles"
    gateway.status("PATCH", f"{roles}/{role['metadata']['name']}", {"metadata": {"labels": {"a": "b"}}})
    review = {"spec": {"resourceAttributes": {"verb": "list", "resource": "nodes"}}}
    gateway.status("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    others += try_every_way_to_write(cluster, gateway, ns)
    [late] = cluster.apply(site("late", ns, team="a"))
    gateway.shows("follower", "late", "mine")
    cluster.delete(late)
    watch.wait("DELETED late")

    def retry_until_the_report():
        try:
            gateway.status("POST", maps_in(ns), {"metadata": {"generateName": "job-"}})
            gateway.status("PATCH", f"{secrets}/login", {"stringData": {"token": kit.unique("random")}})
            gateway.status("PATCH", f"{maps_in(ns)}/beat", {"data": {"at": micro_time()}})
        except (OSError, http.client.HTTPException):
            return True
        return False

    wait_for(retry_until_the_report)
    status, report = report_in(tmp_path)
    assert (status, report["errors"], report["objects"]) == (1, [], 2)
    assert summary(report["changes"]) == {
        *("create ConfigMap job-*", "create Pod pod binding", "create Binding pod", "update Pod pod status"),
        *("update ConfigMap env", "update ConfigMap kept", "update Secret login", "update Site follower status"),
        "delete ConfigMap kept",
    }
    assert summary(report["refusals"]) == {
        *("update ConfigMap child", "create ConfigMap outside", "create Note denied", "update Secret guarded"),
        *("list nodes", "create Pod pod exec", "get Pod pod attach", "create Pod pod unheard-of"),
        *("get Pod pod proxy/reset", "update Pod pod proxy/reset"),
    }
    assert summary(report["withheld"]) == {"delete ConfigMap child", "delete Pod pod"}
    assert summary(report["heldBack"]) == {f"update ClusterRole {role['metadata']['name']}"}
    assert summary(report["heartbeats"]) == {"update ConfigMap beat"}
    fields = {each["name"]: each.get("fields") for each in report["changes"]}
    assert fields["login"] == [{"path": "data.token", "change": "added"}]
    assert fields["env"] == [{"path": "data.url", "change": "added", "after": "db://<withheld>@db"}]
    assert "pin 987" not in json.dumps(report) + gateway.process.output
    assert persisted_by(cluster, user) == []
    assert all(cluster.fresh(each) == each for each in (mine, theirs, role, *others))
    assert gateway.process.running and gateway.process.stop() == 1


def test_splitting_a_kind_that_the_operator_only_reads_would_rewrite_its_configuration(cluster, ns):
    cluster.apply(
        site("prometheus", ns, team="a"),
        manifest(NOTE, "monitor-a", ns, {"team": "a"}),
        manifest(NOTE, "monitor-of-all", ns),
        secret("prometheus", ns, config="monitor-a,monitor-of-all"),
        shard("a", labels={"team": "a"}, namespaces=[ns]),
    )
    flags = ("gateway", "--dry-run", "--operator=sites", "--shard=a", "--kind=sites")
    commands = [(*flags, *more, "--", *STAND_IN) for more in ((), ("--kind=notes",))]
    commands += [(*flags, "--", "true"), (*flags, "--timeout=3", "--", "sleep", "60")]
    with ThreadPoolExecutor() as pool:
        right, split, exited, idle = pool.map(lambda command: cluster.shardctl(*command), commands)
    assert (right.returncode, right.stdout.splitlines()[-1]) == (0, "No changes."), right.stderr
    assert right.stderr.startswith(WARNING) and "own output" in right.stderr and "own output" not in right.stdout
    assert (
        split.returncode == 1 and f"Would change:\n  Secret {ns}/prometheus\n    data.config: changed" in split.stdout
    )
    assert exited.returncode == 1 and "Error: The operator exited with the status 0" in exited.stdout
    assert idle.returncode == 1 and "Error: The operator sent the gateway no request" in idle.stdout


def test_an_operator_that_has_listed_and_waits_for_a_lock_is_an_error(cluster, ns, tmp_path):
    cluster.apply(manifest(LEASE, "vendor", ns, spec={"holderIdentity": "vendor"}))
    flags = ("--dry-run", "--namespaces", ns, "--report-dir", tmp_path, "-o", "json", "--timeout=4")
    gateway = Gateway(cluster, "a", *flags).ready()
    assert (gateway.names(sites_in()), gateway.status("GET", f"{leases_in(ns)}/vendor")) == ([], 200)
    status, report = report_in(tmp_path)
    assert status == 1 and "--leader-lease vendor" in report["errors"][0]


def test_a_dry_run_that_cannot_start_writes_its_report_and_becomes_ready(cluster, tmp_path):
    flags = ("--dry-run", "--all", "--report-dir", tmp_path, "-o", "json")
    process = Gateway(cluster, "a", *flags, "--health-address=127.0.0.1:0", "--restart-pod").process
    status, report = report_in(tmp_path)
    assert status == 2 and "--restart-pod has no meaning" in report["errors"][0]
    assert wait_for(lambda: kit.fetch(process, "/readyz")[0] == 200)


def test_a_webhook_sees_everything_persists_nothing_and_never_leads(cluster, ns):
    user = cluster.user(namespace=ns)
    cluster.grant(user, [rule("", "*"), rule("demo.shardctl.io", "*"), rule("coordination.k8s.io", "leases")])
    [claimed] = cluster.apply(site("claimed", ns, **{CLAIM: "b.0"}))
    flags = ("--webhook-only", "--leader-lease=lock")
    gateway = Gateway(cluster, None, *flags, kinds=(), kubeconfig=user.kubeconfig).ready()
    assert gateway.request("GET", f"{sites_in(ns)}/claimed")[1] == claimed
    watch = gateway.watch(sites_in())
    cluster.apply(site("new", cluster.namespace()))
    watch.wait("ADDED new")
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Origin": "https://a"}
    socket = gateway.open("GET", f"{sites_in()}?watch=true", headers=upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="})
    assert socket.getresponse().status == 101
    socket.close()

    objects = try_every_way_to_write(cluster, gateway, ns)
    edit = "PATCH", f"{sites_in(ns)}/claimed", {"spec": {"region": "eu"}}
    status, refusal = gateway.request(*edit)
    assert status == 403 and "Grant it get on apiservices" in refusal["message"]
    cluster.grant(user, [API_SERVICES])
    assert gateway.request(*edit)[1]["spec"]["region"] == "eu"
    assert gateway.status("POST", "/apis/unknown.example.com/v1/things", {}) == 404
    first, second = (gateway.request("GET", f"{leases_in(ns)}/lock")[1]["spec"] for _ in range(2))
    assert first["holderIdentity"] and first["renewTime"] < second["renewTime"]
    annotated = {"metadata": {"name": "lock", "annotations": {"control-plane.alpha.kubernetes.io/leader": "{}"}}}
    for path, lock in [
        *((leases_in(ns), manifest(LEASE, name)) for name in ("lock", "undeclared")),
        *((maps_in(ns), each) for each in (annotated, owned_by(manifest(CONFIG_MAP, "for-life"), objects[-1]))),
    ]:
        assert gateway.status("POST", path, lock) == 409
    review = {"spec": {"resourceAttributes": {"verb": "list", "resource": "nodes"}}}
    assert gateway.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)[1]["status"][
        "allowed"
    ]
    spec = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"name": "none", "namespace": ns}
    [aggregated] = cluster.apply(manifest(("apiregistration.k8s.io/v1", "APIService"), "v1.example.com", spec=spec))
    try:
        assert "aggregated API" in gateway.request("POST", "/apis/example.com/v1/things", {})[1]["message"]
    finally:
        cluster.delete(aggregated)
    assert persisted_by(cluster, user) == []
    assert all(cluster.fresh(each) == each for each in (claimed, *objects))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--webhook-only", "--shard=a"], "--shard has no meaning"),
        (["--webhook-only", "--dry-run"], "--dry-run has no meaning"),
        (["--shard=a", "--kind=sites", "--timeout=5"], "--timeout has no meaning"),
        (["--dry-run", "--kind=sites"], "No --shard"),
        (["--dry-run", "--report-dir=/dev/null/report"], "Give --report-dir another folder"),
    ],
)
def test_flags_that_make_no_sense_are_refused(flags, message):
    result = CliRunner().invoke(main, ["gateway", "--operator=sites", *flags])
    assert result.exit_code == 2 and message in result.stderr
