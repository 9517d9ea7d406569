"""shardctl check"""

from typing import Any

import click

from shardctl.cli.options import cluster_options, files_option, namespace_options, operator_option, output_option
from shardctl.model.errors import BadInput


@click.command(short_help="Find unserved objects and overlaps, in a cluster or in files.")
@files_option(required=False)
@click.option("--cluster-scoped", multiple=True, metavar="KIND", help="With -f, a kind that is not namespaced.")
@namespace_options("every namespace")
@operator_option
@cluster_options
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
    """Name the objects in the cluster that nobody serves, or that two shards ask for.

    With -f it needs no cluster. It proves that no two Shards of one operator and priority can match the same object,
    or shows an object that both match. The exit status is 1 on a finding.

    \b
    Example:
      shardctl check
      helm template team-a ./chart | shardctl check -f - -f shards/
    """
    if files and namespace:
        raise BadInput("The proof of -f covers every namespace. Leave out -n.")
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
    from shardctl.cli.terminal import report
    from shardctl.cli.views.proof import proof_lines
    from shardctl.commands.proof import prove

    proof = prove(read_manifests(files, operator), cluster_scoped)
    report(output, proof, proof_lines(proof))
    return bool(proof.overlaps)


def _in_cluster(cluster: dict[str, Any], namespace: str | None, operator: str | None, output: str) -> bool:
    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import report
    from shardctl.cli.views.status import check_lines
    from shardctl.commands.queries import read_status

    found = Connection(**cluster).run(lambda client: read_status(client, operator, namespace))
    report(output, found, check_lines(found))
    return any(each.problems for each in found.operators)
