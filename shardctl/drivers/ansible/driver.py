"""Run a playbook or a role for each object, with its spec as the extra vars."""

from pathlib import Path
from typing import TYPE_CHECKING

from shardctl import Operator, Requeue
from shardctl.drivers.ansible.content import Playbook, Role, find_content
from shardctl.drivers.ansible.metrics import receive_metrics
from shardctl.drivers.ansible.runner import Run, require_ansible
from shardctl.drivers.ansible.settings import (
    VERBOSITY,
    given_inventories,
    jinja_extensions,
    parse_verbosity,
    verbosity_of,
)
from shardctl.drivers.ansible.variables import extra_vars
from shardctl.drivers.options import TIMEOUT, parse_period, requeue_asked_by, resync_of, run_limit_of, selector_of
from shardctl.drivers.watches import AnsibleEntry, located
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import Json

if TYPE_CHECKING:
    from shardctl import Context

_PERIOD = "ansible.sdk.operatorframework.io/reconcile-period"


class AnsibleDriver:
    def __init__(self, entry: AnsibleEntry, folder: Path, secrets: set[str], *, adopt: bool) -> None:
        self._entry = entry
        self._folder = folder
        self._secrets = secrets
        self._adopt = adopt
        self._run_limit = run_limit_of(entry)
        content = find_content(entry.role, entry.playbook, folder)
        assert content is not None
        self._content = self._finalizer_content = content
        self._vars = self._finalizer_vars = entry.vars
        if finalizer := entry.finalizer:
            with located("finalizer"):
                finalizer_content = find_content(finalizer.role, finalizer.playbook, folder)
                if not finalizer_content and not finalizer.vars:
                    raise BadInput("it would only run the same thing again. Give it a role, a playbook or vars.")
            self._finalizer_content, self._finalizer_vars = finalizer_content or content, entry.vars | finalizer.vars

    def declare(self, operator: Operator) -> None:
        entry = self._entry
        resource = operator.resource(
            entry.api_version,
            entry.kind,
            selector=selector_of(entry),
            owns_any=True,
            sdk_ownership=not entry.delete_all_children,
            watch_if=self._is_watched,
            resync=resync_of(entry, "10h"),
            timeout=TIMEOUT,
            previous_finalizers=[entry.finalizer.name] if entry.finalizer else [],
        )
        resource.reconcile(self._reconcile)
        if entry.finalizer:
            resource.finalize(self._finalize)
        if not operator.lifespan_hook:
            operator.lifespan(receive_metrics)

    def preflight(self) -> None:
        with located("role" if self._entry.role else "playbook"):
            require_ansible()
        given_inventories()
        jinja_extensions(self._folder)

    def _is_watched(self, api_version: str, kind: str, namespaced: bool) -> bool:
        entry = self._entry
        blacklisted = any((each.api_version, each.kind) == (api_version, kind) for each in entry.blacklist)
        return (
            entry.watch_dependent_resources and (namespaced or entry.watch_cluster_scoped_resources) and not blacklisted
        )

    async def _reconcile(self, obj: Json, ctx: "Context") -> Requeue | None:
        return await self._run(obj, ctx, self._content, self._vars) or requeue_asked_by(obj, _PERIOD)

    async def _finalize(self, obj: Json, ctx: "Context") -> Requeue | None:
        return await self._run(obj, ctx, self._finalizer_content, self._finalizer_vars)

    async def _run(self, obj: Json, ctx: "Context", content: Playbook | Role, entry_vars: Json) -> Requeue | None:
        variables = extra_vars(
            obj, entry_vars, snake=self._entry.snake_case_parameters, propagation_policy=ctx.propagation_policy
        )
        if left_out := ", ".join(variables.left_out):
            message = f"Ansible reserves {left_out:.500}, so the run does not get it. Read it from the _spec variable."
            await ctx.event("ReservedVariable", message, warning=True)
        verbosity = await self._verbosity(obj, ctx)
        async with self._run_limit.hold(obj["metadata"].get("namespace", "")):
            if self._entry.manage_status:
                await ctx.set_condition("Running", True, "Running", "Running reconciliation")
            await ctx.state.listen()
            async with ctx.proxy(secrets=self._secrets, adopt=self._adopt) as proxy:
                result = await Run(content, variables, self._folder, verbosity, proxy, ctx.log).execute()
        if self._entry.manage_status:
            await _set_conditions(ctx, result.failure)
        if result.failure:
            raise ShardctlError(result.failure)
        return Requeue(parse_period(result.requeue_after)) if result.requeue_after else None

    async def _verbosity(self, obj: Json, ctx: "Context") -> int | None:
        text = obj["metadata"].get("annotations", {}).get(VERBOSITY)
        if (asked := parse_verbosity(text)) is not None:
            return asked
        if text is not None:
            message = f"The annotation {VERBOSITY} is {text!r:.100}, so it is ignored. Give a number from 0 to 7."
            await ctx.event("BadVerbosity", message, warning=True)
        return verbosity_of(self._entry)


async def _set_conditions(ctx: "Context", failure: str | None) -> None:
    """Successful or Failure becomes True last, so a client that waits for it finds the other conditions up to date."""
    if failure:
        await ctx.set_condition("Running", False, "Failed")
        await ctx.set_condition("Successful", False, "Failed")
        await ctx.set_condition("Failure", True, "Failed", failure)
    else:
        await ctx.set_condition("Running", True, "Successful", "Awaiting next reconciliation")
        await ctx.set_condition("Failure", False, "Successful")
        await ctx.set_condition("Successful", True, "Successful", "Last reconciliation succeeded")
