"""`shardctl install`"""

import json

import click

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import output_option


@click.command(short_help="Install the Shard CRD and the namespace shardctl-system.")
@click.option("--dry-run", is_flag=True, help="Print the manifests, and do not contact a cluster.")
@connection_options
@output_option
def install(dry_run: bool, kubeconfig: str | None, context: str | None, output: str) -> None:
    """Apply the Shard CRD and the namespace shardctl-system. It is safe to run again, and after an upgrade.

    \b
    Example:
      shardctl install --dry-run > shardctl.yaml
    """
    from shardctl.model.go_yaml import to_yaml
    from shardctl.ownership import shards

    manifests = shards.installation()
    if not dry_run:
        Connection(kubeconfig, context).run(shards.install)
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}, indent=2))
    elif dry_run:
        click.echo("---\n".join(map(to_yaml, manifests)), nl=False)
    else:
        for manifest in manifests:
            click.echo(f"{manifest['kind']} {manifest['metadata']['name']} applied")
