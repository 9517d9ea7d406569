"""Find out why the held watch has dropped an object that is in use, and put its claim back if it was stripped.

A watch drops a deleted object just as it does one without the claim. Other shards wait one Lease duration before they
claim such an object, so the holder has one renew deadline to put the claim back, and after that it cancels the work.
"""

import asyncio
from collections.abc import Callable

from shardctl.instance.owned import OwnedObject
from shardctl.instance.workload import HeldPartition
from shardctl.model.errors import ApiError, LeaseLost
from shardctl.ownership import claims

_RETRY_SECONDS = 0.2


async def restore(partition: HeldPartition, owned: OwnedObject, on_lost: Callable[[OwnedObject], None]) -> None:
    """Run until the object is lost. The task is cancelled when the watch shows the object again."""
    try:
        await _keep_claimed(partition, owned)
    except LeaseLost:
        pass
    except (ApiError, TimeoutError) as error:
        log, cause = partition.cache_group.log, str(error) or "timed out"
        log.warning("cannot put the claim back, so work is cancelled", object=str(owned.slot), error=cause)
    on_lost(owned)


async def _keep_claimed(partition: HeldPartition, owned: OwnedObject) -> None:
    """Return once the object is gone or has another claim. It polls, as a watch that lists again skips events.

    The claim is put back at most once for each time that the watch drops the object. Otherwise a watch that lags
    could show the claim once more after the object has been handed over.
    """
    state, last, me = partition.state, owned.obj, str(partition.me)
    client, marks, timing = state.client, state.marks, state.settings.timing
    writes = owned.writes.part(
        partition.lease.check
    )  # the object's own guard refuses all writes once its work has ended
    was_back = False
    async with asyncio.timeout(timing.deadline) as patience:
        while True:
            try:
                async with state.restore_turns.turn():
                    read_at = asyncio.get_running_loop().time()
                    live = await client.get(last.kind, last.key, metadata_only=True)
                    if live is None or live.meta.uid != last.meta.uid or live.meta.labels.get(marks.claim, me) != me:
                        return
                    if marks.claim in live.meta.labels:
                        was_back = True
                        patience.reschedule(read_at + timing.deadline)
                    elif not was_back and not writes.in_doubt:
                        was_back = await claims.restore(client, live, last, marks, writes)
            except ApiError as error:
                if not error.in_doubt and error.status != 429:
                    raise
            await asyncio.sleep(timing.retry if was_back else _RETRY_SECONDS)
