"""`shardctl crd`"""

import json

import click

from shardctl.cli.options import operator_option, output_option, target_argument
from shardctl.model.errors import BadInput


@click.command(short_help="Print the CRDs of an operator, from its models.")
@target_argument
@operator_option
@output_option
def crd(target: str, operator: str | None, output: str) -> None:
    """Print a CRD for each kind that the operator in TARGET gives a model with `spec=`. It needs no cluster.

    \b
    Example:
      shardctl crd sites.py | kubectl apply -f -
    """
    import contextlib
    import sys

    from shardctl.cli.target import is_watches_file, load_operator
    from shardctl.model.go_yaml import to_yaml
    from shardctl.sdk.crd import crd_of

    if is_watches_file(target):
        raise BadInput(f"{target.strip()} has no models to make a CRD from. Give a Python operator with spec=.")
    with contextlib.redirect_stdout(sys.stderr):  # keep the file's own prints out of the output
        loaded = load_operator(target, operator, complete=False)
    crds = [crd_of(resource) for resource in loaded.resources if resource.describes_crd]
    if not crds:
        raise BadInput(f"No kind of the operator {loaded.name} has a model. Add spec=YourModel to its resource().")
    if output == "json":
        click.echo(json.dumps({"apiVersion": "v1", "kind": "List", "items": crds}, indent=2))
    else:
        click.echo("---\n".join(to_yaml(each, compact=True) for each in crds), nl=False)
    for resource in loaded.resources:
        if not resource.describes_crd:
            click.echo(f"Warning: {resource.kind} has no spec=, so its CRD is left out.", err=True)
