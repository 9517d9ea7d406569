"""What a journal proves, and what the cluster must hold once the faults have stopped."""

from collections import Counter
from dataclasses import dataclass, field

from shardctl.model.assign import assign
from shardctl.model.objects import Kind, StoredObject
from shardctl.model.shard import Shard
from tests.kit import CLAIM, SITE

_STAMP = "sites.shardctl.io/partition"


@dataclass
class Result:
    violations: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)


def check(entries):
    reading = _Reading()
    for entry in entries:
        reading.take(entry)
    return reading.result


class _Reading:
    """A process that is frozen past its Lease is outside the promise for what it had begun, and for its tidying up."""

    def __init__(self):
        self.result = Result()
        self._running = {}  # by object: the hooks that no other may overlap
        self._owners, self._children, self._statuses = {}, {}, {}  # by object: the last, the first and the newest
        self._deleted, self._dead = set(), set()
        self._frozen = set()  # pids, until the first entry after their thaw, which may be of a hook that had begun
        self._thawed, self._ever_frozen = set(), set()
        self._let_off = set()  # the runs of hooks that a freeze has caught, with their pids
        self._workers = {}  # by object: each operator process that has worked on it, the latest last
        self._outlived = set()  # operator processes that ran on while their gateway was frozen
        self._gateways = {}  # by operator process
        self._latest = {}  # by object, pid and hook: the last run

    def take(self, entry):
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
                    self.result.violations.append(f"destroyed: pid {pid} took the living {name} for deleted")
            case "kill":
                counts["processes that ended themselves"] += entry["victim"] == pid
                self._dead.add(entry["victim"])
                self._forget_hooks_of(entry["victim"])
            case "freeze":
                victim = entry["victim"]
                self._frozen.add(victim)
                self._ever_frozen.add(victim)
                self._outlived |= {operator for operator, gateway in self._gateways.items() if gateway == victim}
                self._let_off |= {(run, by) for (_, by, _), run in self._latest.items() if by == victim}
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
        if "of" not in entry:  # a thread's entry says nothing of the event loop
            self._woke(pid)

    def _woke(self, pid):
        if pid in self._thawed:
            self._thawed.remove(pid)
            self._frozen.discard(pid)

    def _start(self, name, hook):
        counts, pid = self.result.counts, hook["pid"]
        counts[f"{hook['hook']} hooks"] += 1
        if hook["hook"] == "finalize" and name not in self._deleted:
            self.result.violations.append(f"finalize on the living {name}: {_who(hook)}")
        tidying_up = pid in self._ever_frozen and hook["hook"] == "handover" and hook["lease_lost"]
        if pid in self._frozen or tidying_up or (hook.get("of"), pid) in self._let_off:
            counts["hooks let off after a freeze"] += 1
            self._let_off.add((hook["run"], pid))
            return
        for other in self._running.setdefault(name, []):
            if not _may_overlap(hook, other):
                self.result.violations.append(f"overlap on {name}: {_who(hook)} started during {_who(other)}")
        owner = hook["partition"], pid
        counts["changes of owner"] += self._owners.setdefault(name, owner) != owner
        self._owners[name] = owner
        if "of" not in hook:
            self._latest[name, pid, hook["hook"]] = hook["run"]
        self._running[name].append(hook)

    def _child(self, name, child):
        """A gateway passes a write for a parent that is really gone, and the collector then deletes what it made."""
        key = name, child.get("kind")
        if self._children.setdefault(key, child["uid"]) == child["uid"]:
            return
        self._children[key] = child["uid"]
        if child.get("through_gateway") and name in self._deleted:
            self.result.counts["children made again for a deleted parent"] += 1
        else:
            self.result.violations.append(f"child of {name} deleted, and made again")

    def _work(self, name, pid, gateway):
        """Work outside the cluster. A process has one share for life, so it never gets an object back from another."""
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
        if writer != its_writer and (run, writer) not in self._let_off:
            self.result.violations.append(f"late write on {name}: run {run} by pid {writer} landed on run {newest}")

    def _write(self, name, write):
        """One that came through a gateway, with the claim and the Lease's holder that it met in the API server."""
        writer, claim, holder = write["writer"], write["claim"] or "", write["holder"]
        counts, owner = self.result.counts, (claim, writer)
        counts["writes"] += 1
        if claim.partition(".")[0] == write["shard"] and (not holder or f"_{writer}_" in holder):
            counts["changes of owner"] += self._owners.setdefault(name, owner) != owner
            self._owners[name] = owner
            self._woke(writer)
        elif writer in self._frozen:
            counts["writes let off after a freeze"] += 1
        else:
            self.result.violations.append(f"trespass on {name}: pid {writer} wrote what {claim} of {holder} had")

    def _forget_hooks_of(self, pid):
        self._running = {name: [hook for hook in hooks if hook["pid"] != pid] for name, hooks in self._running.items()}


def _may_overlap(hook, other):
    """Only on one owner: a thread and the hook that it is `of`, or a daemon's work and anything but a farewell."""
    kinds = {hook["hook"], other["hook"]}
    if (hook["partition"], hook["pid"]) != (other["partition"], other["pid"]):
        return False
    if hook.get("of", hook["run"]) == other.get("of", other["run"]) and kinds & {"thread", "daemon's thread"}:
        return True
    return bool(kinds & {"daemon", "daemon's thread"} and kinds & {"reconcile", "timer", "thread"})


def _who(hook):
    return f"{hook['hook']} by {hook['partition']} (pid {hook['pid']})"


def check_end(shards, sites, config_maps, parents, stamped=True):
    """What is not as it should be. `parents` names the objects that have had a child."""
    shards = [Shard.from_manifest(each) for each in shards]
    children = {each["metadata"]["name"]: each for each in config_maps if "edit" in each.get("data", {})}
    wrong = []
    for site in sites:
        name, claim = site["metadata"]["name"], site["metadata"]["labels"].get(CLAIM)
        due, child = assign(StoredObject.of(Kind(*SITE, "sites"), site), shards), children.pop(name, None)
        status, writer = site.get("status", {}), claim if stamped else due and due.shard
        if site["metadata"].get("deletionTimestamp"):
            wrong.append(f"unfinalized: {name}")
        elif claim != (due and str(due)):
            wrong.append(f"misplaced: {name} is claimed by {claim}, and due to {due}")
        elif child is None and (due or name in parents):
            wrong.append(f"childless: {name}")
        elif due and (child["data"] != site["spec"] or (stamped and child["metadata"]["labels"][_STAMP] != claim)):
            wrong.append(f"unreconciled: the child of {name} is not as {claim} would have it")
        elif due and (status.get("partition"), status.get("edit")) != (writer, site["spec"]["edit"]):
            wrong.append(f"stale: {name} is at edit {site['spec']['edit']} on {claim}, and its status says {status}")
    return wrong + [f"uncollected: the child of {name}" for name in children]
