"""shardctl explain"""

from typing import Any

import click

from shardctl.cli.options import cluster_options, namespace_options, operator_option, output_option
from shardctl.model.errors import BadInput


@click.command(short_help="Say who owns an object, why, and what holds it up.")
@click.argument("resource", nargs=-1, required=True, metavar="KIND/NAME")
@namespace_options("the context's")
@operator_option
@cluster_options
@output_option
def explain(
    resource: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    operator: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Say who owns an object, why each other shard does not, what holds it up, and what would move it.

    For a child, it explains the parent. The exit status is 1 if something holds the object up.

    \b
    Example:
      shardctl explain site/web -n shop
    """
    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import report
    from shardctl.cli.views.explain import explanation_lines
    from shardctl.commands.lookup import split_resource
    from shardctl.commands.queries import read_explanation

    kind, names = split_resource(resource)
    if len(names) != 1:
        raise BadInput("explain takes one object. Write KIND/NAME or KIND NAME, or use `shardctl check` for many.")
    found = Connection(**cluster).run(
        lambda client: read_explanation(
            client, kind, names[0], None if all_namespaces else namespace or client.namespace, operator
        )
    )
    report(output, found, explanation_lines(found))
    if found.problems:
        raise SystemExit(1)
