"""An event loop on a thread of its own, so that tests need not be async."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from shardctl.tasks import run_to_end

T = TypeVar("T")


class LoopThread:
    def __init__(self) -> None:
        self._started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        self._unfinished: set[concurrent.futures.Future[Any]] = set()  # a loop holds its tasks only weakly
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self.loop = self._started.result()

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        future = asyncio.run_coroutine_threadsafe(work, self.loop)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self.submit(work).result()

    def close(self) -> None:
        """Cancel whatever still runs, and wait for it."""
        if self._thread.is_alive():
            self.loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner() as runner:
            run_to_end(runner, self._idle())

    async def _idle(self) -> None:
        self._closing = asyncio.Event()
        self._started.set_result(asyncio.get_running_loop())
        await self._closing.wait()
