"""shardctl uninstall"""

from typing import Any

import click

from shardctl.cli.options import cluster_options, consent_options, output_option, timeout_option
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name


@click.command(short_help="Take an operator out of shardctl, and keep its objects.")
@click.option("--operator", metavar="NAME", help="The operator to take out.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="A primary kind that no Shard lists any more.")
@click.option("--rights-only", is_flag=True, help="Strip only the coordinator's finalizer from Roles and RoleBindings.")
@click.option("--skip-finalize", is_flag=True, help="Let objects that are being deleted go with no finalize hook.")
@consent_options
@timeout_option("10m", "How long it may take.")
@cluster_options
@output_option
def uninstall(
    operator: str | None,
    kinds: tuple[str, ...],
    rights_only: bool,
    skip_finalize: bool,
    yes: bool,
    dry_run: bool,
    timeout: float,
    output: str,
    **cluster: Any,
) -> None:
    """Strip an operator's claims and finalizers, and delete its Shards and Leases.

    Stop its instances first. It needs no coordinator, and deletes no object, child or CRD. It refuses while an
    object that is being deleted has yet to be finalized.

    \b
    Example:
      shardctl uninstall --operator sites
      shardctl uninstall --rights-only
    """
    from shardctl.cli.connection import Connection
    from shardctl.cli.terminal import get_consent, note, report
    from shardctl.cli.views.removal import rights_intent, rights_lines, uninstall_intent, uninstall_lines
    from shardctl.commands.rbac_finalizer import kept_roles, let_go
    from shardctl.commands.removal import Uninstallation
    from shardctl.telemetry import logs

    connection = Connection(**cluster)
    logs.configure("warning")
    if rights_only:
        if kinds or skip_finalize:
            raise BadInput("--rights-only touches no primary object. Leave out --kind and --skip-finalize.")
        name = None if operator is None else check_name("operator", operator.strip())
        roles = connection.run(lambda client: kept_roles(client, name))
        if not dry_run:
            get_consent(rights_intent(len(roles)), yes=yes)
            connection.run(lambda client: let_go(client, roles))
        report(output, {"roles": len(roles), "done": not dry_run}, rights_lines(len(roles), done=not dry_run))
        return
    if operator is None:
        raise click.UsageError("Missing option '--operator'.")
    work = connection.run(
        lambda client: Uninstallation.prepare(client, operator, kinds, note, skip_finalize=skip_finalize)
    )
    if not dry_run:
        work.require_finalized(work.summary.unfinalized)
        get_consent(uninstall_intent(work.summary), yes=yes)
        connection.run(lambda client: work.run(client, timeout, note))
    report(output, work.summary, uninstall_lines(work.summary))
