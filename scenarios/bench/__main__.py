"""The command behind `make bench`."""

import compileall
from pathlib import Path

import click

import shardctl
from scenarios.bench import backlog, failures, fleet, flood, gateway, moves, steady, wide
from shardctl.telemetry import logs

PARTS = {
    part.__name__.replace("_", "-"): part
    for part in (
        *(
            backlog.compare,
            backlog.more_workers,
            backlog.options,
            backlog.scale,
            steady.steady,
            gateway.gateway,
            gateway.gateway_scale,
            gateway.gateway_list,
        ),
        *(moves.latency, moves.mass_move, wide.namespaces),
        *(
            fleet.coordinator,
            fleet.many_shards,
            fleet.offline,
            failures.failover,
            failures.reports,
            flood.flood,
            moves.churn,
        ),
    )
}


@click.command(epilog="\b\n" + "\n".join(f"{name:14} {part.__doc__}" for name, part in PARTS.items()))
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, "all"]))
def bench(parts):
    """Run some parts of the benchmark. The default is compare."""
    logs.configure("error")
    compileall.compile_dir(Path(shardctl.__file__).parent, quiet=1)  # pip has compiled kopf's modules too
    for name in PARTS if "all" in parts else parts or ["compare"]:
        click.echo(f"{name}: {PARTS[name].__doc__}")
        PARTS[name]()


bench()
