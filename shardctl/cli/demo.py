"""`shardctl demo`"""

import json
import signal
from typing import NoReturn

import click

from shardctl.cli.options import output_option

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command(short_help="Take a guided run on a real local control plane.")
@click.option(
    "--keep",
    is_flag=True,
    help="Keep the cluster running until Ctrl-C, and print how to reach it from another terminal.",
)
@output_option
def demo(keep: bool, output: str) -> None:
    """Start etcd and kube-apiserver on loopback, run two shards of a small operator, and move objects between them.

    It touches no cluster of yours, and needs no Docker. The first run fetches the programs.

    \b
    Example:
      shardctl demo --keep
    """
    finished = False

    def leave(number: int, _frame: object) -> NoReturn:
        # The child processes have their own sessions and get no Ctrl-C, so a second signal must not stop the cleanup.
        ignore_signals()
        raise SystemExit(0 if finished else 128 + number)

    def ignore_signals() -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)

    for number in _SIGNALS:
        signal.signal(number, leave)

    from shardctl.cli.terminal import console
    from shardctl.demo.tour import open_tour

    with open_tour(console(stderr=output == "json")) as tour:
        try:
            result = tour.run()
            if keep:
                result["kubeconfig"] = str(tour.invite())
            finished = True
            if output == "json":
                click.echo(json.dumps(result, indent=2))
            while keep:
                signal.pause()
        finally:
            ignore_signals()
