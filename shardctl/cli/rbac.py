"""shardctl rbac"""

import contextlib
import json

import click

from shardctl.cli.options import cluster_options, output_option


@click.command(short_help="Print the least rights that an operator needs, as chart values.")
@click.argument("target")
@click.option("--operator", metavar="NAME", help="Which operator, where TARGET has several.")
@cluster_options
@output_option
def rbac(target: str, operator: str | None, kubeconfig: str | None, context: str | None, output: str) -> None:
    """Print `kinds` and `rbac` for the chart shardctl-shard, from what the operator in TARGET declares.

    It asks the cluster for each kind's plural and scope, so the CRDs must be installed. It needs no rights there.
    A kind that a hook uses without naming it under `owns` or `reads` is not covered.

    \b
    Example:
      shardctl rbac sites.py > rbac.yaml
    """
    import asyncio
    from pathlib import Path

    from shardctl.cli.permissions import Charted, chart_values, gaps
    from shardctl.cli.target import is_watches_file, load_operator
    from shardctl.cli.yaml_output import as_yaml
    from shardctl.drivers.helm.needs import ChartNeeds, chart_needs
    from shardctl.kube.client import connect
    from shardctl.kube.credentials import Source
    from shardctl.model.errors import UnknownKind
    from shardctl.model.names import marks
    from shardctl.sdk.primary import PrimaryKind

    loaded = load_operator(target, operator)
    charts = chart_needs(Path(target.strip())) if is_watches_file(target) else ChartNeeds()

    async def resolve() -> tuple[list[PrimaryKind], Charted]:
        async with connect(Source(kubeconfig, context)) as client:
            primaries = [await PrimaryKind.resolve(client, each, marks(loaded.name)) for each in loaded.resources]
            kinds = [kind for kind in charts.defined if (kind.api_version, kind.name) in charts.kinds]
            for api_version, name in charts.kinds:
                with contextlib.suppress(UnknownKind):  # what a chart might make need not exist in this cluster
                    kinds.append(await client.discovery.kind(api_version, name))
            return primaries, Charted(kinds, installs_crds=bool(charts.defined))

    primaries, charted = asyncio.run(resolve())
    values = chart_values(primaries, charted)
    click.echo(json.dumps(values, indent=2) if output == "json" else as_yaml(values))
    for gap in dict.fromkeys([*gaps(primaries, charted), *charts.gaps]):
        click.echo(f"Warning: {gap}", err=True)
