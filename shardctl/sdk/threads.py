"""`ctx.in_thread`: a blocking call that stays part of its object's work until it returns.

Each call has a thread of its own. In a pool, calls that hang would hold up those of other objects.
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
    """Cancelling this leaves the thread running, and among the object's `unfinished` work."""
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
        # A daemon thread, because the process must be able to end while one hangs.
        threading.Thread(target=run, args=(guard, work), name=f"{function} for {key}", daemon=True).start()
    except RuntimeError:  # the system has no more threads
        guard.close()
        raise
    served.unfinished.add(ended, name, daemon)
    try:
        await asyncio.wait([ended])
    except asyncio.CancelledError:
        ended.add_done_callback(log_abandoned_error)
        raise
    return outcome.result()
