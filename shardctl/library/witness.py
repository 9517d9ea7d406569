"""What one run of a hook has met that bears on how its failure is told: Secrets, and the API server's refusals."""

import contextlib
from collections.abc import Hashable

import msgspec

from shardctl.instance.outcomes import error_text
from shardctl.model.errors import ApiError, PermanentError, ShardctlError
from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.model.text import text_of
from shardctl.proxy.redaction import Redactor

_MAX_CAUSES = 10


class Witness:
    """It only keeps what it is shown. The Secrets are decoded if there is a failure to tell."""

    def __init__(self, process: "Witness | None" = None) -> None:
        self.work = ""  # what has failed, as the start of a sentence
        self.forbidden: ApiError | None = None  # the last 403 of a program behind the proxy
        self.redactors: list[Redactor] = []  # of those programs
        self._process = process  # has seen what the lifespan has read
        self._secrets: dict[Hashable, bytes] = {}

    def read(self, obj: StoredObject) -> Json:
        """Return the object for a hook."""
        if obj.kind.resource == "secrets":
            # The process's witness lasts, so it keeps only the last version of each.
            self._secrets[obj.key, self._process and obj.meta.resource_version] = obj.raw
        return obj.to_dict()

    def wrote(self, kind: Kind, body: object) -> None:
        """`body` is a manifest or a patch, which need not be valid."""
        if kind.resource == "secrets":
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                self._secrets[len(self._secrets)] = msgspec.json.encode(body)

    def redact(self, text: str) -> str:
        for redactor in (self._redactor, *self.redactors):
            text = redactor.redact(text)
        return text

    def tell(self, error: BaseException) -> str:
        """The failure, in words that are fit for an Event on the object."""
        text, name = text_of(self.redact(error_text(error))), type(error).__name__
        if not isinstance(error, ShardctlError | PermanentError) and text != name:
            text = f"{name}: {text}"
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
        for body in (*self._secrets.values(), *(self._process._secrets.values() if self._process else ())):
            redactor.learn(body)
        return redactor
