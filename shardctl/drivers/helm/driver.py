"""Keep one release for each object, with its spec as the values."""

import contextlib
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from shardctl import NotOurs, Operator, PermanentError, Requeue
from shardctl.drivers.declaration import TIMEOUT, requeue_asked_by, resync_of, selector_of, turns_of
from shardctl.drivers.helm.chart import Chart
from shardctl.drivers.helm.command import Helm, Release
from shardctl.drivers.helm.history import Move, Revision, last_good, next_move, same_release
from shardctl.drivers.helm.manifest import drifted, objects_in
from shardctl.drivers.helm.overrides import read_overrides
from shardctl.drivers.watches import HelmEntry, located
from shardctl.model.conditions import find_condition
from shardctl.model.errors import LeaseLost, ShardctlError
from shardctl.model.objects import Json, digest

if TYPE_CHECKING:
    from shardctl import Context

_SECRET = ("v1", "Secret")
_SDK_FINALIZERS = ("helm.sdk.operatorframework.io/uninstall-release", "uninstall-helm-release")
_PERIOD = "helm.sdk.operatorframework.io/reconcile-period"
_MAX_NAME = 53


class HelmDriver:
    def __init__(self, entry: HelmEntry, folder: Path) -> None:
        self._entry = entry
        self._turns = turns_of(entry)
        with located("chart"):
            self._chart = Chart.read(folder / entry.chart)
        overrides = read_overrides(entry.override_values)
        self._overrides, self._secrets = overrides.flags, overrides.secrets

    def declare(self, operator: Operator) -> None:
        entry = self._entry
        resource = operator.resource(
            entry.api_version,
            entry.kind,
            selector=selector_of(entry),
            owns=dict.fromkeys([_SECRET, *self._chart.kinds]),
            owns_any=True,
            watch_if=lambda api_version, kind, _: entry.watch_dependent_resources or (api_version, kind) == _SECRET,
            resync=resync_of(entry, "1m"),
            timeout=TIMEOUT,
            previous_finalizers=_SDK_FINALIZERS,
        )
        resource.reconcile(self._reconcile)
        resource.finalize(self._finalize)

    def preflight(self) -> None:
        _ = self._helm

    @cached_property
    def _helm(self) -> Helm:
        return Helm.find()

    async def _reconcile(self, obj: Json, ctx: "Context") -> Requeue | None:
        await ctx.set_condition("Initialized", True, "Initialized")
        release = self._release(obj, ctx)
        async with _reported(ctx, "ReleaseFailed", "InstallError"):
            if len(release.name) > _MAX_NAME:
                raise PermanentError(
                    f"A release's name stops at {_MAX_NAME} characters. Give the object a shorter one."
                )
            history = await self._take_over(release)
        deployed = await self._deploy(release, history)
        await _clear(obj, ctx, "ReleaseFailed")
        async with _reported(ctx, "Irreconcilable", "ReconcileError"):
            for wanted in objects_in(deployed.release.get("manifest", ""), release.name, release.namespace):
                if drifted(wanted, await ctx.ensure(wanted, adopt=True)):
                    await ctx.apply(wanted)
            requeue = requeue_asked_by(obj, _PERIOD)
        await _clear(obj, ctx, "Irreconcilable")
        # The Operator SDK leaves the rendered manifest there, Secrets and all.
        await ctx.set_status({"deployedRelease": {"name": release.name, "manifest": None}})
        await ctx.set_condition("Deployed", True, "InstallSuccessful" if deployed.number == 1 else "UpgradeSuccessful")
        return requeue

    async def _finalize(self, obj: Json, ctx: "Context") -> None:
        release = self._release(obj, ctx)
        async with _reported(ctx, "ReleaseFailed", "UninstallError"):
            with contextlib.suppress(NotOurs):  # the release of that name was never this object's
                if len(release.name) <= _MAX_NAME and await self._take_over(release):
                    async with self._turns:
                        await release.uninstall()
        await _clear(obj, ctx, "ReleaseFailed")
        await ctx.set_status({"deployedRelease": None})
        await ctx.set_condition("Deployed", False, "UninstallSuccessful")

    def _release(self, obj: Json, ctx: "Context") -> Release:
        name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace") or ctx.home
        values = obj.get("spec") or {}
        return Release(self._helm, ctx, name, namespace, self._chart, values, self._overrides, self._secrets)

    async def _take_over(self, release: Release) -> list[Revision]:
        """The release's history, once all of it is stamped as this object's."""
        history = await _history(release)
        if history and (chart := history[-1].release["chart"]["metadata"]["name"]) != self._chart.name:
            raise NotOurs(
                f"The release {release.name} exists, and is of the chart {chart}. Give the object another name."
            )
        for revision in history:
            await release.ctx.ensure(revision.secret, adopt=True)
        return history

    async def _deploy(self, release: Release, history: list[Revision]) -> Revision:
        """The revision that has the object's values, which is made if need be."""
        ctx, inputs = release.ctx, digest(self._chart.digest, release.values, self._overrides)
        move = next_move(history, inputs)
        if move is Move.STAY:
            return history[-1]
        async with (
            self._turns,
            _reported(ctx, "ReleaseFailed", "InstallError" if move is Move.INSTALL else "UpgradeError"),
        ):
            # Only the owner runs Helm, so nothing is pending any more, whatever the record says.
            if move is not Move.INSTALL and history[-1].status.startswith("pending"):
                await ctx.patch(*_SECRET, history[-1].name, history[-1].as_failed(), release.namespace)
            match move, last_good(history):
                case Move.INSTALL, _:
                    for revision in history:
                        await ctx.delete(*_SECRET, revision.name, release.namespace)
                    await release.install()
                case Move.ROLL_BACK, Revision() as good:
                    await release.roll_back(good.number)
                case Move.COMPARE, Revision() as good if same_release(good.release, await release.dry_run()):
                    pass
                case _:
                    await release.upgrade()
            deployed = last_good(await _history(release))
            if deployed is None:
                raise ShardctlError(f"The Secrets of the release {release.name} have gone. Find who deletes them.")
            await ctx.patch(*_SECRET, deployed.name, deployed.made_from(inputs), release.namespace)
        ctx.log.info("release deployed", release=release.name, revision=deployed.number)
        return deployed


async def _history(release: Release) -> list[Revision]:
    secrets = await release.ctx.list(*_SECRET, release.namespace, {"owner": "helm", "name": release.name})
    return sorted(map(Revision, secrets), key=lambda revision: revision.number)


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
