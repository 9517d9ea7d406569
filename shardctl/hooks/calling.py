"""Call an operator's hook with a timeout, and turn whatever it raises into an ordinary error."""

import asyncio
import contextlib
from typing import Any

from shardctl.model.errors import BadInput, Invalid, ShardctlError
from shardctl.model.names import without_operator_labels
from shardctl.model.objects import Json, StoredObject
from shardctl.sdk.context import Context
from shardctl.sdk.declaration import AnyHook, HookName, Requeue
from shardctl.sdk.resource import Object
from shardctl.sdk.served import ServedObject


async def run_hook(
    name: HookName, served: ServedObject, obj: StoredObject, ctx: Context, seconds: float | None = None
) -> Requeue | None:
    resource = served.primary.resource
    hook = resource.hooks.get(name)
    if hook is None:
        return None
    try:
        await served.unfinished.ended()  # a thread that `validate` has just started may still be running
        given = argument(served, obj, ctx, leaving=name in ("finalize", "handover"))
        return await call_hook(f"{name} hook", hook, given, ctx, min(resource.timeout, seconds or resource.timeout))
    except Exception:
        ctx.redactor.work, served.failed_hook = f"The {name} hook", ctx.redactor
        raise


async def call_hook(what: str, hook: AnyHook, obj: object, ctx: Context, seconds: float | None) -> Requeue | None:
    limit = asyncio.timeout(seconds)
    try:
        async with ctx.running(), limit:
            result = await hook(obj, ctx)
    except TimeoutError:
        if not limit.expired():
            raise
        raise ShardctlError(
            f"The {what} was cancelled after {seconds:g} s. Return Requeue instead of waiting, or raise `timeout`."
        ) from None
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"The {what} awaited something that had been cancelled.") from error
    except Exception:
        raise
    except BaseException as error:  # such as the SystemExit of sys.exit()
        raise RuntimeError(f"The {what} raised {type(error).__name__}. A hook cannot end the process.") from error
    if result is not None and not isinstance(result, Requeue):
        raise BadInput(f"The {what} returned a {type(result).__name__}. Return None or Requeue(after=seconds).")
    return result


def argument(
    served: ServedObject, obj: StoredObject, ctx: Context, *, leaving: bool = False
) -> Json | Object[Any, Any]:
    """Build a hook's first argument. An invalid spec raises `Invalid`, unless the object is `leaving`."""
    resource, raw = served.primary.resource, ctx.redactor.read(obj)
    ctx.status_edits.show(obj, raw.get("status"))
    if resource.spec is None:
        return raw
    try:
        spec = resource.spec.read(raw.get("spec"))
    except Exception:
        if not leaving:
            raise
        # The last accepted spec describes what was created, and so what must be cleaned up.
        spec = resource.spec.read_unchecked((served.accepted.to_dict() if served.accepted else raw).get("spec"))
    status: object = obj.status
    if resource.status:
        stored, status = status, None
        with contextlib.suppress(Exception if leaving else Invalid):
            status = resource.status.read(stored)
    ctx.status_edits.show(obj, status)
    meta = obj.meta
    labels, kinds = without_operator_labels(meta.labels), served.primary.keys.kinds
    # Hide shardctl's own labels and its list of child kinds, because a hook may copy them to a child.
    annotations = {key: value for key, value in meta.annotations.items() if key != kinds}
    return Object(meta.name, meta.namespace, meta.uid, labels, annotations, spec, status, raw)
