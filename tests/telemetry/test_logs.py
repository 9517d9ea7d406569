"""`configure` is for a whole process, so each test has its own."""

import json
import re
import select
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
def test_control_characters_are_escaped(text, shown):
    assert printable(text) == shown


AWKWARD = r"""
class Mute(Exception):
    def __str__(self):
        raise RuntimeError

loop, deep = [], []
loop.append(loop)
for _ in range(5000):
    deep = [deep]
for value in ("\ud83d", Mute(), loop, deep, {(1, 2): object()}, 10**5000, b"\xff", float("nan")):
    log.bind(bound=value).info("odd", value=value, tries=2)
log.info("\ud83d", tries=2)
log.info("%d", "text", tries=2)
log.log(25, "between levels", event="twice", tries=2)
for error in (ValueError("\ud83d"), Mute()):
    try:
        raise error
    except Exception:
        log.exception("failed", error=error, tries=2)
"""


@pytest.mark.parametrize(("format", "substring"), [("text", " tries=2"), ("json", '"tries":2')])
def test_no_value_makes_a_logger_raise_or_lose_its_line(format, substring):
    lines = logged(AWKWARD, format=format)
    assert sum(substring in line for line in lines) == 13
    assert any("ValueError: \\" in line and "ud83d" in line for line in lines)
    assert format == "text" or all(map(json.loads, lines))


def test_a_stream_that_is_not_utf_8_gets_escapes():
    code = "import sys; sys.stderr.reconfigure(encoding='ascii', errors='strict'); log.info('é😀')"
    assert logged(code)[0].endswith(r"\xe9\U0001f600")
    assert json.loads(*logged(code, format="json"))["event"] == "é😀"


@pytest.mark.parametrize("breaking", ["sys.stderr.close()", "sys.stderr = None"])
def test_a_stream_that_is_gone_raises_nothing(breaking):
    assert logged(f"import sys; {breaking}; log.error('unheard')") == []


def test_a_level_that_the_program_gives_structlog_holds():
    code = "import structlog; structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(30))"
    [line] = logged(f"{code}; log.info('unheard'); log.bind(a=1).warning('heard')")
    assert line.endswith("heard a=1")


def test_a_pipe_that_nobody_reads_blocks_nothing_and_the_dropped_lines_are_counted():
    code = "configure()\nfor _ in range(6000): log.info('x' * 1000)\nprint(flush=True)\ninput()"
    command = [sys.executable, "-c", f"from shardctl.telemetry.logs import configure, log\n{code}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert select.select([process.stdout], [], [], 60)[0]
            *lines, last = process.communicate("\n", 60)[1].splitlines()
        finally:
            process.kill()
    assert all(line.endswith(" " + "x" * 1000) for line in lines)
    assert last.endswith(f"as nothing read them in time stream=stderr lines={6000 - len(lines)}")


def test_a_fork_logs_too():
    code = "import os\nif os.fork(): os.wait(); log.info('parent')\nelse: log.info('child')"
    assert [line.split()[-1] for line in logged(code) if " info " in line] == ["child", "parent"]
