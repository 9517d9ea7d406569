"""--qps stops a team's work, and leaves its Leases, claims and handovers alone."""

import contextlib

import pytest
from click.testing import CliRunner

from shardctl.cli import main
from shardctl.testing import wait_for
from tests.gateways import Gateway, maps_in, owned_by
from tests.kit import CONFIG_MAP, holder, manifest, metric, site, wait_for_renewals

DEMO = "shardctl.demo.sites:operator"
STARVED = ("--qps", "0.0001", "--lease-duration", "4", "--drain-timeout", "0.1")
TOKENS = "rest_client_rate_limiter_duration_seconds_count"


@pytest.mark.parametrize("flags", ["--burst=5", "--qps=0 --burst=5", "--qps=-1", "--qps=nan", "--qps=1 --burst=0"])
@pytest.mark.parametrize("command", [["run", DEMO], ["gateway", "--operator=sites", "--kind=sites"]])
def test_a_limit_that_makes_no_sense_is_refused(command, flags):
    done = CliRunner().invoke(main, [*command, "--shard=a", "--all", *flags.split()])
    assert done.exit_code == 2 and flags.split()[-1].partition("=")[0] in done.stderr


def test_a_starved_instance_claims_renews_and_gives_up_its_lease(cluster, ns):
    process = cluster.start("run", DEMO, "--shard=a", "--selector=team=a", "--metrics-address=127.0.0.1:0", *STARVED)
    sites = cluster.apply(*(site(name, ns, team="a") for name in ("one", "two", "three")))
    wait_for(lambda: all(cluster.owner(each, "sites") == "a.0" for each in sites))
    wait_for(lambda: metric(process, TOKENS))
    wait_for_renewals(cluster, "sites.a.0", 2)
    assert metric(process, TOKENS) == 1 and len(cluster.list(*CONFIG_MAP, ns)) <= 1
    assert process.stop() == 0
    assert not holder(cluster, "sites.a.0")


def test_a_write_that_waits_in_a_starved_gateway_holds_up_no_move(cluster, ns):
    [web] = cluster.apply(site("web", ns, team="a"))
    scope = "--selector=team=a", f"--namespaces={ns}"
    gateway = Gateway(cluster, "a", *scope, *STARVED, command=lambda _: ["sleep", "600"]).ready().shows("web")
    child = owned_by(manifest(CONFIG_MAP, "child", ns), web)
    with contextlib.closing(gateway.open("POST", maps_in(ns), child)):  # the list took the only token
        wait_for_renewals(cluster, "sites.a.0", 2)
        cluster.label(web, team="b")
        wait_for(lambda: cluster.owner(web, "sites") is None)
    assert metric(gateway.process, TOKENS) == 1 and not cluster.list(*CONFIG_MAP, ns)
