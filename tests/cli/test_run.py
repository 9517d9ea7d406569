import json
import signal
import socket
import sys

import pytest
from click.testing import CliRunner

from shardctl.cli import main
from shardctl.testing import ControlPlane, wait_for
from tests.forking import ForkingCluster
from tests.kit import SHARD, fetch, holder, metric, rule, shard, site

DEMO = "shardctl.demo.sites:operator"
HEAD = 'from shardctl import Operator\noperator = Operator("sites")\n'
HOOK = "@r.reconcile\nasync def reconcile(obj, ctx): ...\n"


def refused(done, status, *words):
    """Assert that stderr has exactly one message, and no traceback."""
    code = done.exit_code if hasattr(done, "exit_code") else done.returncode
    assert (code, done.stdout) == (status, ""), done.stderr
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1, done.stderr
    assert all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize(
    ("flags", "env", "message"),
    [
        (["--selector", "team a"], {}, "does not parse"),
        (["--selector", "size>3"], {}, "a Shard cannot hold"),
        (["--selector", " "], {}, "--selector is empty, and only --all means everything"),
        ([], {"WATCH_LABEL_SELECTOR": ""}, "WATCH_LABEL_SELECTOR is empty"),
        ([], {"WATCH_NAMESPACE": " , "}, "WATCH_NAMESPACE is empty"),
        (["--namespaces", "a,B"], {}, "'B' is not a valid namespace name"),
        (["--namespaces", "a", "--namespace-selector", "x=y"], {}, "Keep one of them"),
        (["--all", "--selector", "team=a"], {}, "--all means everything"),
        (["--all"], {"WATCH_NAMESPACE": "a"}, "WATCH_NAMESPACE limits the scope"),
        (["--field-selector", "spec.region"], {}, "does not parse"),
        (["--all", "--shard", "Team_A"], {}, "not a valid shard name"),
        (["--all", "--shard", "a" * 60], {}, "at most 59"),
    ],
)
def test_a_wrong_scope_is_refused_before_any_cluster_is_looked_for(flags, env, message):
    refused(CliRunner().invoke(main, ["run", DEMO, "--shard", "a", *flags], env=env), 2, message)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "There is no Python file"),
        ("x = 1", "has no Operator"),
        ("def (", "SyntaxError"),
        ('from shardctl import Operator\nOperator("No Good")', "(target.py, line 2): 'No Good' is not a valid"),
        (HEAD + 'operator.resource("v1", "Pod")', "Pod has no reconcile hook"),
        (HEAD + 'other = Operator("other")', "Pick one with --operator"),
    ],
)
def test_a_target_that_is_missing_or_wrong_is_refused(tmp_path, source, message):
    if source:
        (tmp_path / "target.py").write_text(source)
    refused(CliRunner().invoke(main, ["run", str(tmp_path / "target.py"), "--shard", "a", "--all"]), 2, message)


def test_a_cluster_that_cannot_be_found_or_reached_is_one_message(cluster, tmp_path):
    run = ["run", DEMO, "--shard", "a", "--all"]
    refused(cluster.shardctl(*run, "--kubeconfig", tmp_path / "none"), 1, "There is no kubeconfig")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = cluster.control_plane.write_kubeconfig({"token": "x"}, port=closed.getsockname()[1])
        refused(
            cluster.shardctl(*run, kubeconfig=nowhere), 1, "No response from the API server", "] Connection refused."
        )


GIVING_UP = """
import asyncio, gc, socket, ssl
r = operator.resource("demo.shardctl.io/v1", "Site")

@operator.lifespan
async def lifespan(reader):
    with socket.create_server(("127.0.0.1", 0)) as server:
        for ticks in range(5):
            sock, peer = socket.create_connection(server.getsockname()), server.accept()[0]
            peer.shutdown(socket.SHUT_WR)
            opening = asyncio.open_connection(sock=sock, ssl=ssl.create_default_context(), server_hostname="any")
            task = asyncio.create_task(opening)
            for _ in range(ticks):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
    gc.collect()
    late = RuntimeError("unable to perform operation on <TCPTransport closed=True>; the handler is closed")
    asyncio.get_running_loop().call_exception_handler({"message": "Fatal error", "exception": late, "transport": None})
    asyncio.get_running_loop().create_future().set_exception(ValueError("a real mistake"))
    yield
"""


def test_a_connection_that_was_given_up_leaves_no_traceback_and_a_real_mistake_does(cluster, tmp_path):
    (tmp_path / "target.py").write_text(HEAD + GIVING_UP + HOOK)
    process = cluster.start("run", tmp_path / "target.py", "--shard", "a", "--all")
    process.wait_for_line("a real mistake")
    assert "ConnectionResetError" not in process.output and "RuntimeError" not in process.output


def test_what_the_cluster_refuses_is_one_message_and_nothing_is_written(cluster, tmp_path):
    (tmp_path / "typo.py").write_text(HEAD + 'r = operator.resource("demo.shardctl.io/v1", "Sight")\n' + HOOK)
    user = cluster.user()

    def run(*flags, target=DEMO, **options):
        cluster.clear_audit()
        done = cluster.shardctl("run", target, "--shard", "a", *flags, **options)
        assert not [each for each in cluster.audit() if each.is_write and each.resource in ("shards", "leases")]
        return done

    refused(run(), 2, "no scope", "--all")
    refused(run("--field-selector", "spec.title=x"), 2, "selectableFields")
    refused(run("--all", target=tmp_path / "typo.py"), 1, "has no kind Sight")
    refused(run("--all", kubeconfig=user.kubeconfig), 1, "Cannot list shards.shardctl.io")
    cluster.grant(user, [rule("shardctl.io", "shards")])
    refused(run("--all", kubeconfig=user.kubeconfig), 1, "on the Lease sites.a.0")


def test_a_cluster_without_shardctl_says_how_to_install_it():
    with ControlPlane(audit=False) as plane, ForkingCluster(plane, install=False) as bare:
        refused(bare.shardctl("run", DEMO, "--shard", "a", "--all"), 1, "Run `shardctl install`")
        assert "kind: CustomResourceDefinition" in bare.shardctl("install", "--dry-run").stdout
        assert not bare.get("v1", "Namespace", "shardctl-system")
        assert bare.shardctl("install").returncode == 0
        assert bare.list(*SHARD) == []


def test_a_scope_typed_with_stray_spaces_and_repeats_is_the_clean_one(cluster, ns):
    env = {"WATCH_NAMESPACE": f" {ns}, ,{ns},\r\n", "WATCH_LABEL_SELECTOR": " team = a\n"}
    instance = cluster.start("run", DEMO, "--shard", "a", "--field-selector", " spec.region = eu ", env=env)
    eu, us = cluster.apply(site("eu", ns, {"region": "eu"}, team="a"), site("us", ns, {"region": "us"}, team="a"))
    instance.wait_for_line("reconcile", "outcome=success")
    spec = cluster.get(*SHARD, "sites.a")["spec"]
    assert (spec["namespaces"], spec["selector"]) == ([ns], {"matchLabels": {"team": "a"}})
    assert (cluster.owner(eu, "sites"), cluster.owner(us, "sites")) == ("a.0", None)
    cluster.patch(eu, {"spec": {"region": "us"}})
    wait_for(lambda: cluster.owner(eu, "sites") is None)
    instance.signal(signal.SIGINT)
    assert instance.wait() == 0
    assert not holder(cluster, "sites.a.0")


def test_metrics_probes_and_json_logs(cluster, ns):
    address = "127.0.0.1:0"
    flags = ["--metrics-address", address, "--health-address", address, "--log-format", "json"]
    run = ["run", DEMO, "--shard", "a", "--selector", "team=a", *flags]
    active = cluster.start(*run)
    [web] = cluster.apply(site("shop-front", ns, team="a"))
    wait_for(lambda: metric(active, "controller_runtime_reconcile_total", controller="site", result="success"))
    standby = cluster.start(*run)
    wait_for(lambda: fetch(standby, "/readyz")[0] == 200)
    assert fetch(standby, "/healthz")[0] == 200 and not metric(standby, "shardctl_leases_held")
    assert metric(active, "shardctl_leases_held") == metric(active, "shardctl_objects_held", kind="Site") == 1

    cluster.label(web, team="b")
    wait_for(lambda: metric(active, "shardctl_objects_held") == 0)
    wait_for(lambda: metric(active, "controller_runtime_reconcile_total", result="skipped") == 1)
    assert metric(active, "shardctl_handover_seconds_count") == 1
    assert metric(active, "workqueue_queue_duration_seconds_count") >= 3
    assert metric(active, "rest_client_requests_total", method="PATCH", code="200") >= 4
    wait_for(lambda: metric(active, "workqueue_depth") == 0)
    assert "shop-front" not in fetch(active, "/metrics")[1]
    assert active.stop() == 0
    lines = [json.loads(line) for line in active.output.splitlines()]
    [skip] = [line for line in lines if line.get("outcome") == "skipped"]
    assert (skip["labels"], skip["due"], skip["level"]) == ("team=b", "<none>", "info")
    wait_for(lambda: metric(standby, "shardctl_leases_held") == 1)


def test_too_few_open_files_for_the_namespaces_is_refused_by_name(cluster):
    namespaces = ",".join(f"team-{n}" for n in range(40))
    limited = ["sh", "-c", 'ulimit -n 64; DISABLE_HTTP2=1 exec "$@"', "sh", sys.executable, "-m", "shardctl"]
    process = cluster.spawn([*limited, "run", DEMO, "--shard=a", "--namespaces", namespaces])
    assert process.wait() == 1 and process.output.count("\n") == 1
    assert "needs 170 open files" in process.output and "the limit is 64" in process.output
    assert not cluster.list(*SHARD)


def test_a_scope_that_outgrows_the_open_files_is_reported_and_what_fits_is_served(cluster, ns):
    [declared] = cluster.apply(shard("a", namespaces=[ns]))
    limited = ["sh", "-c", 'ulimit -n 64; DISABLE_HTTP2=1 exec "$@"', "sh", sys.executable, "-m", "shardctl"]
    process = cluster.spawn([*limited, "run", DEMO, "--shard=a"])
    cluster.apply(site("first", ns))
    process.wait_for_line("outcome=success")
    cluster.patch(declared, {"spec": {"namespaces": [ns, *(f"team-{n}" for n in range(40))]}})
    process.wait_for_line("limit of 64 open files")
    wait_for(lambda: "limit of 64 open files" in " ".join(cluster.shardctl("status").stdout.split()))
    [web] = cluster.apply(site("web", ns))
    wait_for(lambda: cluster.fresh(web).get("status", {}).get("phase") == "Ready")
    assert "kubeconfig" not in process.output and "Traceback" not in process.output


@pytest.mark.parametrize("value", ["false", "False", "0"])
def test_leaving_out_owner_references_is_refused_for_an_operator_in_python(value):
    done = CliRunner().invoke(main, ["run", DEMO, "--shard", "a", "--all", f"--inject-owner-ref={value}"])
    refused(done, 2, "is for the roles and playbooks of a watches.yaml")
