"""`shardctl check`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import files_option, namespace_options, operator_option, output_option
from shardctl.cli.status import check_lines, status_json
from shardctl.cli.terminal import Lines, count, prose, report, text
from shardctl.model.errors import BadInput
from shardctl.model.labels import format_labels

if TYPE_CHECKING:
    from shardctl.commands.check import Proof


@click.command(short_help="Find unserved objects and overlaps, in a cluster or in files.")
@files_option
@click.option(
    "--cluster-scoped",
    multiple=True,
    metavar="KIND",
    help="With -f, treat this kind as cluster-scoped. Otherwise a kind counts as namespaced, unless its CRD is among "
    "the manifests. Can be repeated.",
)
@namespace_options("every namespace")
@operator_option
@connection_options
@output_option
def check(
    files: tuple[str, ...],
    cluster_scoped: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    operator: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Name the objects in the cluster that no instance serves, or that two shards of one priority select.

    With -f it needs no cluster. It proves that no two Shards of one operator and priority can match the same object,
    or shows an object that both match. The exit status is 1 if it finds a problem.

    \b
    Example:
      shardctl check
      helm template team-a ./chart | shardctl check -f - -f shards/
    """
    if files and namespace:
        raise BadInput("With -f, the check covers every namespace. Leave out -n.")
    if cluster_scoped and not files:
        raise BadInput("--cluster-scoped goes with -f. A cluster knows its own kinds, so leave it out.")
    if files:
        found = _in_files(files, cluster_scoped, operator, output)
    else:
        found = _in_cluster(cluster, None if all_namespaces else namespace, operator, output)
    if found:
        raise SystemExit(1)


def _in_files(files: tuple[str, ...], cluster_scoped: tuple[str, ...], operator: str | None, output: str) -> bool:
    from shardctl.cli.files import read_manifests
    from shardctl.commands.check import prove

    proof = prove(read_manifests(files, operator), cluster_scoped)
    report(output, proof, _proof_lines(proof))
    return bool(proof.overlaps)


def _in_cluster(cluster: dict[str, Any], namespace: str | None, operator: str | None, output: str) -> bool:
    from shardctl.commands.status import read_status

    found = Connection(**cluster).run(lambda client: read_status(client, operator, namespace))
    report(output, status_json(found), check_lines(found))
    return any(each.problems for each in found.operators)


def _proof_lines(proof: Proof) -> Lines:
    for found in proof.overlaps:
        example = found.example
        yield from prose(f"Overlap: {' and '.join(found.shards)}, at priority {found.priority}", style="bold yellow")
        yield from (text(f"  {name} is in {place}") for name, place in zip(found.shards, found.places, strict=True))
        yield text(f"  Both match a {example.kind} with")
        yield text(f"    name:      {example.name}")
        if example.namespace:
            labelled = f", labelled {format_labels(example.namespace_labels)}" if example.namespace_labels else ""
            yield text(f"    namespace: {example.namespace}{labelled}")
        yield text(f"    labels:    {format_labels(example.labels)}")
        if example.fields:
            yield text(f"    fields:    {','.join(f'{path}={value}' for path, value in example.fields.items())}")
        yield text()
    among = f"among {count(proof.shards, 'Shard')}"
    if proof.overlaps:
        total = ("More than " if proof.truncated else "") + count(len(proof.overlaps), "overlap")
        yield from prose(f"{total} {among}. In each pair, narrow a scope or give one Shard a higher priority.")
    else:
        words = f"No overlap {among}: no two of one operator and priority can match the same object."
        yield from prose(words, style="green")
