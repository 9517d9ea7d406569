"""Records the Secrets and 403s that a hook saw, to redact and explain its error."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, MutableMapping

import msgspec
from cachetools import FIFOCache

from shardctl.instance.outcomes import error_text
from shardctl.model.errors import ApiError, PermanentError, ShardctlError
from shardctl.model.objects import Json, Key, Kind, StoredObject
from shardctl.proxy.redaction import HashedValues, Redactor, Span, forms_of, spans_of, values_in, withhold

_MAX_CAUSES = 10
# A hook may keep a Secret's value for a later run, so the process remembers recent Secrets. The limits are low because
# each one makes redacting an error slower.
_KEPT_NAMESPACES, _KEPT_IN_EACH, _KEPT_BYTES = 256, 32, 16_384
_WHOLE_SECRETS = 1024  # how many Secrets a long-lived redactor keeps whole. Of older ones it keeps hashes
_ENDED_PROGRAMS = 4  # how many finished programs' secret values are kept whole. Of older ones, hashes are kept


class _KeptSecrets:
    """The Secrets that earlier hook runs have read. At a limit, the one that was read longest ago is dropped."""

    def __init__(self) -> None:
        self._shared: FIFOCache[Key, bytes] = FIFOCache(_KEPT_IN_EACH)
        self._by_namespace: FIFOCache[str, FIFOCache[Key, bytes]] = FIFOCache(_KEPT_NAMESPACES)

    def add(self, secret: StoredObject, namespace: str) -> None:
        """Remember a Secret for the hooks of objects in `namespace`, or of all objects if that is ""."""
        kept = self._shared
        if namespace:
            kept = self._by_namespace.pop(namespace) if namespace in self._by_namespace else FIFOCache(_KEPT_IN_EACH)
            self._by_namespace[namespace] = kept
        kept.pop(secret.key, None)
        kept[secret.key] = secret.raw

    def bodies(self, namespace: str) -> list[bytes]:
        own: Mapping[Key, bytes] = self._by_namespace.get(namespace, {})
        return [*self._shared.values(), *own.values()]


class _LatestSecrets(FIFOCache[Hashable, bytes]):
    """The latest version of each Secret, kept whole. The values of one that is evicted are added to `earlier`."""

    def __init__(self, earlier: HashedValues) -> None:
        super().__init__(_WHOLE_SECRETS)
        self._earlier = earlier

    def popitem(self) -> tuple[Hashable, bytes]:
        key, body = super().popitem()
        self._earlier.add(values_in(body))
        return key, body


class SecretRedactor:
    """Removes the values of Secrets from an error's text. Each hook run has one, and so has the process.

    The latest version of each Secret is kept whole, and is decoded only when there is text to redact. The values of
    earlier versions are kept as hashes.
    """

    def __init__(self, process: "SecretRedactor | None" = None) -> None:
        self.work = ""  # what is running, as the start of a sentence, such as "The reconcile hook"
        self.forbidden: ApiError | None = None  # the last 403 of a program behind the proxy
        self._running: list[Redactor] = []  # the redactors of the programs that are running behind the proxy
        self._ended: list[Redactor] = []
        self._process = process  # knows the Secrets that the lifespan hook has read
        self._secrets: MutableMapping[Hashable, bytes] = {}
        self._earlier = HashedValues()
        self._namespace: str | None = None  # the namespace of the hook's own object, which `read` is given first
        self._kept: _KeptSecrets = process._kept if process else _KeptSecrets()
        if process is None:
            self.limit_memory()

    def limit_memory(self) -> None:
        """Keep only the latest Secrets whole. The process and a daemon need this, as they may see any number."""
        seen, self._secrets = self._secrets, _LatestSecrets(self._earlier)
        self._secrets.update(seen)

    def read(self, obj: StoredObject) -> Json:
        """Return the object as a dict for a hook, and remember it if it is a Secret."""
        if self._namespace is None:
            self._namespace = obj.meta.namespace
        if obj.kind.resource == "secrets":
            if self._process and len(obj.raw) <= _KEPT_BYTES:
                # A Secret from another namespace may be used by the hooks of any object.
                self._kept.add(obj, self._namespace if obj.meta.namespace == self._namespace else "")
            self._remember(obj.key, obj.raw)
        return obj.to_dict()

    def wrote(self, kind: Kind, key: Key, body: object) -> None:
        """Remember a write to a Secret. `body` is a manifest or a patch, and need not be valid."""
        if kind.resource == "secrets":
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                self._remember(("written", key), msgspec.json.encode(body))

    def remember_token(self, token: str) -> None:
        """Treat a ServiceAccount token that a hook has requested like the value of a Secret."""
        self._remember("token", msgspec.json.encode({"stringData": {"token": token}}))

    @contextlib.contextmanager
    def including(self, redactor: Redactor) -> Iterator[None]:
        """Also redact the values that a program's redactor learns, during the block and after it."""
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
        """Describe a failure for an Event on the object, with the values of Secrets removed."""
        text, name = self.redact(error_text(error)).encode(errors="backslashreplace").decode(), type(error).__name__
        if not isinstance(error, ShardctlError | PermanentError) and text != name:
            text = f"{name}: {text}"
        if self.work and text.startswith(self.work):  # the error already names the hook, as a timeout does
            return text
        retry = ", and is not retried until the object changes" if isinstance(error, PermanentError) else ""
        return f"{self.work or 'Work on it'} failed{retry}: {text}"

    def refusal(self, error: BaseException) -> ApiError | None:
        """The 403 among the error's causes, or else the last 403 of a program behind the proxy, or None."""
        cause: BaseException | None = error
        for _ in range(_MAX_CAUSES):
            if isinstance(cause, ApiError) and cause.status == 403:
                return cause
            cause = cause and cause.__cause__
        return self.forbidden

    def _remember(self, key: Hashable, body: bytes) -> None:
        if (earlier := self._secrets.pop(key, body)) != body:
            self._earlier.add(set(values_in(earlier)).difference(values_in(body)))
        self._secrets[key] = body

    def _spans(self, text: str) -> Iterator[Span]:
        bodies = set(self._secrets.values())
        if process := self._process:
            bodies.update(process._secrets.values(), self._kept.bodies(self._namespace or ""))
            yield from process._earlier.spans(text)
        yield from spans_of(forms_of({value for body in bodies for value in values_in(body)}), text)
        yield from self._earlier.spans(text)
        for redactor in (*self._running, *self._ended):
            yield from redactor.spans(text)
