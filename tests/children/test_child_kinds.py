import pytest

from shardctl.children.kinds import declared_kinds, listed_kinds, with_declared, without_kinds
from shardctl.model.objects import Kind

CONFIG_MAP, SECRET = Kind("v1", "ConfigMap", "configmaps"), Kind("v1", "Secret", "secrets")


@pytest.mark.parametrize(
    ("annotation", "expected", "declared"),
    [
        ("", "owns,v1/ConfigMap", [CONFIG_MAP]),
        ("v1/Secret", "v1/Secret,owns,v1/ConfigMap", [CONFIG_MAP]),
        ("v1/ConfigMap,v1/Secret", "v1/Secret,owns,v1/ConfigMap", [CONFIG_MAP]),
        ("owns,v1/Secret", "owns,v1/ConfigMap,v1/Secret", [CONFIG_MAP, SECRET]),
        ("owns,v0/ConfigMap", "owns,v1/ConfigMap", [CONFIG_MAP]),
        ("a/owns,v1/Secret,owns", "a/owns,v1/Secret,owns,v1/ConfigMap", [CONFIG_MAP]),
    ],
)
def test_only_a_kind_that_has_been_under_owns_is_declared(annotation, expected, declared):
    assert with_declared(annotation, [CONFIG_MAP]) == expected
    assert declared_kinds(expected) == {kind.group_kind for kind in declared}


@pytest.mark.parametrize(
    ("kinds", "left"), [([SECRET], "owns,v1/ConfigMap"), ([CONFIG_MAP], "v1/Secret"), ([CONFIG_MAP, SECRET], "")]
)
def test_a_kind_is_removed_from_either_part(kinds, left):
    assert without_kinds("v1/Secret,owns,v1/ConfigMap", {kind.group_kind for kind in kinds}) == left


def test_the_word_is_no_kind():
    assert listed_kinds("v1/Secret,owns,v1/ConfigMap") == [("v1", "Secret"), ("v1", "ConfigMap")]
