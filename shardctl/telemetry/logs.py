"""Log lines on stderr, as text or JSON. No call to a logger raises or blocks, whatever it is given."""

import json
import logging
import re
import sys
from collections.abc import MutableMapping
from functools import partial
from typing import Any

import msgspec
import structlog
from structlog.typing import FilteringBoundLogger

from shardctl.telemetry.spool import Spool, spooled
from shardctl.telemetry.unfailing import UnfailingLogger

Logger = FilteringBoundLogger
log: Logger = structlog.wrap_logger(None, wrapper_class=UnfailingLogger)

_PLAIN = re.compile(r"[!#-~]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def configure(level: str = "info", format: str = "text") -> None:
    never_block()
    UnfailingLogger.threshold = logging.getLevelNamesMapping()[level.upper()]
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
    """Have no write to stderr wait for its reader. A handler of the `logging` module must be made after this."""
    if sys.__stderr__ and sys.stderr is sys.__stderr__:
        sys.stderr = spooled(sys.__stderr__, partial(_report_dropped, "stderr"))
    # On a terminal, a debugger's output must keep its place among its prompts.
    if stdout and sys.__stdout__ and sys.stdout is sys.__stdout__ and not sys.__stdout__.isatty():
        sys.stdout = spooled(sys.__stdout__, partial(_report_dropped, "stdout"))


def drain(patience: float) -> None:
    """Wait until the log is written, or its reader has taken nothing for `patience` seconds."""
    if isinstance(spool := getattr(sys.stderr, "buffer", None), Spool):
        spool.drain(patience)


def _report_dropped(stream: str, lines: int) -> None:
    log.warning("lines were dropped, as nothing read them in time", stream=stream, lines=lines)


class _Stderr:
    """Looks stderr up for each line, as a test runner swaps it."""

    def msg(self, line: str) -> None:
        try:
            sys.stderr.write(f"{line}\n")
        except UnicodeEncodeError:
            sys.stderr.write(f"{line}\n".encode("ascii", "backslashreplace").decode())

    debug = info = warning = error = critical = msg


def printable(text: str) -> str:
    """Spell out control characters, so that text from a cluster cannot drive a terminal or forge a line."""
    return text if text.isprintable() else _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _as_json(_logger: object, _method: str, entry: MutableMapping[str, Any]) -> str:
    line = msgspec.json.encode(entry, enc_hook=str).decode()
    if line.isascii() or str(sys.stderr.encoding).lower() == "utf-8":
        return line
    return json.dumps(json.loads(line), separators=(",", ":"))  # in ASCII, as the stream's own escapes are not JSON's


def _as_text(_logger: object, _method: str, entry: MutableMapping[str, Any]) -> str:
    traceback = entry.pop("exception", "")
    words = [f"{entry.pop('time')[:23]}Z {entry.pop('level'):<7} {entry.pop('event', '')}"]
    for key, value in entry.items():
        text = str(value)
        words.append(f"{key}={text}" if _PLAIN.fullmatch(text) else f"{key}={msgspec.json.encode(text).decode()}")
    return "\n  ".join(map(printable, [" ".join(words), *traceback.splitlines()]))
