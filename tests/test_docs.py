"""The manual's links and source paths lead somewhere, and its examples run."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
# A path under one of the repository's top folders, or any Python file in a folder.
SOURCE_PATH = re.compile(r"(?<![\w./-])(?:(?:shardctl|tests|scenarios|manifests|docs)/[\w./-]*[\w/]|\w+/[\w/]+\.py\b)")
NOT_PATHS = {"shardctl/unknown"}  # the name of a Lease's holder


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def missing_paths(text):
    """A path may start at the repository, at the package or at the manual."""
    paths = [path for path in SOURCE_PATH.findall(text) if path not in NOT_PATHS]
    return [path for path in paths if not any((ROOT / start / path).exists() for start in ("", "shardctl", "docs"))]


def first_example(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_every_source_path_that_a_page_mentions_exists(page):
    assert missing_paths(page.read_text()) == []


def test_a_wrong_source_path_is_noticed():
    text = "`model/assign.py`, `model/gone.py`, `library/context.py`, tests/gone/, `sites.py` and `apps/v1`."
    assert missing_paths(text) == ["model/gone.py", "library/context.py", "tests/gone/"]


def test_the_architecture_page_lists_the_layers_that_lint_enforces():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [layers] = [contract["layers"] for contract in contracts if contract["type"] == "layers"]
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert [re.findall(r"\w+", row) for row in rows] == [re.findall(r"\w+", layer) for layer in layers]


def test_the_readmes_operator_passes_the_test_on_the_testing_page(tmp_path):
    (tmp_path / "my_operator.py").write_text(first_example("README.md"))
    (tmp_path / "test_mine.py").write_text(first_example("docs/testing.md"))
    shutil.copy(ROOT / "shardctl/demo/site-crd.yaml", tmp_path)
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout
