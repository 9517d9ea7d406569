"""Decide when a dry run has ended, and whether the operator really ran."""

from collections.abc import Sequence
from dataclasses import dataclass

QUIET_SECONDS = 10.0


@dataclass(frozen=True)
class Progress:
    quiet: bool = False  # the operator has tried nothing new for `QUIET_SECONDS`, and waits for no response
    timed_out: bool = False
    exited: str = ""  # how the gateway knows, as the end of a sentence that starts with "The operator"
    connected: bool = True
    listed: bool = True  # it has listed a primary kind
    unread: Sequence[str] = ()  # the primary kinds that have objects in the share, and that it has not read
    locks: Sequence[str] = ()  # a sentence for each lock that it waits for
    alive: bool = True  # it is known to be running still


def outcome(progress: Progress) -> list[str] | None:
    """None while the run goes on, and then its errors."""
    if progress.exited:
        return [f"The operator {progress.exited} before the dry run had ended. Its log may say why."]
    if progress.locks and (progress.quiet or progress.timed_out):
        return [*progress.locks]
    if not progress.connected:
        error = "The operator sent the gateway no request. Check that it runs, and uses the gateway's credentials."
    elif not progress.listed:
        error = "The operator never listed a primary kind. Check its log, and --kind."
    elif progress.unread:
        error = f"The operator never read the share's objects of the kind {', '.join(progress.unread)}. Check --kind."
    elif not progress.quiet:
        error = "The operator was still trying new things at --timeout, so there may be more. Give it longer."
    elif not progress.alive:
        error = "The operator has no watch open and sends no requests, so it may have exited. Check its log."
    else:
        return []
    return [error] if progress.timed_out else None
