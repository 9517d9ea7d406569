"""Run a kind's `default` and `admit` hooks on an admission request, at the main version whichever one it uses."""

import asyncio
import contextlib
import copy
import traceback
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec
from pydantic import BaseModel

from shardctl.kube.client import Client
from shardctl.model.errors import BadInput, Invalid
from shardctl.model.names import without_operator_labels
from shardctl.model.objects import Json, Kind, StoredObject, merged, path_of
from shardctl.sdk.admission import AdmissionContext
from shardctl.sdk.declaration import AdmissionHook, Declaration
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.resource import Object
from shardctl.sdk.schema.codec import Codec
from shardctl.sdk.schema.values import stored_path
from shardctl.telemetry import logs
from shardctl.webhooks import models
from shardctl.webhooks.conversion import CannotConvert, convert, version_of
from shardctl.webhooks.merging import json_patch, rebased
from shardctl.webhooks.names import CRD, KEPT_FIELDS

HOOK_SECONDS = 8.0  # the API server waits for 10
_MAX_MESSAGE = 2000


class Refused(Exception):
    """The message has been redacted, and `code` is the HTTP status that the user gets."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message[:_MAX_MESSAGE].encode(errors="backslashreplace").decode())
        self.code = code


class Admission:
    """One request. `default` and `admit` return a JSON patch, or raise `Refused`."""

    def __init__(
        self, client: Client, resource: Declaration, kind: Kind, request: Json, process: SecretRedactor
    ) -> None:
        self._client = client
        self._resource = resource
        self._kind = kind
        self._request = request
        self._key = request.get("namespace", "") if kind.namespaced else "", request.get("name", "")
        self._redactor = SecretRedactor(process)
        self._running = "The webhook"
        self.log = logs.log.bind(object=f"{kind.name} {path_of(self._key)}")
        user, dry_run = request.get("userInfo", {}).get("username", ""), bool(request.get("dryRun"))
        self._ctx = AdmissionContext(client, self._redactor, self.log, self._key[0], user, dry_run=dry_run)

    async def default(self) -> list[Json]:
        return await self._guarded(self._default)

    async def admit(self) -> list[Json]:
        return await self._guarded(self._admit)

    async def _guarded(self, work: Callable[[], Awaitable[list[Json]]]) -> list[Json]:
        limit = asyncio.timeout(HOOK_SECONDS)
        try:
            async with limit:
                for name in ("object", "oldObject"):  # the object itself may be a Secret
                    self._redactor.read(StoredObject.of(self._kind, self._request.get(name) or {}))
                return [msgspec.to_builtins(step) for step in await work()]  # a hook may set what is not JSON
        except (Invalid, CannotConvert) as error:
            text = models.describe(error) if isinstance(error, Invalid) else f"Cannot convert it: {error}"
            raise Refused(400, self._redactor.redact(text)) from None
        except BaseException as error:  # even the SystemExit of sys.exit()
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            cause = f"it took more than {HOOK_SECONDS:g} s" if limit.expired() else models.describe(error)
            message = self._redactor.redact(f"{self._running} failed: {cause}")
            frames = self._redactor.redact("".join(traceback.format_tb(error.__traceback__)))
            self.log.error("admission failed", error=message, exception=frames)
            raise Refused(500, message) from None

    async def _default(self) -> list[Json]:
        resource, sent, old = self._resource, self._request["object"], self._request.get("oldObject")
        version, obj = version_of(sent), sent
        if old and version != resource.main_version:
            # A client that replaces the whole object may drop the annotation, or send an outdated one.
            kept = _annotations(old).get(KEPT_FIELDS)
            if kept != _annotations(sent).get(KEPT_FIELDS):
                obj = merged(sent, {"metadata": {"annotations": {KEPT_FIELDS: kept}}})
        if resource.default_hooks:
            main = defaulted = convert(resource, obj, resource.main_version)
            for hook in resource.default_hooks:
                defaulted = await self._defaulted_by(hook, defaulted)
            if any(json_patch(main, defaulted)):
                obj = convert(resource, defaulted, version)
        return list(json_patch(sent, obj))

    async def _defaulted_by(self, hook: AdmissionHook, obj: Json) -> Json:
        codec = self._resource.spec
        if codec is None:
            await self._call("default", hook, obj := copy.deepcopy(obj))
            return obj
        stored = obj.get("spec") or {}
        # The hook may be there to fill in a required field.
        incomplete = models.with_placeholders(codec, stored, 0) != stored
        new = self._typed(obj, codec.read_unchecked(stored) if incomplete else codec.read(stored))
        before = _editable(codec, new)
        try:
            await self._call("default", hook, new)
        except Exception:
            codec.read(stored)  # if the spec is incomplete, that is the likely cause
            raise
        result: Json = rebased(new.raw, before, _editable(codec, new))
        return result

    async def _admit(self) -> list[Json]:
        resource, request = self._resource, self._request
        sent = (
            await self._scaled()
            if request.get("subResource") == "scale"
            else (request["object"], request.get("oldObject"))
        )
        if sent[0] is None:
            return []
        new, old = (each and convert(resource, each, resource.main_version) for each in sent)
        for hook in resource.admit_hooks:
            await self._call("admit", hook, *self._arguments(new, old))
        if resource.spec and version_of(sent[0]) != resource.main_version:
            # The API server has checked only the older version's schema.
            typed, earlier = self._arguments(new, old)
            for location in _thawed(earlier.spec, typed.spec) if earlier else ():
                raise Invalid(f"{stored_path(resource.spec.shape, 'spec', location)}: cannot be changed")
        return []

    async def _scaled(self) -> tuple[Json | None, Json | None]:
        """The object after and before a write to its scale subresource, or None twice if it is not the operator's."""
        version = self._request["resource"]["version"]
        api_version = f"{self._kind.group_kind.group}/{version}".lstrip("/")
        stored = await self._client.get(await self._client.discovery.kind(api_version, self._kind.name), self._key)
        if stored is None or not self._resource.selector.matches(stored.meta.labels):
            return None, None
        path = ".spec.replicas"
        if crd := await self._client.get(CRD, ("", self._kind.resource)):
            entry = next(each for each in crd.to_dict()["spec"]["versions"] if each["name"] == version)
            path = entry["subresources"]["scale"]["specReplicasPath"]
        patch: Any = self._request["object"].get("spec", {}).get("replicas", 0)
        for step in reversed(path.split(".")[1:]):
            patch = {step: patch}
        return merged(stored.to_dict(), patch), stored.to_dict()

    def _arguments(self, new: Any, old: Any) -> tuple[Any, Any]:
        codec = self._resource.spec
        if codec is None:
            return copy.deepcopy((new, old))
        # An invalid object must be able to become a valid one.
        earlier = old and self._typed(old, models.read_leniently(codec, old.get("spec")))
        return self._typed(new, codec.read(new.get("spec"))), earlier

    def _typed(self, obj: Json, spec: BaseModel) -> Object[Any, Any]:
        raw = copy.deepcopy(obj)
        meta, status = raw["metadata"], raw.get("status") or {}
        if self._resource.status:
            stored, status = status, None
            with contextlib.suppress(Invalid):
                status = self._resource.status.read(stored)
        labels, annotations = without_operator_labels(meta.get("labels") or {}), dict(_annotations(raw))
        return Object(meta.get("name", ""), self._key[0], meta.get("uid", ""), labels, annotations, spec, status, raw)

    async def _call(self, role: str, hook: Callable[..., Awaitable[object]], *arguments: object) -> None:
        self._running = f"The {role} hook {getattr(hook, '__name__', '')}".rstrip()
        if (result := await hook(*arguments, self._ctx)) is not None:
            remedy = "Raise Invalid to refuse" if role == "admit" else "Change `new` in place"
            raise BadInput(f"It returned a {type(result).__name__}. {remedy}, and return nothing.")
        self._running = "The webhook"


def _annotations(obj: Json) -> Json:
    return obj["metadata"].get("annotations") or {}


def _editable(codec: Codec, obj: Object[Any, Any]) -> Json:
    metadata = {"labels": dict(obj.labels), "annotations": dict(obj.annotations)}
    return {"metadata": metadata, "spec": models.dump(codec, obj.spec)}


def _thawed(old: object, new: object) -> Iterator[tuple[str, ...]]:
    """The locations of the frozen fields that have changed."""
    if isinstance(old, BaseModel) and isinstance(new, BaseModel):
        for name, field in type(new).model_fields.items():
            before, after = getattr(old, name, None), getattr(new, name, None)
            if field.frozen and before != after:
                yield (name,)
            yield from ((name, *rest) for rest in _thawed(before, after))
