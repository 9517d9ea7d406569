"""What one run of a hook has met that bears on how its failure is told: Secrets, and the API server's refusals."""

import contextlib
from collections.abc import Hashable, Mapping
from typing import Any

import msgspec

from shardctl.instance.outcomes import error_text
from shardctl.model.errors import ApiError, PermanentError, ShardctlError
from shardctl.model.objects import Json, Key, Kind, StoredObject
from shardctl.model.text import text_of
from shardctl.proxy.redaction import Redactor

_MAX_CAUSES = 10
# A hook may keep a Secret's value for a later run, so the process remembers some. Each adds to the cost of a failure.
_KEPT_NAMESPACES, _KEPT_IN_EACH, _KEPT_BYTES = 256, 32, 16_384


class Witness:
    """Keeps the Secrets and the 403s that a run has met. The Secrets are decoded only to word a failure."""

    def __init__(self, process: "Witness | None" = None) -> None:
        self.work = ""  # what has failed, as the start of a sentence
        self.forbidden: ApiError | None = None  # the last 403 of a program behind the proxy
        self.redactors: list[Redactor] = []  # of those programs
        self._process = process  # has seen what the lifespan has read
        self._secrets: dict[Hashable, bytes] = {}
        self._namespace: str | None = None  # of the hook's own object, which is the first that it is shown
        self._kept: dict[str, dict[Key, bytes]] = {}  # the process's: what earlier runs have read, by namespace

    def read(self, obj: StoredObject) -> Json:
        """Return the object for a hook."""
        if self._namespace is None:
            self._namespace = obj.meta.namespace
        if obj.kind.resource == "secrets":
            if self._process and len(obj.raw) <= _KEPT_BYTES:
                # One from outside the object's namespace may be shared by all objects.
                self._process._keep(obj, self._namespace if obj.meta.namespace == self._namespace else "")
            # The process's witness lasts, so it keeps only the last version of each.
            self._secrets[obj.key, self._process and obj.meta.resource_version] = obj.raw
        return obj.to_dict()

    def wrote(self, kind: Kind, body: object) -> None:
        """`body` is a manifest or a patch, which need not be valid."""
        if kind.resource == "secrets":
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                encoded = msgspec.json.encode(body)
                self._secrets[encoded] = encoded  # a daemon may apply the same Secret for months

    def redact(self, text: str) -> str:
        for redactor in (self._redactor, *self.redactors):
            text = redactor.redact(text)
        return text

    def tell(self, error: BaseException) -> str:
        """The failure, in words that are fit for an Event on the object."""
        text, name = text_of(self.redact(error_text(error))), type(error).__name__
        if not isinstance(error, ShardctlError | PermanentError) and text != name:
            text = f"{name}: {text}"
        if self.work and text.startswith(self.work):  # as when it has timed out
            return text
        retry = ", and is not retried until the object changes" if isinstance(error, PermanentError) else ""
        return f"{self.work or 'Work on it'} failed{retry}: {text}"

    def refusal(self, error: BaseException) -> ApiError | None:
        """The 403 behind a failure, if there is one."""
        cause: BaseException | None = error
        for _ in range(_MAX_CAUSES):
            if isinstance(cause, ApiError) and cause.status == 403:
                return cause
            cause = cause and cause.__cause__
        return self.forbidden

    @property
    def _redactor(self) -> Redactor:
        redactor = Redactor([])
        sources: list[Mapping[Any, bytes]] = [self._secrets]
        if process := self._process:
            sources += [process._secrets, process._kept.get("", {}), process._kept.get(self._namespace or "", {})]
        for body in {body for source in sources for body in source.values()}:
            redactor.learn(body)
        return redactor

    def _keep(self, secret: StoredObject, namespace: str) -> None:
        """Remember a Secret. Past the limit, the one that was read longest ago is dropped."""
        kept = self._kept[namespace] = self._kept.pop(namespace, {})
        kept.pop(secret.key, None)
        kept[secret.key] = secret.raw
        if len(kept) > _KEPT_IN_EACH:
            del kept[next(iter(kept))]
        if len(self._kept) > _KEPT_NAMESPACES:
            del self._kept[next(name for name in self._kept if name)]
