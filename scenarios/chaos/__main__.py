"""The command behind `make soak`."""

import random
import shutil
import signal
import tempfile

import click

from scenarios.chaos.fleet import ROOT
from scenarios.chaos.gateways import GatewaySoak
from scenarios.chaos.soak import Soak
from shardctl.testing import Cluster, ControlPlane
from tests.released import Released

SOAKS = {"hooks": Soak, "gateways": GatewaySoak}


@click.command()
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: a new one.")
@click.option("--relabels", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--faults", type=click.IntRange(0), default=200, show_default=True)
@click.option("--only", type=click.Choice(list(SOAKS)), help="Default: both, one after the other.")
@click.option("--commit", help="Run the shardctl of this commit. Default: the working tree.")
def main(seed, relabels, faults, only, commit):
    """Relabel objects while faults are injected, then check the journal. Exit with 1 if it shows a violation."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM also ends the child processes
    failed = False
    for name in [only] if only else SOAKS:
        click.echo(f"{name}, seed {seed}")
        with ControlPlane(audit=False) as plane, Cluster(plane) as cluster:
            code = Released.unpack(plane.folder, commit, "shardctl").folder if commit else ROOT
            soak = SOAKS[name](cluster, seed, code=code)
            result = soak.run(relabels, faults)
            if result.violations:
                kept = shutil.copy(soak.journal.path, tempfile.mkdtemp(prefix="soak-"))
                click.echo(f"The journal is kept in {kept}.")
        for what, count in sorted(result.counts.items()):
            click.echo(f"{count:8} {what}")
        click.echo("\n".join([f"{len(result.violations):8} violations", *result.violations[:50]]))
        failed |= bool(result.violations)
    raise SystemExit(failed)


main()
