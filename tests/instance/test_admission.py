"""An admission policy that undoes or refuses the protocol's writes."""

import contextlib
import itertools
import json

from shardctl.testing import wait_for
from tests.kit import CLAIM, FINALIZER, events, problems, site
from tests.probe import Probe, nothing
from tests.webhook import Hold, Refused, webhook


def keep_labels(new, old):
    new["metadata"]["labels"] = old["metadata"]["labels"] | new["metadata"]["labels"]


def status(cluster):
    return json.dumps(json.loads(cluster.shardctl("status", "-o", "json").stdout)["operators"][0]["problems"])


def two_shards(cluster, probe):
    for name in "ab":
        cluster.serve(probe.operator, name, selector=f"team={name}", lease_duration=6)


def test_a_release_that_is_undone_is_reported_and_retried_and_the_object_can_come_back(cluster, ns, capfd):
    probe = Probe(handover=nothing)
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    with webhook(cluster, ns, "sites", keep_labels):
        cluster.label(web, team="b")
        wait_for(lambda: problems(cluster, "sites.a.0"))
        assert f"remove the claim from Site web in namespace {ns}" in (report := status(cluster))
        assert "an admission policy or webhook undid it" in report
        assert "handover=done" not in capfd.readouterr().err
        cluster.label(web, team="a")
        probe.wait(times=2, shard="a")
        wait_for(lambda: not problems(cluster, "sites.a.0"))
        cluster.label(web, team="b")
        wait_for(lambda: problems(cluster, "sites.a.0"))
    probe.wait(shard="b")
    wait_for(lambda: not problems(cluster, "sites.a.0"))
    assert len(probe.seen("handover")) == 2


def test_a_release_that_is_refused_is_reported_and_the_object_can_come_back(cluster, ns):
    def refuse(new, old):
        if CLAIM not in new["metadata"]["labels"]:
            raise Refused("labels are for ever")

    probe = Probe()
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    with webhook(cluster, ns, "sites", refuse):
        cluster.label(web, team="b")
        reported = wait_for(lambda: problems(cluster, "sites.a.0"))
        assert "forbids it" in reported and "for ever" not in reported  # a policy's words can quote the object
        assert "labels are for ever" in wait_for(lambda: events(cluster, web, "ClaimFailing"))[0]
        cluster.label(web, team="a")
        probe.wait(times=2, shard="a")


def test_a_claim_that_is_stripped_is_reported_and_retried_with_backoff(cluster, ns):
    tries = itertools.count()

    def strip(new, old):
        del new["metadata"]["labels"][CLAIM]
        new["metadata"]["annotations"] = {"reviewed": str(next(tries))}  # so that every try is heard of on the watch

    probe = Probe(finalize=nothing)
    with webhook(cluster, ns, "sites", strip):
        two_shards(cluster, probe)
        cluster.apply(site("web", ns, team="a"))
        wait_for(lambda: problems(cluster, "sites.a.0"))
        assert f"Make it allow changes to the label {CLAIM}" in status(cluster)
        assert next(tries) < 20
        assert not probe.calls
    probe.wait()
    wait_for(lambda: not problems(cluster, "sites.a.0"))


def test_a_refused_claim_is_tried_again_after_a_try_that_met_an_edit(cluster, ns):
    tries = itertools.count(1)

    def refuse_and_then_edit(new, old):
        attempt = next(tries) if CLAIM in new["metadata"]["labels"] else None
        if attempt == 1:
            raise Refused("not yet")
        if attempt == 2:  # the watch shows the edit first, and then this try gets a conflict
            cluster.patch(old, {"spec": {"title": "edited"}})
            probe.flush(cluster, elsewhere, team="a")

    probe, elsewhere = Probe(), cluster.namespace()
    with webhook(cluster, ns, "sites", refuse_and_then_edit):
        cluster.serve(probe.operator, "a", selector="team=a")
        cluster.apply(site("web", ns, team="a"))
        probe.wait(name="web")


def test_no_hook_runs_while_the_finalizer_is_stripped(cluster, ns):
    def strip(new, old):
        with contextlib.suppress(KeyError, ValueError):
            new["metadata"]["finalizers"].remove(FINALIZER)

    probe = Probe(finalize=nothing)
    with webhook(cluster, ns, "sites", strip):
        two_shards(cluster, probe)
        cluster.apply(site("web", ns, team="a"))
        wait_for(lambda: probe.calls or problems(cluster, "sites.a.0"))
        assert f"Make it allow changes to the finalizer {FINALIZER}" in status(cluster)
        assert not probe.calls
    assert probe.wait().obj["metadata"]["finalizers"] == [FINALIZER]


def test_a_finalizer_that_is_put_back_is_reported_and_finalize_runs_once(cluster, ns):
    def keep(new, old):
        new["metadata"]["finalizers"] = old["metadata"]["finalizers"]

    probe = Probe(finalize=nothing)
    two_shards(cluster, probe)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait()
    with webhook(cluster, ns, "sites", keep):
        cluster.delete(web)
        wait_for(lambda: f"the finalizer {FINALIZER}" in problems(cluster, "sites.a.0"))
    wait_for(lambda: not cluster.fresh(web))
    assert len(probe.seen("finalize")) == 1


def test_claims_that_hang_in_one_namespace_do_not_stall_another(cluster, ns):
    hanging, probe, hold = cluster.namespace(), Probe(), Hold(lambda new, old: True)
    with webhook(cluster, hanging, "sites", hold), hold:
        stuck = cluster.apply(*(site(f"stuck-{number}", hanging, team="a") for number in range(2)))
        cluster.serve(probe.operator, "a", selector="team=a", workers=1)
        hold.wait()
        probe.flush(cluster, ns, team="a")
        assert not [entry for entry in cluster.audit() if entry.namespace == hanging and entry.status >= 500]
        assert not any(cluster.owner(each, "sites") for each in stuck)
    probe.wait(name="stuck-1")
