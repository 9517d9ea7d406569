"""The faults that the soak injects. A fault that lasts returns a function, which is called seconds later to end it."""

import signal
import time

from scenarios.chaos.fleet import LEASE_SECONDS
from tests.kit import LEASE, SITE, manifest

# The guarantees hold if no process is frozen, and no write is delayed, for over a third of a Lease's duration.
_SHORT_SECONDS = LEASE_SECONDS / 10
FAULTS = {}


def fault(function):
    FAULTS[function.__name__] = function
    return function


def _kill(soak, member):
    soak.journal.record("kill", victim=member.process.pid)
    member.ended = True
    member.process.kill()


@fault
def sigkill(soak):
    _kill(soak, soak.random.choice(soak.fleet.instances))


@fault
def coordinator(soak):
    _kill(soak, soak.fleet.leader)


@fault
def sigterm(soak):
    instance = soak.random.choice(soak.fleet.instances)
    instance.ended = True
    instance.process.signal(signal.SIGTERM)


@fault
def short_sigstop(soak):
    member = soak.random.choice(soak.fleet.members)
    if not member.frozen:
        member.process.signal(signal.SIGSTOP)
        time.sleep(_SHORT_SECONDS)
        member.process.signal(signal.SIGCONT)


@fault
def long_sigstop(soak):
    """This freeze may outlast the Lease, so the checker excuses the hooks that the process had started."""
    member = soak.random.choice(soak.fleet.members)
    if member.frozen:
        return None
    process, member.frozen = member.process, True
    process.signal(signal.SIGSTOP)
    soak.journal.record("freeze", victim=process.pid)

    def thaw():
        soak.journal.record("thaw", victim=process.pid)
        process.signal(signal.SIGCONT)
        member.frozen = member.frozen and member.process is not process

    return thaw


@fault
def cut(soak):
    relay = soak.random.choice(soak.fleet.members).relay
    relay.cut()
    return relay.mend


@fault
def silence(soak):
    relay = soak.random.choice(soak.fleet.members).relay
    relay.freeze()

    def drop_held_traffic():  # the guarantees do not cover a write that is delayed for this long
        relay.cut()
        relay.mend()

    return drop_held_traffic


@fault
def delay(soak):
    relay = soak.random.choice(soak.fleet.members).relay
    relay.delay = soak.random.uniform(0.05, 0.4)
    return lambda: setattr(relay, "delay", 0)


@fault
def late_writes(soak):
    """Delay status writes inside the API server until their hooks have timed out."""
    soak.delayer.active_faults += 1
    return lambda: setattr(soak.delayer, "active_faults", soak.delayer.active_faults - 1)


@fault
def shard_edit(soak):
    soak.cluster.patch(soak.random.choice(soak.fleet.teams), {"spec": {"partitions": soak.random.randint(1, 3)}})
    soak.cluster.patch(soak.fleet.canary, {"spec": {"percent": soak.random.randrange(0, 101, 20)}})


@fault
def scope_edit(soak):
    """Take the objects' namespace out of a shard's scope, and so out of its Leases' watch scope. Then put it back."""
    team = soak.random.choice(soak.fleet.teams)
    soak.cluster.patch(team, {"spec": {"namespaces": ["kube-public"]}})
    return lambda: soak.cluster.patch(team, {"spec": {"namespaces": None}})


@fault
def lease_deleted(soak):
    name = soak.random.choice(["sites.a.0", "sites.a.1", "sites.b.0", "sites.canary.0", "coordinator"])
    soak.cluster.delete(manifest(LEASE, name, "shardctl-system"))


@fault
def api_server(soak):
    soak.cluster.control_plane.restart_api_server()
    soak.cluster.list(*SITE)  # a read is retried, and so clears out the connections that died


class StatusDelayer:
    """An admission webhook. While it is active, it delays each status write once, for longer than a hook waits."""

    def __init__(self, journal):
        self.active_faults = 0
        self._journal = journal
        self._delayed = set()

    def __call__(self, new, old):
        run = new["status"]["pid"], new["status"]["run"]
        if self.active_faults and run not in self._delayed:  # the API server calls the webhook again after a conflict
            self._delayed.add(run)
            self._journal.record("late write")
            time.sleep(2 * _SHORT_SECONDS)
