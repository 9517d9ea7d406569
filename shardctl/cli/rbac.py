"""shardctl rbac"""

import json
import re
import textwrap
from typing import TYPE_CHECKING

import click

from shardctl.cli.options import cluster_options, output_option

if TYPE_CHECKING:
    from shardctl.model.objects import Json

# Helm reads y, n and 1e3 as booleans and numbers. PyYAML does not, and so would leave them bare.
_PLAIN_WORD = re.compile(r"[A-Za-z][-\w./]+")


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
      shardctl rbac operator.py > rbac.yaml
    """
    import asyncio

    from shardctl.cli.rights import chart_values, gaps
    from shardctl.cli.target import load_operator
    from shardctl.kube.client import connect
    from shardctl.kube.credentials import Source
    from shardctl.library.primary import PrimaryKind
    from shardctl.model.names import marks

    loaded = load_operator(target, operator)

    async def resolve() -> list[PrimaryKind]:
        async with connect(Source(kubeconfig, context)) as client:
            return [await PrimaryKind.resolve(client, each, marks(loaded.name)) for each in loaded.resources]

    primaries = asyncio.run(resolve())
    values, missing = chart_values(primaries), gaps(primaries)
    click.echo(json.dumps(values, indent=2) if output == "json" else _as_yaml(values, missing))
    for gap in missing:
        click.echo(f"Warning: {gap}", err=True)


def _as_yaml(values: "Json", comments: list[str]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.Node:
            return self.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN_WORD.fullmatch(text) else '"')

    Dumper.add_representer(str, Dumper.represent_text)
    lines = [f"# {line}" for comment in comments for line in textwrap.wrap(comment, 118)]
    return "\n".join([*lines, yaml.dump(values, Dumper=Dumper, sort_keys=False, default_flow_style=None).rstrip()])
