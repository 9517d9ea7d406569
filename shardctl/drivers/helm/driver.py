"""Keep one release for each object, with its spec as the values."""

import contextlib
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shardctl import NotOurs, Operator, PermanentError, Requeue
from shardctl.drivers.helm.chart import Chart
from shardctl.drivers.helm.command import Helm, Release
from shardctl.drivers.helm.drift_correction import DriftCorrector
from shardctl.drivers.helm.history import (
    SECRET,
    UNINSTALLED,
    Action,
    Revision,
    last_successful,
    next_action,
    same_release,
)
from shardctl.drivers.helm.leftovers import remove_leftovers
from shardctl.drivers.helm.overrides import Overrides, check_overrides, read_overrides
from shardctl.drivers.helm.retired import replace_retired_versions, uses_retired_version
from shardctl.drivers.helm.uninstall import uninstall
from shardctl.drivers.options import TIMEOUT, requeue_asked_by, resync_of, run_limit_of, selector_of
from shardctl.drivers.watches import HelmEntry, located
from shardctl.model.conditions import find_condition
from shardctl.model.errors import LeaseLost, ShardctlError
from shardctl.model.objects import Json, digest

if TYPE_CHECKING:
    from shardctl import Context

_SDK_FINALIZERS = ("helm.sdk.operatorframework.io/uninstall-release", "uninstall-helm-release")
_ANNOTATIONS = "helm.sdk.operatorframework.io"
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_MAX_NAME = 53
_UNINSTALL_POLL = 5.0  # seconds. The deletion of a watched child triggers a reconcile sooner


class HelmDriver:
    def __init__(self, entry: HelmEntry, folder: Path) -> None:
        self._entry = entry
        self._run_limit = run_limit_of(entry)
        with located("chart"):
            self._chart = Chart.read(folder / entry.chart)
        check_overrides(entry.override_values)
        self._drift_corrector = DriftCorrector()

    def declare(self, operator: Operator) -> None:
        entry = self._entry
        resource = operator.resource(
            entry.api_version,
            entry.kind,
            selector=selector_of(entry),
            owns=dict.fromkeys([SECRET, *self._chart.kinds]),
            owns_any=True,
            watch_if=lambda api_version, kind, _: entry.watch_dependent_resources or (api_version, kind) == SECRET,
            resync=resync_of(entry, "1m"),
            timeout=TIMEOUT,
            previous_finalizers=_SDK_FINALIZERS,
        )
        resource.reconcile(self._reconcile)
        resource.finalize(self._finalize)

    def preflight(self) -> None:
        _ = self._overrides

    @cached_property
    def _helm(self) -> Helm:
        return Helm.find()

    @cached_property
    def _overrides(self) -> Overrides:
        return read_overrides(self._entry.override_values, self._helm)

    async def _reconcile(self, obj: Json, ctx: "Context") -> Requeue | None:
        await ctx.set_condition("Initialized", True, "Initialized")
        release = self._release(obj, ctx)
        async with _errors_in_condition(ctx, "ReleaseFailed", "InstallError"):
            if len(release.name) > _MAX_NAME:
                raise PermanentError(
                    f"A release's name can have at most {_MAX_NAME} characters. Give the object a shorter name."
                )
            history = await self._take_over(release)
        deployed = await self._deploy(obj, release, history)
        await _clear(obj, ctx, "ReleaseFailed")
        try:
            async with _errors_in_condition(ctx, "Irreconcilable", "ReconcileError"):
                delay = await self._drift_corrector.correct(ctx, obj, release.objects_of(deployed), release.secrets)
                period = requeue_asked_by(obj, f"{_ANNOTATIONS}/reconcile-period")
        except ShardctlError:
            await _report_deployed(release, deployed)
            raise
        await _clear(obj, ctx, "Irreconcilable")
        await _report_deployed(release, deployed)
        return Requeue(min(delay, period.after if period else delay)) if delay else period

    async def _finalize(self, obj: Json, ctx: "Context") -> Requeue | None:
        release, left = self._release(obj, ctx), []
        if ctx.propagation_policy in ("Orphan", "Unknown"):
            await _leave_installed(release)
            return None
        async with _errors_in_condition(ctx, "ReleaseFailed", "UninstallError"):
            with contextlib.suppress(NotOurs):  # a release that belongs to something else stays installed
                if len(release.name) <= _MAX_NAME and (history := await self._take_over(release)):
                    async with self._run_limit.hold(obj["metadata"].get("namespace", "")):
                        wait = _boolean_annotation(obj, ctx, "uninstall-wait")
                        left = await uninstall(release, history[-1], obj["metadata"]["uid"], wait=wait)
        await _clear(obj, ctx, "ReleaseFailed")
        if left:
            waiting = f"Waiting until all resources are deleted. {len(left)} left, such as {left[0]}."
            await ctx.set_condition("Deployed", False, "UninstallSuccessful", waiting)
            return Requeue(_UNINSTALL_POLL)
        await ctx.set_status({"deployedRelease": None})
        await ctx.set_condition("Deployed", False, "UninstallSuccessful")
        return None

    def _release(self, obj: Json, ctx: "Context") -> Release:
        name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace") or ctx.home
        spec = obj.get("spec")
        values = self._overrides.over(spec if isinstance(spec, dict) else {})
        return Release(self._helm, ctx, name, namespace, self._chart, values, self._overrides.secrets)

    async def _take_over(self, release: Release) -> list[Revision]:
        """Adopt the release's Secrets as children of this object, and return the release's history."""
        history = await release.history()
        if history and (chart := history[-1].release["chart"]["metadata"]["name"]) != self._chart.name:
            raise NotOurs(
                f"The release {release.name} exists, but its chart is {chart}. If this chart was renamed, put that "
                "name back in its Chart.yaml. If not, create the object under another name."
            )
        for revision in history:
            await release.ctx.ensure(revision.secret, adopt=True)
        return history

    async def _deploy(self, obj: Json, release: Release, history: list[Revision]) -> Revision:
        """Install, upgrade or roll back as needed, and return the revision that has the object's values."""
        ctx, inputs = release.ctx, digest(self._chart.digest, obj.get("spec") or {}, self._overrides.fingerprint)
        action, uid = next_action(history, inputs), obj["metadata"]["uid"]
        if action is Action.NOTHING:
            async with _errors_in_condition(ctx, "Irreconcilable", "ReconcileError"):
                await remove_leftovers(release, history, uid)
            return history[-1]
        async with (
            self._run_limit.hold(obj["metadata"].get("namespace", "")),
            _errors_in_condition(ctx, "ReleaseFailed", "InstallError" if action is Action.INSTALL else "UpgradeError"),
        ):
            history = await _prepare(release, history, uid)
            if good := last_successful(history):  # Helm reads the stored manifest of one of these two revisions
                for revision in {each.name: each for each in (good, history[-1])}.values():
                    await replace_retired_versions(ctx, revision)
            match action, good:
                case Action.INSTALL, _:
                    await release.install()
                case Action.ROLL_BACK, Revision() if not await uses_retired_version(ctx, good):
                    await _roll_back(release, good, history[-1], force=_boolean_annotation(obj, ctx, "rollback-force"))
                case Action.COMPARE, Revision() if same_release(good.release, await release.dry_run()):
                    pass
                case _:
                    await release.upgrade(force=_boolean_annotation(obj, ctx, "upgrade-force"))
            history = await release.history()
            deployed = last_successful(history)
            if deployed is None:
                raise ShardctlError(f"The Secrets of the release {release.name} were deleted. Find what deletes them.")
            await remove_leftovers(release, history, uid)
            await ctx.patch(*SECRET, deployed.name, deployed.inputs_patch(inputs), release.namespace)
        ctx.log.info("release deployed", release=release.name, revision=deployed.number)
        return deployed


async def _prepare(release: Release, history: list[Revision], parent_uid: str) -> list[Revision]:
    """Clean up after an uninstall or an interrupted operation, so that Helm can run. Returns the new history."""
    if not history:
        return history
    ctx, last = release.ctx, history[-1]
    if last.status in UNINSTALLED:
        for revision in history:
            await ctx.delete(*SECRET, revision.name, release.namespace)
        return []
    # Only the instance that holds the object runs Helm for it, so a pending revision is from an interrupted run.
    if last.status.startswith("pending"):
        history = [
            *history[:-1],
            Revision(await ctx.patch(*SECRET, last.name, last.failure_patch(), release.namespace)),
        ]
    await remove_leftovers(release, history, parent_uid)
    return history


async def _roll_back(release: Release, good: Revision, failed: Revision, *, force: bool) -> None:
    try:
        await release.roll_back(good.number, force=force)
    except ShardctlError as error:
        if not force or isinstance(error, LeaseLost):
            raise
        # Some objects, such as a Job, can be patched but never replaced. A rollback removes what the newest revision
        # added, so delete the failed rollback's revision to make the failed upgrade the newest again.
        release.ctx.log.warning("forced rollback failed, patching instead", error=str(error))
        for revision in await release.history():
            if revision.number > failed.number:
                await release.ctx.delete(*SECRET, revision.name, release.namespace)
        await release.roll_back(good.number, force=False)


def _boolean_annotation(obj: Json, ctx: "Context", name: str) -> bool:
    """The value of one of the Operator SDK's boolean annotations."""
    annotation = f"{_ANNOTATIONS}/{name}"
    text = obj["metadata"].get("annotations", {}).get(annotation, "").strip().lower()
    if text and text not in _BOOLEANS:
        ctx.log.warning("annotation ignored", annotation=annotation, remedy="Set it to true or false.")
    return _BOOLEANS.get(text, False)


async def _leave_installed(release: Release) -> None:
    ctx = release.ctx
    if ctx.propagation_policy == "Orphan":
        ctx.log.info("release orphaned", release=release.name)
    elif len(release.name) <= _MAX_NAME and await release.history():
        message = (
            f"The release {release.name} is kept: no instance saw this object being deleted, and nothing shows that "
            f"the release was to go with it. To see what it holds: "
            f"helm get manifest -n {release.namespace} {release.name}"
        )
        ctx.log.warning(message, reason="ReleaseKept")
        await ctx.event("ReleaseKept", message, warning=True)


async def _report_deployed(release: Release, deployed: Revision) -> None:
    # Clear the manifest that the Operator SDK stores in the status, because it includes Secrets.
    await release.ctx.set_status({"deployedRelease": {"name": release.name, "manifest": None}})
    reason = "InstallSuccessful" if deployed.is_install else "UpgradeSuccessful"
    await release.ctx.set_condition("Deployed", True, reason)


@contextlib.asynccontextmanager
async def _errors_in_condition(ctx: "Context", condition: str, reason: str) -> AsyncIterator[None]:
    try:
        yield
    except LeaseLost:
        raise
    except (ShardctlError, PermanentError) as error:
        await ctx.set_condition(condition, True, reason, str(error))
        raise


async def _clear(obj: Json, ctx: "Context", condition: str) -> None:
    if find_condition(obj, condition):
        await ctx.set_condition(condition, False, "Resolved")
