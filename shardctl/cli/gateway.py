"""`shardctl gateway`"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from shardctl.cli.options import timeout_option
from shardctl.cli.serving import (
    drain_option,
    process_options_without_output,
    rate_options,
    read_namespace_option,
    scope_options,
    shard_option,
    split_names,
    take_rate_limit,
    take_request,
)
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name, keys_of

if TYPE_CHECKING:
    from shardctl.cli.process import ServingProcess
    from shardctl.gateway.listener import ListenOptions
    from shardctl.gateway.serving import GatewayOptions
    from shardctl.kube.client import Client
    from shardctl.model.objects import Kind

_CLAIMS_AT_ONCE = 64
_ONLY_FOR_A_DRY_RUN = ("timeout", "report_dir")
_ONLY_FOR_A_SHARD = (
    *("kinds", "shard", "selector", "field_selector", "namespaces", "namespace_selector", "everything", "priority"),
    *(
        "percent",
        "partitions",
        "hash_by",
        "read_namespaces",
        "restart_pod",
        "cluster_duties",
        "dry_run",
        "qps",
        "burst",
    ),
)


@click.command(short_help="Serve one shard with an operator that cannot be changed.")
@click.argument(
    "command",
    nargs=-1,
    type=click.UNPROCESSED,
    help="The operator's command line, after --. It is started with KUBECONFIG, KUBERNETES_SERVICE_HOST and "
    "KUBERNETES_SERVICE_PORT set. Without a command, the gateway is a sidecar.",
)
@click.option("--operator", required=True, metavar="NAME", help="The name that all of the operator's shards share.")
@click.option(
    "--kind",
    "kinds",
    metavar="KIND",
    multiple=True,
    help="A primary kind, written as for kubectl. Required, except with --webhook-only. Repeat it for each kind "
    "that the operator reconciles.",
)
@shard_option(required=False)
@scope_options
@read_namespace_option
@click.option(
    "--credentials-dir",
    metavar="DIR",
    show_default="a private temporary folder",
    help="Where to write the operator's credentials: token, ca.crt and namespace, as in a pod, and last kubeconfig. "
    "They stay valid across a restart. Only those who may write to the folder can read them.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    show_default="a free port",
    help="The loopback address on which the gateway serves the operator.",
)
@click.option(
    "--also-listen",
    metavar="HOST:PORT",
    help="A second loopback address, for clients that connect to kubernetes.default.svc. If the gateway cannot listen "
    "there, it logs that and goes on.",
)
@click.option(
    "--leader-lease",
    "leader_leases",
    metavar="NAME",
    multiple=True,
    help="The operator's own leader-election Lease, in any namespace. The gateway responds to requests for that Lease "
    "itself, so that every shard can lead. Without this flag, a standby replica waits in its first list. Can be "
    "repeated.",
)
@click.option(
    "--restart-pod",
    is_flag=True,
    help="As a sidecar, restart the operator by deleting the pod that the variable POD_NAME names. A controller must "
    "replace that pod.",
)
@click.option(
    "--cluster-duties",
    is_flag=True,
    help="Persist the operator's updates of the cluster-scoped objects that all teams have in common, such as a "
    "webhook configuration. Give it to one shard. The others send such updates as dry runs.",
)
@drain_option("How long the operator gets between SIGTERM and SIGKILL. Its writes are forwarded until it has exited.")
@rate_options
@click.option(
    "--webhook-only",
    is_flag=True,
    help="Serve no shard, for an operator that is there only for its webhooks. It sees the whole cluster, persists "
    "nothing and never leads.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Run the operator on the share that it would have, persist nothing, and report what it would change. Exit "
    "with 1 for a change or a refusal. This cannot hold back what the operator does outside the cluster.",
)
@timeout_option("2m", "With --dry-run, how long the operator may go on trying new things.")
@click.option(
    "--report-dir",
    metavar="DIR",
    help="With --dry-run, write the report to the file report in this folder, then the exit status to the file "
    "status, and stay until SIGTERM.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    help="With --dry-run, the format of the report. Otherwise the same as --log-format.",
)
@process_options_without_output
def gateway(**flags: Any) -> None:
    """Proxy an operator's requests to the API server, and show it a cluster that holds only one shard's objects.

    A move restarts the operator, so that no object ever looks deleted to it.

    \b
    Example:
      shardctl gateway --operator rabbitmq --kind rabbitmqclusters --shard team-a --namespaces team-a \\
        --leader-lease rabbitmq-cluster-operator-leader-election -- ./manager
    """
    flags["rate_limit"] = take_rate_limit(flags)
    if flags["webhook_only"]:
        _refuse(_ONLY_FOR_A_SHARD, "--webhook-only serves no shard")
    if flags["dry_run"]:
        raise SystemExit(_dry_run(flags))
    _refuse(_ONLY_FOR_A_DRY_RUN, "Only --dry-run makes a report")
    flags["log_format"] = flags["output"] or flags["log_format"]
    raise SystemExit(_serve_webhook(flags) if flags["webhook_only"] else _serve_shard(flags))


def _serve_shard(flags: dict[str, Any]) -> int:
    options = _options(flags)
    from shardctl.gateway.serving import GatewayService
    from shardctl.ownership.shards import require_installed

    service = GatewayService(options)

    @contextlib.asynccontextmanager
    async def serve(client: "Client") -> AsyncIterator[None]:
        await require_installed(client)
        async with service.serve(client, await _find_kinds(flags, client)):
            yield

    _process(flags).run(serve, keys_of(options.operator).prefix, service.ended)
    return service.status


def _serve_webhook(flags: dict[str, Any]) -> int:
    from shardctl.gateway.webhook import WebhookService

    name = check_name("operator", flags["operator"].strip())
    leases = split_names("--leader-lease", flags["leader_leases"])
    service = WebhookService(_listen_options(flags), leases, flags["drain_timeout"])
    _process(flags).run(service.serve, keys_of(name).prefix, service.ended)
    return service.status


def _dry_run(flags: dict[str, Any]) -> int:
    from shardctl.cli.dry_run import run_dry
    from shardctl.gateway.dry_run.serving import DryRun

    def prepare() -> DryRun:
        _refuse(("restart_pod",), "--dry-run never restarts the operator")
        return DryRun(_options(flags), partial(_find_kinds, flags), flags["timeout"])

    return run_dry(_process(flags), prepare, flags["output"] or "text", _folder("--report-dir", flags["report_dir"]))


def _refuse(names: tuple[str, ...], cause: str) -> None:
    """A variable such as WATCH_NAMESPACE may be meant for the operator, so only the command line counts."""
    context = click.get_current_context()
    for param in context.command.params:
        if param.name in names and context.get_parameter_source(param.name) is ParameterSource.COMMANDLINE:
            flag = next(each for each in param.opts if each.startswith("--"))
            raise BadInput(f"{cause}, so {flag} has no meaning here. Leave it out.")


def _options(flags: dict[str, Any]) -> "GatewayOptions":
    name = check_name("operator", flags["operator"].strip())
    if flags["shard"] is None:
        raise BadInput("No --shard is given. Name the shard to serve.")
    if not split_names("--kind", flags["kinds"]):
        raise BadInput("No --kind is given. Name each kind that the operator reconciles, as you would to kubectl.")
    request = take_request(flags)
    from shardctl.gateway.serving import GatewayOptions
    from shardctl.instance.instance import Settings
    from shardctl.model.lease import Timing

    return GatewayOptions(
        name,
        request,
        Settings(Timing(flags["lease_duration"]), flags["drain_timeout"], _CLAIMS_AT_ONCE, flags["read_namespaces"]),
        _listen_options(flags),
        split_names("--leader-lease", flags["leader_leases"]),
        flags["restart_pod"],
        flags["cluster_duties"],
    )


def _listen_options(flags: dict[str, Any]) -> "ListenOptions":
    from shardctl.gateway.listener import ListenOptions

    folder = _folder("--credentials-dir", flags["credentials_dir"])
    return ListenOptions.parse(folder, flags["listen"], flags["also_listen"], flags["command"])


def _folder(flag: str, given: str | None) -> Path | None:
    if given is not None and not given.strip():
        raise BadInput(f"{flag} is empty. Name a folder, or leave it out.")
    return Path(given) if given else None


def _process(flags: dict[str, Any]) -> "ServingProcess":
    from shardctl.cli.process import ServingProcess

    return ServingProcess(**{field.name: flags[field.name] for field in fields(ServingProcess)})


async def _find_kinds(flags: dict[str, Any], client: "Client") -> list["Kind"]:
    from shardctl.commands.lookup import find_kind

    return list(dict.fromkeys([await find_kind(client, each, {}) for each in split_names("--kind", flags["kinds"])]))
