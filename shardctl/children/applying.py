"""`ctx.apply`, `ctx.ensure` and `ctx.create`: create a child, or update it to match its manifest."""

import contextlib
import random
from collections.abc import Callable

from shardctl.children.children import ATTEMPTS, Children, keeps_changing
from shardctl.children.convergence import Path, conflicting_paths, edited_items, refused_fields, with_paths_owned
from shardctl.children.label_copies import LabelCopies, has_labels
from shardctl.children.metadata import (
    KEEP_ANNOTATION,
    Cleanup,
    applied_by_key,
    cleanup_of,
    created_digest,
    is_kept,
    is_orphaned,
    metadata_patch,
    wanted_references,
)
from shardctl.children.parentage import ChildOwnership, Parent, Parentage, adoption_command
from shardctl.children.versions import may_be_retired, version_patch
from shardctl.model.errors import ApiError, NotOurs
from shardctl.model.managed_fields import still_applied
from shardctl.model.manifests import cleaned, outline_of, places_of_label
from shardctl.model.objects import Json, Kind, StoredObject, digest

CopiesIn = Callable[[Kind], LabelCopies]
# `generateName` is expanded here, the way the API server does it, because a cache must know the name of an object
# before the write is sent.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_PREFIX = 58
_RANDOM = random.SystemRandom()


class ApplyRequest:
    """Writes one manifest to the cluster as a child. With `once`, a child that already exists keeps its content."""

    def __init__(
        self, children: Children, kind: Kind, namespace: str, manifest: Json, copies: CopiesIn, *, once: bool
    ) -> None:
        self._children = children
        self._served = children.served
        self._keys = children.keys
        self._kind = kind
        self._once = once
        self._given = self._wanted = cleaned(kind, namespace, manifest, children.keys)
        self._outline = outline_of(kind, self._given)
        self._copies = copies(kind) if has_labels(self._given) else None
        self._digest = ""

    async def put(self, *, adopt: bool, strict: bool) -> StoredObject:
        """Create or update the child. Raises `NotOurs` if someone else's object has its name."""
        children, kind, key = self._children, self._kind, self._outline.key
        await children.watch_kind(kind)
        await self._warn_of_copied_claim()
        unlisted = self._served.primary.owns_any or children.caches[kind].listing(key[0])
        live = await children.find(kind, key) if unlisted else children.caches[kind].store.get(key)
        for attempt in range(ATTEMPTS):
            self._adjust_labels(live)
            if live is None:
                result = await self._create(strict=strict)
            elif self._may_take(live, parentage := children.classify(live), adopt=adopt):
                result = await self._update(live, parentage.ownership)
            elif attempt:  # the first attempt may have read a stale cache, so only a later one refuses
                self._served.conflicting_uid = live.meta.uid
                raise NotOurs(self._refusal(live, parentage))
            else:
                result = None
            if result:
                return result
            live = await children.client.get(kind, key)
        raise keeps_changing(self._outline)

    async def create(self) -> StoredObject | None:
        """Create a child that is never pruned. Return None if its name is taken."""
        await self._children.watch_kind(self._kind)
        await self._warn_of_copied_claim()
        self._adjust_labels(None)
        self._digest = created_digest(self._served.as_parent)
        return await self._create(strict=False)

    def _adjust_labels(self, live: StoredObject | None) -> None:
        if self._copies:
            self._wanted = self._copies.fitted(self._given, live.to_dict() if live else None)
        self._digest = digest(self._served.parent_label, None if self._once else self._wanted)

    def _may_take(self, live: StoredObject, parentage: Parentage, *, adopt: bool) -> bool:
        if parentage.ownership is not ChildOwnership.FREE:
            return parentage.ownership is not ChildOwnership.FOREIGN
        # An object with no owner may be our child, with its labels removed. It is if it has this manifest's digest, or
        # if our watch has just seen it lose the labels.
        known = live.meta.annotations.get(self._keys.applied) == self._digest or live.meta.uid in self._served.strays
        return adopt or known

    async def _create(self, *, strict: bool) -> StoredObject | None:
        children = self._children
        cleanup = cleanup_of(self._outline, self._served.as_parent)
        await children.ensure_finalizer(cleanup)
        await children.record_kinds(new_child=True)
        manifest = self._with_tracking_labels(
            self._with_references(self._served.as_parent, cleanup, has_one=False), self._outline
        )
        create = children.client.apply_new if strict else children.client.create_new
        return await children.write(self._kind, self._outline.key, create(self._kind, manifest, children.guard))

    async def _update(self, live: StoredObject, ownership: ChildOwnership) -> StoredObject | None:
        """Update an existing child. Return None if `live` was out of date."""
        children, parent = self._children, self._served.as_parent
        await children.record_kinds(new_child=ownership is not ChildOwnership.OURS)
        taken_back = is_orphaned(live, parent) and parent.is_owner_of(self._outline)
        orphaned = False if taken_back else None
        if self._once:
            if self._copies and (stale := self._copies.stale_tracking_labels(self._wanted, live, self._keys.prefix)):
                labels = dict.fromkeys(stale) | {self._keys.partition: parent.partition}
                if (untracked := await children.edit(live, {"labels": labels})) is None:
                    return None
                live = untracked
            # If a program behind the proxy created the child and its metadata is correct, it is not written only to add
            # the seal label.
            already_correct = self._keys.applied not in live.meta.annotations and not metadata_patch(
                live, parent, proven=True
            )
            return await children.fix_metadata(
                live, proven=ownership is ChildOwnership.OURS or already_correct, orphaned=orphaned, applied=True
            )
        unchanged = live.meta.annotations.get(self._keys.applied) == self._digest
        cleanup = Cleanup.NONE if is_kept(self._outline) else cleanup_of(live, parent, orphaned=orphaned)
        await children.ensure_finalizer(cleanup)
        parent = await children.parent_of(live, cleanup)
        wanted = self._with_references(parent, cleanup, has_one=parent.is_owner_of(live))
        if not (unchanged and still_applied(wanted, live.to_dict(), self._keys.prefix)):
            first = await version_patch(children.client, live, parent)
            if live.meta.labels.get(self._keys.partition, parent.partition) != parent.partition:
                # The chart's admission policy lets a child change partition only in a write that changes nothing but
                # metadata.
                first = {"labels": {self._keys.partition: parent.partition}} | first
            if first:
                if (prepared := await children.edit(live, first)) is None:
                    return None
                live = prepared
            try:
                applied = await _converge(children, live, self._with_tracking_labels(wanted, live), drifted=unchanged)
            except ApiError as error:
                if error.outdated:
                    return None
                raise
            return await children.fix_metadata(applied, proven=True, orphaned=orphaned, applied=True)
        return await children.fix_metadata(
            live, proven=ownership is ChildOwnership.OURS, orphaned=orphaned, applied=True
        )

    def _with_references(self, parent: Parent, cleanup: Cleanup, *, has_one: bool) -> Json:
        metadata = dict(self._wanted["metadata"])
        if references := wanted_references(metadata.pop("ownerReferences", None), parent, cleanup, has_one=has_one):
            metadata["ownerReferences"] = references
        return {**self._wanted, "metadata": metadata}

    def _with_tracking_labels(self, wanted: Json, child: StoredObject) -> Json:
        metadata, parent = wanted["metadata"], self._served.as_parent
        labels = (metadata.get("labels") or {}) | self._served.as_parent.tracking_labels
        annotations = (metadata.get("annotations") or {}) | {self._keys.applied: self._digest}
        if may_be_retired(self._kind.api_version):
            labels[self._keys.seal] = parent.seal(child)
        if applier := self._children.applied_by(child):
            annotations[applied_by_key(parent)] = applier
        return {**wanted, "metadata": {**metadata, "labels": labels, "annotations": annotations}}

    async def _warn_of_copied_claim(self) -> None:
        """Warn if the manifest copies a label that changes on a move.

        The label is not removed, because it may be part of an immutable selector.
        """
        for label in (self._keys.claim, self._keys.partition):
            if places := places_of_label(self._wanted, label):
                await self._children.warn(
                    "ClaimCopied",
                    f"{self._outline} has the label {label} in {', '.join(places)}. That label changes when the "
                    "object moves, which restarts pods or fails on a field that cannot be changed. Copy ctx.labels, "
                    "which leaves out shardctl's labels.",
                )

    def _refusal(self, live: StoredObject, parentage: Parentage) -> str:
        parent = self._served.as_parent
        adopting = "pass adopt=True, or " if parentage.ownership is ChildOwnership.FREE else ""
        return (
            f"{live} is not a child of {parent.obj}: it exists already, and {parentage.reason}. "
            "Give the child another name. If this one is meant to be the child, back it up first, as the manifest will "
            f"overwrite it and it will share its parent's deletion. Then {adopting}hand it over with: "
            f"{adoption_command(live, parent)}"
        )


async def create(children: Children, kind: Kind, namespace: str, manifest: Json, copies: CopiesIn) -> StoredObject:
    """Create a new child each time, such as a Job. `prune` leaves it alone."""
    metadata = manifest["metadata"]
    for _ in range(1 if metadata.get("name") else ATTEMPTS):
        suffix = "".join(_RANDOM.choices(_LETTERS, k=5))
        name = metadata.get("name") or str(metadata["generateName"])[:_LONGEST_PREFIX] + suffix
        named = manifest | {"metadata": metadata | {"name": name}}
        if created := await ApplyRequest(children, kind, namespace, named, copies, once=True).create():
            return created
    raise ApiError(409, "AlreadyExists", f"{kind.name} {name} exists already. Use generateName, or ctx.ensure.")


async def _converge(children: Children, live: StoredObject, manifest: Json, *, drifted: bool) -> StoredObject:
    """Server-side apply a manifest to an existing child, and remove any fields that conflict with the manifest.

    `drifted` means that the same manifest was applied before, so someone else has edited the child. If `live` is out of
    date, this raises an `ApiError` that is `outdated`.
    """
    whole, manager = live.to_dict(), children.keys.prefix
    paths = edited_items(manifest, whole, manager) if drifted else set()
    current = live
    while True:
        if paths:
            current = await _set_managed_fields(children, current, with_paths_owned(whole, manager, paths))
        try:
            return await _apply(children, current, manifest)
        except ApiError as error:
            more = (
                conflicting_paths(manifest, whole, manager, error.causes) - paths
                if error.status == 422
                else set[Path]()
            )
            if more:
                paths |= more
                continue
            if paths:  # restore managedFields, or a later apply would remove the fields taken over here
                with contextlib.suppress(ApiError):
                    await _set_managed_fields(children, current, whole["metadata"].get("managedFields") or [{}])
            if error.status == 422 and not error.outdated and (fields := refused_fields(manifest, whole, error.causes)):
                advice = _advice(live, fields)
                await children.warn("ChildRefused", advice)
                error.args = (f"{advice} {error}",)
            raise


async def _apply(children: Children, live: StoredObject, manifest: Json) -> StoredObject:
    # The apply must fail if the child has changed, as it may since have been orphaned or adopted by another parent.
    preconditions = {"uid": live.meta.uid, "resourceVersion": live.meta.resource_version}
    send = children.client.apply(
        live.kind, {**manifest, "metadata": manifest["metadata"] | preconditions}, children.guard
    )
    result = await children.write(live.kind, live.key, send)
    assert result is not None
    return result


async def _set_managed_fields(children: Children, live: StoredObject, entries: list[Json]) -> StoredObject:
    result = await children.edit(live, {"managedFields": entries})
    if result is None:
        raise ApiError(409, "Conflict", f"{live} has changed.")
    return result


def _advice(live: StoredObject, fields: list[str]) -> str:
    return (
        f"{live} does not take the manifest's {', '.join(fields):.400}. If the value is valid, the field is immutable: "
        f"put the old value back. Or annotate this one {KEEP_ANNOTATION}=keep, so that it is never pruned, and then "
        "give the child another name and copy its data over."
    )
