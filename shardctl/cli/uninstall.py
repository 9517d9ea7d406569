"""`shardctl uninstall`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from shardctl.cli.connection import Connection, connection_options
from shardctl.cli.options import consent_options, output_option, timeout_option
from shardctl.cli.sections import object_lines
from shardctl.cli.terminal import Lines, count, get_consent, inform, prose, report, text
from shardctl.model.errors import BadInput
from shardctl.model.names import check_name

if TYPE_CHECKING:
    from shardctl.commands.uninstall import UninstallSummary


@click.command(short_help="Take an operator out of shardctl, and keep its objects.")
@click.option(
    "--operator", metavar="NAME", help="The operator to take out of shardctl. Required, except with --rights-only."
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="Also clean up this primary kind, which no Shard or Lease lists any more. Can be repeated.",
)
@click.option(
    "--rights-only",
    is_flag=True,
    help="Only strip the coordinator's finalizer from teams' Roles and RoleBindings, for every operator unless "
    "--operator names one.",
)
@click.option(
    "--skip-finalize",
    is_flag=True,
    help="Go on even if objects are being deleted and still have the operator's finalizer. They are then deleted "
    "without their finalize hook.",
)
@consent_options
@timeout_option("10m", "How long the cleanup may take. After a timeout, run the command again.")
@connection_options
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
    from shardctl.commands.uninstall import Uninstallation, roles_with_finalizer, strip_role_finalizers
    from shardctl.telemetry import logs

    connection = Connection(**cluster)
    logs.configure("warning")
    if rights_only:
        if kinds or skip_finalize:
            raise BadInput("--rights-only touches no primary object. Leave out --kind and --skip-finalize.")
        name = None if operator is None else check_name("operator", operator.strip())
        roles = connection.run(lambda client: roles_with_finalizer(client, name))
        if not dry_run:
            get_consent(_roles_intent(len(roles)), yes=yes)
            connection.run(lambda client: strip_role_finalizers(client, roles))
        report(output, {"roles": len(roles), "done": not dry_run}, _roles_lines(len(roles), done=not dry_run))
        return
    if operator is None:
        raise click.UsageError("Missing option '--operator'.")
    work = connection.run(
        lambda client: Uninstallation.prepare(client, operator, kinds, inform, skip_finalize=skip_finalize)
    )
    if not dry_run:
        work.require_finalized(work.summary.unfinalized)
        get_consent(_uninstall_intent(work.summary), yes=yes)
        connection.run(lambda client: work.run(client, timeout, inform))
    report(output, work.summary, _uninstall_lines(work.summary))


def _uninstall_intent(plan: UninstallSummary) -> Lines:
    yield from prose(f"This takes the operator {plan.operator} out of shardctl. No object is deleted.", style="bold")
    kinds = f" ({', '.join(plan.kinds)})" if plan.kinds else ""
    yield from prose(f"Its claims and finalizers are stripped from {count(plan.objects, 'object')}{kinds}.", 2)
    shards = f" ({', '.join(plan.shards)})" if plan.shards else ""
    yield from prose(
        f"It deletes {count(len(plan.shards), 'Shard')}{shards} and {count(len(plan.leases), 'Lease')}.", 2
    )
    if plan.roles is None:
        words = "You may not list Roles. If no coordinator runs, have an administrator run this with --rights-only."
        yield from prose(words, 2, "yellow")
    elif plan.roles:
        yield from prose(f"The coordinator's finalizer is stripped from {_count_roles(plan.roles)}.", 2)
    if plan.terminating:
        words = "These are being deleted. Going on needs --skip-finalize, and then their finalize hook never runs:"
        yield from prose(words, 2, "yellow")
        yield from object_lines(plan.unfinalized, 20, "shardctl uninstall --dry-run -o json")


def _uninstall_lines(result: UninstallSummary) -> Lines:
    if not result.done:
        return _uninstall_intent(result)
    return [text(f"Operator {result.operator} uninstalled, {count(result.objects, 'object')} freed")]


def _roles_intent(roles: int) -> Lines:
    yield from prose(f"This strips the coordinator's finalizer from {_count_roles(roles)}.", style="bold")
    yield from prose("A running coordinator puts it back, unless it was started with --no-keep-rights.", 2)


def _roles_lines(roles: int, *, done: bool) -> Lines:
    return [text(f"Finalizer stripped from {_count_roles(roles)}")] if done else _roles_intent(roles)


def _count_roles(number: int) -> str:
    return "1 Role or RoleBinding" if number == 1 else f"{number:,} Roles and RoleBindings"
