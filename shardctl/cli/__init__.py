"""The `shardctl` command. Each subcommand has one module, with its options and the text that it prints.

A subcommand imports the Kubernetes client inside its function, so that `--help` and offline commands start quickly.
"""

from importlib import import_module

import click

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.suggestions import did_you_mean

_COMMANDS = (
    *("demo", "init", "import", "install", "run", "gateway", "coordinator", "webhook", "crd", "rbac", "migrate"),
    *("status", "explain", "check", "plan", "move", "remove", "uninstall"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        name = "import_" if cmd_name == "import" else cmd_name  # `import` cannot name a module
        command: click.Command = getattr(import_module(f"{__name__}.{name}"), name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r:.100}.{did_you_mean(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ShardctlError as error:
            from shardctl.telemetry.logs import printable

            click.echo("Error: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
            ctx.exit(2 if isinstance(error, BadInput) else 1)
        except MemoryError:
            pass  # reported below, after the traceback has released the frames that hold the memory
        raise click.ClickException(
            "Out of memory. Raise the limit (`ulimit -v`, or the container's), or give less input."
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shardctl", message="shardctl %(version)s")
def main() -> None:
    """Run many copies of one Kubernetes operator in one cluster.

    \b
    Example:
      shardctl install
      shardctl run sites.py --shard team-a --selector team=a
      shardctl status

    \b
    Shell completion, for bash (write zsh_source or fish_source for those shells):
      eval "$(_SHARDCTL_COMPLETE=bash_source shardctl)"
    """
