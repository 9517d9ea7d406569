"""An output stream that never blocks its writer. A thread waits for the reader, and what does not fit is dropped."""

import atexit
import contextlib
import io
import os
import select
import threading
from collections.abc import Callable
from typing import TextIO

from typing_extensions import Buffer

_CAPACITY = 4 * 2**20  # bytes
_CHUNK = 2**16
_EXIT_SECONDS = 2.0  # how long an exit waits for a reader that takes nothing


class Spool(io.RawIOBase):
    def __init__(self, stream: TextIO, on_dropped: Callable[[int], None]) -> None:
        """`on_dropped` is given the number of lines that were dropped, once the reader has caught up."""
        self.name = stream.name
        self._descriptor = stream.fileno()
        self._on_dropped = on_dropped
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._pending = bytearray()
        self._written = 0  # bytes
        self._dropped = 0  # lines
        threading.Thread(target=self._pump, name="output", daemon=True).start()
        atexit.register(self.drain, _EXIT_SECONDS)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Buffer, /) -> int:
        if os.getpid() != self._pid:  # a forked process does not have the thread
            return os.write(self._descriptor, data)
        lines = bytes(data)
        with self._changed:
            if len(self._pending) < _CAPACITY:
                self._pending += lines
                self._changed.notify_all()
            else:
                self._dropped += lines.count(b"\n")
        return len(lines)

    def drain(self, patience: float) -> None:
        """Wait until everything is written, or the reader has read nothing for `patience` seconds."""
        if os.getpid() == self._pid:
            with self._changed:
                while self._pending and self._await_progress(patience):
                    pass

    def _await_progress(self, seconds: float) -> bool:
        before = self._written
        return self._changed.wait_for(lambda: self._written != before, seconds)

    def _pump(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                # Write whole lines, because another process may write to the same pipe.
                chunk = bytes(self._pending[: self._pending.rfind(b"\n", 0, _CHUNK) + 1 or _CHUNK])
            written = self._send(chunk)
            with self._changed:
                del self._pending[:written]
                self._written += written
                if self._dropped and not self._pending:
                    dropped, self._dropped = self._dropped, 0
                    self._on_dropped(dropped)
                self._changed.notify_all()

    def _send(self, chunk: bytes) -> int:
        """Return how many bytes were written. If the reader has closed the pipe, they all count as written."""
        with contextlib.suppress(OSError):
            try:
                return os.write(self._descriptor, chunk)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
                return 0
        return len(chunk)


def spooled(stream: TextIO, on_dropped: Callable[[int], None]) -> TextIO:
    """A non-blocking version of the stream. A regular file has no reader to wait for, so it is returned as it is."""
    if stream.seekable():
        return stream
    stream.flush()
    return io.TextIOWrapper(Spool(stream, on_dropped), stream.encoding, stream.errors, line_buffering=True)
