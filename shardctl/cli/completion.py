"""Shell completion of names that only the cluster knows."""

import click

from shardctl.model.errors import ShardctlError

_SECONDS = 2


def shard_names(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    import asyncio

    from shardctl.cli.connection import Connection
    from shardctl.ownership.shards import Shards

    connection = Connection(ctx.params.get("kubeconfig"), ctx.params.get("context"))
    try:
        found = connection.run(lambda client: asyncio.wait_for(Shards.fetch(client), _SECONDS))
    except (ShardctlError, TimeoutError):
        return []  # a prompt is no place for an error
    names = {name for shards in found.by_operator.values() for name in shards}
    return sorted(name for name in names if name.startswith(typed))
