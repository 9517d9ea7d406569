"""`configure` is for a whole process, so each test has its own."""

import json
import re
import subprocess
import sys

import pytest

from shardctl.telemetry.logs import printable

FAILURE = """
password = "hunter" + "2"
try:
    raise ValueError("first\\nERROR forged")
except ValueError:
    log.error("failed", exc_info=True)
"""


def logged(code, level="info", format="text"):
    script = f"from shardctl.telemetry.logs import configure, log\nconfigure({level!r}, {format!r})\n{code}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == ""
    return done.stderr.splitlines()


def test_a_text_line_has_time_level_event_and_quoted_values():
    (line,) = logged("log.info('reconciled', object='Site shop/web', tries=2, why='a\\nb', none='')")
    time, rest = line.split(" ", 1)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", time)
    assert rest == r'info    reconciled object="Site shop/web" tries=2 why="a\nb" none=""'


def test_a_json_line_takes_any_value():
    (line,) = logged("log.warning('odd', count=2, error=KeyError('k'), text='a\\nb')", format="json")
    entry = json.loads(line)
    assert entry.pop("time").endswith("Z")
    assert entry == {"event": "odd", "level": "warning", "count": 2, "error": "'k'", "text": "a\nb"}


def test_lines_below_the_level_are_dropped():
    assert [line.split()[-1] for line in logged("log.info('quiet'); log.warning('loud')", "WARNING")] == ["loud"]


def test_a_traceback_is_indented_and_shows_no_variable():
    _, *traceback = logged(FAILURE)
    assert all(line.startswith("  ") for line in traceback)
    assert "  ValueError: first" in traceback and "hunter2" not in "".join(traceback)


@pytest.mark.parametrize(("text", "shown"), [("\x1b[2J", r"\x1b[2J"), ("a\r\nb", r"a\r\nb"), ("é 日本", "é 日本")])
def test_control_characters_are_spelt_out(text, shown):
    assert printable(text) == shown
