import pytest

from shardctl.gateway.authorize import (
    Delete,
    Edit,
    Parent,
    Pass,
    PossibleParents,
    Refuse,
    Visibility,
    Withhold,
    authorize,
    is_shared,
)
from shardctl.instance.trigger import ObjectKey
from shardctl.model.assign import partition_of_namespace
from shardctl.model.objects import Kind, Meta
from shardctl.model.shard import Partition, Shard
from tests.kit import shard

TEAM = {"team": "a"}
DATABASE, ZONE = Kind("v1", "Database", "databases"), Kind("v1", "Zone", "zones", namespaced=False)


def key(path):
    namespace, _, name = path.rpartition("/")
    return ObjectKey(DATABASE if namespace else ZONE, namespace, name)


def parent(visibility, controller=False):
    return Parent(key(f"shop/{visibility.name.lower()}"), visibility, "It is b's.", controller)


OURS, HIDDEN, GONE = map(parent, (Visibility.OURS, Visibility.HIDDEN, Visibility.GONE))


def outcome(decision):
    match decision:
        case Pass():
            return "passes"
        case Withhold(may_leak=may_leak):
            return "reported" if may_leak else "withheld"
        case Refuse():
            return "refused"


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        ([], "passes"),
        ([[OURS]], "passes"),
        ([[GONE]], "passes"),
        ([[HIDDEN]], "refused"),
        ([[HIDDEN, GONE]], "refused"),
        ([[OURS, HIDDEN]], "passes"),
        ([[OURS, parent(Visibility.HIDDEN, controller=True)]], "refused"),
        ([[parent(Visibility.OURS, controller=True), HIDDEN]], "passes"),
        ([[OURS], [HIDDEN]], "refused"),  # it gives our child to another's object
        ([[HIDDEN], [OURS]], "refused"),  # it takes another's child
    ],
)
def test_an_edit_needs_each_deciding_parent_to_be_ours_or_gone(parents, expected):
    assert outcome(authorize(Edit(parents))) == expected


@pytest.mark.parametrize(
    ("edit", "needs_lease"), [(Edit([[]], setup=True), False), (Edit([[GONE]], setup=True), True), (Edit([[]]), True)]
)
def test_only_an_operators_own_setup_needs_no_lease(edit, needs_lease):
    assert authorize(edit).needs_lease is needs_lease


@pytest.mark.parametrize(
    ("parents", "expected"),
    [([OURS], "passes"), ([GONE], "passes"), ([OURS, GONE], "passes"), ([OURS, HIDDEN], "withheld")],
)
def test_owner_references_decide_a_delete_whatever_it_names(parents, expected):
    possible = PossibleParents(ours=[key("shop/web")], hidden=[key("shop/db")])
    for name in ("db-password", "web-password", "other"):
        assert outcome(authorize(Delete(Meta(name, "shop"), parents, possible))) == expected


@pytest.mark.parametrize(
    ("target", "label", "ours", "hidden", "expected"),
    [
        ("shop/db-password", "", "", "shop/db", "withheld"),
        ("shop/db-password", "", "shop/db", "shop/web", "passes"),
        ("shop/x.db_y:z", "", "", "shop/db", "withheld"),
        ("shop/password", "db", "", "shop/db", "withheld"),
        ("shop/password", "my-db-1", "shop/db", "shop/web", "passes"),
        # Only whole words count, and the longest match is the best.
        ("shop/dba-password", "", "shop/db", "shop/web", "reported"),
        ("shop/db-replica-password", "", "shop/db-replica", "shop/db", "passes"),
        ("shop/db-replica-password", "", "shop/db", "shop/db-replica", "withheld"),
        ("shop/db-password", "orders", "shop/db", "shop/orders", "withheld"),
        # A tie goes to the last row.
        ("shop/db-to-mq", "", "shop/db", "shop/mq", "reported"),
        ("shop/db-password", "", "shop/db", "shop/db", "reported"),  # ours was deleted, and made again for another
        # A label that gives the kind names no object.
        ("shop/db-password", "database", "shop/db", "shop/database", "passes"),
        ("shop/password", "Database", "shop/database", "shop/web", "reported"),
        # A match in another namespace needs that namespace too.
        ("shop/db-password", "", "", "bank/db", "passes"),
        ("shop/bank-db-user", "", "", "bank/db", "withheld"),
        ("shop/db-user", "bank", "", "bank/db", "withheld"),
        ("shop-db-reader", "", "shop/db", "bank/db", "passes"),
        ("bank-db-reader", "", "shop/db", "bank/db", "withheld"),
        ("db-reader", "", "shop/db", "bank/db", "reported"),
        ("shop/eu-settings", "", "", "eu", "withheld"),
        # It names nobody.
        ("shop/password", "", "shop/db", "", "passes"),
        ("shop/password", "", "shop/db", "bank/web", "passes"),
        ("shop/password", "", "shop/db", "shop/web", "reported"),
        ("shop/password", "", "shop/db", "eu", "reported"),
        ("reader", "", "shop/db", "", "passes"),
        ("reader", "", "shop/db", "bank/web", "reported"),
    ],
)
def test_a_delete_with_no_owner_goes_by_the_object_that_it_names_best(target, label, ours, hidden, expected):
    namespace, _, name = target.rpartition("/")
    possible = PossibleParents([*map(key, ours.split())], [*map(key, hidden.split())], anywhere=not namespace)
    assert outcome(authorize(Delete(Meta(name, namespace, labels={"any": label}), [], possible))) == expected


@pytest.mark.parametrize(
    ("name", "unlisted", "anywhere", "expected"),
    [
        ("password", "shop", False, "reported"),
        ("password", "", False, "reported"),
        ("password", "bank", False, "passes"),
        ("password", "*", True, "reported"),
        ("db-password", "shop", False, "passes"),
    ],
)
def test_where_the_gateway_may_not_list_something_with_no_known_name_may_be_hidden(name, unlisted, anywhere, expected):
    possible = PossibleParents([key("shop/db")], [], {unlisted}, anywhere)
    assert outcome(authorize(Delete(Meta(name, "shop"), [], possible))) == expected


def test_a_namespace_with_a_hidden_object_stays_though_its_parent_is_ours():
    assert outcome(authorize(Delete(Meta("shop"), [OURS], contains_hidden=True))) == "reported"


@pytest.mark.parametrize(("hidden", "expected"), [([], "passes"), ([key("shop/web")], "reported")])
def test_a_target_that_cannot_be_read_may_have_any_parent(hidden, expected):
    possible = PossibleParents([key("shop/db")], hidden)
    assert outcome(authorize(Delete(Meta("db-password", "shop"), [], possible, readable=False))) == expected


@pytest.mark.parametrize(
    ("mine", "other", "shared"),
    [
        ({"labels": TEAM}, None, False),
        ({"labels": TEAM}, {"labels": {"team": "b"}}, True),
        ({"labels": TEAM}, {"namespaces": ["other"]}, False),
        ({"labels": TEAM}, {"percent": 0}, False),
        ({"namespaces": ["shop"]}, {"priority": -1}, False),
        ({"namespaces": ["shop"], "labels": TEAM}, {"priority": -1}, True),
        ({"namespaces": ["shop"], "percent": 50}, {"priority": -1}, True),
        ({"namespaces": ["shop"]}, {"priority": 1, "percent": 5}, True),
        ({"namespaces": ["other"]}, {}, True),
        ({"partitions": 2}, None, True),
    ],
)
def test_a_namespace_is_shared_where_another_shard_or_partition_can_win_an_object(mine, other, shared):
    manifests = [shard("a", **mine), *([] if other is None else [shard("b", **other)])]
    held = [Partition("a", 0), Partition("a", 1)]
    assert is_shared("shop", map(Shard.from_manifest, manifests), "a", held) == shared


def test_by_namespace_it_is_shared_only_where_its_partition_is_held_elsewhere():
    mine = Shard.from_manifest(shard("a", partitions=4, hashBy="Namespace"))
    partition = partition_of_namespace(mine, "shop")
    assert not is_shared("shop", [mine], "a", [partition])
    assert is_shared("shop", [mine], "a", set(mine.all_partitions) - {partition})


@pytest.mark.parametrize(
    ("target", "parents", "is_duty"),
    [
        (Meta("webhooks"), [], True),
        (Meta("reader-db"), [], True),
        (Meta("reader-shop-db"), [], False),
        (Meta("reader", labels={"namespace": "shop", "instance": "db"}), [], False),
        (Meta("webhooks"), [OURS], False),
        (Meta("webhooks"), [GONE], False),
    ],
)
def test_an_update_at_cluster_scope_is_a_duty_unless_it_is_about_one_of_our_objects(target, parents, is_duty):
    assert authorize(Edit([parents], True, target, [key("shop/db")])).cluster_duty == is_duty
