"""The options of the commands that serve a shard: `run` and `gateway`."""

import gc
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.options import F
from shardctl.model.errors import BadInput
from shardctl.model.names import MAX_PARTITIONS, MAX_SHARD_NAME, check_name
from shardctl.model.shard import HashBy, Scope

if TYPE_CHECKING:
    from shardctl.instance.registration import ShardRequest

# Imports and caches make many objects and few cycles. Python's default would look for some every 700.
_GC_THRESHOLD = 20_000


class _NumberRange(click.FloatRange):
    """click lets NaN through, as it is neither below nor above a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number. Give one from {self.min} to {self.max}.", param, ctx)
        return number


def shard_options(command: F) -> F:
    options = [
        click.option("--shard", required=True, metavar="NAME", help="The shard to serve."),
        click.option(
            "-l", "--selector", "--watch-label-selector", help="Labels to select. Default: WATCH_LABEL_SELECTOR."
        ),
        click.option("--field-selector", help="Fields to select, such as spec.region=eu."),
        click.option("--namespaces", metavar="A,B", help="Namespaces to serve. Default: WATCH_NAMESPACE."),
        click.option("--namespace-selector", help="Labels of the namespaces to serve. It needs the coordinator."),
        click.option("--all", "everything", is_flag=True, help="Serve every object that no other shard wins."),
        click.option(
            "--priority", type=click.IntRange(-(2**31), 2**31 - 1), metavar="N", help="The highest wins an overlap."
        ),
        click.option(
            "--percent", type=click.IntRange(0, 100), metavar="N", help="Take a stable sample of what matches."
        ),
        click.option(
            "--partitions", type=click.IntRange(1, MAX_PARTITIONS), metavar="N", help="Buckets for replicas to share."
        ),
        click.option(
            "--hash-by",
            type=click.Choice(HashBy, case_sensitive=False),
            help="With namespace, partitions and the sample keep a namespace's objects together.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def drain_option(help: str) -> Callable[[F], F]:
    seconds = _NumberRange(0, 86_400)
    return click.option("--drain-timeout", metavar="SECONDS", type=seconds, default=20, show_default=True, help=help)


def take_request(flags: dict[str, Any]) -> "ShardRequest":
    """Take the values of `shard_options` out of the flags."""
    name = check_name("shard", flags.pop("shard").strip(), MAX_SHARD_NAME)
    scope = _scope(*map(flags.pop, ("selector", "field_selector", "namespaces", "namespace_selector", "everything")))
    tuning = {
        key: value for key in ("priority", "percent", "partitions", "hash_by") if (value := flags.pop(key)) is not None
    }

    gc.set_threshold(_GC_THRESHOLD)
    from shardctl.instance.registration import ShardRequest

    return ShardRequest(name, scope, tuning)


def _scope(
    labels: str | None, fields: str | None, names: str | None, namespace_labels: str | None, everything: bool
) -> Scope | None:
    from shardctl.model.fields import FieldSelector
    from shardctl.model.labels import Selector
    from shardctl.model.namespaces import EVERYWHERE, SomeNamespaces

    given = {"--selector": labels, "--field-selector": fields, "--namespaces": names}
    given["--namespace-selector"] = namespace_labels
    if labels is None:
        labels = given["WATCH_LABEL_SELECTOR"] = os.environ.get("WATCH_LABEL_SELECTOR")
    if names is None and namespace_labels is None:
        names = given["WATCH_NAMESPACE"] = os.environ.get("WATCH_NAMESPACE")
    for source, text in given.items():
        if text is None or (everything and source.startswith("WATCH_") and not text.strip()):
            continue
        if everything:
            raise BadInput(f"--all means everything, but {source} limits the scope. Keep one of them.")
        if not text.strip(", \t\r\n"):
            raise BadInput(f"{source} is empty, and only --all means everything. Fill it in, or leave it out.")
    if everything:
        return Scope()
    if names is not None and namespace_labels is not None:
        raise BadInput("--namespaces and --namespace-selector both choose the namespaces. Keep one of them.")
    scope = Scope(
        Selector.parse(labels or ""),
        FieldSelector.parse(fields or ""),
        SomeNamespaces.parse(names) if names else Selector.parse(namespace_labels or "") or EVERYWHERE,
    )
    return None if scope == Scope() else scope
