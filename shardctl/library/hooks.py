"""Run an operator's hook so that nothing it raises, and no wait, can stop the process."""

import asyncio

from shardctl.library.context import Context
from shardctl.library.declaration import HookName, Requeue
from shardctl.library.served import ServedObject
from shardctl.model.errors import BadInput, ShardctlError
from shardctl.model.objects import StoredObject


async def run_hook(
    name: HookName, served: ServedObject, obj: StoredObject, ctx: Context, seconds: float | None = None
) -> Requeue | None:
    try:
        return await _run(name, served, obj, ctx, seconds)
    except Exception:
        ctx.witness.work, served.witness = f"The {name} hook", ctx.witness
        raise


async def _run(
    name: HookName, served: ServedObject, obj: StoredObject, ctx: Context, seconds: float | None
) -> Requeue | None:
    resource = served.primary.resource
    hook = resource.hooks.get(name)
    if hook is None:
        return None
    seconds = min(resource.timeout, seconds or resource.timeout)
    limit = asyncio.timeout(seconds)
    try:
        async with limit:
            result = await hook(ctx.witness.read(obj), ctx)
    except TimeoutError:
        if not limit.expired():
            raise
        raise ShardctlError(
            f"The {name} hook was cancelled after {seconds:g} s. Return Requeue instead of waiting, or raise `timeout`."
        ) from None
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"The {name} hook awaited something that had been cancelled.") from error
    except Exception:
        raise
    except BaseException as error:  # sys.exit() and its like
        raise RuntimeError(f"The {name} hook raised {type(error).__name__}, which ends no instance.") from error
    if result is not None and not isinstance(result, Requeue):
        raise BadInput(f"The {name} hook returned a {type(result).__name__}. Return None or Requeue(after=seconds).")
    return result
