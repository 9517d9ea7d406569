"""Records the Secrets and 403s that a hook saw, to redact and explain its error."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping

import msgspec
from cachetools import FIFOCache

from shardctl.instance.outcomes import error_text
from shardctl.model.errors import ApiError, PermanentError, ShardctlError
from shardctl.model.objects import Json, Key, Kind, StoredObject
from shardctl.proxy.redaction import HashedValues, Redactor, Span, forms_of, spans_of, values_in, withhold

_MAX_CAUSES = 10
# A hook may keep a Secret's value for a later run, so the process remembers some. Each adds to the cost of a failure.
_KEPT_NAMESPACES, _KEPT_IN_EACH, _KEPT_BYTES = 256, 32, 16_384
_WHOLE_SECRETS = 1024  # that a lasting redactor keeps. It keeps hashes of the others
_ENDED_PROGRAMS = 4  # likewise


class _KeptSecrets:
    """The Secrets that earlier runs have read. Past a limit, the one that was read longest ago is dropped."""

    def __init__(self) -> None:
        self._shared: FIFOCache[Key, bytes] = FIFOCache(_KEPT_IN_EACH)
        self._by_namespace: FIFOCache[str, FIFOCache[Key, bytes]] = FIFOCache(_KEPT_NAMESPACES)

    def add(self, secret: StoredObject, namespace: str) -> None:
        """With no `namespace`, the hooks of any object may have its value."""
        kept = self._shared
        if namespace:
            kept = self._by_namespace.pop(namespace) if namespace in self._by_namespace else FIFOCache(_KEPT_IN_EACH)
            self._by_namespace[namespace] = kept
        kept.pop(secret.key, None)
        kept[secret.key] = secret.raw

    def bodies(self, namespace: str) -> list[bytes]:
        own: Mapping[Key, bytes] = self._by_namespace.get(namespace, {})
        return [*self._shared.values(), *own.values()]


class SecretRedactor:
    """The last version of each Secret is kept whole, and decoded only to word a failure. Earlier ones are hashed."""

    def __init__(self, process: "SecretRedactor | None" = None) -> None:
        self.lasting = process is None  # it is the process's or a daemon's, and may see any number of Secrets
        self.work = ""  # what has failed, as the start of a sentence
        self.forbidden: ApiError | None = None  # the last 403 of a program behind the proxy
        self._running: list[Redactor] = []  # of those programs
        self._ended: list[Redactor] = []
        self._process = process  # has seen what the lifespan has read
        self._secrets: dict[Hashable, bytes] = {}  # the one that was seen longest ago comes first
        self._earlier = HashedValues()
        self._namespace: str | None = None  # of the hook's own object, which is the first that it is shown
        self._kept: _KeptSecrets = process._kept if process else _KeptSecrets()

    def read(self, obj: StoredObject) -> Json:
        """Return the object for a hook."""
        if self._namespace is None:
            self._namespace = obj.meta.namespace
        if obj.kind.resource == "secrets":
            if self._process and len(obj.raw) <= _KEPT_BYTES:
                # One from outside the object's namespace may be shared by all objects.
                self._kept.add(obj, self._namespace if obj.meta.namespace == self._namespace else "")
            self._saw(obj.key, obj.raw)
        return obj.to_dict()

    def wrote(self, kind: Kind, key: Key, body: object) -> None:
        """`body` is a manifest or a patch, which need not be valid."""
        if kind.resource == "secrets":
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                self._saw(("written", key), msgspec.json.encode(body))

    @contextlib.contextmanager
    def including(self, redactor: Redactor) -> Iterator[None]:
        """Withhold what a program's redactor learns in the block. A daemon may run a program again and again."""
        self._running.append(redactor)
        try:
            yield
        finally:
            self._running.remove(redactor)
            self._ended.append(redactor)
            if len(self._ended) > _ENDED_PROGRAMS:
                self._earlier.add(self._ended.pop(0).values)

    def redact(self, text: str) -> str:
        return withhold(text, self._spans(text))

    def describe(self, error: BaseException) -> str:
        """The failure, in words that are fit for an Event on the object."""
        text, name = self.redact(error_text(error)).encode(errors="backslashreplace").decode(), type(error).__name__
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

    def _saw(self, key: Hashable, body: bytes) -> None:
        if (earlier := self._secrets.pop(key, body)) != body:
            self._earlier.add(set(values_in(earlier)).difference(values_in(body)))
        self._secrets[key] = body
        if self.lasting and len(self._secrets) > _WHOLE_SECRETS:
            self._earlier.add(values_in(self._secrets.pop(next(iter(self._secrets)))))

    def _spans(self, text: str) -> Iterator[Span]:
        bodies = set(self._secrets.values())
        if process := self._process:
            bodies.update(process._secrets.values(), self._kept.bodies(self._namespace or ""))
            yield from process._earlier.spans(text)
        yield from spans_of(forms_of({value for body in bodies for value in values_in(body)}), text)
        yield from self._earlier.spans(text)
        for redactor in (*self._running, *self._ended):
            yield from redactor.spans(text)
