"""A claim outside its holder's watch scope is removed without the Lease, and that never makes two owners."""

import pytest

from shardctl.testing import wait_for
from tests.kit import (
    CLAIM,
    NOTE,
    SITE,
    ZONE,
    holder,
    lease,
    manifest,
    problems,
    shard,
    site,
    start_coordinator,
    team_user,
    wait_for_renewals,
)
from tests.probe import Probe, nothing
from tests.throttling import throttled
from tests.webhook import Hold, Refused, webhook

CLAIMED_BY_A = {CLAIM: "a.0"}


def assert_undisturbed(cluster, probe, ns):
    probe.flush(cluster, ns)
    assert probe.story("kept") == ["a reconcile start", "a reconcile end"]
    assert lease(cluster, "sites.a.0")["spec"]["leaseTransitions"] == 1


def test_claims_in_another_teams_namespace_or_on_other_kinds_do_not_disturb_their_holder(cluster, ns):
    theirs, probe = cluster.namespace(), Probe(handover=nothing)
    cluster.apply(shard("a", namespaces=[ns]), site("kept", ns))
    cluster.apply(shard("b", kinds=(SITE, NOTE, ZONE), labels={"team": "b"}))
    cluster.serve(probe.operator, "a", kubeconfig=team_user(cluster, "a", [ns]).kubeconfig, lease_duration=6)
    probe.wait()
    start_coordinator(cluster)
    places = [(SITE, theirs), (NOTE, ns), (ZONE, None)]
    foreign = cluster.apply(*(manifest(kind, "foreign", where, CLAIMED_BY_A, spec={}) for kind, where in places))
    wait_for(lambda: not any(cluster.owner(each, "sites") for each in foreign))
    assert_undisturbed(cluster, probe, ns)


def test_dropping_a_namespace_does_not_disturb_the_rest_however_long_a_release_there_takes(cluster, ns):
    dropped, released = cluster.namespace(), Hold(lambda new, old: True)
    probe = Probe(handover=nothing)
    [declared] = cluster.apply(shard("a", namespaces=[ns, dropped]))
    _, lost = cluster.apply(site("kept", ns), site("lost", dropped))
    cluster.serve(probe.operator, "a", lease_duration=6)
    probe.wait(times=2)
    start_coordinator(cluster, 3).wait_for_line("leading")
    with webhook(cluster, dropped, "sites", released), released:
        cluster.patch(declared, {"spec": {"namespaces": [ns]}})
        released.wait()
        wait_for_renewals(cluster, "sites.a.0", 4)
    wait_for(lambda: cluster.owner(lost, "sites") is None)
    assert_undisturbed(cluster, probe, ns)
    wait_for(lambda: dropped not in lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/reach"])


def test_a_foreign_claim_that_cannot_be_removed_does_not_hold_up_the_repair_of_a_dead_shard(cluster, ns):
    def refuse(new, old):
        raise Refused("hands off")

    theirs, probe = cluster.namespace(), Probe()
    cluster.apply(shard("a", labels={"team": "a"}, namespaces=[ns]))
    instance = cluster.serve(probe.operator, "a", lease_duration=3)
    web, _ = cluster.apply(site("web", ns, team="a"), site("foreign", theirs, **CLAIMED_BY_A))
    probe.wait()
    with webhook(cluster, theirs, "sites", refuse):
        start_coordinator(cluster, 3).wait_for_line("hands off")
        instance.kill()
        cluster.label(web, team="b")
        wait_for(lambda: cluster.owner(web, "sites") is None)


@pytest.fixture
def theirs(cluster):
    return cluster.namespace()


class Race:
    """The coordinator's release of `web` is on its way, and then the shard is widened to its namespace."""

    def __init__(self, cluster, ns, theirs):
        self.cluster, self.scope, self.probe = cluster, [ns, theirs], Probe()
        self.user = team_user(cluster, "a", self.scope)
        self.declared, self.web = cluster.apply(shard("a", namespaces=[ns]), site("kept", ns))[0], site("web", theirs)
        self.instance = self.serve()
        self.probe.wait()
        self.writes, self.refusing = [], False
        self.hold = Hold(lambda new, old: len(self.writes) == 1)

    def serve(self):
        return self.cluster.serve(self.probe.operator, "a", kubeconfig=self.user.kubeconfig, lease_duration=30)

    def review(self, new, old):
        self.writes.append(new["metadata"].get("labels", {}).get(CLAIM))
        if self.refusing:
            raise Refused("not now")
        self.hold(new, old)

    def start(self):
        self.cluster.apply(site("web", self.scope[1], **CLAIMED_BY_A))
        start_coordinator(self.cluster)
        self.hold.wait()

    def widen(self):
        self.cluster.patch(self.declared, {"spec": {"namespaces": self.scope}})

    def assert_claimed_anew_before_any_hook(self):
        assert self.probe.wait(name="web").trigger.change == "claimed"
        assert self.writes[1:3] == [None, "a.0"]


@pytest.fixture
def race(cluster, ns, theirs):
    race = Race(cluster, ns, theirs)
    with webhook(cluster, theirs, "sites", race.review), race.hold:
        race.start()
        yield race


def test_a_holder_claims_anew_what_it_finds_in_a_namespace_that_it_has_just_added_to_its_lease(race):
    race.widen()
    race.assert_claimed_anew_before_any_hook()


def test_the_next_holder_does_so_too_if_the_one_that_added_the_namespace_never_listed_it(cluster, race, theirs):
    with throttled(cluster, race.user, theirs):
        race.widen()
        wait_for(lambda: theirs in lease(cluster, "sites.a.0")["metadata"]["annotations"]["shardctl.io/reach"])
        race.instance.stop()
        assert not holder(cluster, "sites.a.0")
    race.serve()
    race.assert_claimed_anew_before_any_hook()
    race.probe.wait(name="kept", times=2)
    assert race.probe.seen(name="kept")[-1].trigger.change == "listed"


def test_a_holder_whose_own_release_is_refused_starts_no_hook_meanwhile(cluster, ns, race):
    race.refusing = True
    race.widen()
    wait_for(lambda: race.probe.seen(name="web", phase="start") or problems(cluster, "sites.a.0"))
    race.probe.flush(cluster, ns)
    assert race.probe.story("web") == []
    race.refusing = False
    race.hold.release()
    race.probe.wait(name="web")
