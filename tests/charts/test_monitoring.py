"""A real Prometheus scrapes real processes, loads the chart's alerts, and answers the dashboard's queries."""

import contextlib
import http.client
import itertools
import json
import math
import re
import sys
from urllib.parse import urlencode

from shardctl.testing import binary, control_plane, wait_for
from tests import kit
from tests.charts.helm import IMAGE, PLATFORM, only
from tests.gateways import Gateway, maps_in

OPERATOR = """
import asyncio

from shardctl import Operator

operator = Operator("sites")


@operator.resource("demo.shardctl.io/v1", "Site").reconcile
async def reconcile(site, ctx):
    await asyncio.sleep(site["spec"].get("seconds", 0))
    if site["spec"].get("broken"):
        raise ValueError("no title")
"""
# What the dashboards of kubebuilder's Grafana plugin ask for. Each must be above zero while one hook hangs.
STOCK = [
    "controller_runtime_active_workers",
    "controller_runtime_reconcile_errors_total",
    "controller_runtime_reconcile_total",
    "workqueue_adds_total",
    "workqueue_longest_running_processor_seconds",
    "workqueue_queue_duration_seconds_bucket",
    "workqueue_retries_total",
    "workqueue_unfinished_work_seconds",
    "workqueue_work_duration_seconds_bucket",
]


class Prometheus:
    def __init__(self, cluster, folder, rules, processes):
        ports = [re.search(r"port\D+(\d+)", each.wait_for_line("listening"))[1] for each in processes]
        job = {"job_name": "shardctl", "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}]}
        pace = {"scrape_interval": "2s", "evaluation_interval": "1s"}
        config = {"global": pace, "rule_files": ["rules.json"], "scrape_configs": [job]}
        (folder / "rules.json").write_text(json.dumps(rules))
        (folder / "config.json").write_text(json.dumps(config))
        [self._port] = control_plane.free_ports(1)
        flags = [f"--config.file={folder}/config.json", f"--storage.tsdb.path={folder}/data"]
        process = cluster.spawn([binary("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{self._port}"])
        process.wait_for_line("Server is ready")

    def get(self, path, **query):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
            result = json.load(connection.getresponse())
        assert result["status"] == "success", (query, result)
        return result["data"]

    def values(self, expression):
        found = (float(each["value"][1]) for each in self.get("query", query=expression)["result"])
        return [value for value in found if not math.isnan(value)]

    def firing(self):
        return {each["labels"]["alertname"]: each for each in self.get("alerts")["alerts"] if each["state"] == "firing"}


def filled(expression, operator=".*", shard=".*"):
    """As Grafana sends it."""
    return expression.replace("$operator", operator).replace("$shard", shard).replace("$__rate_interval", "1m")


def test_alerts_fire_and_clear_and_every_panel_has_data(cluster, ns, helm, tmp_path):
    values = {"image": IMAGE, "alerts": {"enabled": True, "for": "1s"}, "dashboard": {"enabled": True}}
    chart = helm.render(PLATFORM, values, "shardctl", "shardctl-system")
    rules, config_map = only(chart, "PrometheusRule")["spec"], only(chart, "ConfigMap")
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    dashboard = json.loads(config_map["data"]["shardctl.json"])

    (tmp_path / "sites.py").write_text(OPERATOR)
    flags = "--namespaces", ns, "--metrics-address", "127.0.0.1:0"
    a, b = (cluster.start("run", tmp_path / "sites.py", "--shard", n, "-l", f"team={n}", *flags) for n in "ab")
    coordinator = kit.start_coordinator(cluster, lease_duration=15)
    gateway = Gateway(cluster, "vendor", "--namespaces", ns, operator="notes", kinds=["notes"]).ready()
    prometheus = Prometheus(cluster, tmp_path, rules, [a, b, coordinator, gateway.process])
    broken, restless, _ = cluster.apply(
        kit.site("broken", ns, {"broken": True}, team="a"),
        kit.site("restless", ns, team="a"),
        kit.site("hung", ns, {"seconds": 600}, team="a"),
    )

    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries = [each for each in queries if sys.platform == "linux" or "(process_" not in each]  # which need /proc
    teams = itertools.cycle("ba")

    def empty_queries():
        team = next(teams)
        cluster.label(restless, team=team)
        wait_for(lambda: cluster.owner(restless, "sites") == f"{team}.0")
        gateway.status("POST", maps_in("kube-public"), kit.manifest(kit.CONFIG_MAP, "outside"))
        asked = [*map(filled, queries), *(f"{name} > 0" for name in STOCK)]
        return [each for each in asked if not prometheus.values(each)]

    with contextlib.suppress(TimeoutError):
        wait_for(lambda: not empty_queries())
    assert empty_queries() == []
    for query in queries:
        if "$shard" in query:
            found = prometheus.get("query", query=filled(query, "sites", "a"))["result"]
            assert {(each["metric"]["operator"], each["metric"]["shard"]) for each in found} <= {("sites", "a")}
    choices = {}
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", filled(variable["query"], "sites")).groups()
        choices[label] = prometheus.get(f"label/{label}/values", **{"match[]": series})
    assert choices == {"operator": ["notes", "sites"], "shard": ["a", "b"]}

    summary = wait_for(lambda: prometheus.firing()["ShardctlHookFailing"])["annotations"]["summary"]
    assert summary == "Work keeps failing on 1 objects of the shard a of sites."
    [group] = prometheus.get("rules")["groups"]
    assert [rule["health"] for rule in group["rules"]] == ["ok"] * len(rules["groups"][0]["rules"])
    cluster.patch(broken, {"spec": {"broken": False}})
    wait_for(lambda: not prometheus.firing().keys() & {"ShardctlHookFailing", "ShardctlNoCoordinator"})
    coordinator.kill()
    wait_for(lambda: "ShardctlNoCoordinator" in prometheus.firing())
