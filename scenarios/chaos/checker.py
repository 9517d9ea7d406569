"""Find violations of the protocol's guarantees in the journal, and in the cluster once the faults have stopped."""

from collections import Counter
from dataclasses import dataclass, field

from shardctl.model.assign import assign
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from tests.kit import CLAIM, SITE

_PARTITION_LABEL = "sites.shardctl.io/partition"


@dataclass
class Result:
    violations: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)


def check(entries):
    checker = _Checker()
    for entry in entries:
        checker.add(entry)
    return checker.result


class _Checker:
    """Reads the journal's entries in order.

    The guarantees do not cover a process that is frozen for longer than its Lease. So the checker excuses the hooks
    that such a process had started, and the handover hooks that it runs when it finds that the Lease is lost.
    """

    def __init__(self):
        self.result = Result()
        self._running = {}  # by object: the hooks that are running
        self._owners = {}  # by object: the partition and pid that last worked on it
        self._children = {}  # by object and child kind: the child's uid
        self._statuses = {}  # by object: the newest run that has written its status, and that run's pid
        self._deleted, self._dead = set(), set()  # names of objects, and pids
        # A pid stays here until its first entry after SIGCONT, as that entry may be from a hook that started earlier.
        self._frozen = set()
        self._thawed, self._ever_frozen = set(), set()
        self._excused = set()  # the run and pid of each hook that a freeze interrupted
        self._workers = {}  # by object: each operator process that has worked on it, the latest last
        self._outlived = set()  # operator processes that ran on while their gateway was frozen
        self._gateways = {}  # by operator process: its gateway's pid
        self._latest = {}  # by object, pid and hook: the last run

    def add(self, entry):
        name, pid, counts = entry.get("name"), entry["pid"], self.result.counts
        if pid in self._dead:
            return
        match entry["what"]:
            case "start":
                self._start(name, entry)
            case "end":
                ended = entry | {"what": "start"}
                self._running[name] = [hook for hook in self._running.get(name, []) if hook != ended]
            case "child":
                self._child(name, entry)
            case "status":
                self._status(name, entry["run"], entry["writer"])
            case "write":
                self._write(name, entry)
            case "cleanup":
                counts["cleanups tried"] += 1
            case "work":
                self._work(name, pid, entry["gateway"])
            case "destroyed":
                if name not in self._deleted:
                    self.result.violations.append(f"destroyed: pid {pid} treated {name} as deleted, but it exists")
            case "kill":
                counts["processes that ended themselves"] += entry["victim"] == pid
                self._dead.add(entry["victim"])
                self._forget_hooks_of(entry["victim"])
            case "exit":
                self._forget_hooks_of(entry["process"])
            case "freeze":
                victim = entry["victim"]
                self._frozen.add(victim)
                self._ever_frozen.add(victim)
                self._outlived |= {operator for operator, gateway in self._gateways.items() if gateway == victim}
                self._excused |= {(run, by) for (_, by, _), run in self._latest.items() if by == victim}
                self._forget_hooks_of(victim)
            case "thaw":
                self._thawed.add(entry["victim"])
            case "delete":
                self._deleted.add(name)
            case "relabel":
                counts["relabels"] += 1
                if any("daemon" not in hook["hook"] for hook in self._running.get(name, ())):
                    counts["relabels during a hook"] += 1
            case "late write":
                counts["writes held back"] += 1
            case "fault":
                counts[f"fault: {entry['fault']}"] += 1
        if "of" not in entry:  # a thread's entry does not show that the event loop has resumed
            self._resumed(pid)

    def _resumed(self, pid):
        if pid in self._thawed:
            self._thawed.remove(pid)
            self._frozen.discard(pid)

    def _start(self, name, hook):
        counts, pid = self.result.counts, hook["pid"]
        counts[f"{hook['hook']} hooks"] += 1
        if hook["hook"] == "finalize" and name not in self._deleted:
            self.result.violations.append(f"finalize on {name}, which was not deleted: {_describe(hook)}")
        after_lost_lease = pid in self._ever_frozen and hook["hook"] == "handover" and hook["lease_lost"]
        if pid in self._frozen or after_lost_lease or (hook.get("of"), pid) in self._excused:
            counts["hooks excused after a freeze"] += 1
            self._excused.add((hook["run"], pid))
            return
        for other in self._running.setdefault(name, []):
            if not _may_overlap(hook, other):
                self.result.violations.append(f"overlap on {name}: {_describe(hook)} started during {_describe(other)}")
        owner = hook["partition"], pid
        counts["changes of owner"] += self._owners.setdefault(name, owner) != owner
        self._owners[name] = owner
        if "of" not in hook:
            self._latest[name, pid, hook["hook"]] = hook["run"]
        self._running[name].append(hook)

    def _child(self, name, child):
        """A child must keep its uid, unless it was created again through a gateway after its parent was deleted.

        A gateway allows that write, and the garbage collector then deletes the new child.
        """
        key = name, child.get("kind")
        if self._children.setdefault(key, child["uid"]) == child["uid"]:
            return
        self._children[key] = child["uid"]
        if child.get("through_gateway") and name in self._deleted:
            self.result.counts["children made again for a deleted parent"] += 1
        else:
            self.result.violations.append(f"child of {name} deleted, and made again")

    def _work(self, name, pid, gateway):
        """Check an operator's work outside the cluster.

        A gateway restarts its operator to move an object, so a process never gets an object back from another.
        """
        self.result.counts["operator processes"] += pid not in self._gateways
        self._gateways[pid] = gateway
        if gateway in self._frozen:
            self._outlived.add(pid)
        workers = self._workers.setdefault(name, [])
        if gateway in self._dead or pid in self._outlived or workers[-1:] == [pid]:
            return
        if pid in workers:
            self.result.violations.append(f"overlap on {name}: pid {pid} worked on it again after pid {workers[-1]}")
        workers.append(pid)

    def _status(self, name, run, writer):
        newest, its_writer = self._statuses[name] = max(self._statuses.get(name, (run, writer)), (run, writer))
        if writer != its_writer and (run, writer) not in self._excused:
            self.result.violations.append(f"late write on {name}: run {run} by pid {writer} overwrote run {newest}")

    def _write(self, name, write):
        """Check a write through a gateway against the claim and the Lease's holder at the time of its admission."""
        writer, claim, holder = write["writer"], write["claim"] or "", write["holder"]
        counts, owner = self.result.counts, (claim, writer)
        counts["writes"] += 1
        if claim.partition(".")[0] == write["shard"] and (not holder or f"_{writer}_" in holder):
            counts["changes of owner"] += self._owners.setdefault(name, owner) != owner
            self._owners[name] = owner
            self._resumed(writer)
        elif writer in self._frozen:
            counts["writes excused after a freeze"] += 1
        else:
            self.result.violations.append(f"trespass on {name}: pid {writer} wrote it under {claim}, held by {holder}")

    def _forget_hooks_of(self, pid):
        self._running = {name: [hook for hook in hooks if hook["pid"] != pid] for name, hooks in self._running.items()}


def _may_overlap(hook, other):
    """Whether two hooks may run on one object at once. They must be in the same process and partition.

    A thread may overlap the hook that started it, whose run is in `of`. A daemon and its threads may overlap a
    reconcile, a timer and their threads.
    """
    kinds = {hook["hook"], other["hook"]}
    if (hook["partition"], hook["pid"]) != (other["partition"], other["pid"]):
        return False
    if hook.get("of", hook["run"]) == other.get("of", other["run"]) and kinds & {"thread", "daemon's thread"}:
        return True
    return bool(kinds & {"daemon", "daemon's thread"} and kinds & {"reconcile", "timer", "thread"})


def _describe(hook):
    return f"{hook['hook']} by {hook['partition']} (pid {hook['pid']})"


def check_end(shards, sites, config_maps, parents, names_partition=True):
    """List what is wrong in the cluster's final state. `parents` names the objects that have had a child."""
    shards = [Shard.from_manifest(each) for each in shards]
    children = {each["metadata"]["name"]: each for each in config_maps if "edit" in each.get("data", {})}
    wrong = []
    for site in sites:
        name, claim = site["metadata"]["name"], site["metadata"]["labels"].get(CLAIM)
        assigned, child = assign(StoredObject.of(Kind(*SITE, "sites"), site), shards), children.pop(name, None)
        status, writer = site.get("status", {}), claim if names_partition else assigned and assigned.shard
        if site["metadata"].get("deletionTimestamp"):
            wrong.append(f"unfinalized: {name}")
        elif claim != (assigned and str(assigned)):
            wrong.append(f"misplaced: {name} is claimed by {claim}, but assigned to {assigned}")
        elif child is None and (assigned or name in parents):
            wrong.append(f"childless: {name}")
        elif assigned and (
            child["data"] != site["spec"]
            or (names_partition and child["metadata"]["labels"][_PARTITION_LABEL] != claim)
        ):
            wrong.append(f"unreconciled: the child of {name} differs from what {claim} applies")
        elif assigned and (status.get("partition"), status.get("edit")) != (writer, site["spec"]["edit"]):
            wrong.append(f"stale: {name} is at edit {site['spec']['edit']} on {claim}, and its status says {status}")
    return wrong + [f"uncollected: the child of {name}" for name in children]
