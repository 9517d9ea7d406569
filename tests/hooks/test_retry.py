"""When a hook, a timer or a daemon runs next."""

import pytest

from shardctl.hooks.retry import (
    DAEMON,
    RECONCILE,
    Action,
    Conflicted,
    Failed,
    Interrupted,
    Postponed,
    Succeeded,
    next_action,
    timer_policy,
)
from shardctl.instance.trigger import Reason
from shardctl.model.errors import ApiError, PermanentError

BUG = KeyError("spec")
THROTTLED = ApiError(429, "TooManyRequests", "", retry_after=4)


def retry(delay, failures):
    return Action(delay, failures, Reason.RETRY, is_retry=True)


# The policy, the failures in a row before this run, how the run ended, and what follows.
CASES = {
    "a success resets the backoff": (RECONCILE, 5, Succeeded(), Action(None, 0)),
    "a requeue": (RECONCILE, 5, Succeeded(requeue=3), Action(3, 0, Reason.REQUEUE)),
    "a requeue at once": (RECONCILE, 0, Succeeded(requeue=0, resync=9), Action(0, 0, Reason.REQUEUE)),
    "a resync that comes sooner": (RECONCILE, 0, Succeeded(requeue=30, resync=9), Action(9, 0, Reason.RESYNC)),
    "a write in doubt": (RECONCILE, 0, Succeeded(requeue=30, recheck=16), Action(16, 0, Reason.RETRY)),
    "the first failure": (RECONCILE, 0, Failed(BUG), retry(0.005, 1)),
    "the third failure": (RECONCILE, 2, Failed(BUG), retry(0.02, 3)),
    "endless failures": (RECONCILE, 2000, Failed(BUG), retry(1000, 2001)),
    "a slow hook keeps its backoff": (RECONCILE, 2, Failed(BUG, ran_for=300), retry(0.02, 3)),
    "a missing permission": (RECONCILE, 2000, Failed(BUG, forbidden=True), retry(10, 2001)),
    "a 429": (RECONCILE, 0, Failed(THROTTLED), retry(4, 1)),
    "a 429 that names no time": (RECONCILE, 0, Failed(ApiError(429, "TooManyRequests", "")), retry(1, 1)),
    "a 429 shortens no backoff": (RECONCILE, 2000, Failed(THROTTLED), retry(1000, 2001)),
    "a permanent error": (RECONCILE, 5, Failed(PermanentError(), forbidden=True), Action(None, 0)),
    "a conflict keeps its trigger": (RECONCILE, 2000, Conflicted(), Action(10, 2001, is_retry=True)),
    "too early is no failure": (RECONCILE, 5, Postponed(2), Action(2, 5)),
    "an object that leaves": (RECONCILE, 5, Interrupted(), Action(None, 5)),
    "a timer with a short period": (timer_policy(1), 2000, Failed(BUG), retry(60, 2001)),
    "a timer with a long period": (timer_policy(3600), 2000, Failed(BUG), retry(3600, 2001)),
    "a timer that lacks a permission": (timer_policy(3600), 2000, Failed(BUG, forbidden=True), retry(10, 2001)),
    "a daemon's first failure": (DAEMON, 0, Failed(THROTTLED), retry(0.1, 1)),
    "a daemon's endless failures": (DAEMON, 2000, Failed(BUG, forbidden=True), retry(60, 2001)),
    "a daemon that had run for long": (DAEMON, 2000, Failed(BUG, ran_for=61), retry(0.1, 1)),
    "a daemon's permanent error": (DAEMON, 0, Failed(PermanentError()), Action(None, 0)),
}


@pytest.mark.parametrize("case", CASES)
def test_what_follows_a_run(case):
    policy, failures, result, action = CASES[case]
    assert next_action(result, policy, failures) == action
