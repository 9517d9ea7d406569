"""A fresh control plane with Sites in it, and functions to start and measure processes against it."""

import contextlib
import copy
import functools
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table

from shardctl.kube.cache import Cache, CacheGroup
from shardctl.kube.client import Query, connect
from shardctl.kube.credentials import Source
from shardctl.model.fields import FieldSelector
from shardctl.model.namespaces import EVERYWHERE
from shardctl.model.objects import Kind
from shardctl.tasks import background
from shardctl.telemetry.logs import log
from shardctl.testing import Cluster, ControlPlane
from shardctl.testing.loop import LoopThread
from tests.kit import CRDS, SITE, site

CONTENDERS = Path(__file__).with_name("contenders")
SPEC = {"title": "A page", "region": "eu", "body": "x" * 200}


@contextlib.contextmanager
def fresh_cluster(*, audit=False):
    crd = copy.deepcopy(CRDS[0])
    version = crd["spec"]["versions"][0]
    version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"] = {"servedBy": {"type": "string"}}
    version["selectableFields"].append({"jsonPath": ".status.servedBy"})
    with ControlPlane(audit=audit) as plane, Cluster(plane) as cluster:
        cluster.apply(crd)
        yield cluster


def sites(count, team="a", namespace="default", **labels):
    return [site(f"{team}-{number}", namespace, SPEC, team=team, **labels) for number in range(count)]


def start_shard(cluster, name, *flags, target="with_shardctl.py", **options):
    flags = flags or ("--selector", f"team={name}")
    return cluster.start("run", CONTENDERS / target, "--shard", name, *flags, **options)


def start_gateway(cluster, *flags):
    return cluster.start("gateway", "--operator", "sites", "--kind", "sites", "--shard", "a", *flags)


@functools.cache
def go_contender():
    if not shutil.which("go"):
        raise SystemExit("This part builds a contender on controller-runtime. Install Go, or choose another part.")
    program = Path(sys.prefix, "bin", "controller-runtime-contender")
    subprocess.run(["go", "build", "-o", program, "./bench"], cwd=CONTENDERS.parents[1] / "go", check=True)
    return program


class Served:
    """Watches the Sites whose status names a shard. With a field selector, that costs one event for each Site."""

    def __init__(self, cluster, shard):
        self.objects = {}
        self._cluster = cluster
        self._changed = threading.Condition()
        self._thread = LoopThread()
        self._thread.submit(self._follow(cluster.kubeconfig, shard))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._thread.close()

    def wait_for_count(self, count):
        with self._changed:
            while len(self.objects) != count:
                if not self._changed.wait(90):
                    output = "\n".join(process.output[-2000:] for process in self._cluster.processes)
                    raise TimeoutError(f"Stuck at {len(self.objects)} of {count} objects.\n{output}")

    async def _follow(self, kubeconfig, shard):
        query = Query(Kind(*SITE, "sites"), fields=FieldSelector.parse(f"status.servedBy={shard}"))
        async with connect(Source(str(kubeconfig))) as client, background() as tasks:
            Cache(CacheGroup(client, tasks, log), "served", query, self._saw).cover(EVERYWHERE)
            await self._thread.loop.create_future()

    def _saw(self, change):
        with self._changed:
            if change.new:
                self.objects[change.obj.key] = change.new
            else:
                del self.objects[change.obj.key]
            self._changed.notify()


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(process, field="VmHWM"):
    """The process's peak resident memory, or another field of /proc/PID/status."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def timed(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def show(title, headers, rows):
    table = Table(*headers, title=title, title_justify="left", box=None)
    for row in rows:
        table.add_row(*(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(width=100).print(table, "")


def verdict(what, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    target = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{what}: {value:.2f} (target: {target}, {'met' if met else 'MISSED'})", flush=True)
