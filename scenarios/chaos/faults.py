"""What the storm can break. Each fault returns what mends it, which is called a few seconds later, or None."""

import signal
import time

from scenarios.chaos.fleet import LEASE_SECONDS
from tests.kit import LEASE, SITE, manifest

# Well within a third of a Lease, which is as long as the promise lets a process freeze or a write be delayed.
_MOMENT = LEASE_SECONDS / 10
FAULTS = {}


def fault(function):
    FAULTS[function.__name__] = function
    return function


def _kill(storm, member):
    storm.journal.note("kill", victim=member.process.pid)
    member.ended = True
    member.process.kill()


@fault
def sigkill(storm):
    _kill(storm, storm.random.choice(storm.fleet.instances))


@fault
def coordinator(storm):
    _kill(storm, storm.fleet.leader)


@fault
def sigterm(storm):
    instance = storm.random.choice(storm.fleet.instances)
    instance.ended = True
    instance.process.signal(signal.SIGTERM)


@fault
def short_sigstop(storm):
    member = storm.random.choice(storm.fleet.members)
    if not member.frozen:
        member.process.signal(signal.SIGSTOP)
        time.sleep(_MOMENT)
        member.process.signal(signal.SIGCONT)


@fault
def long_sigstop(storm):
    """It may outlast the Lease. The checker then lets off what the process had begun, and nothing else."""
    member = storm.random.choice(storm.fleet.members)
    if member.frozen:
        return None
    process, member.frozen = member.process, True
    process.signal(signal.SIGSTOP)
    storm.journal.note("freeze", victim=process.pid)

    def thaw():
        storm.journal.note("thaw", victim=process.pid)
        process.signal(signal.SIGCONT)
        member.frozen = member.frozen and member.process is not process

    return thaw


@fault
def cut(storm):
    relay = storm.random.choice(storm.fleet.members).relay
    relay.cut()
    return relay.mend


@fault
def silence(storm):
    relay = storm.random.choice(storm.fleet.members).relay
    relay.freeze()

    def drop_what_was_held():  # a write that comes later than a Lease is outside the promise
        relay.cut()
        relay.mend()

    return drop_what_was_held


@fault
def delay(storm):
    relay = storm.random.choice(storm.fleet.members).relay
    relay.delay = storm.random.uniform(0.05, 0.4)
    return lambda: setattr(relay, "delay", 0)


@fault
def late_writes(storm):
    """Status writes stay inside the API server until their hooks have given up on them."""
    storm.dawdler.spells += 1
    return lambda: setattr(storm.dawdler, "spells", storm.dawdler.spells - 1)


@fault
def shard_edit(storm):
    storm.cluster.patch(storm.random.choice(storm.fleet.teams), {"spec": {"partitions": storm.random.randint(1, 3)}})
    storm.cluster.patch(storm.fleet.canary, {"spec": {"percent": storm.random.randrange(0, 101, 20)}})


@fault
def scope_edit(storm):
    """The objects' namespace leaves a shard's scope, and so its note, and comes back."""
    team = storm.random.choice(storm.fleet.teams)
    storm.cluster.patch(team, {"spec": {"namespaces": ["kube-public"]}})
    return lambda: storm.cluster.patch(team, {"spec": {"namespaces": None}})


@fault
def lease_deleted(storm):
    name = storm.random.choice(["sites.a.0", "sites.a.1", "sites.b.0", "sites.canary.0", "coordinator"])
    storm.cluster.delete(manifest(LEASE, name, "shardctl-system"))


@fault
def api_server(storm):
    storm.cluster.control_plane.restart_api_server()
    storm.cluster.list(*SITE)  # a read is retried, and so clears out the connections that died


class Dawdler:
    """The webhook's `review`. During a spell it delays each status write, once, by more than a hook waits for it."""

    def __init__(self, journal):
        self.spells = 0
        self._journal = journal
        self._delayed = set()

    def __call__(self, new, old):
        run = new["status"]["pid"], new["status"]["run"]
        if self.spells and run not in self._delayed:  # the API server asks again after a conflict
            self._delayed.add(run)
            self._journal.note("late write")
            time.sleep(2 * _MOMENT)
