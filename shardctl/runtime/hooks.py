"""Run an operator's hook so that it can be timed out and cancelled."""

import asyncio

from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import StoredObject
from shardctl.runtime.context import Context
from shardctl.runtime.held import Held
from shardctl.runtime.operator import HookName, Requeue


class Cancelled(ShardctlError):
    """A hook was cancelled because its object, or the Lease, is leaving this instance."""


async def run_hook(
    name: HookName, held: Held, obj: StoredObject, ctx: Context, seconds: float | None = None
) -> Requeue | None:
    resource = held.ref[0].resource
    hook = resource.hooks.get(name)
    if hook is None:
        return None
    seconds = min(resource.timeout, seconds or resource.timeout)
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            held.running = limit
            result = await hook(obj.to_dict(), ctx)
    except TimeoutError:
        if not limit.expired():
            raise
        if limit.when() == 0:
            raise Cancelled(f"The {name} hook was cancelled, as the object is leaving this instance.") from None
        raise ShardctlError(
            f"The {name} hook was cancelled after {seconds:g} s. Return Requeue instead of waiting, or raise `timeout`."
        ) from None
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"The {name} hook awaited something that had been cancelled.") from error
    finally:
        held.running = None
    if result is not None and not isinstance(result, Requeue):
        raise BadInput(f"The {name} hook returned a {type(result).__name__}. Return None or Requeue(after=seconds).")
    return result
