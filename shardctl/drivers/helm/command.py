"""Run the commands of Helm 3 or 4."""

import errno
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shardctl.drivers.helm.chart import Chart
from shardctl.drivers.helm.history import BY_DRIVER, SECRET, Revision
from shardctl.drivers.helm.manifest import objects_in
from shardctl.drivers.helm.values import integer_flags
from shardctl.drivers.program import run_program
from shardctl.model.errors import BadInput, PermanentError, ShardctlError
from shardctl.model.go_yaml import to_yaml
from shardctl.model.objects import Json

if TYPE_CHECKING:
    from shardctl import Context, Proxy

_OLDEST = (3, 13)  # the first with --labels and --dry-run=server
# The history is short because each revision's Secret holds the whole chart and is kept in the instance's cache, and
# each retry of a failed upgrade adds a revision.
_HISTORY = "--history-max=3"
_MAX_MESSAGE = 2000


@dataclass(frozen=True)
class Helm:
    path: str
    major: int

    @classmethod
    def find(cls) -> "Helm":
        path = shutil.which("helm")
        if path is None:
            raise BadInput("chart: there is no helm on PATH. Install Helm 3 or 4.")
        try:
            output = subprocess.run([path, "version", "--short"], capture_output=True, text=True, timeout=60).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BadInput(f"chart: cannot run {path}: {error}. Install Helm 3 or 4.") from None
        found = re.match(r"v?(\d+)\.(\d+)", output)
        if not found or (int(found[1]), int(found[2])) < _OLDEST:
            raise BadInput(f"chart: {path} gives its version as {output.strip()!r:.60}. Install Helm 3.13 or later.")
        return cls(path, int(found[1]))

    def template(self, chart: Path, values: Json, *flags: str) -> str:
        """Render a chart with no cluster."""
        command = [self.path, "template", *flags, "--values=-", *integer_flags(values), "--", "release", str(chart)]
        env = {name: value for name, value in os.environ.items() if name != "HELM_DEBUG"} | {"KUBECONFIG": os.devnull}
        try:
            done = subprocess.run(command, input=to_yaml(values).encode(), env=env, capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired):
            raise ShardctlError("helm template: it did not start, or did not end within a minute") from None
        if done.returncode:
            raise _failure("template", done.returncode, done.stderr.decode(errors="replace").partition("\n\nUse --")[0])
        return done.stdout.decode(errors="replace")


@dataclass(frozen=True)
class Release:
    """One release, and Helm's commands on it. Each command goes through a proxy of its own."""

    helm: Helm
    ctx: "Context"
    name: str
    namespace: str
    chart: Chart
    values: Json
    secrets: Iterable[str]

    async def history(self) -> list[Revision]:
        """The release's revisions, the oldest first."""
        secrets = await self.ctx.list(*SECRET, self.namespace, {"owner": "helm", "name": self.name})
        return sorted(map(Revision, secrets), key=lambda revision: revision.number)

    def objects_of(self, revision: Revision) -> list[Json]:
        return objects_in(revision.manifest, self.name, self.namespace)

    async def install(self) -> None:
        # --replace allows an install after a failed one, whose revision stays until its leftovers have been removed.
        await self._render("install", "--replace")

    async def upgrade(self, *, force: bool) -> None:
        # Without --reset-values, an empty spec would keep the old values.
        await self._render("upgrade", "--reset-values", "--cleanup-on-fail", _HISTORY, *self._replacing(force))

    async def dry_run(self) -> Json:
        """The revision that an upgrade would make."""
        release: Json = json.loads(await self._render("upgrade", "--reset-values", "--dry-run=server", "--output=json"))
        return release

    async def roll_back(self, revision: int, *, force: bool) -> None:
        async with self.ctx.proxy(secrets=self.secrets) as proxy:
            await self._run(proxy, "rollback", [_HISTORY, *self._client_side, *self._replacing(force)], str(revision))

    async def uninstall(self, *, keep_history: bool = False) -> None:
        async with self.ctx.proxy(secrets=self.secrets) as proxy:
            await self._run(proxy, "uninstall", ["--keep-history"] if keep_history else [])

    def _replacing(self, force: bool) -> list[str]:
        """With `force`, Helm replaces each object whole and does not patch it."""
        return ["--force-replace" if self.helm.major >= 4 else "--force"] if force else []

    @property
    def _client_side(self) -> list[str]:
        """With Helm 4's server-side apply, a field that drift correction has patched conflicts, or stays forever."""
        return ["--server-side=false"] if self.helm.major >= 4 else []

    async def _render(self, verb: str, *flags: str) -> bytes:
        async with self.ctx.proxy(secrets=self.secrets) as proxy:
            values = proxy.kubeconfig.with_name("values.yaml")
            values.write_text(to_yaml(self.values))
            # Helm replaces a revision's Secret whole, and would drop the tracking labels unless they are in --labels.
            labels = ",".join(f"{key}={value}" for key, value in (proxy.stamps | {BY_DRIVER: "true"}).items())
            given = [
                *flags,
                *self._client_side,
                f"--labels={labels}",
                f"--values={values}",
                *integer_flags(self.values),
            ]
            try:
                return await self._run(proxy, verb, given, str(self.chart.folder))
            except OSError as error:
                if error.errno != errno.E2BIG:
                    raise
                raise PermanentError(
                    "The spec has more integers than fit on Helm's command line. Put a large table in one string."
                ) from None

    async def _run(self, proxy: "Proxy", verb: str, flags: list[str], *more: str) -> bytes:
        command = [self.helm.path, verb, f"--namespace={self.namespace}", *flags, "--", self.name, *more]
        ended = await run_program(command, proxy.kubeconfig)
        if ended.status:
            raise _failure(verb, ended.status, proxy.redact(ended.stderr))
        return ended.stdout


def _failure(verb: str, status: int, stderr: str) -> ShardctlError:
    # The warnings before the error are dropped, because they may quote values.
    _, *errors = re.split(r"^Error: ", stderr, maxsplit=1, flags=re.MULTILINE)
    cause = " ".join(errors[0].split())[:_MAX_MESSAGE] if errors else f"it ended with status {status}"
    return ShardctlError(f"helm {verb}: {cause}")
