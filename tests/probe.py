"""An operator whose hooks a test can supply, block and observe."""

import asyncio
import threading
from collections import namedtuple

from shardctl import Operator
from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, SITE, manifest

Call = namedtuple("Call", "hook phase shard name trigger obj")


class Latch:
    """Hooks wait here, on any event loop, while the latch is shut."""

    def __init__(self):
        self._open = threading.Event()
        self.open = self._open.set
        self.shut = self._open.clear
        self.block = self._open.wait  # for a thread

    async def passed(self):
        while not self._open.is_set():
            await asyncio.sleep(0.005)


async def page(obj, ctx):
    await ctx.apply(manifest(CONFIG_MAP, obj["metadata"]["name"], data={"title": obj["spec"].get("title", "")}))
    await ctx.set_status({"servedBy": ctx.shard})


async def nothing(obj, ctx):
    pass


class Probe:
    """Each keyword that names a hook gives its body. The others go to `resource`."""

    def __init__(self, reconcile=page, kind=SITE, **options):
        self.calls = []
        self.operator = Operator("sites")
        self.add(reconcile, kind, **options)

    def add(self, reconcile, kind, **options):
        bodies = {name: options.pop(name) for name in ("finalize", "handover", "validate", "daemon") if name in options}
        resource = self.resource = self.operator.resource(*kind, **{"owns": [CONFIG_MAP], **options})
        for name, body in {"reconcile": reconcile, **bodies}.items():
            getattr(resource, name)(self._recorded(name, body))

    def timer(self, body, every, name="timer"):
        self.resource.timer(every=every)(self._recorded(name, body))

    def _recorded(self, hook, body):
        async def recorded(obj, ctx):
            def record(phase):
                self.calls.append(Call(hook, phase, ctx.shard, name, ctx.trigger, obj))

            name = obj["metadata"]["name"] if isinstance(obj, dict) else obj.name
            record("start")
            try:
                result = await body(obj, ctx)
            except asyncio.CancelledError:
                record("cancelled")
                raise
            except Exception:
                record("failed")
                raise
            record("end")
            return result

        recorded.__name__ = hook
        return recorded

    def seen(self, hook="reconcile", phase="end", **wanted):
        wanted |= {"hook": hook, "phase": phase}
        return [call for call in self.calls if all(getattr(call, key) == value for key, value in wanted.items())]

    def wait(self, hook="reconcile", phase="end", times=1, **wanted):
        wait_for(lambda: len(self.seen(hook, phase, **wanted)) >= times, what=f"{hook} {phase} {wanted} x{times}")
        return self.seen(hook, phase, **wanted)[times - 1]

    def story(self, name):
        return [f"{call.shard} {call.hook} {call.phase}" for call in self.calls if call.name == name]

    def flush(self, cluster, ns, **labels):
        """Create an object and wait for its reconcile. By then, every earlier watch event has been processed."""
        name = f"flush-{len(self.calls)}"
        cluster.apply(manifest(SITE, name, ns, labels, spec={}))
        self.wait(name=name)


def once(cluster, ns, body, *, scope=None, kubeconfig=None, **options):
    """Run `body(ctx)` in one reconcile, and return what it returns or raises."""
    results = []

    async def reconcile(obj, ctx):
        try:
            if not results:
                results.append(await body(ctx))
        except Exception as error:
            results.append(error)

    cluster.apply(manifest(SITE, "web", ns, {"tier": "gold"}, spec={}))
    instance = cluster.serve(Probe(reconcile, **options).operator, "a", namespaces=scope or [ns], kubeconfig=kubeconfig)
    wait_for(lambda: results)
    instance.stop()
    return results[0]
