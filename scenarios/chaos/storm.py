"""Three shards, five instances and a coordinator, and everything that can be done to them."""

import itertools
import random
import signal
import time
from collections import defaultdict
from pathlib import Path

from scenarios.chaos.checker import check
from scenarios.chaos.journal import Journal
from shardctl.model.assign import assign
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from shardctl.testing import wait_for
from tests.kit import CLAIM, CONFIG_MAP, CRDS, LEASE, SHARD, SITE, shard, site

OBJECTS = 30
LEASE_SECONDS = 5
STEPS_PER_SECOND = 25
FAULTS = ("sigkill", "sigterm", "cut", "silence", "delay", "shard_edit", "lease_deleted", "coordinator", "api_server")
ROOT = Path(__file__).parents[2]


class Member:
    """A process that is kept running, as a Deployment would, behind a link of its own."""

    def __init__(self, cluster, journal, *arguments):
        self.relay, kubeconfig = cluster.relay()
        env = {"JOURNAL": str(journal.path), "PYTHONPATH": str(ROOT)}
        flags = ["--lease-duration", str(LEASE_SECONDS)]
        self._start = lambda: cluster.start(*arguments, *flags, kubeconfig=kubeconfig, env=env)
        self.process = self._start()
        self.ended = False  # by the storm

    def revive(self):
        """Say what went wrong, if it ended by itself after it had started."""
        process = self.process
        if process.running:
            return None
        unasked = (not self.ended and "started" in process.output) or "Traceback" in process.output
        self.process, self.ended = self._start(), False
        return f"process {process.pid} crashed: {process.output[-1500:]}" if unasked else None


class Storm:
    """The seed fixes what is done and in which order. How the processes interleave is up to the machine."""

    def __init__(self, cluster, seed, target="scenarios.chaos.sites"):
        self.cluster = cluster
        self.random = random.Random(seed)
        self.journal = Journal(cluster.control_plane.folder / "journal")
        self.crashes = []
        self.step = 0
        self.later = defaultdict(list)
        self.names = (f"site-{number}" for number in itertools.count())
        self.faults = iter(())
        cluster.apply(*CRDS)
        self.shards = cluster.apply(
            shard("a", labels={"team": "a"}, partitions=2),
            shard("b", labels={"team": "b"}, partitions=2),
            shard("canary", labels={"team": "a"}, priority=1, percent=20),
        )
        run = ("run", target, "--log-level", "warning", "--shard")
        self.instances = [Member(cluster, self.journal, *run, name) for name in ("a", "a", "b", "b", "canary")]
        self.leader = Member(cluster, self.journal, "coordinator")
        self.members = [*self.instances, self.leader]
        self.sites = [self.create() for _ in range(OBJECTS)]

    def run(self, relabels, faults):
        wait_for(lambda: not self.misplaced(), 120, "the first reconciles")
        due = {relabels * number // faults for number in range(faults)}
        for self.step in range(relabels):
            time.sleep(1 / STEPS_PER_SECOND)  # the pace of the load, and no wait for anything
            for undo in self.later.pop(self.step, ()):
                undo()
            if self.step in due:
                self.fault()
            self.change()
            if self.step % STEPS_PER_SECOND == 0:
                self.revive()
        return self.calm()

    def create(self):
        return self.cluster.apply(site(next(self.names), "default", {"edit": "0"}, team=self.random.choice("ab")))[0]

    def change(self):
        index, luck = self.random.randrange(OBJECTS), self.random.random()
        chosen = self.sites[index]
        name, team = chosen["metadata"]["name"], chosen["metadata"]["labels"]["team"]
        self.journal.note("relabel", name=name)
        other = "nobody" if luck > 0.9 and team != "nobody" else "b" if team == "a" else "a"
        self.sites[index] = self.cluster.label(chosen, team=other)
        if luck < 0.02:
            self.journal.note("delete", name=name)
            self.cluster.delete(chosen)
            self.sites[index] = self.create()
        elif luck < 0.2:
            self.cluster.patch(chosen, {"spec": {"edit": str(self.step)}})

    def fault(self):
        if (name := next(self.faults, None)) is None:  # every kind comes once in each round
            self.faults = iter(self.random.sample(FAULTS, len(FAULTS)))
            name = next(self.faults)
        self.journal.note("fault", fault=name)
        instance, member = self.random.choice(self.instances), self.random.choice(self.members)
        mended = self.step + self.random.randint(1, 2 * LEASE_SECONDS) * STEPS_PER_SECOND
        match name:
            case "sigkill" | "coordinator":
                victim = instance if name == "sigkill" else self.leader
                self.journal.note("kill", victim=victim.process.pid)
                victim.ended = True
                victim.process.kill()
            case "sigterm":
                instance.ended = True
                instance.process.signal(signal.SIGTERM)
            case "cut":
                member.relay.cut()
                self.later[mended].append(member.relay.mend)
            case "silence":
                member.relay.freeze()
                # What was held back is dropped. A write that comes later than a Lease is outside the promise.
                self.later[mended] += [member.relay.cut, member.relay.mend]
            case "delay":
                member.relay.delay = self.random.uniform(0.05, 0.4)
                self.later[mended].append(lambda: setattr(member.relay, "delay", 0))
            case "shard_edit":
                self.cluster.patch(
                    self.random.choice(self.shards[:2]), {"spec": {"partitions": self.random.randint(1, 3)}}
                )
                self.cluster.patch(self.shards[2], {"spec": {"percent": self.random.randrange(0, 101, 20)}})
            case "lease_deleted":
                lease = self.random.choice(["sites.a.0", "sites.a.1", "sites.b.0", "sites.canary.0", "coordinator"])
                metadata = {"name": lease, "namespace": "shardctl-system"}
                self.cluster.delete({"apiVersion": LEASE[0], "kind": LEASE[1], "metadata": metadata})
            case "api_server":
                self.cluster.control_plane.restart_api_server()
                self.cluster.list(*SITE)  # a read is retried, and so clears out the connections that died

    def revive(self):
        self.crashes += filter(None, [member.revive() for member in self.members])

    def calm(self):
        for undo in itertools.chain(*self.later.values()):
            undo()
        for each in self.cluster.list(*SITE, labels="team=nobody"):
            if each["metadata"].get("deletionTimestamp"):  # rightly blocked until some shard takes it
                self.cluster.label(each, team="a")
        try:
            wait_for(lambda: self.revive() or not self.misplaced(), 180)
            misplaced = []
        except TimeoutError:
            misplaced = self.misplaced()
        result = check(self.journal.read())
        result.violations += misplaced + self.crashes
        return result

    def misplaced(self):
        shards = [Shard.from_manifest(each) for each in self.cluster.list(*SHARD)]
        children = {each["metadata"]["name"]: each for each in self.cluster.list(*CONFIG_MAP, "default")}
        wrong = []
        for each in self.cluster.list(*SITE):
            name, due = each["metadata"]["name"], assign(StoredObject.of(Kind(*SITE, "sites"), each), shards)
            claim, child = each["metadata"]["labels"].get(CLAIM), children.get(name, {})
            stamp = child.get("metadata", {}).get("labels", {}).get("sites.shardctl.io/partition")
            if each["metadata"].get("deletionTimestamp"):
                wrong.append(f"{name} was never finalized")
            elif claim != (due and str(due)):
                wrong.append(f"{name} is claimed by {claim}, and due to {due}")
            elif due and (each.get("status"), child.get("data"), stamp) != ({"partition": claim}, each["spec"], claim):
                wrong.append(f"{name} has not been reconciled by {claim}")
        return wrong
