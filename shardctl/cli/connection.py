"""The flags that name a cluster, and running a piece of work against that cluster."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import click

from shardctl.cli.options import combine
from shardctl.model.errors import ShardctlError

if TYPE_CHECKING:
    from shardctl.kube.client import Client

T = TypeVar("T")
_COMPLETION_SECONDS = 2

connection_options = combine(
    # KUBECONFIG is not click's `envvar`, because the variable holds a list of files and the flag names only one.
    click.option(
        "--kubeconfig",
        metavar="FILE",
        show_default="the files in KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount",
        help="The kubeconfig file to use.",
    ),
    click.option("--context", metavar="NAME", show_default="the current one", help="The kubeconfig context to use."),
)


@dataclass(frozen=True)
class Connection:
    """The values of `connection_options`."""

    kubeconfig: str | None
    context: str | None

    def run(self, work: Callable[["Client"], Awaitable[T]]) -> T:
        import asyncio

        from shardctl.kube.client import connect
        from shardctl.kube.credentials import Source

        async def connected() -> T:
            async with connect(Source(self.kubeconfig, self.context)) as client:
                return await work(client)

        return asyncio.run(connected())


def shard_names(ctx: click.Context, _param: click.Parameter, typed: str) -> list[str]:
    """Shell completion of the names of the cluster's shards."""
    import asyncio

    from shardctl.ownership.shards import Shards

    connection = Connection(ctx.params.get("kubeconfig"), ctx.params.get("context"))
    try:
        found = connection.run(lambda client: asyncio.wait_for(Shards.fetch(client), _COMPLETION_SECONDS))
    except (ShardctlError, TimeoutError):
        return []  # an error message would garble the user's prompt
    names = {name for shards in found.by_operator.values() for name in shards}
    return sorted(name for name in names if name.startswith(typed))
