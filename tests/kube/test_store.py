import asyncio

import pytest

from shardctl.kube.store import Store
from shardctl.model.errors import ApiError
from shardctl.model.objects import Kind, StoredObject

KIND = Kind("v1", "ConfigMap", "configmaps")
KEY = ("shop", "web")


def at(version, name="web", namespace="shop", uid=None, **labels):
    metadata = {"name": name, "namespace": namespace, "uid": uid or name, "resourceVersion": version, "labels": labels}
    return StoredObject.of(KIND, {"metadata": metadata})


class Watched(Store):
    """A store that starts with `web` at version 1, and keeps its changes as pairs of versions."""

    def __init__(self):
        self._changes = []
        super().__init__(self._changes.append, index="parent")
        self.replace("shop", [at("1")])
        self.changes()

    def changes(self):
        """The changes since the last call."""
        pairs = [tuple(obj and obj.meta.resource_version for obj in (each.old, each.new)) for each in self._changes]
        self._changes.clear()
        return pairs

    def see(self, *objects):
        for obj in objects:
            self.observe(obj, deleted=False)

    @property
    def version(self):
        obj = self.get(KEY)
        return obj and obj.meta.resource_version

    async def send(self, response, *, meanwhile=lambda: None, quiet=True, selected=True):
        return await self.write(KEY, responding(response, meanwhile), lambda _: selected, quiet=quiet)


async def responding(response, meanwhile=lambda: None):
    meanwhile()
    if isinstance(response, Exception):
        raise response
    return response


@pytest.fixture
def store():
    return Watched()


def test_events_are_reported_with_what_was_there(store):
    store.see(at("2"), at("3", "new"))
    store.observe(at("4"), deleted=True)
    store.observe(at("5", "unknown"), deleted=True)
    assert store.changes() == [("1", "2"), (None, "3"), ("2", None)]
    assert [obj.meta.name for obj in store] == ["new"]


def test_a_relist_reports_just_the_differences_in_its_namespace(store):
    store.see(at("2", "changed"), at("3", "gone"), at("4", "elsewhere", "blog"))
    store.changes()
    store.replace("shop", [at("1"), at("5", "changed"), at("6", "new")])
    assert store.changes() == [("2", "5"), (None, "6"), ("3", None)]
    assert sorted(obj.meta.name for obj in store) == ["changed", "elsewhere", "new", "web"]
    store.replace(None, [])
    assert (len(store.changes()), store.namespaces) == (4, [])


def test_a_relist_is_swapped_in_whole_before_any_change_is_reported():
    sizes = []
    store = Store(lambda _: sizes.append(len(list(store))))
    store.replace(None, [at("1", "a"), at("2", "b")])
    assert sizes == [2, 2]


def test_the_same_name_with_a_new_uid_is_a_deletion_and_an_addition(store):
    store.replace("shop", [at("2", uid="reborn")])
    assert store.changes() == [("1", None), (None, "2")]


def test_the_index_follows_the_label(store):
    store.see(at("2", parent="a"), at("3", "other", parent="a"), at("4", parent="b"))
    assert [[obj.meta.name for obj in store.labelled(each)] for each in "ab"] == [["other"], ["web"]]
    store.replace("shop", [])
    assert store.labelled("a") == store.labelled("b") == []


@pytest.mark.parametrize(("quiet", "reported"), [(True, []), (False, [("1", "2")])])
async def test_a_write_shows_at_once_and_its_echo_can_be_quiet(store, quiet, reported):
    await store.send(at("2"), quiet=quiet)
    assert (store.version, store.changes()) == ("2", [])
    store.see(at("2"))
    assert store.changes() == reported
    store.see(at("3"))
    assert (store.version, store.changes()) == ("3", [("2", "3")])


async def test_an_echo_that_arrives_before_the_response_is_quiet_too(store):
    await store.send(at("2"), meanwhile=lambda: store.see(at("2"), at("3")))
    assert (store.version, store.changes()) == ("3", [("2", "3")])


async def test_an_earlier_change_is_reported_and_does_not_hide_our_write(store):
    await store.send(at("3"))
    store.see(at("2"))
    assert (store.version, store.changes()) == ("3", [("1", "2")])


async def test_the_last_of_several_writes_shows_until_its_own_echo(store):
    await store.send(at("2"))
    await store.send(at("3"))
    store.see(at("2"))
    assert store.version == "3"
    store.see(at("3"), at("4"))
    assert (store.version, store.changes()) == ("4", [("3", "4")])


@pytest.mark.parametrize("write", [{"response": at("1")}, {"response": at("2"), "selected": False}, {"response": None}])
async def test_a_write_that_will_have_no_echo_awaits_none(store, write):
    await store.send(**write)
    store.see(at("3"))
    assert (store.version, store.changes()) == ("3", [("1", "3")])


async def test_a_failed_write_reports_the_events_that_came_meanwhile(store):
    with pytest.raises(ApiError):
        await store.send(ApiError(409, "Conflict", ""), meanwhile=lambda: store.see(at("2")))
    assert (store.version, store.changes()) == ("2", [("1", "2")])


async def test_a_deletion_during_a_write_is_reported_at_once_and_is_not_undone(store):
    def deleted():
        store.observe(at("3"), deleted=True)
        assert store.changes() == [("1", None)]

    await store.send(at("2"), meanwhile=deleted)
    assert store.version is None


async def test_a_relist_ends_the_wait_for_an_echo(store):
    await store.send(at("2"))
    store.replace("shop", [at("3")])
    store.see(at("4"))
    assert (store.version, store.changes()) == ("4", [("1", "3"), ("3", "4")])


async def test_our_deletion_hides_the_object_and_is_quiet(store):
    await store.delete(at("1"), responding(None))
    assert store.version is None
    store.observe(at("2"), deleted=True)
    store.see(at("3", uid="reborn"))
    assert (store.version, store.changes()) == ("3", [(None, "3")])


async def test_an_object_that_a_finalizer_keeps_stays_and_its_end_is_reported(store):
    await store.delete(at("1"), responding(at("2")))
    assert store.version == "2"
    store.see(at("2"))
    store.observe(at("3"), deleted=True)
    assert store.changes() == [("2", None)]


async def test_a_failed_deletion_hides_nothing(store):
    with pytest.raises(ApiError):
        await store.delete(at("1"), responding(ApiError(403, "Forbidden", "")))
    assert store.version == "1"


async def test_an_object_that_we_delete_and_make_again_shows_throughout_the_echoes(store):
    await store.delete(at("1"), responding(None))
    await store.send(at("3", uid="reborn"))
    store.observe(at("2"), deleted=True)
    assert store.version == "3"
    store.see(at("3", uid="reborn"))
    assert (store.version, store.changes()) == ("3", [])


async def test_two_writes_whose_responses_are_reordered_end_at_what_the_watch_shows(store):
    slow = asyncio.get_running_loop().create_future()
    first = asyncio.ensure_future(store.write(KEY, slow, lambda _: True, quiet=True))
    await asyncio.ensure_future(store.send(at("3")))
    slow.set_result(at("2"))
    await first
    store.see(at("2"), at("3"))
    assert (store.version, store.changes()) == ("3", [])


async def test_a_written_version_that_comes_as_the_deletion_leaves_nothing_behind(store):
    await store.send(at("2"))
    store.observe(at("2"), deleted=True)
    assert store.version is None and store.changes() == [("1", None)]


async def test_the_deletion_of_a_predecessor_keeps_what_was_written_in_its_place(store):
    await store.delete(at("1"), responding(None))
    await store.send(at("4", uid="second"))
    store.see(at("2"))
    store.observe(at("3"), deleted=True)
    assert store.version == "4"
    store.see(at("4", uid="second"))
    assert store.version == "4" and store.changes() == []


async def test_deleting_what_the_watch_does_not_select_stores_nothing(store):
    await store.delete(at("5", "other"), responding(at("6", "other")))
    assert store.get(("shop", "other")) is None
