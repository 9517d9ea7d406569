"""`shardctl rbac`"""

import contextlib
import json

import click

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import operator_option, output_option, target_argument


@click.command(short_help="Print the least permissions that an operator needs, as chart values.")
@target_argument
@operator_option
@click.option(
    "--webhook", is_flag=True, help="Print the permissions of the operator's webhook, and not those of a shard."
)
@connection_options
@output_option
def rbac(
    target: str, operator: str | None, webhook: bool, kubeconfig: str | None, context: str | None, output: str
) -> None:
    """Print `kinds` and `rbac` for the chart shardctl-shard, from what the operator in TARGET declares.

    It asks the cluster for each kind's plural and scope, so the CRDs must be installed. It needs no permissions
    there. A kind that a hook uses without naming it under `owns` or `reads` is not covered.

    \b
    Example:
      shardctl rbac sites.py > rbac.yaml
    """
    from pathlib import Path

    from shardctl.cli.target import is_watches_file, load_operator
    from shardctl.commands.rbac import ChartContents, chart_values, gaps, webhook_values
    from shardctl.drivers.helm.needs import ChartNeeds, chart_needs
    from shardctl.kube.client import Client
    from shardctl.model.errors import UnknownKind
    from shardctl.model.go_yaml import to_yaml
    from shardctl.model.names import keys_of
    from shardctl.sdk.primary import PrimaryKind
    from shardctl.webhooks.names import served_resources

    loaded = load_operator(target, operator)
    if webhook:
        served_resources(loaded)
    charts = chart_needs(Path(target.strip())) if is_watches_file(target) else ChartNeeds()

    async def resolve(client: Client) -> tuple[list[PrimaryKind], ChartContents]:
        primaries = [await PrimaryKind.resolve(client, each, keys_of(loaded.name)) for each in loaded.resources]
        kinds = [kind for kind in charts.defined if (kind.api_version, kind.name) in charts.kinds]
        for api_version, name in charts.kinds:
            with contextlib.suppress(UnknownKind):  # a chart may mention a kind that this cluster does not have
                kinds.append(await client.discovery.kind(api_version, name))
        return primaries, ChartContents(kinds, installs_crds=bool(charts.defined))

    primaries, contents = Connection(kubeconfig, context).run(resolve)
    values = webhook_values(loaded.name, primaries) if webhook else chart_values(primaries, contents)
    click.echo(json.dumps(values, indent=2) if output == "json" else to_yaml(values, compact=True).rstrip())
    for gap in dict.fromkeys([] if webhook else [*gaps(primaries, contents), *charts.gaps]):
        click.echo(f"Warning: {gap}", err=True)
