"""Generate the manual's tables of flags from the commands' help. Run `python -m scenarios.flag_tables`.

It rewrites the text between `<!-- flags: NAME -->` and `<!-- end of flags -->` in the pages of docs/. NAME is a
command, or one of the tables of flags that several commands share: connection, scope, process or shared.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import click

from shardctl.cli import main
from shardctl.cli.connection import connection_options
from shardctl.cli.serving import process_options, scope_options

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"(<!-- flags: (?P<name>\S+) -->\n)(?:(?!<!-- flags: ).)*?(<!-- end of flags -->)", re.DOTALL)
# A flag goes in the first group that has it. Any other flag that several commands have goes in the table "shared".
GROUPS = {"connection": connection_options, "scope": scope_options, "process": process_options}
# Flags, variables, paths and the like, which the help leaves plain and the manual sets as code.
_CODE = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*|\b[A-Z]+(?:_[A-Z]+)+\b|\bKUBECONFIG\b|(?<!\S)~?/[\w./]*\w")


class Row(NamedTuple):
    flag: str
    default: str
    meaning: str


def rows_of(command: click.Command) -> list[Row]:
    context = click.Context(command)
    return [_row(param, context) for param in command.params]


def tables() -> dict[str, str]:
    """The Markdown for each name that a marker can have."""
    context = click.Context(main)
    commands = {name: rows_of(main.get_command(context, name)) for name in main.list_commands(context)}
    takers: dict[Row, list[str]] = defaultdict(list)
    for name, rows in commands.items():
        for row in rows:
            takers[row].append(name)

    found, grouped = {}, set()
    for group, options in GROUPS.items():
        rows = [row for row in rows_of(click.command()(options(lambda: None))) if row not in grouped]
        grouped.update(rows)
        found[group] = f"These commands take the {group} flags: {_as_code(takers[rows[0]])}.\n\n{_table(rows)}"
    shared = sorted(row for row, names in takers.items() if len(names) > 1 and row not in grouped)
    found["shared"] = _table([(*row, _as_code(takers[row])) for row in shared], "commands")

    for name, rows in commands.items():
        own = [row for row in rows if len(takers[row]) == 1]
        others = [row.flag.split("`")[1].split()[0] for row in rows if row not in own]
        sentence = f"{'It also takes' if own else 'It takes'} these shared flags: {_as_code(others)}.\n"
        found[name] = f"{_table(own)}\n{sentence}" if own else sentence
    return found


def rewritten(page: str, generated: dict[str, str]) -> str:
    def fill(marker: re.Match) -> str:
        if marker["name"] not in generated:
            raise SystemExit(f"There is no table of flags called {marker['name']}. Use one of {', '.join(generated)}.")
        return f"{marker[1]}\n{generated[marker['name']]}\n{marker[3]}"

    return TABLE.sub(fill, page)


def _row(param: click.Parameter, context: click.Context) -> Row:
    meaning = _CODE.sub(r"`\g<0>`", param.help or "")
    if not isinstance(param, click.Option):
        return Row(f"`{param.make_metavar(context)}`", "required" if param.required else "", meaning)
    extra = param.get_help_extra(context)
    names = [*param.opts, *param.secondary_opts]
    if not param.is_flag:
        names[-1] += f" {param.make_metavar(context)}"
    if "range" in extra:
        meaning += f" From {param.type.min:,} to {param.type.max:,}."
    if isinstance(param.show_default, str):
        default = _CODE.sub(r"`\g<0>`", param.show_default)
    elif "envvars" in extra:
        default = f"the variable {_as_code(extra['envvars'])}"
    else:
        default = extra.get("required") or (f"`{extra['default']}`" if "default" in extra else "")
    return Row(_as_code(names), default, meaning)


def _table(rows: list[tuple[str, ...]], *more_headings: str) -> str:
    headings = (*Row._fields, *more_headings)
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _as_code(words) -> str:
    return ", ".join(f"`{word}`" for word in words)


if __name__ == "__main__":
    generated = tables()
    for path in sorted(DOCS.rglob("*.md")):
        page = path.read_text(encoding="utf-8")
        if (updated := rewritten(page, generated)) != page:
            path.write_text(updated, encoding="utf-8")
            print(f"Updated {path.relative_to(DOCS.parent)}")
