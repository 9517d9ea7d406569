"""shardctl plan"""

from typing import Any

import click

from shardctl.cli.options import cluster_options, files_option, namespace_options, operator_option, output_option


@click.command(short_help="Show which objects new or changed Shards would move.")
@files_option(required=True)
@namespace_options("every namespace")
@operator_option
@cluster_options
@output_option
def plan(
    files: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    operator: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Show which objects would change owner, or lose theirs, if these Shards were applied. It writes nothing.

    The exit status is 1 if an object would lose its owner, or fall into a new overlap.

    \b
    Example:
      shardctl plan -f shards/team-b.yaml
    """
    from shardctl.cli.files import read_manifests

    proposed = read_manifests(files, operator).shards.values()

    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import report
    from shardctl.cli.views.plan import plan_lines
    from shardctl.commands.queries import read_previews

    namespace = None if all_namespaces else namespace
    previews = Connection(**cluster).run(lambda client: read_previews(client, proposed, namespace))
    report(output, {"operators": previews}, plan_lines(previews))
    if any(preview.harmful for preview in previews):
        raise SystemExit(1)
