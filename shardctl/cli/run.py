"""`shardctl run`"""

from typing import Any

import click

from shardctl.cli.options import operator_option, target_argument
from shardctl.cli.serving import (
    drain_option,
    process_options,
    rate_options,
    read_namespace_option,
    shard_options,
    take_rate_limit,
    take_request,
)


@click.command(short_help="Serve one shard of an operator.")
@target_argument
@operator_option
@shard_options
@read_namespace_option
@drain_option(
    "How long running hooks get to finish, before they are cancelled and a Lease is given up. Keep the pod's "
    "termination grace period at least 10 s longer."
)
@click.option(
    "--workers",
    type=click.IntRange(1, 1024),
    metavar="N",
    default=64,
    show_default=True,
    help="How many objects are reconciled at the same time, over all kinds. Hooks mostly wait, and with more of them "
    "in progress each costs less CPU.",
)
@click.option(
    "--inject-owner-ref",
    type=bool,
    metavar="BOOL",
    is_flag=False,
    flag_value=True,
    default=True,
    show_default=True,
    help="With false, what an Ansible role or playbook creates is not a child: it has no ownerReference, triggers no "
    "reconcile, and is not deleted with its object. Only for a watches.yaml.",
)
@rate_options
@process_options
def run(target: str, operator: str | None, drain_timeout: float, workers: int, **flags: Any) -> None:
    """Serve one shard of the operator in TARGET, until SIGTERM or Ctrl-C.

    If the flags give a scope, it registers the Shard. Otherwise it serves the Shard that already exists. It never
    changes a Shard that another tool made.

    \b
    Example:
      shardctl run sites.py --shard team-a --selector team=a
    """
    request, rate_limit = take_request(flags), take_rate_limit(flags)
    from shardctl.cli.process import ServingProcess
    from shardctl.cli.target import load_operator
    from shardctl.hooks.serving import serve_shard
    from shardctl.instance.instance import Settings
    from shardctl.model.lease import Timing
    from shardctl.model.names import keys_of
    from shardctl.telemetry import logs

    logs.never_block(stdout=True)  # before the operator's code can keep a reference to stdout or stderr
    loaded = load_operator(target, operator, inject_owner_ref=flags.pop("inject_owner_ref"))
    settings = Settings(Timing(flags["lease_duration"]), drain_timeout, workers, flags.pop("read_namespaces"))
    process = ServingProcess(**flags, rate_limit=rate_limit)
    process.run(lambda client: serve_shard(client, loaded, request, settings), keys_of(loaded.name).prefix)
