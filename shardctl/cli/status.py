"""shardctl status"""

import contextlib
from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.options import cluster_options, namespace_options, operator_option, output_option
from shardctl.model.errors import ShardctlError

if TYPE_CHECKING:
    from shardctl.cli.connection import Connection


@click.command(short_help="Show shards, instances, object counts and problems.")
@click.option("-w", "--watch", is_flag=True, help="Keep it live until Ctrl-C.")
@namespace_options("every namespace")
@operator_option
@cluster_options
@output_option
def status(
    watch: bool, namespace: str | None, all_namespaces: bool, operator: str | None, output: str, **cluster: Any
) -> None:
    """Show each operator's shards, with their scope, instances, object counts and problems.

    It needs no coordinator. The exit status is 1 if there is a problem.

    \b
    Example:
      shardctl status --watch
    """
    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import report
    from shardctl.cli.views.status import status_lines
    from shardctl.commands.queries import read_status

    connection, namespace = Connection(**cluster), None if all_namespaces else namespace
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(connection, operator, namespace, output)
        return
    found = connection.run(lambda client: read_status(client, operator, namespace))
    report(output, found, status_lines(found))
    if any(each.problems for each in found.operators):
        raise SystemExit(1)


def _watch(connection: "Connection", operator: str | None, namespace: str | None, output: str) -> None:
    from rich.live import Live
    from rich.text import Text

    from shardctl.cli.terminal import console, note, prose, report, text
    from shardctl.cli.views.status import status_lines
    from shardctl.commands.queries import follow_status
    from shardctl.commands.status import Status

    screen = console()
    screen.soft_wrap = False  # a redraw must know how many rows it took
    live = Live(console=screen, auto_refresh=False) if screen.is_terminal and output == "text" else None

    def show(found: Status | ShardctlError) -> None:
        if live:
            lines = status_lines(found) if isinstance(found, Status) else prose(f"{found} Trying again.")
            live.update(Text("\n").join(lines), refresh=True)
        elif isinstance(found, Status):
            report(output, found, [*status_lines(found), text("---")], indent=None)
        else:
            note(f"{found} Trying again.")

    with live or contextlib.nullcontext():
        connection.run(lambda client: follow_status(client, operator, namespace, show))
