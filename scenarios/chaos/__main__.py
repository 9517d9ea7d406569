"""make soak"""

import random
import signal

import click

from scenarios.chaos.storm import Storm
from shardctl.testing import Cluster, ControlPlane


@click.command()
@click.option("--seed", type=int, default=lambda: random.randrange(10**6), help="Default: a new one.")
@click.option("--relabels", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--faults", type=click.IntRange(0), default=200, show_default=True)
def soak(seed, relabels, faults):
    """Relabel objects while things break, then check the journal that the hooks kept."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it takes its processes with it
    click.echo(f"seed {seed}")
    with ControlPlane(audit=False) as plane, Cluster(plane) as cluster:
        result = Storm(cluster, seed).run(relabels, faults)
    for what, count in sorted(result.counts.items()):
        click.echo(f"{count:8} {what}")
    click.echo("\n".join([f"{len(result.violations):8} violations", *result.violations[:50]]))
    raise SystemExit(bool(result.violations))


soak()
