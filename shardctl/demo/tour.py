"""The guided tour. It really runs each command that it shows, and prints the command's real output."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import yaml
from rich.console import Console
from rich.text import Text

from shardctl.demo.history import DemoHistory, describe, one_owner, recording
from shardctl.model.errors import ShardctlError
from shardctl.model.lease import COORDINATOR_LEASE, LEASE
from shardctl.model.names import SYSTEM_NAMESPACE
from shardctl.model.objects import Json
from shardctl.testing import Cluster, ControlPlane, Process, binary, wait_for

_BUILD_SECONDS = 2
_THINGS_TO_TRY = (
    "shardctl status",
    "kubectl get sites --show-labels",
    "kubectl label site blog team=b --overwrite",
    "shardctl explain site/blog",
    "shardctl move sites --from team-b --to team-a",
    "shardctl remove team-b",
)


class Tour:
    def __init__(self, cluster: Cluster, console: Console) -> None:
        self._cluster = cluster
        self._console = console
        self._bin = cluster.control_plane.folder / "bin"
        self._services: dict[str, Process] = {}

    def run(self) -> Json:
        self._install_commands()
        self._command("shardctl install")
        self._cluster.apply(yaml.safe_load(files(__package__).joinpath("site-crd.yaml").read_bytes()))
        with recording(self._cluster.kubeconfig) as history:
            self._start_shards()
            self._fix_a_typo(history)
            return self._relabel_in_a_reconcile(history)

    def invite(self) -> Path:
        """Say how to use the cluster from another terminal, and return its kubeconfig."""
        self._heading("The cluster keeps running until Ctrl-C. In another terminal:")
        self._print(f"export KUBECONFIG={shlex.quote(str(self._cluster.kubeconfig))}", "cyan")
        self._print(f'export PATH={shlex.quote(str(self._bin))}:"$PATH"', "cyan")
        for line in (*_THINGS_TO_TRY, f"tail {shlex.quote(str(self._services['sites.team-a.0'].log))}"):
            self._print(line, "cyan")
        return self._cluster.kubeconfig

    def _install_commands(self) -> None:
        """Put shardctl and kubectl in one folder, because the user may have neither on PATH."""
        self._bin.mkdir()
        programs = {
            "shardctl": [sys.executable, "-P", "-m", "shardctl"],
            "kubectl": [str(binary("kubectl")), f"--cache-dir={self._bin.with_name('kubectl')}"],
        }
        for name, command in programs.items():
            (self._bin / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (self._bin / name).chmod(0o700)

    def _start_shards(self) -> None:
        self._heading("2. Two shards of one operator, each in its own process")
        commands = {
            f"sites.team-{team}.0": f"shardctl run shardctl.demo.sites --shard team-{team} --selector team={team}"
            for team in "ab"
        }
        for lease, line in (commands | {COORDINATOR_LEASE: "shardctl coordinator"}).items():
            self._services[lease] = self._start(line, " &")
        for lease in self._services:
            self._await_lease(lease)

    def _fix_a_typo(self, history: DemoHistory) -> None:
        self._heading("3. Four Sites, one with a typo in its label")
        teams = {"blog": "a", "docs": "a", "news": "b", "wiki": "bb"}
        self._cluster.apply(*(_site(name, team) for name, team in teams.items()))
        wait_for(lambda: all(history.latest(name).phase == "Ready" for name in ("blog", "docs", "news")), what="Sites")
        self._command("shardctl status", status=1)
        self._print()
        self._print("Its first claim waits 15 s, in case an earlier owner is still working on it.")
        self._command("shardctl move site/wiki --to team-b")

    def _relabel_in_a_reconcile(self, history: DemoHistory) -> Json:
        self._heading(f"4. A relabel in the middle of a reconcile that takes {_BUILD_SECONDS} s")
        self._cluster.apply(_site("shop", "a", buildSeconds=_BUILD_SECONDS))
        wait_for(lambda: history.latest("shop").phase, what="team-a to start on shop")
        self._command("kubectl label site shop team=b --overwrite")
        wait_for(lambda: history.latest("shop")[2:] == ("team-b", "Ready"), what="team-b to finish shop")

        self._heading("5. Which shard owned shop when, from a watch on the API server")
        self._print(f"{'TIME':>7}  {'LABEL':<8}{'CLAIM':<10}WHAT HAPPENED", "bold")
        times, states = map(list, zip(*history.states["shop"], strict=True))
        timeline = []
        for moment, before, state in zip(times, [None, *states], states, strict=False):
            seconds, text = round(moment - times[0], 3), describe(before, state)
            colour = {"team-a.0": "blue", "team-b.0": "yellow"}.get(state.claim, "")
            self._print(f"{seconds:>5.2f} s  {f'team={state.team}':<8}{state.claim or '-':<10}{text}", colour)
            timeline.append({"seconds": seconds, "team": state.team, "claim": state.claim or None, "event": text})
        if not one_owner(states):
            raise ShardctlError("A shard worked on shop without its claim. That is a bug: please report the above.")
        self._print("team-b started only after team-a had finished and released its claim.", "green")

        self._heading("6. Which shard owns shop now, and why")
        self._command("shardctl explain site/shop")
        return {"timeline": timeline}

    def _await_lease(self, name: str) -> None:
        def held() -> object:
            if not self._services[name].running:
                raise ShardctlError(f"The process for {name} ended. Its output:\n{self._services[name].output[-2000:]}")
            return self._cluster.get(LEASE.api_version, LEASE.name, name, SYSTEM_NAMESPACE)["spec"]["holderIdentity"]

        wait_for(held, what=f"the Lease {name} to be taken")

    def _command(self, line: str, status: int = 0) -> None:
        process = self._start(line)
        ended = process.wait(240)
        self._console.print(Text.from_ansi(process.output.rstrip()))
        if ended != status:
            raise ShardctlError(f"`{line}` ended with status {ended}. Its output above says why.")

    def _start(self, line: str, suffix: str = "") -> Process:
        self._print(f"$ {line}{suffix}", "bold cyan")
        program, *arguments = shlex.split(line)
        # The user's WATCH_* variables must not limit these shards. `env` asks rich for colour, without animation.
        command = ["env", "-u", "WATCH_NAMESPACE", "-u", "WATCH_LABEL_SELECTOR", str(self._bin / program), *arguments]
        env = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "0", "COLUMNS": "80"}
        return self._cluster.spawn(command, env=env)

    def _heading(self, text: str) -> None:
        self._print()
        self._print(text, "bold reverse")

    def _print(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(text, style))


def _site(name: str, team: str, **spec: object) -> Json:
    metadata = {"name": name, "labels": {"team": team}}
    return {"apiVersion": "demo.shardctl.io/v1", "kind": "Site", "metadata": metadata, "spec": spec}


@contextlib.contextmanager
def open_tour(console: Console) -> Iterator[Tour]:
    """Start a control plane for the tour. On exit, every process is stopped and every file is deleted."""
    console.print(Text("1. A real etcd and kube-apiserver, on loopback", "bold reverse"))
    try:
        with ControlPlane(audit=False) as plane, Cluster(plane, install=False) as cluster:
            yield Tour(cluster, console)
    except TimeoutError as error:
        raise ShardctlError(f"{error} The machine may be too busy: run the demo again.") from None
