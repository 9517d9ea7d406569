"""Log lines on stderr, as text or JSON. No call to a logger raises or blocks, whatever it is given."""

import contextlib
import json
import logging
import re
import sys
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from traceback import format_exception
from typing import Any

import msgspec
import structlog
from structlog.typing import FilteringBoundLogger

from shardctl.telemetry.spool import Spool, spooled

_PLAIN = re.compile(r"[!#-~]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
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
            pass  # the retry is outside this handler, so that `exc_info=True` still means the caller's exception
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
    """A logger that never raises. If a line cannot be rendered, it is logged again with its values as plain text."""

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


Logger = FilteringBoundLogger
log: Logger = structlog.wrap_logger(None, wrapper_class=UnfailingLogger)


def configure(level: str = "info", format: str = "text") -> None:
    never_block()
    UnfailingLogger.threshold = _LEVELS[level.upper()]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            # A plain traceback. One with local variables could show a Secret.
            structlog.processors.format_exc_info,
            _as_json if format == "json" else _as_text,
        ],
        wrapper_class=UnfailingLogger,
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )


def never_block(*, stdout: bool = False) -> None:
    """Make writes to stderr non-blocking. Create any handler of the `logging` module after calling this."""
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = spooled(sys.__stderr__, partial(_report_dropped, "stderr"))
    # A terminal's stdout stays as it is, so that a debugger's output and prompts stay in order.
    if stdout and sys.__stdout__ and sys.stdout is sys.__stdout__ and not sys.__stdout__.isatty():
        sys.stdout = spooled(sys.__stdout__, partial(_report_dropped, "stdout"))


def drain(patience: float) -> None:
    """Wait until the log is written, or its reader has read nothing for `patience` seconds."""
    if isinstance(spool := getattr(sys.stderr, "buffer", None), Spool):
        spool.drain(patience)


def _report_dropped(stream: str, lines: int) -> None:
    log.warning("lines were dropped, as nothing read them in time", stream=stream, lines=lines)


class _Stderr:
    """Looks up `sys.stderr` for each line, because a test runner replaces it."""

    def msg(self, line: str) -> None:
        try:
            sys.stderr.write(f"{line}\n")
        except UnicodeEncodeError:
            sys.stderr.write(f"{line}\n".encode("ascii", "backslashreplace").decode())

    debug = info = warning = error = critical = msg


def printable(text: str) -> str:
    """Escape control characters, so that text from a cluster cannot control a terminal or forge a log line."""
    return text if text.isprintable() else _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _as_json(_logger: object, _method: str, entry: MutableMapping[str, Any]) -> str:
    line = msgspec.json.encode(entry, enc_hook=str).decode()
    if line.isascii() or str(sys.stderr.encoding).lower() == "utf-8":
        return line
    # Escape to ASCII here, because the stream's own escapes are not valid JSON.
    return json.dumps(json.loads(line), separators=(",", ":"))


def _as_text(_logger: object, _method: str, entry: MutableMapping[str, Any]) -> str:
    traceback = entry.pop("exception", "")
    words = [f"{entry.pop('time')[:23]}Z {entry.pop('level'):<7} {entry.pop('event', '')}"]
    for key, value in entry.items():
        text = str(value)
        words.append(f"{key}={text}" if _PLAIN.fullmatch(text) else f"{key}={msgspec.json.encode(text).decode()}")
    return "\n  ".join(map(printable, [" ".join(words), *traceback.splitlines()]))
