"""One run of ansible-runner, with each task logged as it ends."""

import asyncio
import importlib.util
import json
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shardctl.drivers.ansible.content import Playbook, Role
from shardctl.drivers.ansible.events import Task, failure_of, first_line, output_of, period_asked_by
from shardctl.drivers.ansible.settings import default_inventory, program_path, run_environment
from shardctl.drivers.ansible.variables import Variables
from shardctl.drivers.program import ProgramResult, run_program
from shardctl.model.errors import BadInput
from shardctl.model.go_yaml import to_yaml
from shardctl.tasks import background
from shardctl.telemetry.logs import Logger

if TYPE_CHECKING:
    from shardctl import Proxy

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class RunResult:
    failure: str | None  # redacted
    requeue_after: str | None


def require_ansible() -> None:
    if not importlib.util.find_spec("ansible_runner") or not shutil.which("ansible-playbook", path=program_path()):
        raise BadInput("it needs ansible-runner and ansible-playbook. Install shardctl with its extra `ansible`.")


@dataclass(frozen=True)
class Run:
    content: Playbook | Role
    variables: Variables
    project: Path
    verbosity: int | None  # above 0, each task's output is logged
    proxy: "Proxy"
    log: Logger

    async def execute(self) -> RunResult:
        tasks: list[Task] = []
        try:
            async with background() as group:
                running = group.create_task(self._run())
                finished = False
                while not finished:
                    finished = running in (await asyncio.wait([running], timeout=_POLL_SECONDS))[0]
                    for task in await asyncio.to_thread(_take_tasks, self._scratch / "artifacts/run/job_events"):
                        tasks.append(task)
                        self.log.info("task", task=first_line(task.name, self.proxy.redact), outcome=task.outcome)
        finally:
            # Output is logged only at the end: a task may print a password before a later task stores it in a Secret,
            # and only then can the proxy redact it.
            for task in tasks if self.verbosity else ():
                output = await asyncio.to_thread(output_of, task, self.proxy.redact)
                self.log.info("task output", task=first_line(task.name, self.proxy.redact), output=output)
        return RunResult(failure_of(tasks, running.result(), self.proxy.redact), period_asked_by(tasks))

    @property
    def _scratch(self) -> Path:
        return self.proxy.kubeconfig.parent

    async def _run(self) -> ProgramResult:
        scratch = self._scratch
        (scratch / "hosts.yaml").write_text(to_yaml(default_inventory()))
        (scratch / "vars.yaml").write_text(to_yaml(self.variables.values))
        if isinstance(self.content, Role):
            (scratch / "role.yaml").write_text(to_yaml([{"hosts": "localhost", "roles": [self.content.name]}]))
        options = {
            "playbook": self.content.path if isinstance(self.content, Playbook) else scratch / "role.yaml",
            "project-dir": self.project,
            "ident": "run",
            # ansible-runner's own file for extra vars would lose the !unsafe tags.
            "cmdline": shlex.join(["--extra-vars", f"@{scratch / 'vars.yaml'}"]),
        }
        command = [sys.executable, "-P", "-m", "ansible_runner", "run", str(scratch)]
        command += (f"--{key}={value}" for key, value in options.items())
        env = run_environment(self.project, scratch, self.verbosity)
        return await run_program(command, self.proxy.kubeconfig, env)


def _take_tasks(folder: Path) -> list[Task]:
    """The tasks that have ended since the last call. A complete event's file is named <counter>-<uuid>.json."""
    files = [file for file in folder.glob("*.json") if "partial" not in file.name]
    tasks = []
    for file in sorted(files, key=lambda file: int(file.name.partition("-")[0])):
        # Not msgspec's parser, which refuses the NaN and the lone surrogates that a task's result may hold.
        if task := Task.from_event(json.loads(file.read_bytes())):
            tasks.append(task)
        file.unlink()
    return tasks
