"""`ctx.in_thread`: a blocking call that counts as its object's work until it returns.

Each call has a thread of its own. In a pool, calls that hang would block the calls of other objects.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from shardctl.instance.outcomes import error_text
from shardctl.instance.watchdog import Watchdog
from shardctl.model.errors import BadInput, LeaseLost
from shardctl.sdk.redaction import SecretRedactor
from shardctl.sdk.served import ServedObject

T = TypeVar("T")


async def in_thread(
    watchdog: Watchdog,
    served: ServedObject,
    redactor: SecretRedactor,
    daemon: asyncio.Task[None] | None,
    call: "partial[T]",
) -> T:
    """If this coroutine is cancelled, the thread keeps running, and stays in the object's `unfinished` work."""
    lease, key = served.partition.lease, served.owned.key
    function = getattr(call.func, "__name__", type(call.func).__name__)
    if inspect.iscoroutinefunction(call):
        raise BadInput(f"{function} is async, so it needs no thread. Await it.")
    if served.closed or time.monotonic() >= lease.last_moment:
        raise LeaseLost(f"{key} has left this instance, so no thread is started for it.")
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[None] = loop.create_future()
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run(guard: contextlib.ExitStack, work: Callable[[], T]) -> None:
        with guard:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)
        with contextlib.suppress(RuntimeError):  # the event loop has closed
            loop.call_soon_threadsafe(ended.set_result, None)

    def log_abandoned_error(_: object) -> None:
        if error := outcome.exception():
            log, text = served.partition.log, redactor.redact(error_text(error))
            log.warning("an abandoned thread failed", object=str(key), function=function, error=text)

    name = f"the thread {function}"
    guard = contextlib.ExitStack()
    guard.enter_context(watchdog.guarding(lease, f"{name} of {key}", cancellable=False))
    work = partial(contextvars.copy_context().run, call)
    try:
        # `daemon=True` lets the process exit while a thread hangs.
        threading.Thread(target=run, args=(guard, work), name=f"{function} for {key}", daemon=True).start()
    except RuntimeError:  # the system cannot start another thread
        guard.close()
        raise
    served.unfinished.add(ended, name, daemon)
    try:
        await asyncio.wait([ended])
    except asyncio.CancelledError:
        ended.add_done_callback(log_abandoned_error)
        raise
    return outcome.result()
