"""The options of the commands that run until they are stopped: `run`, `gateway` and `coordinator`."""

import gc
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from shardctl.cli.connection import connection_options
from shardctl.cli.options import F, combine
from shardctl.model.errors import BadInput
from shardctl.model.names import MAX_PARTITIONS, MAX_SHARD_NAME, check_name
from shardctl.model.shard import HashBy, Scope

if TYPE_CHECKING:
    from shardctl.instance.registration import ShardRequest
    from shardctl.kube.rate_limit import RateLimit
    from shardctl.model.namespaces import SomeNamespaces

# Imports and caches allocate many objects and few cycles. By default Python would collect after every 700.
_GC_THRESHOLD = 20_000


class _NumberRange(click.FloatRange):
    """click lets NaN through, as it is neither below nor above a bound."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number. Give one from {self.min} to {self.max}.", param, ctx)
        return number


def shard_option(*, required: bool) -> Callable[[F], F]:
    help = f"The shard to serve. The name has at most {MAX_SHARD_NAME} characters."
    help += "" if required else " Required, except with --webhook-only."
    return click.option("--shard", required=required, metavar="NAME", help=help)


scope_options = combine(
    click.option(
        "-l",
        "--selector",
        "--watch-label-selector",
        metavar="LABELS",
        envvar="WATCH_LABEL_SELECTOR",
        show_envvar=True,
        help="Serve the objects that match this label selector.",
    ),
    click.option(
        "--field-selector",
        metavar="FIELDS",
        help="Serve the objects that match this field selector, such as spec.region=eu. It can use metadata.name, "
        "metadata.namespace and the CRD's selectableFields.",
    ),
    click.option(
        "--namespaces",
        metavar="A,B",
        envvar="WATCH_NAMESPACE",
        show_envvar=True,
        help="Serve the objects in these namespaces.",
    ),
    click.option(
        "--namespace-selector",
        metavar="LABELS",
        help="Serve the objects in the namespaces that match this label selector. A coordinator must be running.",
    ),
    click.option("--all", "everything", is_flag=True, help="Serve every object that no other shard wins."),
    # These four default to None, so that the Shard keeps its own value when the flag is not given.
    click.option(
        "--priority",
        type=click.IntRange(-(2**31), 2**31 - 1),
        metavar="N",
        show_default="0",
        help="If several shards select an object, the one with the highest priority wins it.",
    ),
    click.option(
        "--percent",
        type=click.IntRange(0, 100),
        metavar="N",
        show_default="100",
        help="Serve only a stable sample of this percentage of the matching objects, as for a canary.",
    ),
    click.option(
        "--partitions",
        type=click.IntRange(1, MAX_PARTITIONS),
        metavar="N",
        show_default="1",
        help="Split the shard's objects by hash into this many partitions, which the shard's replicas share.",
    ),
    click.option(
        "--hash-by",
        type=click.Choice(HashBy, case_sensitive=False),
        show_default="name",
        help="What --partitions and --percent hash. With namespace, the objects of one namespace stay together. That "
        "is the default for a new Shard of a gateway with several kinds.",
    ),
)

shard_options = combine(shard_option(required=True), scope_options)

_lease_option = click.option(
    "--lease-duration",
    metavar="SECONDS",
    type=click.IntRange(1, 3600),
    default=15,
    show_default=True,
    help="How long a process that has died keeps its Leases. One that is cut off from the API server stops its "
    "work after two thirds of this time. The coordinator's delays before it reports a problem scale with it.",
)
_endpoint_options = combine(
    click.option(
        "--metrics-address",
        metavar="HOST:PORT",
        show_default="off",
        help="Serve Prometheus metrics at /metrics on this address, such as :8080.",
    ),
    click.option(
        "--health-address",
        metavar="HOST:PORT",
        show_default="off",
        help="Serve the probes /healthz and /readyz on this address, such as :8081.",
    ),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        show_default=True,
        help="The lowest level that is logged.",
    ),
)


def _service_options(*log_format_aliases: str) -> Callable[[F], F]:
    log_format = click.option(
        "--log-format",
        *log_format_aliases,
        "log_format",
        type=click.Choice(["text", "json"]),
        default="text",
        show_default=True,
        help="The format of the log, which goes to stderr. Each JSON line has time, level, event and the event's "
        "own fields.",
    )
    return combine(_endpoint_options, log_format, connection_options)


service_options = _service_options("-o", "--output")
process_options = combine(_lease_option, service_options)
process_options_without_output = combine(_lease_option, _service_options())  # for a command whose -o is its own


def _parse_read_namespaces(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> "SomeNamespaces":
    from shardctl.model.namespaces import SomeNamespaces

    return SomeNamespaces.of(*split_names("--read-namespace", given))


read_namespace_option = click.option(
    "--read-namespace",
    "read_namespaces",
    metavar="NAME",
    multiple=True,
    callback=_parse_read_namespaces,
    help="A namespace outside the scope that is added to lists and watches of kinds that are not primary, such as one "
    "with a Secret that all teams need. Nothing can be written there. Can be repeated.",
)


def split_names(flag: str, given: tuple[str, ...]) -> list[str]:
    """The values of a flag that can be repeated, or can be given a comma-separated list."""
    names = [name.strip() for text in given for name in text.split(",")]
    if "" in names:
        raise BadInput(f"{flag} has an empty name. Fill it in, or leave it out.")
    return names


def drain_option(help: str) -> Callable[[F], F]:
    seconds = _NumberRange(0, 86_400)
    return click.option("--drain-timeout", metavar="SECONDS", type=seconds, default=20, show_default=True, help=help)


rate_options = combine(
    click.option(
        "--qps",
        metavar="N",
        type=_NumberRange(0, 1_000_000),
        default=0,
        show_default="no limit",
        help="How many requests a second this process may send to the API server for the operator. Lease renewals, "
        "claims, releases and shardctl's own watches do not count. 0 means no limit.",
    ),
    click.option(
        "--burst",
        metavar="N",
        type=click.IntRange(1, 1_000_000),
        show_default="--qps, rounded up",
        help="How many requests --qps lets through at once after a quiet time.",
    ),
)


def take_rate_limit(flags: dict[str, Any]) -> "RateLimit | None":
    """Remove the values of `rate_options` from `flags`, and return the limit that they describe."""
    qps, burst = flags.pop("qps"), flags.pop("burst")
    if burst and not qps:
        raise BadInput("--burst limits nothing without --qps. Give --qps too, or leave out --burst.")
    from shardctl.kube.rate_limit import RateLimit

    return RateLimit(qps, burst or math.ceil(qps)) if qps else None


def take_request(flags: dict[str, Any]) -> "ShardRequest":
    """Remove the values of `shard_options` from `flags`, and return the shard that they describe."""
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

    # The variables are read again here, because click ignores an empty one, and an empty scope must be an error.
    source_of = click.get_current_context().get_parameter_source
    labels = None if source_of("selector") is ParameterSource.ENVIRONMENT else labels
    names = None if source_of("namespaces") is ParameterSource.ENVIRONMENT else names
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
