"""`shardctl webhook`"""

import os
from pathlib import Path
from typing import Any

import click

from shardctl.cli.options import operator_option, target_argument
from shardctl.cli.serving import service_options
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name


@click.command(short_help="Serve an operator's conversion and admission, for the whole cluster.")
@target_argument
@operator_option
@click.option("--listen", metavar="HOST:PORT", default=":9443", show_default=True, help="The address to serve on.")
@click.option(
    "--service",
    metavar="NAME",
    show_default="OPERATOR-webhook, in a pod",
    help="The Service, in the webhook's own namespace, whose port 443 leads to --listen.",
)
@click.option(
    "--url",
    metavar="URL",
    help="For a run outside the cluster: where the API server reaches --listen, such as https://127.0.0.1:9443.",
)
@click.option(
    "--cert-dir",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    show_default="a certificate of its own",
    help="A folder with tls.crt, tls.key and ca.crt, such as the mounted Secret of a cert-manager Certificate.",
)
@service_options
def webhook(
    target: str,
    operator: str | None,
    listen: str,
    service: str | None,
    url: str | None,
    cert_dir: Path | None,
    **flags: Any,
) -> None:
    """Convert between the versions of the operator in TARGET, and run its admit and default hooks, until SIGTERM or
    Ctrl-C.

    It registers itself with the API server, and needs no Shard and no Lease. The registration stays when it stops.

    \b
    Example:
      shardctl webhook sites.py --listen 127.0.0.1:9443 --url https://127.0.0.1:9443
    """
    if url is not None and service is not None:
        raise BadInput("--url and --service both say where the API server finds the webhook. Keep one of them.")
    if url is None and service is None and not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise BadInput("This is not a pod, so no Service leads here. Give --url, such as https://127.0.0.1:9443.")
    from contextlib import AbstractAsyncContextManager

    from shardctl.cli.process import ServingProcess
    from shardctl.cli.target import load_operator
    from shardctl.kube.client import Client
    from shardctl.telemetry import logs
    from shardctl.telemetry.endpoints import Address
    from shardctl.webhooks.names import Service, Url, field_manager, served_resources
    from shardctl.webhooks.serving import WebhookSettings, serve_webhook

    logs.never_block(stdout=True)  # before the operator's code can keep a reference to stdout or stderr
    address, outside = Address.parse(listen), None if url is None else Url.parse(url)
    loaded = load_operator(target, operator, complete=False)
    served_resources(loaded)
    name = "" if outside else check_name("Service", f"{loaded.name}-webhook" if service is None else service.strip())

    def serve(client: Client) -> AbstractAsyncContextManager[None]:
        return serve_webhook(
            client, loaded, WebhookSettings(address, outside or Service(client.namespace, name), cert_dir)
        )

    ServingProcess(lease_duration=0, **flags).run(serve, field_manager(loaded.name))
