"""What waits in a partition's queue: an object's own turn, or a run of one of its timers."""

from typing import NamedTuple

from shardctl.hooks.served import ServedObject
from shardctl.sdk.declaration import Timer


class Tick(NamedTuple):
    served: ServedObject
    timer: Timer


Job = ServedObject | Tick


def served_by(job: Job) -> ServedObject:
    return job.served if isinstance(job, Tick) else job
