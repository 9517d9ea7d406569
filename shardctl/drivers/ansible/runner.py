"""One run of ansible-runner, and what came of it."""

import asyncio
import importlib.util
import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from shardctl.drivers.ansible.content import Playbook, Role, roles_path
from shardctl.drivers.program import run_program
from shardctl.drivers.quoting import to_yaml
from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

if TYPE_CHECKING:
    from shardctl import Proxy

_FAILED = ("runner_on_failed", "runner_on_unreachable")
_MAX_MESSAGE = 1000


@dataclass(frozen=True)
class Report:
    """Its texts are redacted."""

    tasks: list[tuple[str, str]]  # the name of each, and how it went
    failure: str | None
    requeue_after: str | None  # the period that operator_sdk.util.requeue_after asked for


class _Event(msgspec.Struct):
    counter: int = 0
    event: str = ""
    event_data: Json = {}


def require_ansible() -> None:
    if not importlib.util.find_spec("ansible_runner") or not shutil.which("ansible-playbook", path=_path()):
        raise BadInput("it needs ansible-runner and ansible-playbook. Install shardctl with its extra `ansible`.")


async def run_ansible(content: Playbook | Role, variables: dict[Any, Any], project: Path, proxy: "Proxy") -> Report:
    folder = proxy.kubeconfig.parent
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    (folder / "hosts.yaml").write_text(to_yaml({"all": {"hosts": {"localhost": local}}}))
    (folder / "vars.yaml").write_text(to_yaml(variables))
    if isinstance(content, Role):
        (folder / "role.yaml").write_text(to_yaml([{"hosts": "localhost", "roles": [content.name]}]))
    options = {
        "playbook": content.path if isinstance(content, Playbook) else folder / "role.yaml",
        "project-dir": project,
        "inventory": folder / "hosts.yaml",
        "ident": "run",
        # ansible-runner's own file for extra vars would lose the !unsafe tags.
        "cmdline": shlex.join(["--extra-vars", f"@{folder / 'vars.yaml'}"]),
    }
    command = [sys.executable, "-P", "-m", "ansible_runner", "run", str(folder)]
    env = {
        "PATH": _path(),
        "ANSIBLE_ROLES_PATH": ":".join(map(str, roles_path(project))),
        "ANSIBLE_LOCAL_TEMP": str(folder),
        "ANSIBLE_REMOTE_TEMP": str(folder),
        "ANSIBLE_NOCOLOR": "1",
    }
    ended = await run_program(
        [*command, *(f"--{key}={value}" for key, value in options.items())], proxy.kubeconfig, env
    )
    events = await asyncio.to_thread(_read_events, folder / "artifacts/run/job_events")

    def first_line(text: object) -> str:
        # The later lines of Ansible's errors quote the source, which may be a rendered Secret.
        return proxy.redact(str(text)).strip().partition("\n")[0].strip()[:_MAX_MESSAGE]

    failure = None
    if ended.status:
        failed = [
            each.event_data for each in events if each.event in _FAILED and not each.event_data.get("ignore_errors")
        ]
        if failed:
            failure = f'The task "{first_line(failed[-1].get("task"))}" failed: {first_line(_cause(failed[-1]))}'
        else:
            said = re.search(r"(?:\[ERROR\]:|ERROR!)(.*)", ended.stdout.decode(errors="replace") + ended.stderr)
            failure = f"Ansible ended with status {ended.status}" + (f": {first_line(said[1])}" if said else ".")
    tasks = [(first_line(name), outcome) for name, outcome in _outcomes(events)]
    return Report(tasks, failure, next(_periods(events), None))


def _path() -> str:
    """A virtual environment's programs are found even if it was not activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def _read_events(folder: Path) -> list[_Event]:
    files = (file for file in folder.glob("*.json") if "partial" not in file.name)
    # Not msgspec's parser, which refuses the NaN and the lone surrogates that a task's result may hold.
    return sorted((msgspec.convert(json.loads(file.read_bytes()), _Event) for file in files), key=lambda e: e.counter)


def _cause(failed: Json) -> object:
    result = failed.get("res") or {}
    items = [each for each in result.get("results") or () if isinstance(each, dict) and each.get("failed")]
    result = items[0] if items else result
    return "no_log hides why." if "censored" in result else result.get("msg") or "it gave no reason."


def _outcomes(events: list[_Event]) -> Iterator[tuple[object, str]]:
    for each in events:
        if each.event in ("runner_on_ok", "runner_on_skipped", *_FAILED):
            changed = each.event == "runner_on_ok" and (each.event_data.get("res") or {}).get("changed")
            yield each.event_data.get("task"), "changed" if changed else each.event.removeprefix("runner_on_")


def _periods(events: list[_Event]) -> Iterator[str]:
    for each in events:
        if each.event == "runner_on_ok" and str(each.event_data.get("task_action")).endswith("requeue_after"):
            yield str((each.event_data.get("res") or {}).get("period", 0))
