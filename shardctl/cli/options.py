"""Options that several commands take."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from shardctl.model.names import check_name

F = TypeVar("F", bound=Callable[..., Any])


def cluster_options(command: F) -> F:
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, or in-cluster.")(
        command
    )


def output_option(command: F) -> F:
    choice = click.Choice(["text", "json"])
    return click.option("-o", "--output", type=choice, default="text", help="The form of the result.")(command)


def operator_option(command: F) -> F:
    return click.option("--operator", metavar="NAME", help="Which operator, where there are several.")(command)


def namespace_options(default: str) -> Callable[[F], F]:
    one = click.option("-n", "--namespace", metavar="NAME", callback=_namespace, help=f"Default: {default}.")
    every = click.option("-A", "--all-namespaces", is_flag=True, help="Every namespace, whatever -n says.")
    return lambda command: one(every(command))


def files_option(*, required: bool) -> Callable[[F], F]:
    return click.option(
        "-f",
        "--filename",
        "files",
        type=click.Path(readable=False, allow_dash=True),
        multiple=True,
        required=required,
        help="Shard manifests: a file, a folder, or - for stdin. Repeatable.",
    )


def timeout_option(default: str, help: str) -> Callable[[F], F]:
    return click.option("--timeout", metavar="TIME", default=default, show_default=True, callback=_seconds, help=help)


def consent_options(command: F) -> F:
    command = click.option("--dry-run", is_flag=True, help="Say what it would do, and change nothing.")(command)
    return click.option("-y", "--yes", is_flag=True, help="Do not ask first.")(command)


def process_options(command: F) -> F:
    """For the commands that run until they are stopped."""
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    options = [
        click.option(
            "--lease-duration",
            metavar="SECONDS",
            type=click.IntRange(1, 3600),
            default=15,
            show_default=True,
            help="How long a dead holder keeps a Lease. The renew deadline and retry scale with it.",
        ),
        click.option("--metrics-address", metavar="HOST:PORT", help="Serve /metrics here, such as :8080."),
        click.option("--health-address", metavar="HOST:PORT", help="Serve /healthz and /readyz here."),
        click.option("--log-level", type=levels, default="info", show_default=True),
        click.option(
            "--log-format", "-o", "--output", "log_format", type=click.Choice(["text", "json"]), default="text"
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return cluster_options(command)


def _namespace(_ctx: click.Context, _param: click.Parameter, text: str | None) -> str | None:
    return None if text is None else check_name("namespace", text.strip())


def _seconds(_ctx: click.Context, _param: click.Parameter, text: str) -> float:
    found = re.fullmatch(r"(?:(\d{1,4})h)?(?:(\d{1,6})m)?(?:(\d{1,8}(?:\.\d+)?)s?)?", text.strip())
    hours, minutes, seconds = map(float, found.groups("0")) if found else (0, 0, 0)
    if not (total := hours * 3600 + minutes * 60 + seconds):
        raise click.BadParameter(f"{text!r:.50} is not a length of time. Write it like 90, 90s, 5m or 1h30m.")
    return total
