"""A structlog logger that never raises. A line that cannot be written as it is given is written again as plain text."""

import contextlib
import logging
import sys
from collections.abc import Awaitable, Callable
from traceback import format_exception
from typing import Any

import structlog
from structlog.typing import FilteringBoundLogger

_LEVELS = logging.getLevelNamesMapping()
_FILTERS = {structlog.make_filtering_bound_logger(level): level for level in _LEVELS.values()}
_Base: Any = structlog.make_filtering_bound_logger(logging.NOTSET)


def _threshold() -> int:
    """A program that embeds shardctl may have set the level itself, with `make_filtering_bound_logger`."""
    return _FILTERS.get(structlog.get_config()["wrapper_class"], UnfailingLogger.threshold)


def _unfailing(name: str, level: int) -> Callable[..., None]:
    method = getattr(_Base, name)

    def write(self: Any, /, *args: object, **values: object) -> None:
        if level < _threshold():
            return
        try:
            method(self, *args, **values)
            return
        except (Exception, SystemExit):
            pass  # it is said again below, outside this handler, so that `exc_info=True` means the caller's error
        with contextlib.suppress(Exception, SystemExit):  # if this fails too, the stream is closed or full
            plain = {_text(key): _plain(value) for key, value in (structlog.get_context(self) | values).items()}
            if raised := values.get("exc_info"):
                plain["exception"] = _traceback(raised)
                del plain["exc_info"]
            words = [*args, plain.pop("event")] if "event" in plain else args
            method(_bare(self), " ".join(map(_text, words)), **plain)

    return write


def _text(value: object) -> str:
    try:
        return str(value).encode(errors="backslashreplace").decode()
    except (Exception, SystemExit):
        return f"<{type(value).__name__} that cannot be shown>"


def _plain(value: object) -> object:
    return (
        value
        if type(value) in (bool, float, type(None)) or (type(value) is int and abs(value) < 2**63)
        else _text(value)
    )


def _traceback(exc_info: object) -> str:
    error = exc_info[1] if isinstance(exc_info, tuple) else exc_info
    return _text("".join(format_exception(error if isinstance(error, BaseException) else sys.exception())))


def _bare(logger: FilteringBoundLogger) -> FilteringBoundLogger:
    return logger.unbind(*structlog.get_context(logger))


class UnfailingLogger(_Base):  # type: ignore[misc]
    threshold = logging.NOTSET

    debug = _unfailing("debug", logging.DEBUG)
    info = msg = _unfailing("info", logging.INFO)
    warning = warn = _unfailing("warning", logging.WARNING)
    error = _unfailing("error", logging.ERROR)
    critical = fatal = _unfailing("critical", logging.CRITICAL)

    def log(self, level: int, /, *args: object, **values: object) -> None:
        named = (name for name in ("critical", "error", "warning", "info") if level >= _LEVELS[name.upper()])
        getattr(self, next(named, "debug"))(*args, **values)

    def is_enabled_for(self, level: int) -> bool:
        return level >= _threshold()

    def get_effective_level(self) -> int:
        return _threshold()


def _awaitable(name: str) -> Callable[..., Awaitable[None]]:
    async def write(self: UnfailingLogger, /, *args: object, **values: object) -> None:
        getattr(self, name)(*args, **values)

    return write


for _name in ("debug", "info", "msg", "warning", "warn", "error", "exception", "critical", "fatal", "log"):
    setattr(UnfailingLogger, f"a{_name}", _awaitable(_name))
