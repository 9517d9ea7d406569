"""A Note refers to a Site, as a Kibana does to its Elasticsearch."""

import json

from shardctl.testing import wait_for
from tests.gateways import Gateway
from tests.kit import NOTE, SITE, manifest, shard, site
from tests.probe import Probe, nothing


def pair(cluster, ns, notes_team):
    note = manifest(NOTE, "ui", ns, {"team": notes_team}, spec={"siteRef": {"name": "db"}})
    objects = cluster.apply(site("db", ns, team="a"), note)
    wait_for(lambda: all(cluster.owner(each, "sites") for each in objects))
    return objects


def test_the_commands_report_a_split_reference_and_move_offers_to_avoid_one(cli, cluster, ns):
    for team in "ab":
        Gateway(cluster, team, f"--selector=team={team}", kinds=("sites", "notes")).ready().shows()
    db, note = pair(cluster, ns, "a")
    cli("status")

    proposed = shard("c", kinds=[NOTE], namespaces=[ns], priority=1)
    planned = cli("plan", "-f", "-", input=json.dumps(proposed), status=1).words
    assert f"Note {ns}/ui, in c.0, names Site {ns}/db in spec.siteRef, which is in a.0" in planned

    command = "move", "site/db", "-n", ns, "--to", "b"
    refused = cli(*command, status=1).words
    assert "SplitReference" in refused and "add --with-related" in refused
    assert cluster.fresh(db)["metadata"]["labels"]["team"] == "a"
    cli(*command, "--with-related")
    assert [cluster.owner(each, "sites") for each in (db, note)] == ["b.0", "b.0"]

    cli("move", "site/db", "-n", ns, "--to", "a", "--allow-split")
    [problem] = cli.json("status", status=1)["operators"][0]["problems"]
    assert (problem["cause"], problem["shards"], problem["objects"][0]["name"]) == ("SplitReference", ["b"], "ui")
    explained = cli("explain", "note/ui", "-n", ns, status=1).words
    assert "SplitReference" in explained and f"kubectl label note.demo.shardctl.io ui -n {ns} team=a" in explained
    cli("explain", "site/db", "-n", ns)


def test_hooks_can_read_another_shards_object_so_nothing_is_reported(cli, cluster, ns):
    probe = Probe(kind=SITE)
    probe.add(nothing, NOTE)
    for team in "ab":
        cluster.serve(probe.operator, team, selector=f"team={team}")
    pair(cluster, ns, "b")
    cli("status"), cli("explain", "note/ui", "-n", ns)
