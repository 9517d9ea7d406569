"""`shardctl crd`"""

import json

import click

from shardctl.cli.options import operator_option, output_option, target_argument
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

_MAX_ANNOTATION_BYTES = 256 * 1024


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
    for each in crds:
        if (size := last_applied_bytes(each)) > _MAX_ANNOTATION_BYTES:
            click.echo(
                f"Warning: {each['metadata']['name']} is too large for a client-side `kubectl apply`, which would copy "
                f"{size:,} bytes into an annotation that can hold {_MAX_ANNOTATION_BYTES:,}. "
                "Use `kubectl apply --server-side`.",
                err=True,
            )


def last_applied_bytes(manifest: Json) -> int:
    """The size of the annotation, key included, in which a client-side apply keeps a copy of the manifest."""
    copy = manifest | {"metadata": {"annotations": {}} | manifest["metadata"]}
    text = json.dumps(copy, separators=(",", ":"), ensure_ascii=False)
    escaped = text.translate({ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"})  # as Go writes them
    return len(f"kubectl.kubernetes.io/last-applied-configuration{escaped}\n".encode())
