"""`shardctl gateway`"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import click

from shardctl.cli.serving import (
    drain_option,
    process_options,
    read_namespace_option,
    shard_options,
    split_names,
    take_request,
)
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name, keys_of

_CLAIMS_AT_ONCE = 64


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
    help="A primary kind, written as for kubectl. Required. Repeat it for each kind that the operator reconciles.",
)
@shard_options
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
@process_options
def gateway(command: tuple[str, ...], operator: str, kinds: tuple[str, ...], **flags: Any) -> None:
    """Proxy an operator's requests to the API server, and show it a cluster that holds only one shard's objects.

    A move restarts the operator, so that no object ever looks deleted to it.

    \b
    Example:
      shardctl gateway --operator rabbitmq --kind rabbitmqclusters --shard team-a --namespaces team-a \\
        --leader-lease rabbitmq-cluster-operator-leader-election -- ./manager
    """
    name, typed = check_name("operator", operator.strip()), split_names("--kind", kinds)
    if not typed:
        raise BadInput("No --kind is given. Name each kind that the operator reconciles, as you would to kubectl.")
    folder = flags.pop("credentials_dir")
    if folder is not None and not folder.strip():
        raise BadInput("--credentials-dir is empty. Name a folder, or leave it out.")
    request = take_request(flags)
    from shardctl.cli.process import ServingProcess
    from shardctl.commands.lookup import find_kind
    from shardctl.gateway.serving import GatewayOptions, GatewayService
    from shardctl.instance.instance import Settings
    from shardctl.kube.client import Client
    from shardctl.model.lease import Timing
    from shardctl.ownership.shards import require_installed

    timing = Timing(flags["lease_duration"])
    options = GatewayOptions(
        name,
        request,
        Settings(timing, flags.pop("drain_timeout"), _CLAIMS_AT_ONCE, flags.pop("read_namespaces")),
        Path(folder) if folder else None,
        flags.pop("listen"),
        flags.pop("also_listen"),
        split_names("--leader-lease", flags.pop("leader_leases")),
        flags.pop("restart_pod"),
        flags.pop("cluster_duties"),
        command,
    )
    service = GatewayService(options)

    @contextlib.asynccontextmanager
    async def serve(client: Client) -> AsyncIterator[None]:
        await require_installed(client)
        async with service.serve(client, [await find_kind(client, each, {}) for each in typed]):
            yield

    ServingProcess(**flags).run(serve, keys_of(name).prefix, service.ended)
    raise SystemExit(service.status)
