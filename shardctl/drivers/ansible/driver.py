"""Run a playbook or a role for each object, with its spec as the extra vars."""

from pathlib import Path
from typing import TYPE_CHECKING

from shardctl import Operator, Requeue
from shardctl.drivers.ansible.content import Playbook, Role, find_content
from shardctl.drivers.ansible.runner import require_ansible, run_ansible
from shardctl.drivers.ansible.variables import extra_vars
from shardctl.drivers.declaration import TIMEOUT, requeue_asked_by, resync_of, selector_of, turns_of
from shardctl.drivers.environment import Expander
from shardctl.drivers.periods import parse_period
from shardctl.drivers.watches import AnsibleEntry, located
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import Json

if TYPE_CHECKING:
    from shardctl import Context

_PERIOD = "ansible.sdk.operatorframework.io/reconcile-period"


class AnsibleDriver:
    def __init__(self, entry: AnsibleEntry, folder: Path) -> None:
        self._entry = entry
        self._folder = folder
        self._turns = turns_of(entry)
        paths, values = Expander(), Expander()
        content = find_content(paths.expand(entry.role), paths.expand(entry.playbook), folder)
        if content is None:
            raise BadInput("its role or playbook is empty once the environment is put in. Set that variable.")
        self._content = self._last_content = content
        self._vars = self._last_vars = values.expand(entry.vars)
        if finalizer := entry.finalizer:
            with located("finalizer"):
                own = find_content(paths.expand(finalizer.role), paths.expand(finalizer.playbook), folder)
                if not own and not finalizer.vars:
                    raise BadInput("it would only run the same thing again. Give it a role, a playbook or vars.")
            self._last_content, self._last_vars = own or content, self._vars | values.expand(finalizer.vars)
        self._secrets = values.inserted

    def declare(self, operator: Operator) -> None:
        entry = self._entry
        resource = operator.resource(
            entry.api_version,
            entry.kind,
            selector=selector_of(entry),
            owns_any=True,
            watch_if=self._is_watched,
            resync=resync_of(entry, "10h"),
            timeout=TIMEOUT,
            previous_finalizers=[entry.finalizer.name] if entry.finalizer else [],
        )
        resource.reconcile(self._reconcile)
        if entry.finalizer:
            resource.finalize(self._finalize)

    def preflight(self) -> None:
        with located("role" if self._entry.role else "playbook"):
            require_ansible()

    def _is_watched(self, api_version: str, kind: str, namespaced: bool) -> bool:
        entry = self._entry
        barred = any((each.api_version, each.kind) == (api_version, kind) for each in entry.blacklist)
        return entry.watch_dependent_resources and (namespaced or entry.watch_cluster_scoped_resources) and not barred

    async def _reconcile(self, obj: Json, ctx: "Context") -> Requeue | None:
        return await self._run(obj, ctx, self._content, self._vars) or requeue_asked_by(obj, _PERIOD)

    async def _finalize(self, obj: Json, ctx: "Context") -> Requeue | None:
        return await self._run(obj, ctx, self._last_content, self._last_vars)

    async def _run(self, obj: Json, ctx: "Context", content: Playbook | Role, own: Json) -> Requeue | None:
        variables, left_out = extra_vars(obj, own, snake=self._entry.snake_case_parameters)
        if left_out:
            message = f"Ansible reserves {', '.join(left_out):.500}, so that is not passed on. Rename the spec's field."
            await ctx.event("ReservedVariable", message, warning=True)
        async with self._turns:
            if self._entry.manage_status:
                await ctx.set_condition("Running", True, "Running", "Running reconciliation")
            async with ctx.proxy(secrets=self._secrets) as proxy:
                report = await run_ansible(content, variables, self._folder, proxy)
        for name, outcome in report.tasks:
            (ctx.log.info if outcome == "changed" else ctx.log.debug)("task", task=name, outcome=outcome)
        if self._entry.manage_status:
            await _set_conditions(ctx, report.failure)
        if report.failure:
            raise ShardctlError(report.failure)
        return Requeue(parse_period(report.requeue_after)) if report.requeue_after else None


async def _set_conditions(ctx: "Context", failure: str | None) -> None:
    """The one that turns true comes last, so that whoever waits for it finds the others settled."""
    if failure:
        await ctx.set_condition("Running", False, "Failed")
        await ctx.set_condition("Successful", False, "Failed")
        await ctx.set_condition("Failure", True, "Failed", failure)
    else:
        await ctx.set_condition("Running", True, "Successful", "Awaiting next reconciliation")
        await ctx.set_condition("Failure", False, "Successful")
        await ctx.set_condition("Successful", True, "Successful", "Last reconciliation succeeded")
