"""Correct drift: create a release's missing objects again, and patch those that differ from its manifest."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, MutableMapping
from typing import TYPE_CHECKING, NamedTuple

from cachetools import FIFOCache, TLRUCache

from shardctl import ApiError
from shardctl.drivers.helm.drift import DriftPatch, drift_patch, value_at
from shardctl.drivers.helm.manifest import identity
from shardctl.drivers.helm.overrides import withheld
from shardctl.drivers.helm.retired import ServedVersions
from shardctl.drivers.helm.values import format_path
from shardctl.model.errors import LeaseLost, ShardctlError, UnknownKind
from shardctl.model.objects import Json, digest

if TYPE_CHECKING:
    from shardctl import Context

_RETRY_AFTER_CONFLICT = 0.2  # seconds. The other write may have been to the status, which triggers no reconcile
_MAX_NO_OP_PATCHES = 20_000  # about 2 MB
_FIELDS_SHOWN = 5

_REPEATS_BEFORE_BACKOFF = 3  # a person may well make the same edit this often
_FIRST_DELAY, _LONGEST_DELAY = 10.0, 600.0
_RESET_AFTER = 60.0  # the backoff ends if the drift has not returned this long after the delay is over


class _Streak(NamedTuple):
    corrections: int
    next_allowed: float


class DriftBackoff:
    """Delays a correction that someone keeps undoing, so that two controllers do not write in a loop."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._streaks: MutableMapping[Hashable, _Streak] = TLRUCache(
            math.inf, lambda _drift, streak, _now: streak.next_allowed + _RESET_AFTER, clock
        )

    def delay(self, drift: Hashable) -> float:
        """The seconds until this drift may be corrected."""
        streak = self._streaks.get(drift)
        return max(streak.next_allowed - self._clock(), 0) if streak else 0

    def record_correction(self, drift: Hashable) -> None:
        streak = self._streaks.get(drift)
        corrections = streak.corrections + 1 if streak else 1
        doublings = corrections - _REPEATS_BEFORE_BACKOFF
        delay = min(_FIRST_DELAY * 2 ** min(doublings, 10), _LONGEST_DELAY) if doublings >= 0 else 0
        self._streaks[drift] = _Streak(corrections, self._clock() + delay)


class DriftCorrector:
    def __init__(self) -> None:
        self._backoff = DriftBackoff()
        # Digests of the patches that a dry run has shown to change nothing.
        self._no_op_patches: FIFOCache[str, None] = FIFOCache(_MAX_NO_OP_PATCHES)

    async def correct(
        self, ctx: "Context", parent: Json, objects: Iterable[Json], secrets: Iterable[str]
    ) -> float | None:
        """Return the seconds until a retry is needed, if one is. An error for one object does not block the others."""
        delays, errors, versions = [], [], ServedVersions(ctx)
        for wanted in objects:
            try:
                served = await versions.of(wanted)
                if served is None:
                    raise UnknownKind(
                        f"{_name(wanted)} cannot exist: the cluster no longer has its kind. Install its CRD."
                    )
                # An object written for a retired API version is validated strictly, so that no field is silently lost.
                delays.append(
                    await self._correct_object(ctx, parent["metadata"]["uid"], served, strict=served != wanted)
                )
            except LeaseLost:
                raise
            except ShardctlError as error:
                error.args = (withheld(str(error), secrets),)  # the API server quotes the values that it rejects
                errors.append(error)
        if errors:
            raise errors[0]
        return min(filter(None, delays), default=None)

    async def _correct_object(self, ctx: "Context", parent_uid: str, wanted: Json, *, strict: bool) -> float:
        if await ctx.get(*identity(wanted)) is None:
            return await self._create(ctx, parent_uid, wanted, strict=strict)
        live = await _ensure(ctx, wanted, strict=strict)
        if live["metadata"].get("deletionTimestamp"):
            return 0
        try:
            return await self._repair(ctx, wanted, live, strict=strict)
        except ApiError as error:
            if error.outdated:
                return _RETRY_AFTER_CONFLICT
            raise

    async def _create(self, ctx: "Context", parent_uid: str, wanted: Json, *, strict: bool) -> float:
        drift = parent_uid, identity(wanted)
        if delay := self._backoff.delay(drift):
            await _warn(ctx, f"{_name(wanted)} is deleted again and again")
            return delay
        await _ensure(ctx, wanted, strict=strict)
        self._backoff.record_correction(drift)
        ctx.log.info("drift corrected", child=_name(wanted), fields="all")
        return 0

    async def _repair(self, ctx: "Context", wanted: Json, live: Json, *, strict: bool) -> float:
        repair = await self._needed_repair(ctx, wanted, live)
        if repair is None:
            return 0
        drift = live["metadata"]["uid"], repair.fields
        fields = ", ".join(map(format_path, repair.fields[:_FIELDS_SHOWN]))
        if delay := self._backoff.delay(drift):
            await _warn(ctx, f"{_name(wanted)} is changed again and again, at {fields}")
            return delay
        await _patch(ctx, wanted, live, repair, dry_run=False)
        self._backoff.record_correction(drift)
        ctx.log.info("drift corrected", child=_name(wanted), fields=fields)
        # If the patch restored `resource-policy: keep`, this removes our ownerReference.
        await _ensure(ctx, wanted, strict=strict)
        return 0

    async def _needed_repair(self, ctx: "Context", wanted: Json, live: Json) -> DriftPatch | None:
        repair = drift_patch(wanted, live)
        if not repair.patch:
            return None
        dry_run_key = digest(live["metadata"]["uid"], repair.patch, [value_at(field, live) for field in repair.fields])
        if dry_run_key in self._no_op_patches:
            return None
        try:
            result = await _patch(ctx, wanted, live, repair, dry_run=True)
        except ApiError as error:
            stricter = drift_patch(wanted, live, [cause.field for cause in error.causes])
            if stricter == repair:
                raise
            repair, result = stricter, await _patch(ctx, wanted, live, stricter, dry_run=True)
        if changed := tuple(field for field in repair.fields if value_at(field, result) != value_at(field, live)):
            return DriftPatch(repair.patch, changed)
        self._no_op_patches[dry_run_key] = None
        return None


async def _ensure(ctx: "Context", wanted: Json, *, strict: bool) -> Json:
    """Any call may create the object, as it can be deleted just after it was read."""
    return await ctx.ensure(wanted, adopt=True, strict=strict)


async def _patch(ctx: "Context", wanted: Json, live: Json, repair: DriftPatch, *, dry_run: bool) -> Json:
    """A merge patch replaces whole lists, so it is valid only for the resourceVersion that it was computed from."""
    api_version, kind, name, namespace = identity(wanted)
    metadata = repair.patch.get("metadata", {}) | {"resourceVersion": live["metadata"]["resourceVersion"]}
    return await ctx.patch(api_version, kind, name, repair.patch | {"metadata": metadata}, namespace, dry_run=dry_run)


async def _warn(ctx: "Context", what: str) -> None:
    message = f"{what}, so it is restored less and less often. Find the other writer, and stop it."
    ctx.log.warning("drift contested", detail=message)
    await ctx.event("DriftContested", message, warning=True)


def _name(obj: Json) -> str:
    return f"{obj['kind']} {obj['metadata']['name']}"
