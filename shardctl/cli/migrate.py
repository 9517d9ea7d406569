"""`shardctl migrate`"""

from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import operator_option, output_option, target_argument
from shardctl.cli.terminal import Lines, count, prose, report, text

if TYPE_CHECKING:
    from shardctl.commands.migrate import Migrated

_FAILURES_SHOWN = 20


@click.command(short_help="Store every object in its kind's main version, so that older versions can be retired.")
@target_argument
@operator_option
@click.option("--dry-run", is_flag=True, help="Show what the command would do, and change nothing.")
@connection_options
@output_option
def migrate(target: str, operator: str | None, dry_run: bool, output: str, **cluster: Any) -> None:
    """Rewrite the stored objects of the operator in TARGET, update their children's ownerReferences, and then leave
    only the main version in each CRD's storedVersions.

    It changes no spec. If it fails or is interrupted, run it again.

    \b
    Example:
      shardctl migrate sites.py
    """
    from shardctl.cli.target import load_operator
    from shardctl.commands.migrate import migrate_all

    loaded = load_operator(target, operator, complete=False)
    results = Connection(**cluster).run(lambda client: migrate_all(client, loaded, dry_run=dry_run))
    report(output, {"kinds": results}, (line for each in results for line in _lines(each, dry_run)))
    if any(each.failures for each in results):
        click.get_current_context().exit(1)


def _lines(result: "Migrated", dry_run: bool) -> Lines:
    objects, references = count(result.objects, "object"), count(result.references, "ownerReference")
    if dry_run:
        yield text(f"{result.crd}: would store {objects} as {result.version}, and update {references}")
    else:
        yield text(f"{result.crd}: {objects} stored as {result.version}, {references} updated")
    for failure in result.failures[:_FAILURES_SHOWN]:
        yield from prose(failure, 2, "red")
    if result.failures:
        yield from prose(f"{count(len(result.failures), 'failure')}. Retire no version until a run has none.", 2)
    yield text(f"  storedVersions: {', '.join(result.stored_versions)}")
