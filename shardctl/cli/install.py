"""shardctl install"""

import json

import click

from shardctl.cli.options import cluster_options, output_option


@click.command(short_help="Install the Shard CRD and the namespace shardctl-system.")
@click.option("--dry-run", is_flag=True, help="Print the manifests, and touch no cluster.")
@cluster_options
@output_option
def install(dry_run: bool, kubeconfig: str | None, context: str | None, output: str) -> None:
    """Apply the Shard CRD and the namespace shardctl-system. It is safe to run again, and after an upgrade.

    \b
    Example:
      shardctl install --dry-run > shardctl.yaml
    """
    import asyncio

    import yaml

    from shardctl.kube.client import connect
    from shardctl.kube.credentials import Source
    from shardctl.ownership import shards

    async def apply() -> None:
        async with connect(Source(kubeconfig, context)) as client:
            await shards.install(client)

    manifests = json.loads(json.dumps(shards.installation()))  # spells out the CRD's YAML aliases
    if not dry_run:
        asyncio.run(apply())
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}, indent=2))
    elif dry_run:
        click.echo(yaml.safe_dump_all(manifests, sort_keys=False), nl=False)
    else:
        for manifest in manifests:
            click.echo(f"{manifest['kind']} {manifest['metadata']['name']} applied")
