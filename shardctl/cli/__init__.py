"""The `shardctl` command. Each subcommand has a module, and imports the client only once it runs."""

from importlib import import_module

import click

from shardctl.model.errors import BadInput, ShardctlError

_COMMANDS = ("install", "run", "coordinator", "demo")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ShardctlError as error:
            from shardctl.telemetry.logs import printable

            click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
            ctx.exit(2 if isinstance(error, BadInput) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shardctl", message="shardctl %(version)s")
def main() -> None:
    """Run many copies of one Kubernetes operator in one cluster.

    \b
    Example:
      shardctl install
      shardctl run operator.py --shard team-a --selector team=a
    """
