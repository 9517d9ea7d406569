"""Flux drops symbolic links, and so does a checkout on Windows. What is needed in several places is copied."""

import pytest

from tests.charts.helm import PLATFORM, ROOT, TEAM

COPIES = {
    TEAM / "templates/_workload.tpl": PLATFORM / "templates/_workload.tpl",
    ROOT / "manifests/shard-crd.yaml": PLATFORM / "files/shard-crd.yaml",
    ROOT / "shardctl/ownership/shard-crd.yaml": PLATFORM / "files/shard-crd.yaml",
}


@pytest.mark.parametrize("folder", ["manifests", "shardctl"])
def test_nothing_that_is_shipped_is_a_symbolic_link(folder):
    assert [path for path in (ROOT / folder).rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize("copy", COPIES, ids=lambda copy: str(copy.relative_to(ROOT)))
def test_a_copy_equals_its_source(copy):
    same = copy.read_bytes() == COPIES[copy].read_bytes()
    assert same, f"Run: cp {COPIES[copy].relative_to(ROOT)} {copy.relative_to(ROOT)}"
