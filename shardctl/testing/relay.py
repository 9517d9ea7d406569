"""A TCP relay in front of the API server, to simulate network faults."""

import asyncio
import contextlib

from shardctl.testing.loop import LoopThread


class Relay:
    """Set `delay` to hold back what passes, in each direction, by so many seconds."""

    def __init__(self, upstream_port: int) -> None:
        self.delay = 0.0
        self._upstream_port = upstream_port
        self._thread = LoopThread()
        self._cut = False
        self._requests, self._responses = asyncio.Event(), asyncio.Event()
        self._writers: set[asyncio.StreamWriter] = set()
        self._server = self._thread.run(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port: int = self._server.sockets[0].getsockname()[1]
        self.mend()

    def cut(self) -> None:
        """Reset every connection, and refuse new ones."""
        self._thread.run(self._set(cut=True, requests=True, responses=True))

    def freeze(self, *, requests: bool = True, answers: bool = True) -> None:
        """Hold back all traffic, or one direction of it, with the sockets open. `mend` lets it through, late."""
        self._thread.run(self._set(cut=False, requests=not requests, responses=not answers))

    def mend(self) -> None:
        self.delay = 0.0
        self._thread.run(self._set(cut=False, requests=True, responses=True))

    def close(self) -> None:
        self.cut()
        self._thread.loop.call_soon_threadsafe(self._server.close)
        self._thread.close()

    async def _set(self, *, cut: bool, requests: bool, responses: bool) -> None:
        self._cut = cut
        for writer in self._writers if cut else ():
            writer.transport.abort()
        for may_flow, flowing in ((self._requests, requests), (self._responses, responses)):
            if flowing:
                may_flow.set()
            else:
                may_flow.clear()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers = {writer}
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                responses, upstream = await asyncio.open_connection("127.0.0.1", self._upstream_port)
                writers.add(upstream)
                if not self._cut:
                    self._writers |= writers
                    await asyncio.gather(
                        self._pump(reader, upstream, self._requests), self._pump(responses, writer, self._responses)
                    )
        finally:
            self._writers -= writers
            for each in writers:
                each.close()

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, may_flow: asyncio.Event) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(2**18):
                await asyncio.sleep(self.delay)
                await may_flow.wait()
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
