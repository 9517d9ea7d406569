"""Read ansible-runner's events: the outcome of each task, and why a run failed."""

import ast
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardctl.drivers.program import ProgramResult
from shardctl.model.objects import Json

_OUTCOMES = {f"runner_on_{each}": each for each in ("ok", "skipped", "failed", "unreachable")}
_MAX_MESSAGE = 1000
_MAX_OUTPUT = 16_000
# Never logged: a module's arguments and a diff can hold a Secret's data that cannot be recognized as such.
_NOT_SHOWN = re.compile(r"invocation|diff|_ansible_.*")
# The errors of the `kubernetes` package for a refused exec and a refused request. The cause is not in the first line.
_REFUSED_TUNNEL = re.compile(r"\(0\)\nReason: (Handshake status [\w ]*\w).* -\+-\+- (.*)\s*")
_REFUSED_REQUEST = re.compile(
    r"(?:Exception ')?\(?([1-5]\d\d\)?\nReason: .*)"
    r"(?:\nHTTP response headers: .*)?(?:\nHTTP response body: (.*))?[\s\S]*"
)
# `kubernetes.core` puts the API server's whole Status in its message.
_QUOTED_STATUS = re.compile(r"""(b'\{.*\}(?:\\n)?'|\{.*\})\s*$""")

Redact = Callable[[str], str]


@dataclass(frozen=True)
class Task:
    """A task that has ended on one host. Nothing in it is redacted."""

    name: str
    outcome: str  # ok, changed, skipped, failed, unreachable, or ignored
    action: str
    result: Json

    @classmethod
    def from_event(cls, event: Json) -> "Task | None":
        if not (outcome := _OUTCOMES.get(event.get("event", ""))):
            return None
        data = event.get("event_data") or {}
        result = data.get("res") or {}
        if outcome == "ok" and result.get("changed"):
            outcome = "changed"
        elif outcome in ("failed", "unreachable") and data.get("ignore_errors"):
            outcome = "ignored"
        return cls(str(data.get("task")), outcome, str(data.get("task_action")), result)


def first_line(text: object, redact: Redact) -> str:
    """Only the first line is safe to show: later lines of an Ansible error quote the source, which may be a Secret."""
    return redact(str(text)).strip().partition("\n")[0].strip()[:_MAX_MESSAGE]


def failure_of(tasks: list[Task], ended: ProgramResult, redact: Redact) -> str | None:
    if not ended.status:
        return None
    if failed := [task for task in tasks if task.outcome in ("failed", "unreachable")]:
        name, cause = first_line(failed[-1].name, redact), first_line(_cause(failed[-1].result), redact)
        return f'The task "{name}" failed: {cause}'
    output = re.search(r"(?:\[ERROR\]:|ERROR!)(.*)", ended.stdout.decode(errors="replace") + ended.stderr)
    return f"Ansible ended with status {ended.status}" + (f": {first_line(output[1], redact)}" if output else ".")


def period_asked_by(tasks: list[Task]) -> str | None:
    """The period that a task asks for with operator_sdk.util.requeue_after."""
    asking = (task for task in tasks if task.outcome in ("ok", "changed") and task.action.endswith("requeue_after"))
    return next((str(task.result.get("period", 0)) for task in asking), None)


def output_of(task: Task, redact: Redact) -> str:
    result = task.result
    if task.outcome not in ("ok", "changed", "skipped"):
        printed = {key: result[key] for key in ("rc", "stdout", "stderr") if key in result}
        result = {"msg": first_line(_cause(result), redact)} | printed
    return redact(json.dumps(_shown(result, redact)))[:_MAX_OUTPUT]


def _cause(result: Json) -> object:
    items = [each for each in result.get("results") or () if isinstance(each, dict) and each.get("failed")]
    result = items[0] if items else result
    if "censored" in result:
        return "no_log hides why."
    output = str(result.get("msg") or "it gave no reason.")
    output = _REFUSED_TUNNEL.sub(lambda found: _message_in(found[2]) or found[1], output)
    output = _REFUSED_REQUEST.sub(lambda found: _message_in(found[2]) or re.sub(r"\)?\nReason:", "", found[1]), output)
    output = _QUOTED_STATUS.sub(lambda found: _message_in(found[1]) or found[0], output)
    return output.replace("(0)\nReason: ", "")  # an exec that fails in any other way


def _message_in(body: str | None) -> str | None:
    """The message of the API server's Status, which may be given as the repr of its bytes."""
    try:
        status = json.loads(ast.literal_eval(body) if body.startswith("b'") else body) if body else {}
        return str(status["message"]) if status["kind"] == "Status" else None
    except (SyntaxError, ValueError, TypeError, LookupError):
        return None


def _shown(value: Any, redact: Redact) -> Any:
    if isinstance(value, list):
        return [_shown(each, redact) for each in value]
    if not isinstance(value, dict):
        return redact(value) if isinstance(value, str) else value
    if value.get("kind") == "Secret":
        return "<a Secret>"
    return {key: _shown(each, redact) for key, each in value.items() if not _NOT_SHOWN.fullmatch(key)}
