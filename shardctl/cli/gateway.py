"""shardctl gateway"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from shardctl.cli.options import process_options
from shardctl.cli.serving import drain_option, shard_options, take_request
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name, marks

_CLAIMS_AT_ONCE = 64


@click.command(short_help="Serve one shard with an operator that cannot be changed.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--operator", required=True, metavar="NAME", help="The name that all of its shards share.")
@click.option("--kind", "kinds", metavar="KIND", multiple=True, help="A kind that it reconciles. Repeatable.")
@shard_options
@click.option("--credentials-dir", metavar="DIR", help="Where to write its kubeconfig. Default: a temporary folder.")
@click.option("--listen", metavar="HOST:PORT", help="An address on loopback. Default: a free port.")
@click.option("--also-listen", metavar="HOST:PORT", help="A second one, for clients of kubernetes.default.svc.")
@click.option(
    "--leader-lease",
    "leader_leases",
    metavar="NAME",
    multiple=True,
    help="Its own leader-election Lease, which the gateway then answers. Repeatable.",
)
@click.option("--restart-pod", is_flag=True, help="As a sidecar, restart it by deleting the pod that POD_NAME names.")
@drain_option("How long it gets between SIGTERM and SIGKILL.")
@process_options
def gateway(command: tuple[str, ...], operator: str, kinds: tuple[str, ...], **flags: Any) -> None:
    """Stand between an operator and the API server, and show it a cluster that holds only one shard's objects.

    COMMAND comes after `--`, and is started with KUBECONFIG set. Without it the gateway is a sidecar.
    A move restarts the operator, so that no object ever looks deleted to it.

    \b
    Example:
      shardctl gateway --operator rabbitmq --kind rabbitmqclusters --shard team-a --namespaces team-a \\
        --leader-lease rabbitmq-cluster-operator-leader-election -- ./manager
    """
    name, typed = check_name("operator", operator.strip()), _names("--kind", kinds)
    if not typed:
        raise BadInput("No --kind is given. Name each kind that the operator reconciles, as you would to kubectl.")
    folder = flags.pop("credentials_dir")
    if folder is not None and not folder.strip():
        raise BadInput("--credentials-dir is empty. Name a folder, or leave it out.")
    request = take_request(flags)
    from shardctl.cli.process import ServingProcess
    from shardctl.commands.lookup import find_kind
    from shardctl.gateway.serving import GatewayOptions, GatewayService
    from shardctl.instance.state import Settings
    from shardctl.kube.client import Client
    from shardctl.model.lease import Timing
    from shardctl.ownership.shards import require_installed

    options = GatewayOptions(
        name,
        request,
        Settings(Timing(flags["lease_duration"]), flags.pop("drain_timeout"), _CLAIMS_AT_ONCE),
        Path(folder) if folder else None,
        flags.pop("listen"),
        flags.pop("also_listen"),
        _names("--leader-lease", flags.pop("leader_leases")),
        flags.pop("restart_pod"),
        command,
    )
    service = GatewayService(options)

    @contextlib.asynccontextmanager
    async def serve(client: Client) -> AsyncIterator[None]:
        await require_installed(client)
        async with service.serve(client, [await find_kind(client, each, {}) for each in typed]):
            yield

    ServingProcess(**flags).run(serve, marks(name).prefix, service.ended)
    raise SystemExit(service.status)


def _names(flag: str, given: tuple[str, ...]) -> list[str]:
    names = [name.strip() for text in given for name in text.split(",")]
    if "" in names:
        raise BadInput(f"{flag} has an empty name. Fill it in, or leave it out.")
    return names
