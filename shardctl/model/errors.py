"""The errors that shardctl raises. Each message gives the cause and the remedy."""

from typing import NamedTuple


class ShardctlError(Exception):
    """A failure that a command shows as a message, with exit status 1."""


class BadInput(ShardctlError, ValueError):
    """A flag, a file or a declaration that is not valid. A command exits with status 2."""


class StatusCause(NamedTuple):
    """One of the causes in the server's refusal, such as `FieldValueTooLong` at `metadata.annotations`."""

    reason: str
    field: str


class ApiError(ShardctlError):
    """A request to the API server failed. `status` is the HTTP status, or 0 if there was no response."""

    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        retry_after: float | None = None,
        causes: tuple[StatusCause, ...] = (),
        public: str = "",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.retry_after = retry_after
        self.causes = causes
        # A message that is safe to show other teams. The server's own message can quote an object, for example when an
        # admission policy refuses it.
        self.public = public or f"The API server refuses a request, with the status {status}."

    def caused_by(self, reason: str) -> bool:
        return any(cause.reason == reason for cause in self.causes)

    @property
    def in_doubt(self) -> bool:
        """Whether a write that failed this way may still be persisted."""
        return self.status == 0 or self.status >= 500

    @property
    def outdated(self) -> bool:
        """Whether the write failed because the object has been changed, deleted or replaced."""
        return self.status in (404, 409) or StatusCause("FieldValueInvalid", "metadata.uid") in self.causes


class UnknownKind(ShardctlError):
    """The cluster does not serve a kind."""


class LeaseLost(ShardctlError):
    """A write was not sent, because this process may no longer own the object."""


class OutOfScope(ShardctlError):
    """A read or a write named a namespace that the shard does not cover."""


class NotOurs(ShardctlError):
    """A child's name is taken by an object that belongs to someone else."""


class PermanentError(Exception):
    """Raise it in a hook when a retry cannot help. The hook runs again once the object changes."""


class Invalid(Exception):
    """Raise it in `validate` to refuse an object. The message goes into its `Accepted` condition."""
