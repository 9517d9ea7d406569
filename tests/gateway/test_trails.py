import random

import pytest

from shardctl.gateway.trails import Trail, Trails


def listed(trails, positions, view=1):
    trail = trails.begin(Trail("maps", view, joins=True), 0)
    trail.positions, trail.ended = dict(positions), 0
    return trails.name_list(trail)


def resumed(trails, version, view=1):
    trail = Trail("maps", view, joins=True)
    return trails.begin(trail, 0) if trails.resume(trail, version) else None


@pytest.mark.parametrize("seed", range(20))
def test_a_client_that_resumes_from_the_last_event_it_saw_gets_each_event_once(seed):
    rng, trails = random.Random(seed), Trails()
    history = {name: [] for name in "abc"}
    for version in range(11, 300):
        history[rng.choice("abc")].append(version)
    version, seen = listed(trails, dict.fromkeys(history, "10")), []
    while len(seen) < 289:
        trail, sent = resumed(trails, version), []
        for name in rng.choices("abc", k=rng.randrange(30)):
            if due := [each for each in history[name] if each > int(trail.positions[name])]:
                trail.step(name, str(due[0]))
                sent.append(due[0])
        trail.ended = 0
        seen += sent[: rng.randint(0, len(sent))]  # the rest is lost on the way
        version = str(seen[-1]) if seen else version
    assert sorted(seen) == list(range(11, 300))


def test_an_unknown_version_or_another_view_cannot_be_resumed():
    trails = Trails()
    version = listed(trails, {"a": "10", "b": "12"})
    assert resumed(trails, "11") is None and resumed(trails, version, view=2) is None
    assert resumed(trails, version).positions == {"a": "10", "b": "12"}


def test_two_lists_of_different_namespaces_never_share_a_version():
    trails = Trails()
    narrow, wide = listed(trails, {"a": "10"}), listed(trails, {"a": "10", "b": "10"})
    assert [set(resumed(trails, version).positions) for version in (narrow, wide)] == [{"a"}, {"a", "b"}]


def test_a_namespace_waits_for_open_watches_and_for_those_that_are_expected_back():
    trails = Trails()
    watch = resumed(trails, listed(trails, {"a": "10"}))
    assert trails.all_have("a", 0) and not trails.all_have("b", 0)
    watch.ended, watch.back_by = 1, 6
    assert not trails.all_have("b", 5) and trails.all_have("b", 7)


@pytest.mark.parametrize(
    ("is_watch", "now", "listed_again", "believed"),
    [(True, 60, False, True), (True, 60, True, False), (True, 200, False, False), (False, 60, False, False)],
)
def test_a_watch_that_broke_off_is_believed_until_its_client_lists_again(is_watch, now, listed_again, believed):
    trails = Trails()
    trail = trails.begin(Trail("maps", 1, joins=False), 0)
    trail.is_watch, trail.ended, trail.back_by = is_watch, 0, 10
    if listed_again:
        listed(trails, {"a": "20"})
    assert (trail in trails.believed(now)) == believed
