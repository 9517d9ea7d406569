import itertools

import pytest

from shardctl.model.lease import ANNOTATED_IN_TERM, WATCH_SCOPE, Lease
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, SomeNamespaces
from shardctl.model.objects import GroupKind
from shardctl.model.watch_scope import WatchScope

SITE, ZONE = GroupKind("demo.shardctl.io", "Site"), GroupKind("demo.shardctl.io", "Zone")
A, AB = SomeNamespaces.of("a"), SomeNamespaces.of("a", "b")
WATCH_SCOPES = [
    WatchScope(frozenset(kinds), namespaces)
    for kinds in ([], [SITE], [ZONE], [SITE, ZONE])
    for namespaces in (NOWHERE, A, SomeNamespaces.of("b"), AB, EVERYWHERE)
]
PLACES = list(itertools.product([SITE, ZONE], ["", "a", "b", "c"]))


def covered(watch_scope):
    return {place for place in PLACES if watch_scope.covers(*place)}


@pytest.mark.parametrize(
    ("places", "kind", "namespace", "expected"),
    [
        ([], SITE, "a", False),
        ([(SITE, A)], SITE, "a", True),
        ([(SITE, A)], SITE, "b", False),
        ([(SITE, A)], ZONE, "", False),
        ([(SITE, A), (ZONE, NOWHERE)], ZONE, "", True),
        ([(SITE, A), (ZONE, NOWHERE)], SITE, "b", False),
        ([(SITE, EVERYWHERE), (SITE, A)], SITE, "c", True),
    ],
)
def test_a_scope_covers_its_kinds_in_its_namespaces(places, kind, namespace, expected):
    assert WatchScope.of(places).covers(kind, namespace) is expected


def test_a_union_loses_no_place_and_an_intersection_is_exact():
    for one, other in itertools.product(WATCH_SCOPES, repeat=2):
        assert covered(one | other) >= covered(one) | covered(other)
        assert covered(one & other) == covered(one) & covered(other)
        assert (one | other).includes(one) and one.includes(one & other)
        assert not one.includes(other) or covered(one) >= covered(other)


def test_a_place_that_is_left_out_is_not_covered_and_nothing_is_gained():
    for watch_scope, (kind, namespace) in itertools.product(WATCH_SCOPES, PLACES):
        assert covered(watch_scope.without(kind, namespace)) <= covered(watch_scope) - {(kind, namespace)}
    assert WatchScope.of([(SITE, AB)]).without(SITE, "b") == WatchScope.of([(SITE, A)])


def test_an_annotation_is_read_back_as_it_was():
    assert [WatchScope.parse(watch_scope.annotation) for watch_scope in WATCH_SCOPES] == WATCH_SCOPES


def test_too_many_namespaces_are_recorded_as_all_of_them():
    many = SomeNamespaces.of(*(f"namespace-{number}" for number in range(10_000)))
    assert WatchScope.parse(WatchScope.of([(SITE, many)]).annotation) == WatchScope.of([(SITE, EVERYWHERE)])


@pytest.mark.parametrize("text", ["", "a,b", "[]", '{"kinds": []}', '{"kinds": [1], "namespaces": []}', "[" * 10_000])
def test_an_annotation_that_cannot_be_read_stands_for_everywhere(text):
    assert WatchScope.parse(text) is None


@pytest.mark.parametrize(("annotated_in", "counts"), [("7", True), ("6", False), (None, False)])
def test_an_annotation_counts_only_in_the_term_that_wrote_it(annotated_in, counts):
    watch_scope = WatchScope.of([(SITE, A)])
    annotations = {WATCH_SCOPE: watch_scope.annotation} | ({ANNOTATED_IN_TERM: annotated_in} if annotated_in else {})
    assert Lease("sites.a.0", "uid", "1", "me", 15, 7, None, annotations).watch_scope == (
        watch_scope if counts else None
    )
