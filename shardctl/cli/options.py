"""Options that several commands take."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def cluster_options(command: F) -> F:
    command = click.option("--context", metavar="NAME", help="The kubeconfig context to use.")(command)
    return click.option("--kubeconfig", metavar="FILE", help="Default: KUBECONFIG, ~/.kube/config, or in-cluster.")(
        command
    )


def output_option(command: F) -> F:
    choice = click.Choice(["text", "json"])
    return click.option("-o", "--output", type=choice, default="text", help="The form of the result.")(command)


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
