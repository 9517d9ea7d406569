import random

import pytest

from shardctl.gateway.cursors import Source, WatchCursor, WatchCursors

BOTH = frozenset("ab")


def listed(cursors, positions, view=1):
    cursors.begin(cursor := WatchCursor("maps", Source(view=view)), 0)
    cursor.positions, cursor.ended = dict(positions), 0
    return cursors.choose_list_version(cursor)


def resumed(cursors, version, view=1):
    cursor = WatchCursor("maps", Source(view=view))
    if not cursors.resume(cursor, version, BOTH):
        return None
    cursors.begin(cursor, 0)
    return cursor


@pytest.mark.parametrize("seed", range(20))
def test_a_client_that_resumes_from_the_last_event_it_saw_gets_each_event_once(seed):
    rng, cursors = random.Random(seed), WatchCursors()
    history = {name: [] for name in "abc"}
    for version in range(11, 300):
        history[rng.choice("abc")].append(version)
    version, seen = listed(cursors, dict.fromkeys(history, "10")), []
    while len(seen) < 289:
        cursor, sent = resumed(cursors, version), []
        for name in rng.choices("abc", k=rng.randrange(30)):
            if pending := [each for each in history[name] if each > int(cursor.positions[name])]:
                cursor.step(name, str(pending[0]))
                sent.append(pending[0])
        cursor.ended = 0
        seen += sent[: rng.randint(0, len(sent))]  # the rest is lost on the way
        version = str(seen[-1]) if seen else version
    assert sorted(seen) == list(range(11, 300))


def test_a_list_is_resumed_where_each_namespace_stood_and_only_in_its_own_view():
    cursors = WatchCursors()
    version = listed(cursors, {"a": "10", "b": "12"})
    assert resumed(cursors, version, view=2) is None
    assert resumed(cursors, version).positions == {"a": "10", "b": "12"}


def test_the_version_of_a_get_holds_everywhere_unless_a_forgotten_watch_may_have_given_it_out():
    cursors = WatchCursors()
    listed(cursors, {"a": "10", "b": "12"})
    assert resumed(cursors, "11").positions == {"a": "11", "b": "11"}
    cursors.begin(WatchCursor("other", Source()), now=3600)
    assert resumed(cursors, "12") is None and resumed(cursors, "13")


def test_a_list_that_is_sent_as_events_cannot_be_resumed_half_way():
    cursors = WatchCursors()
    cursors.begin(cursor := WatchCursor("maps", Source(view=1)), 0)
    cursor.restart(None, "50")
    assert resumed(cursors, "20") is None


@pytest.mark.parametrize(("positions", "view"), [({"a": "10", "b": "10"}, 1), ({"a": "10"}, 2)])
def test_two_lists_of_different_namespaces_or_views_never_share_a_version(positions, view):
    cursors = WatchCursors()
    first, second = listed(cursors, {"a": "10"}), listed(cursors, positions, view)
    assert first != second and resumed(cursors, second, view).positions == positions
