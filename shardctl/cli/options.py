"""Options that several commands take."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from shardctl.model.names import check_name

F = TypeVar("F", bound=Callable[..., Any])


def combine(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator that adds all of the options, in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The format of the result.",
)
operator_option = click.option("--operator", metavar="NAME", help="Which operator is meant, if there are several.")
target_argument = click.argument(
    "target",
    help="The operator: file.py, module:attribute or, except for crd, a watches.yaml together with --operator.",
)
consent_options = combine(
    click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation. Required if there is no terminal."),
    click.option("--dry-run", is_flag=True, help="Show what the command would do, and change nothing."),
)


def namespace_options(default: str) -> Callable[[F], F]:
    return combine(
        click.option(
            "-n",
            "--namespace",
            metavar="NAME",
            callback=_namespace,
            show_default=default,
            help="The namespace to look in.",
        ),
        click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace, even if -n is given."),
    )


files_option = click.option(
    "-f",
    "--filename",
    "files",
    type=click.Path(readable=False, allow_dash=True),
    multiple=True,
    help="Read Shard manifests from a file, from - for stdin, or from a folder. A folder is searched to any depth "
    "for .yaml, .yml and .json files whose names are not hidden. Can be repeated.",
)


def timeout_option(default: str, help: str) -> Callable[[F], F]:
    help += " Write it like 90, 90s, 5m or 1h30m."
    return click.option("--timeout", metavar="TIME", default=default, show_default=True, callback=_seconds, help=help)


def _namespace(_ctx: click.Context, _param: click.Parameter, text: str | None) -> str | None:
    return None if text is None else check_name("namespace", text.strip())


def _seconds(_ctx: click.Context, _param: click.Parameter, text: str) -> float:
    found = re.fullmatch(r"(?:(\d{1,4})h)?(?:(\d{1,6})m)?(?:(\d{1,8}(?:\.\d+)?)s?)?", text.strip())
    hours, minutes, seconds = map(float, found.groups("0")) if found else (0, 0, 0)
    if not (total := hours * 3600 + minutes * 60 + seconds):
        raise click.BadParameter(f"{text!r:.50} is not a length of time. Write it like 90, 90s, 5m or 1h30m.")
    return total
