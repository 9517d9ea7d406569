"""A process sees one share for its whole life. The operator here is a kubectl that prints its watch."""

import json
import signal

from shardctl.testing import wait_for
from tests.gateways import Gateway, maps_in, sites_in, watcher
from tests.kit import CLAIM, CONFIG_MAP, SHARD, lease, manifest, site, wait_for_renewals


def team(cluster, name, ns, *flags, command=watcher):
    return Gateway(cluster, name, "--selector", f"team={name}", "--namespaces", ns, *flags, command=command).ready()


def events(gateway):
    """What each operator process was sent, such as "ADDED web"."""
    lives = gateway.process.output.split("operator started")[1:]
    rows = ([line.split() for line in life.splitlines()] for life in lives)
    return [[f"{row[0]} {row[2]}" for row in each if row[0] in ("ADDED", "MODIFIED", "DELETED")] for each in rows]


def is_watching(cluster, gateway, obj):
    """Edit the object until the latest process has been sent an edit."""
    wait_for(lambda: cluster.owner(obj, "sites"))  # an object that is edited before its claim has to wait for it
    edit = iter(range(10**6))
    name = f"MODIFIED {obj['metadata']['name']}"
    wait_for(lambda: cluster.label(obj, edit=str(next(edit))) and name in events(gateway)[-1], what=name)


def status(cluster):
    return cluster.shardctl("status", "-o", "json").stdout


def test_a_move_restarts_both_operators_and_neither_sees_an_object_come_or_go(cluster, ns):
    web, stays, other = cluster.apply(
        *(site(name, ns, team=t) for name, t in (("web", "a"), ("stays", "a"), ("other", "b")))
    )
    a, b = team(cluster, "a", ns), team(cluster, "b", ns)
    is_watching(cluster, a, stays), is_watching(cluster, b, other)
    cluster.label(web, team="b")
    wait_for(lambda: "ADDED web" in events(b)[1] and "ADDED stays" in events(a)[1])
    assert [sorted(set(life) - {"MODIFIED stays", "MODIFIED web"}) for life in events(a)] == [
        ["ADDED stays", "ADDED web"],
        ["ADDED stays"],
    ]
    assert not [event for event in events(b)[0] if "web" in event]
    assert "sites.shardctl.io" not in "".join(line for line in b.process.output.splitlines() if "ADDED" in line)


def test_the_operators_exit_is_the_drain_and_its_writes_pass_until_then(cluster, ns, tmp_path):
    def stubborn(folder):
        script = (
            f'trap "echo told to end" TERM; "$@" & until [ -e {tmp_path}/go ]; do sleep 0.05; done; rm {tmp_path}/go'
        )
        return ["sh", "-c", script, "sh", *watcher(folder)]

    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, "--drain-timeout", "600", command=stubborn)
    is_watching(cluster, gateway, web)
    cluster.label(web, team="b")
    gateway.process.wait_for_line("told to end")
    assert gateway.status("PATCH", f"{sites_in(ns)}/web/status", {"status": {"last": "word"}}) == 200
    assert cluster.owner(web, "sites") == "a.0"
    (tmp_path / "go").touch()
    wait_for(lambda: not cluster.owner(web, "sites"))
    assert gateway.status("PATCH", f"{sites_in(ns)}/web/status", {"status": {"too": "late"}}) == 403


def test_an_operator_that_ignores_sigterm_is_killed_at_the_drain_timeout(cluster, ns):
    def deaf(folder):
        return ["sh", "-c", 'trap "" TERM; "$@"; sleep 600', "sh", *watcher(folder)]

    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, "--drain-timeout", "0.2", command=deaf)
    is_watching(cluster, gateway, web)
    cluster.label(web, team="b")
    wait_for(lambda: not cluster.owner(web, "sites") and gateway.starts == 2)


def test_creating_deleting_and_stripping_a_claim_restart_nothing(cluster, ns):
    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, "--lease-duration", "6")
    is_watching(cluster, gateway, web)
    new, late = cluster.apply(site("new", ns, team="a"), site("late", ns))
    cluster.label(late, team="a")
    wait_for(lambda: {"ADDED new", "ADDED late"} <= set(events(gateway)[0]))
    cluster.delete(new)
    for number in range(5):
        cluster.kubectl("replace", "-f", "-", input=json.dumps(site("web", ns, team="a", replaced=str(number))))
        assert "web" in gateway.names(sites_in())
        gateway.process.wait_for_line("MODIFIED", f"replaced={number}")
    wait_for_renewals(cluster, "sites.a.0", 4)
    [life] = events(gateway)
    assert sorted(event for event in life if "MODIFIED" not in event) == [
        "ADDED late",
        "ADDED new",
        "ADDED web",
        "DELETED new",
    ]


def test_a_list_has_an_object_whose_claim_is_stripped_and_cannot_be_put_back(cluster, ns):
    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, command=None).shows("web")
    watch = gateway.watch(sites_in())
    cluster.label(web, **{CLAIM: "b.0", "team": "b"})
    wait_for(lambda: "must restart" in status(cluster))
    assert gateway.names(sites_in()) == ["web"] and watch.seen == []
    assert gateway.status("PATCH", f"{sites_in(ns)}/web/status", {}) == 403


def test_an_object_that_leaves_the_operators_own_selector_goes_from_its_watch_as_ever(cluster, ns):
    [web] = cluster.apply(site("web", ns, team="a", tier="gold"))
    watch = team(cluster, "a", ns, command=None).shows("web").watch(sites_in(), query="labelSelector=tier%3Dgold")
    cluster.label(web, tier="tin")
    watch.wait("DELETED web")


def test_a_relabel_of_200_objects_costs_each_side_at_most_three_restarts(cluster, ns):
    first, *_ = cluster.apply(*(site(f"web{number}", ns, team="a") for number in range(200)))
    [other] = cluster.apply(site("other", ns, team="b"))
    a, b = team(cluster, "a", ns), team(cluster, "b", ns)
    is_watching(cluster, a, first), is_watching(cluster, b, other)
    before = a.starts, b.starts
    cluster.kubectl("label", "sites", "-n", ns, "-l", "team=a", "team=b", "--overwrite")
    wait_for(lambda: len(set(events(b)[-1])) >= 201, 120)
    assert a.starts - before[0] <= 3 and b.starts - before[1] <= 3
    assert "DELETED" not in a.process.output


def test_a_namespace_joins_with_no_restart_unless_it_has_older_objects_and_leaves_by_one(cluster, ns):
    empty, used, deleted = (cluster.namespace() for _ in range(3))
    marker = {"sites.shardctl.io/restamp": "unknown"}
    old = site("old", used, **{CLAIM: "gone.0"})
    old["metadata"]["annotations"] = marker
    web, old, *_ = cluster.apply(site("web", ns), old, *(manifest(CONFIG_MAP, name, name) for name in (empty, used)))
    gateway = Gateway(cluster, "a", "--namespaces", f"{ns},{deleted}", "--lease-duration=6", command=watcher).ready()
    is_watching(cluster, gateway, web)
    children = gateway.watch(maps_in())
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns, deleted, empty, used]}})
    children.wait(f"ADDED {empty}")
    cluster.apply(site("new", empty))
    gateway.process.wait_for_line("ADDED", "new")
    assert gateway.starts == 1 and f"ADDED {used}" not in children.seen

    cluster.label(old, **{CLAIM: None})
    wait_for(lambda: "ADDED old" in events(gateway)[1])
    assert used in gateway.names(maps_in())
    is_watching(cluster, gateway, web)
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns, deleted, empty]}})
    wait_for(lambda: not cluster.owner(old, "sites"))
    assert gateway.starts == 3 and "DELETED" not in gateway.process.output
    assert gateway.status("POST", maps_in(used), manifest(CONFIG_MAP, "late", used)) == 403


def test_a_namespace_with_nothing_in_it_leaves_with_no_restart(cluster, ns):
    emptied = cluster.namespace()
    cluster.apply(site("web", ns))
    gateway = Gateway(cluster, "a", "--namespaces", f"{ns},{emptied}").ready().shows("web")
    watch = gateway.watch(sites_in())  # this process cannot be restarted
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns]}})
    watch.wait("ERROR 410")
    assert gateway.names(sites_in()) == ["web"] and gateway.status("GET", maps_in(emptied)) == 403


def test_a_process_that_the_gateway_cannot_end_holds_the_move_up_and_is_reported(cluster, ns):
    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, command=None).shows("web")
    operator = cluster.spawn(watcher(gateway.folder))
    wait_for(lambda: cluster.label(web, edit=str(len(operator.output))) and "MODIFIED" in operator.output)
    cluster.label(web, team="b")
    wait_for(lambda: "HandoverStuck" in status(cluster))
    assert f"Restart the operator, which is process {operator.pid}" in status(cluster)
    cluster.label(web, team="a")
    wait_for(lambda: "HandoverStuck" not in status(cluster))
    cluster.label(web, team="b")
    wait_for(lambda: "HandoverStuck" in status(cluster))
    assert cluster.owner(web, "sites") == "a.0" and "DELETED" not in operator.output
    operator.signal(signal.SIGTERM)
    wait_for(lambda: not cluster.owner(web, "sites"))


def test_a_watch_that_follows_a_list_of_an_earlier_share_is_not_served(cluster, ns):
    web, _ = cluster.apply(site("web", ns, team="a"), site("stays", ns, team="a"))
    gateway = team(cluster, "a", ns, command=None).shows("stays", "web")
    version = gateway.request("GET", sites_in())[1]["metadata"]["resourceVersion"]
    cluster.label(web, team="b")
    gateway.shows("stays")
    assert gateway.watch(sites_in(), version).status == gateway.names(sites_in()) == 503


def test_an_object_that_keeps_moving_is_backed_off_and_reported(cluster, ns):
    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, "--lease-duration", "60", command=None)
    for _ in range(3):
        cluster.label(web, team="a")
        gateway.shows("web")
        cluster.label(web, team="b")
        wait_for(lambda: not cluster.owner(web, "sites"))
    cluster.label(web, team="a")
    [sign] = cluster.apply(site("sign", ns, team="a"))
    wait_for(lambda: cluster.owner(sign, "sites"))
    assert not cluster.owner(web, "sites")
    wait_for(lambda: f"Site {ns}/web keeps moving" in status(cluster))
    assert f"{ns}/web" in lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/gateway"]
    gateway.shows("sign", "web")


def test_a_replace_that_changes_the_team_is_a_move_like_any_other(cluster, ns):
    stays, other = cluster.apply(site("stays", ns, team="a"), site("other", ns, team="b"))
    a, b = team(cluster, "a", ns), team(cluster, "b", ns)
    is_watching(cluster, a, stays), is_watching(cluster, b, other)
    [web] = cluster.apply(site("web", ns, team="a"))
    is_watching(cluster, a, web)
    cluster.kubectl("replace", "-f", "-", input=json.dumps(site("web", ns, team="b")))
    wait_for(lambda: cluster.owner(web, "sites") == "b.0")
    assert a.starts == 2 and "DELETED" not in a.process.output
    wait_for(lambda: "ADDED web" in events(b)[1])
    assert "ADDED web" not in events(b)[0]


def test_a_new_object_is_served_in_a_joining_namespace_whose_older_objects_never_come(cluster, ns):
    joining = cluster.namespace()
    web, _ = cluster.apply(site("web", ns), site("old", joining, **{CLAIM: "gone.0"}))
    gateway = Gateway(cluster, "a", "--namespaces", ns, command=watcher).ready()
    is_watching(cluster, gateway, web)
    cluster.patch(cluster.get(*SHARD, "sites.a"), {"spec": {"namespaces": [ns, joining]}})
    cluster.apply(site("new", joining))
    gateway.process.wait_for_line("ADDED", "new")


def test_a_process_that_has_only_listed_is_restarted_too(cluster, ns):
    """It may be about to watch, or it may poll. Either way it would take a missing object for a deleted one."""
    [web] = cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, command=lambda _: ["sleep", "600"])
    assert gateway.names(sites_in()) == ["web"]
    cluster.label(web, team="b")
    wait_for(lambda: not cluster.owner(web, "sites"))
    assert "operator ended" in gateway.process.output


def test_a_watch_from_an_earlier_list_is_refused_at_once_by_a_gateway_that_has_lost_its_partition(cluster, ns):
    cluster.apply(site("web", ns, team="a"))
    gateway = team(cluster, "a", ns, command=None).shows("web")
    version = gateway.request("GET", sites_in())[1]["metadata"]["resourceVersion"]
    taken = {"holderIdentity": "another", "leaseDurationSeconds": 600, "renewTime": "2030-01-01T00:00:00.000000Z"}
    cluster.patch(lease(cluster, "sites.a.0"), {"spec": taken})
    gateway.process.wait_for_line("lease lost")
    wait_for(lambda: gateway.status("GET", f"{sites_in(ns)}/web") == 403)
    assert gateway.watch(sites_in(), version).status == 503
    gateway.process.wait_for_line("cannot end the operator")


def test_a_first_install_shows_edited_objects_from_the_first_list_even_to_an_operator_that_gives_up_on_it(cluster, ns):
    def impatient(folder):
        return [*watcher(folder)[:3], "get", "sites", "-A", "--request-timeout=5s"]

    [web] = cluster.apply(site("web", ns, team="a"))
    cluster.patch(web, {"spec": {"title": "edited"}})
    gateway = team(cluster, "a", ns, "--lease-duration=8", command=impatient)
    assert gateway.process.wait() == 0
    assert f"{ns}   web" in gateway.process.output and "No resources" not in gateway.process.output
