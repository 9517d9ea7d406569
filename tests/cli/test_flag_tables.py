"""The manual's tables of flags are generated from the commands' help."""

import click
import pytest

from scenarios.flag_tables import DOCS, TABLE, rewritten, tables
from shardctl.cli import main

PAGES = {path.name: path.read_text(encoding="utf-8") for path in DOCS.rglob("*.md")}
COMMANDS = main.list_commands(click.Context(main))


def test_every_page_has_the_current_tables():
    generated = tables()
    drifted = [name for name, page in PAGES.items() if rewritten(page, generated) != page]
    assert drifted == [], "Run `python -m scenarios.flag_tables`."


def test_every_command_and_every_group_of_shared_flags_has_exactly_one_table():
    marked = [marker["name"] for page in PAGES.values() for marker in TABLE.finditer(page)]
    assert sorted(marked) == sorted(tables()) and set(COMMANDS) < set(marked)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_and_argument_has_a_sentence_of_help(name):
    assert [param.name for param in main.get_command(None, name).params if not (param.help or "").endswith(".")] == []


def test_only_the_text_between_the_markers_is_rewritten():
    page = "Before.\n<!-- flags: move -->\n| `--gone` |\n<!-- end of flags -->\nAfter.\n"
    updated = rewritten(page, tables())
    assert updated.startswith("Before.\n<!-- flags: move -->\n") and updated.endswith("flags -->\nAfter.\n")
    assert "--gone" not in updated and "| `--at-once N` | `10` |" in updated and "| `--kubeconfig" not in updated
