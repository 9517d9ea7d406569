"""Print results on stdout, and progress and questions on stderr.

All text goes through `text`, so that nothing from the cluster is read as markup or as an escape sequence.
"""

import contextlib
import json
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

import click
import msgspec
from rich.console import Console
from rich.text import Text

from shardctl.model.errors import BadInput

Lines = Iterable[Text]
WIDTH = 80


def console(*, stderr: bool = False) -> Console:
    """The console never wraps a line, so that a long command can be copied whole."""
    return Console(stderr=stderr, soft_wrap=True)


def text(words: str = "", style: str = "") -> Text:
    from shardctl.telemetry.logs import printable  # imported late, because structlog would slow down `--help`

    return Text(printable(words), style)


def prose(words: str, indent: int = 0, style: str = "") -> Lines:
    margin = " " * indent
    lines = textwrap.wrap(text(words).plain, WIDTH - indent, break_long_words=False, break_on_hyphens=False)
    return [Text(margin + line, style) for line in lines]


def command(line: str, indent: int) -> Text:
    return text(" " * indent + line, "cyan")


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Lines:
    """A heading that starts with ">" marks a column of numbers, which is aligned to the right."""
    from rich.table import Column, Table

    columns = [
        Column(Text(each.lstrip(">")), justify="right", no_wrap=True)
        if each[0] == ">"
        else Column(each, overflow="fold")
        for each in headings
    ]
    grid = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    for segments in Console(width=WIDTH).render_lines(grid, pad=False):
        line = Text.assemble(*((each.text, each.style or "") for each in segments))
        line.rstrip()
        yield line


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def show(lines: Lines, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(Text("\n").join(lines))


def inform(words: str) -> None:
    """Tell the user something that is not part of the result."""
    show(prose(words), stderr=True)


def report(output: str, result: object, lines: Lines, indent: int | None = 2) -> None:
    """Print a command's result in the form that -o asks for."""
    if output == "json":
        click.echo(json.dumps(msgspec.to_builtins(result), indent=indent))
    else:
        show(lines)


@contextlib.contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a progress bar, and yield the function that advances it. With no terminal, it is drawn only at the end."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(what), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(what, total=total)
        yield lambda: bar.advance(task)


def get_consent(intent: Lines, *, yes: bool) -> None:
    """Say what is about to happen, and return only if the user agrees."""
    show(intent, stderr=True)
    if yes:
        return
    if not sys.stdin.isatty():
        raise BadInput("There is no terminal to ask on, so nothing was changed. Give --yes to go ahead.")
    click.confirm("Go ahead?", abort=True, err=True)
