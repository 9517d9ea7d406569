"""Decide when a hook, a timer or a daemon runs next, from how its last run ended."""

import math
from dataclasses import dataclass

from shardctl.instance.backoff import URGENT, Backoff
from shardctl.instance.trigger import Reason
from shardctl.model.errors import PermanentError


@dataclass(frozen=True, slots=True)
class Succeeded:
    """Each field is the seconds until the next run, or None. The shortest wins."""

    requeue: float | None = None  # the hook's `Requeue`, or else a timer's period
    resync: float | None = None
    recheck: float | None = None  # set if a write that got no response may still overwrite this run's writes


@dataclass(frozen=True, slots=True)
class Failed:
    error: BaseException
    forbidden: bool = False  # a 403 caused the error
    ran_for: float = 0.0  # seconds


@dataclass(frozen=True, slots=True)
class Postponed:
    """The run could not begin, and must be tried again within `seconds`. This is not a failure."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Conflicted:
    """A write got a conflict, because the object had changed since it was read."""


@dataclass(frozen=True, slots=True)
class Interrupted:
    """The run was cut short, because the object is leaving this instance."""


RunResult = Succeeded | Failed | Postponed | Conflicted | Interrupted


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    backoff: Backoff
    if_forbidden: Backoff = URGENT
    obeys_retry_after: bool = True  # whether a 429's Retry-After can lengthen the delay
    resets_after: float = math.inf  # a run that lasts more seconds than this resets the backoff


RECONCILE = RetryPolicy(Backoff())
DAEMON = RetryPolicy(Backoff(0.1, 60.0), Backoff(0.1, 60.0), obeys_retry_after=False, resets_after=60.0)


def timer_policy(period: float) -> RetryPolicy:
    """The delay is capped at the longer of the period and a minute, so that a timer resumes soon after an outage."""
    return RetryPolicy(Backoff(longest=max(period, 60.0)))


@dataclass(frozen=True, slots=True)
class Action:
    delay: float | None  # seconds until the next run. None means to wait for a change to the object
    failures: int = 0  # consecutive failures, including this run
    reason: Reason | None = None  # for the next run's trigger. None keeps this run's trigger
    is_retry: bool = False


def next_action(result: RunResult, policy: RetryPolicy, failures: int) -> Action:
    """`failures` is how many runs in a row had failed before this one."""
    match result:
        case Succeeded(requeue, resync, recheck):
            options = (requeue, Reason.REQUEUE), (resync, Reason.RESYNC), (recheck, Reason.RETRY)
            delay, reason = min(((after, cause) for after, cause in options if after is not None), default=(None, None))
            return Action(delay, 0, reason)
        case Failed(PermanentError()):
            return Action(None)
        case Failed(error, forbidden, ran_for):
            failures = 0 if ran_for > policy.resets_after else failures
            backoff = policy.if_forbidden if forbidden else policy.backoff
            delay = backoff.delay(failures, error if policy.obeys_retry_after else None)
            return Action(delay, failures + 1, Reason.RETRY, is_retry=True)
        case Conflicted():
            return Action(URGENT.delay(failures), failures + 1, is_retry=True)
        case Postponed(seconds):
            return Action(seconds, failures)
        case Interrupted():
            return Action(None, failures)
