import pytest

from shardctl.model.errors import BadInput
from shardctl.model.namespaces import EVERYWHERE, NOWHERE, SomeNamespaces


@pytest.mark.parametrize("text", ["a,b", " b , a ", "a,,b,", "a,b,a\r\n"])
def test_a_list_drops_blanks_and_repeats(text):
    assert SomeNamespaces.parse(text).targets == ["a", "b"]


@pytest.mark.parametrize("text", ["", " ", ",", " , "])
def test_an_empty_list_never_means_everything(text):
    with pytest.raises(BadInput, match="--all"):
        SomeNamespaces.parse(text)


@pytest.mark.parametrize("name", ["", "*", "Prod", "a b", "a;b", "a.b", "-a", "a\n", "a" * 64, None])
def test_only_a_real_name_gets_into_a_set(name):
    with pytest.raises(BadInput, match="not a valid namespace name"):
        SomeNamespaces.of(name)


def test_everywhere_is_one_cluster_wide_target_and_nowhere_is_none():
    assert (EVERYWHERE.targets, NOWHERE.targets) == ([None], [])
    assert "any" in EVERYWHERE and "any" not in NOWHERE
    assert "" not in SomeNamespaces.of("a")


def test_union():
    a, b = SomeNamespaces.of("a"), SomeNamespaces.of("b")
    assert a | b | NOWHERE == SomeNamespaces.of("a", "b")
    assert a | EVERYWHERE == EVERYWHERE | a == EVERYWHERE
