"""Keep a stored release usable after the cluster has stopped serving an API version that it names.

Helm refuses to upgrade, roll back or uninstall a release unless it can resolve every object in the stored manifest.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from shardctl.drivers.helm.history import SECRET, Revision
from shardctl.drivers.helm.manifest import as_manifest, documents_in, with_substitute
from shardctl.model.objects import Json

if TYPE_CHECKING:
    from shardctl import Context

_NEVER_RETIRED = ("v1", "apps/v1", "batch/v1")  # this saves discovery requests for most of a release
# The only kinds that have moved to another group.
_FROM_EXTENSIONS = {
    **dict.fromkeys(("DaemonSet", "Deployment", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io/v1"),
}


class ServedVersions:
    """Finds the served API version of each kind. It caches the results, so make a new one for each step."""

    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx
        self._known: dict[tuple[str, str], str | None] = {}

    async def of(self, obj: Json) -> Json | None:
        """The object at a version that is served, with its content unchanged. None if the kind no longer exists."""
        api_version, kind = key = obj["apiVersion"], obj["kind"]
        if api_version in _NEVER_RETIRED:
            return obj
        if key not in self._known:
            moved = _FROM_EXTENSIONS.get(kind) if api_version == "extensions/v1beta1" else None
            self._known[key] = await self._ctx.served_version(moved or api_version, kind)
        return obj | {"apiVersion": served} if (served := self._known[key]) else None

    async def of_all(self, objects: Iterable[Json]) -> list[Json]:
        """Like `of`, leaving out the objects whose kind no longer exists."""
        return [served for obj in objects if (served := await self.of(obj))]


async def uses_retired_version(ctx: "Context", revision: Revision) -> bool:
    """Whether a rollback to the revision would send an object or a hook at a version that is not served."""
    manifests = [revision.manifest, *(hook["manifest"] for hook in revision.hooks)]
    objects = [obj for manifest in manifests for obj in documents_in(manifest)]
    return await ServedVersions(ctx).of_all(objects) != objects


async def replace_retired_versions(ctx: "Context", revision: Revision) -> None:
    """Rewrite the stored manifest to use served API versions. Each original object is kept in a YAML comment."""
    versions, objects = ServedVersions(ctx), documents_in(revision.manifest)
    served = [await versions.of(obj) for obj in objects]
    manifest = revision.manifest if served == objects else "".join(map(with_substitute, objects, served))
    if manifest != revision.release.get("manifest", ""):
        await ctx.patch(*SECRET, revision.name, revision.record_patch({"manifest": manifest}), revision.namespace)


async def hooks_at_served_versions(ctx: "Context", revision: Revision) -> list[Json]:
    versions, hooks = ServedVersions(ctx), []
    for hook in revision.hooks:
        objects = documents_in(hook["manifest"])
        if (served := await versions.of_all(objects)) == objects:
            hooks.append(hook)
        elif served:
            hooks.append(hook | {"manifest": as_manifest(served)})
    return hooks
