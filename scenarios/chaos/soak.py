"""Relabel, edit and delete objects at a steady pace, with faults in between, then wait for the cluster to settle."""

import contextlib
import itertools
import random
import sys
import time
from collections import defaultdict

from scenarios.chaos.checker import check, check_end
from scenarios.chaos.faults import FAULTS, StatusDelayer
from scenarios.chaos.fleet import LEASE_SECONDS, ROOT, Fleet
from scenarios.chaos.journal import Journal
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, CRDS, SHARD, SITE, site
from tests.webhook import webhook

OBJECTS = 30
STEPS_PER_SECOND = 25


class Soak:
    """The seed fixes what is done and in which order. How the processes interleave is up to the machine."""

    names_partition = True  # whether children's labels and statuses name the partition, and not only the shard

    def __init__(self, cluster, seed, target="scenarios.chaos.sites", code=ROOT):
        self.cluster = cluster
        self.target = target
        self.random = random.Random(seed)
        self.journal = Journal(cluster.control_plane.folder / "journal")
        self.delayer = StatusDelayer(self.journal)
        self.crashes = []
        self.step = 0
        self.recoveries = defaultdict(list)
        self.numbers = itertools.count()
        self.faults = iter(())
        cluster.apply(*CRDS)
        cluster.control_plane.start_controller_manager()
        self.fleet = Fleet.start(cluster, self.journal, self.arguments, code)
        self.sites = [self.create() for _ in range(OBJECTS)]

    def arguments(self, shard, flags):
        return "run", self.target, *flags

    def review(self, new, old):
        self.delayer(new, old)

    def record_status(self, name, status):
        self.journal.record("status", name=name, writer=status["pid"], run=status["run"])

    def run(self, relabels, faults):
        with webhook(self.cluster, "default", "sites/status", self.review):
            if (unsettled := self.settle()) or self.crashes:
                return self.abort(unsettled)
            fault_steps = {relabels * number // faults for number in range(faults)}
            for self.step in range(relabels):
                time.sleep(1 / STEPS_PER_SECOND)  # sets the rate of changes
                for recover in self.recoveries.pop(self.step, ()):
                    recover()
                if self.step in fault_steps:
                    self.fault()
                self.change()
                if self.step % STEPS_PER_SECOND == 0:
                    self.restart_exited()
            return self.finish()

    def create(self):
        """Two Sites in three poll, so that a hook is nearly always running. In the others, a stale status stays."""
        number = next(self.numbers)
        spec = {"edit": "0"} | ({"poll": "yes"} if number % 3 else {})
        return self.cluster.apply(site(f"site-{number}", "default", spec, team=self.random.choice("ab")))[0]

    def change(self):
        index, chance = self.random.randrange(OBJECTS), self.random.random()
        chosen = self.sites[index]
        name, team = chosen["metadata"]["name"], chosen["metadata"]["labels"]["team"]
        self.journal.record("relabel", name=name)
        other = "nobody" if chance > 0.9 and team != "nobody" else "b" if team == "a" else "a"
        self.sites[index] = self.cluster.label(chosen, team=other)
        if status := self.sites[index].get("status"):
            self.record_status(name, status)
        if chance < 0.02:
            self.journal.record("delete", name=name)
            self.cluster.delete(chosen)
            self.sites[index] = self.create()
        elif chance < 0.2:
            self.cluster.patch(chosen, {"spec": {"edit": str(self.step)}})

    def fault(self):
        if (name := next(self.faults, None)) is None:  # each round injects every fault once
            self.faults = iter(self.random.sample(list(FAULTS), len(FAULTS)))
            name = next(self.faults)
        self.journal.record("fault", fault=name)
        recovery_step = self.step + self.random.randint(1, 2 * LEASE_SECONDS) * STEPS_PER_SECOND
        if recover := FAULTS[name](self):
            self.recoveries[recovery_step].append(recover)

    def restart_exited(self):
        self.crashes += filter(None, [member.restart_if_exited() for member in self.fleet.members])

    def finish(self):
        for recover in itertools.chain(*self.recoveries.values()):
            recover()
        for each in self.cluster.list(*SITE, labels="team=nobody"):
            if each["metadata"].get("deletionTimestamp"):  # its finalizer stays until some shard selects it
                self.cluster.label(each, team="a")
        return self.result(self.settle())

    def abort(self, unsettled):
        """End a run that has failed before its first relabel. The journal, or else the processes' logs, say why."""
        for member in self.fleet.members:
            print(f"The log of process {member.process.pid} ends:\n{member.process.output[-3000:]}", file=sys.stderr)
        result = self.result(unsettled)
        result.violations.insert(0, "aborted: the first reconciles did not all succeed, so no fault was injected")
        return result

    def result(self, unsettled):
        result = check(self.journal.read())
        result.violations += unsettled + self.crashes + self.tracebacks()
        return result

    def tracebacks(self):
        """The first traceback in the log of each process, including those that have exited."""
        found = ((each.pid, *each.output.partition("Traceback")) for each in self.cluster.processes)
        return [f"process {pid}: {before[-300:]}{word}{after[:4000]}" for pid, before, word, after in found if word]

    def settle(self):
        """Wait up to three minutes for the cluster to be correct, and return what is still wrong."""
        unsettled = []

        def settled():
            self.restart_exited()
            unsettled[:] = self.unsettled()
            return not unsettled

        with contextlib.suppress(TimeoutError):
            wait_for(settled, 180)
        return unsettled

    def unsettled(self):
        found = (self.cluster.list(*kind) for kind in (SHARD, SITE, CONFIG_MAP))
        parents = {entry["name"] for entry in self.journal.read() if entry["what"] == "child"}
        return check_end(*found, parents=parents, names_partition=self.names_partition)
