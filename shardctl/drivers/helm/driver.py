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
from shardctl.drivers.helm.history import SECRET, UNINSTALLED, Move, Revision, last_good, next_move, same_release
from shardctl.drivers.helm.leftovers import remove_leftovers
from shardctl.drivers.helm.overrides import Overrides, check_overrides, read_overrides
from shardctl.drivers.helm.retired import make_resolvable, names_retired
from shardctl.drivers.helm.uninstall import uninstall
from shardctl.drivers.options import TIMEOUT, requeue_asked_by, resync_of, selector_of, turns_of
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
_UNINSTALL_POLL = 5.0  # seconds. The deletion of a child that is watched wakes its parent sooner


class HelmDriver:
    def __init__(self, entry: HelmEntry, folder: Path) -> None:
        self._entry = entry
        self._turns = turns_of(entry)
        with located("chart"):
            self._chart = Chart.read(folder / entry.chart)
        check_overrides(entry.override_values)
        self._mender = DriftCorrector()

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
        async with _reported(ctx, "ReleaseFailed", "InstallError"):
            if len(release.name) > _MAX_NAME:
                raise PermanentError(
                    f"A release's name stops at {_MAX_NAME} characters. Give the object a shorter one."
                )
            history = await self._take_over(release)
        deployed = await self._deploy(obj, release, history)
        await _clear(obj, ctx, "ReleaseFailed")
        try:
            async with _reported(ctx, "Irreconcilable", "ReconcileError"):
                pause = await self._mender.mend(ctx, obj, release.objects_of(deployed), release.secrets)
                period = requeue_asked_by(obj, f"{_ANNOTATIONS}/reconcile-period")
        except ShardctlError:
            await _report_deployed(release, deployed)
            raise
        await _clear(obj, ctx, "Irreconcilable")
        await _report_deployed(release, deployed)
        return Requeue(min(pause, period.after if period else pause)) if pause else period

    async def _finalize(self, obj: Json, ctx: "Context") -> Requeue | None:
        release, left = self._release(obj, ctx), []
        if ctx.propagation_policy in ("Orphan", "Unknown"):
            await _leave_installed(release)
            return None
        async with _reported(ctx, "ReleaseFailed", "UninstallError"):
            with contextlib.suppress(NotOurs):  # the release of that name was never this object's
                if len(release.name) <= _MAX_NAME and (history := await self._take_over(release)):
                    async with self._turns:
                        wait = _asks_for(obj, ctx, "uninstall-wait")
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
        """The release's history, once all of it is stamped as this object's."""
        history = await release.history()
        if history and (chart := history[-1].release["chart"]["metadata"]["name"]) != self._chart.name:
            raise NotOurs(
                f"The release {release.name} exists, and is of the chart {chart}. If this chart was renamed, put that "
                "name back in its Chart.yaml. If not, create an object of another name."
            )
        for revision in history:
            await release.ctx.ensure(revision.secret, adopt=True)
        return history

    async def _deploy(self, obj: Json, release: Release, history: list[Revision]) -> Revision:
        """The revision that has the object's values, which is made if need be."""
        ctx, inputs = release.ctx, digest(self._chart.digest, obj.get("spec") or {}, self._overrides.fingerprint)
        move, uid = next_move(history, inputs), obj["metadata"]["uid"]
        if move is Move.STAY:
            async with _reported(ctx, "Irreconcilable", "ReconcileError"):
                await remove_leftovers(release, history, uid)
            return history[-1]
        async with (
            self._turns,
            _reported(ctx, "ReleaseFailed", "InstallError" if move is Move.INSTALL else "UpgradeError"),
        ):
            history = await _prepare(release, history, uid)
            if good := last_good(history):  # Helm starts from one of these two
                for revision in {each.name: each for each in (good, history[-1])}.values():
                    await make_resolvable(ctx, revision)
            match move, good:
                case Move.INSTALL, _:
                    await release.install()
                case Move.ROLL_BACK, Revision() if not await names_retired(ctx, good):
                    await _roll_back(release, good, history[-1], force=_asks_for(obj, ctx, "rollback-force"))
                case Move.COMPARE, Revision() if same_release(good.release, await release.dry_run()):
                    pass
                case _:
                    await release.upgrade(force=_asks_for(obj, ctx, "upgrade-force"))
            history = await release.history()
            deployed = last_good(history)
            if deployed is None:
                raise ShardctlError(f"The Secrets of the release {release.name} have gone. Find who deletes them.")
            await remove_leftovers(release, history, uid)
            await ctx.patch(*SECRET, deployed.name, deployed.made_from(inputs), release.namespace)
        ctx.log.info("release deployed", release=release.name, revision=deployed.number)
        return deployed


async def _prepare(release: Release, history: list[Revision], parent_uid: str) -> list[Revision]:
    """Bring the history into a state from which Helm can go on, and return it."""
    if not history:
        return history
    ctx, last = release.ctx, history[-1]
    if last.status in UNINSTALLED:
        for revision in history:
            await ctx.delete(*SECRET, revision.name, release.namespace)
        return []
    # Only the owner runs Helm, so nothing is pending any more, whatever the record says.
    if last.status.startswith("pending"):
        history = [*history[:-1], Revision(await ctx.patch(*SECRET, last.name, last.as_failed(), release.namespace))]
    await remove_leftovers(release, history, parent_uid)
    return history


async def _roll_back(release: Release, good: Revision, failed: Revision, *, force: bool) -> None:
    try:
        await release.roll_back(good.number, force=force)
    except ShardctlError as error:
        if not force or isinstance(error, LeaseLost):
            raise
        # Some objects can be patched but never replaced, such as a Job. Helm takes back what the last revision added,
        # so that must be the failed upgrade again.
        release.ctx.log.warning("forced rollback failed, patching instead", error=str(error))
        for revision in await release.history():
            if revision.number > failed.number:
                await release.ctx.delete(*SECRET, revision.name, release.namespace)
        await release.roll_back(good.number, force=False)


def _asks_for(obj: Json, ctx: "Context", name: str) -> bool:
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
    # The Operator SDK leaves the rendered manifest there, Secrets and all.
    await release.ctx.set_status({"deployedRelease": {"name": release.name, "manifest": None}})
    reason = "InstallSuccessful" if deployed.is_install else "UpgradeSuccessful"
    await release.ctx.set_condition("Deployed", True, reason)


@contextlib.asynccontextmanager
async def _reported(ctx: "Context", condition: str, reason: str) -> AsyncIterator[None]:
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
