"""What an instance keeps of the problems that its parts report."""

from shardctl.health.problems import Cause
from shardctl.health.store import CHILD_WATCHES, CLAIM, WATCHES, HealthStore
from shardctl.model.objects import Kind, StoredObject

WEB = StoredObject.of(Kind("example.com/v1", "Site", "sites"), {"metadata": {"name": "web", "uid": "1"}})


def test_refused_watches_come_first_and_refused_claims_last():
    store = HealthStore("me", lambda: None)
    for source, key in [(CLAIM, None), ("reconcile", "web"), (CHILD_WATCHES, None), (WATCHES, None)]:
        store.set(Cause.FORBIDDEN, source, [source], key)
    assert store.messages(Cause.FORBIDDEN) == [WATCHES, CHILD_WATCHES, "reconcile", CLAIM]


def test_only_a_change_is_announced():
    changes = []
    store = HealthStore("me", lambda: changes.append(store.messages(Cause.FORBIDDEN)))
    for messages in ([], ["no"], ["no"], [], []):
        store.set(Cause.FORBIDDEN, "reconcile", messages, "web")
    assert changes == [["no"], []]


def test_an_object_fails_until_every_source_has_recovered():
    store = HealthStore("me", lambda: None)
    store.failed("web", WEB, "reconcile", "A bug.")
    store.failed("web", WEB, CLAIM, "A policy.")
    event = store.streaks["web"].event
    assert (event.reason, event.message, event.count) == ("HookFailing", "A bug. A policy.", 2)
    store.recovered("web", "reconcile")
    assert store.streaks["web"].event.reason == "ClaimFailing"
    store.recovered("web", CLAIM)
    assert not store.streaks


def test_an_object_that_leaves_takes_only_its_own_problems_along():
    store = HealthStore("me", lambda: None)
    for key in ("web", "other"):
        store.failed(key, WEB, "reconcile", "A bug.")
        store.set_accepted(key, WEB, False)
        store.set(Cause.FORBIDDEN, "reconcile", [key], key)
    store.forget("web")
    assert (list(store.streaks), store.messages(Cause.FORBIDDEN)) == (["other"], ["other"])
    assert (store.not_accepted.count, store.not_accepted.first) == (1, "other")
