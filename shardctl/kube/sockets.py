"""The limit on open files. Without HTTP/2, each watch keeps a socket and each other request borrows one."""

import contextlib
import errno
import os
import resource
from collections.abc import Iterator

from shardctl.model.errors import ShardctlError

# Files reserved for the log, the event loops, the probes, Lease renewal, 16 lists and a few other requests.
_SPARE = 48
_REMEDY = "Raise it with `ulimit -n`, or the container runtime's nofile limit"


def _limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63  # no limit is -1


def require_room_for(watches: int) -> None:
    if watches + _SPARE > _limit():
        raise ShardctlError(
            f"This shard needs {watches + _SPARE:,} open files, {watches:,} of them for its watches, and the limit is "
            f"{_limit():,}. {_REMEDY}, or give the shard fewer namespaces or partitions."
        )


class Streams:
    """Counts open streaming responses, and refuses new ones before they use up the sockets that writes need."""

    def __init__(self) -> None:
        self._open = 0

    @contextlib.contextmanager
    def one_more(self) -> Iterator[None]:
        if self._open + _SPARE >= _limit():
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1


def shortage(error: OSError) -> str | None:
    """The cause and the remedy, if `error` was caused by the limit on open files."""
    if error.errno != errno.EMFILE:
        return None
    return f"this process has reached its limit of {_limit():,} open files. {_REMEDY}."
