"""Which kinds the API server serves."""

import contextlib
import difflib
import time
from urllib.parse import quote

import msgspec

from shardctl.kube.transport import Request, Transport
from shardctl.model.errors import ApiError, UnknownKind
from shardctl.model.objects import GroupKind, Kind
from shardctl.tasks import each

# How often discovery is repeated for a kind that is in use and not watched. A watch notices a change at once.
_REFRESH_SECONDS = 60.0


class _Resource(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    singular_name: str = ""
    short_names: tuple[str, ...] = ()
    verbs: tuple[str, ...] | None = None


class _Resources(msgspec.Struct):
    resources: list[_Resource] | None = None


class _Version(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    name: str
    versions: list[_Version]  # the preferred one comes first


class _Groups(msgspec.Struct):
    groups: list[_Group]


def group_path(api_version: str) -> str:
    return f"/apis/{quote(api_version)}" if "/" in api_version else f"/api/{quote(api_version)}"


def kinds_in(api_version: str, body: bytes) -> list[tuple[Kind, str]]:
    """The kinds in a discovery response, with their singular names.

    If two resources have the same kind, the one that can be listed is used.
    """
    resources = msgspec.json.decode(body, type=_Resources).resources or []
    names = {resource.name for resource in resources}
    chosen: dict[str, _Resource] = {}
    for one in sorted(resources, key=lambda one: "list" not in (one.verbs or ())):
        if "/" not in one.name:
            chosen.setdefault(one.kind, one)
    return [
        (
            Kind(api_version, kind, one.name, one.namespaced, f"{one.name}/status" in names, one.short_names),
            one.singular_name,
        )
        for kind, one in chosen.items()
    ]


class Discovery:
    """Caches the kinds that it finds, and looks again for those that are missing. Each `Kind` is updated in place."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._known: dict[tuple[str, str], Kind] = {}
        self._singulars: dict[GroupKind, str] = {}
        self._discovered_at: dict[str, float] = {}  # when each apiVersion was last discovered

    async def kind(self, api_version: str, name: str) -> Kind:
        if known := self._known.get((api_version, name)):
            return await self._recent(known)
        served = {kind.name: kind for kind in await self._served(api_version)}
        if name not in served:
            near = difflib.get_close_matches(name, served, n=1)
            remedy = f"Did you mean {near[0]}?" if near else "Install its CRD, or check the spelling."
            raise UnknownKind(f"The cluster has no kind {name} in {api_version}. {remedy}")
        return served[name]

    async def by_plural(self, api_version: str, plural: str) -> Kind | None:
        known = (kind for kind in self._known.values() if (kind.api_version, kind.plural) == (api_version, plural))
        if (kind := next(known, None)) and (await self._recent(kind)).plural == plural:
            return kind
        return next((kind for kind in await self._served(api_version) if kind.plural == plural), None)

    async def by_resource(self, group: str, plural: str) -> Kind | None:
        for api_version in (await self._versions()).get(group, ()):
            if kind := await self.by_plural(api_version, plural):
                return kind
        return None

    async def refresh(self, kind: Kind) -> bool:
        """Repeat discovery, and return True if the kind has changed. A kind that is gone keeps its last description."""
        before = kind.plural, kind.namespaced, kind.has_status
        with contextlib.suppress(ApiError):
            await self._served(kind.api_version)
        return before != (kind.plural, kind.namespaced, kind.has_status)

    async def preferred(self, wanted: GroupKind) -> Kind:
        """The kind, at the best version that serves it."""
        for api_version in (await self._versions()).get(wanted.group, ()):
            for kind in await self._served(api_version):
                if kind.name == wanted.kind:
                    return kind
        raise UnknownKind(f"The cluster has no kind {wanted}. Install its CRD, or check the spelling.")

    async def serving(self, api_version: str, name: str) -> Kind | None:
        """The kind at this version if that is still served, or else at its best version. None if the kind is gone."""
        if kind := next((kind for kind in await self._served(api_version) if kind.name == name), None):
            return kind
        try:
            return await self.preferred(GroupKind.of(api_version, name))
        except UnknownKind:
            return None

    async def everything(self) -> list[Kind]:
        """Each kind, at the best version that serves it. A group whose own server is down is left out."""

        async def served(api_version: str) -> list[Kind]:
            with contextlib.suppress(ApiError):
                return await self._served(api_version)
            return []

        best: dict[GroupKind, Kind] = {}
        for kinds in await each([one for versions in (await self._versions()).values() for one in versions], served):
            best |= {kind.group_kind: kind for kind in kinds if kind.group_kind not in best}
        return list(best.values())

    def names_of(self, kind: Kind) -> set[str]:
        """The names that kubectl accepts for a discovered kind, in lower case."""
        names = {kind.name.lower(), kind.plural, self._singulars.get(kind.group_kind, ""), *kind.short_names} - {""}
        group, _, version = kind.api_version.rpartition("/")
        parts = group.split(".") if group else []
        groups = [".".join(parts[: count + 1]) for count in range(len(parts))]
        return names | {f"{name}.{rest}" for name in names for rest in (*groups, f"{version}.{group}")}

    async def _recent(self, kind: Kind) -> Kind:
        if time.monotonic() > self._discovered_at[kind.api_version] + _REFRESH_SECONDS:
            await self.refresh(kind)
        return kind

    async def _versions(self) -> dict[str, list[str]]:
        body = await self._transport.send(Request("GET", "/apis", "discover", "API groups"))
        groups = msgspec.json.decode(body, type=_Groups).groups
        return {"": ["v1"]} | {group.name: [version.group_version for version in group.versions] for group in groups}

    async def _served(self, api_version: str) -> list[Kind]:
        self._discovered_at[api_version] = time.monotonic()
        try:
            body = await self._transport.send(Request("GET", group_path(api_version), "discover", api_version))
        except ApiError as error:
            if error.status == 404:
                return []
            raise
        found = kinds_in(api_version, body)
        self._singulars |= {kind.group_kind: singular for kind, singular in found if singular}
        return [self._update(kind) for kind, _ in found]

    def _update(self, found: Kind) -> Kind:
        kind = self._known.setdefault((found.api_version, found.name), found)
        kind.plural, kind.namespaced, kind.has_status = found.plural, found.namespaced, found.has_status
        kind.short_names = found.short_names
        return kind
