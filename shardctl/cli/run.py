"""shardctl run"""

from typing import Any

import click

from shardctl.cli.options import process_options
from shardctl.cli.serving import drain_option, shard_options, take_request


@click.command(short_help="Serve one shard of an operator.")
@click.argument("target")
@click.option("--operator", metavar="NAME", help="Which operator, where TARGET has several.")
@shard_options
@drain_option("How long running hooks get before a Lease is given up.")
@click.option(
    "--workers", type=click.IntRange(1, 1024), metavar="N", default=64, show_default=True, help="Objects at once."
)
@click.option(
    "--inject-owner-ref",
    type=bool,
    metavar="BOOL",
    is_flag=False,
    flag_value=True,
    default=True,
    help="With false, what a playbook creates is no child, and outlives its object.",
)
@process_options
def run(target: str, operator: str | None, drain_timeout: float, workers: int, **flags: Any) -> None:
    """Serve one shard of the operator in TARGET: file.py, module:attribute or watches.yaml.

    With a scope it registers the Shard. With none it serves the Shard that exists.

    \b
    Example:
      shardctl run sites.py --shard team-a --selector team=a
    """
    request = take_request(flags)
    from shardctl.cli.process import ServingProcess
    from shardctl.cli.target import load_operator
    from shardctl.hooks.serving import serve_shard
    from shardctl.instance.state import Settings
    from shardctl.model.lease import Timing
    from shardctl.model.names import marks
    from shardctl.telemetry import logs

    logs.never_block(stdout=True)  # before the operator's code can take hold of either stream
    loaded = load_operator(target, operator, inject_owner_ref=flags.pop("inject_owner_ref"))
    process = ServingProcess(**flags)
    settings = Settings(Timing(process.lease_duration), drain_timeout, workers)
    process.run(lambda client: serve_shard(client, loaded, request, settings), marks(loaded.name).prefix)
