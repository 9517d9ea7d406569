"""No claim is released, and no Lease freed, while a write can still be persisted."""

import asyncio
import contextlib
import threading

import pytest
from kubernetes.aio.client import CustomObjectsApi

from shardctl.testing import wait_for
from shardctl.testing.binaries import binary
from tests.kit import CLAIM, holder, lease, site, wait_for_renewals
from tests.probe import Latch, Probe, nothing
from tests.webhook import Hold, webhook


@pytest.fixture
def hold(cluster, ns):
    """It holds the write that makes the status of `web` say "old"."""

    def old_status(new, old):
        return new["metadata"]["name"] == "web" and new.get("status", {}).get("servedBy") == "old"

    held = Hold(old_status)
    with webhook(cluster, ns, "sites/status", held), held:
        yield held


def signing(name):
    async def sign(obj, ctx):
        await ctx.set_status({"servedBy": name})

    return sign


async def sign_through_the_proxy(obj, ctx):
    async with ctx.proxy() as proxy:
        where = [f"--kubeconfig={proxy.kubeconfig}", f"--cache-dir={proxy.kubeconfig.parent}"]
        patch = ["--subresource=status", "--type=merge", "--patch", '{"status": {"servedBy": "old"}}']
        kubectl = await asyncio.create_subprocess_exec(binary("kubectl"), *where, "patch", "site", "web", *patch)
        try:
            await kubectl.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                kubectl.kill()
            await kubectl.wait()


async def sign_through_the_api_client(obj, ctx):
    site = "demo.shardctl.io", "v1", obj["metadata"]["namespace"], "sites", "web"
    await CustomObjectsApi(ctx.api_client()).patch_namespaced_custom_object_status(
        *site, {"status": {"servedBy": "old"}}, _content_type="application/merge-patch+json"
    )


WRITERS = pytest.mark.parametrize(
    ("write", "options"),
    [(signing("old"), {}), (sign_through_the_proxy, {"owns_any": True}), (sign_through_the_api_client, {})],
    ids=["set_status", "proxy", "api_client"],
)


@WRITERS
def test_a_drain_keeps_the_lease_until_the_write_of_a_cancelled_hook_is_persisted(cluster, ns, hold, write, options):
    old, new = Probe(write, handover=nothing, **options), Probe(signing("new"))
    first = cluster.serve(old.operator, "a", selector="team=a", drain_timeout=0.1, lease_duration=3)
    [web] = cluster.apply(site("web", ns, team="a"))
    hold.wait()
    held_by = holder(cluster, "sites.a.0")
    cluster.serve(new.operator, "a", lease_duration=3)
    stopping = threading.Thread(target=first.stop)
    stopping.start()
    old.wait("handover")
    wait_for_renewals(cluster, "sites.a.0", 2)
    assert holder(cluster, "sites.a.0") == held_by
    hold.release()
    stopping.join()
    new.wait()
    assert cluster.fresh(web)["status"] == {"servedBy": "new"}


def test_a_drain_that_ends_with_a_write_in_flight_leaves_the_lease_to_expire(cluster, ns, hold, monkeypatch):
    monkeypatch.setattr("shardctl.instance.stopping._CLOSING_SECONDS", 0.1)
    instance = cluster.serve(Probe(signing("old")).operator, "a", selector="team=a", drain_timeout=0.1)
    cluster.apply(site("web", ns, team="a"))
    hold.wait()
    instance.stop()
    assert holder(cluster, "sites.a.0")


@WRITERS
def test_a_handover_waits_for_a_write_that_its_hook_gave_up_on(cluster, ns, hold, write, options):
    give_up = Latch()

    async def impatient(obj, ctx):
        writing = asyncio.create_task(write(obj, ctx))
        await give_up.passed()
        writing.cancel()
        await asyncio.wait([writing])

    check_that_the_handover_waits(cluster, ns, hold, Probe(impatient, handover=nothing, **options), give_up.open)


def test_a_handover_waits_for_the_write_of_a_hook_that_timed_out(cluster, ns, hold):
    old = Probe(signing("old"), handover=nothing, timeout=0.5)
    check_that_the_handover_waits(cluster, ns, hold, old, lambda: old.wait(phase="cancelled"))


def check_that_the_handover_waits(cluster, ns, hold, old, end_the_hook):
    new = Probe(signing("new"))
    cluster.serve(old.operator, "a", selector="team=a", lease_duration=3)
    cluster.serve(new.operator, "b", selector="team=b")
    [web] = cluster.apply(site("web", ns, team="a"))
    hold.wait()
    end_the_hook()
    cluster.label(web, team="b")
    old.wait("handover")
    wait_for_renewals(cluster, "sites.a.0", 2)
    assert cluster.owner(web, "sites") == "a.0"
    hold.release()
    new.wait()
    assert cluster.fresh(web)["status"] == {"servedBy": "new"}


def test_the_next_reconcile_waits_for_the_write_of_a_hook_that_timed_out(cluster, ns, hold):
    async def sign(obj, ctx):
        await ctx.set_status({"servedBy": obj["spec"].get("as")})

    probe = Probe(sign, timeout=0.5)
    cluster.serve(probe.operator, "a", selector="team=a")
    [web] = cluster.apply(site("web", ns, {"as": "old"}, team="a"))
    hold.wait()
    probe.wait(phase="cancelled")
    cluster.patch(web, {"spec": {"as": "new"}})
    probe.flush(cluster, ns, team="a")
    assert not probe.seen(name="web")
    hold.release()
    wait_for(lambda: cluster.fresh(web)["status"] == {"servedBy": "new"})


def test_a_handover_waits_out_a_write_whose_response_was_lost(cluster, ns, hold):
    async def sign(obj, ctx):
        if obj["metadata"]["name"] == "web" and not old.seen(phase="failed"):
            await ctx.set_status({"servedBy": "old"})

    relay, through = cluster.relay()
    old = Probe(sign, handover=nothing)
    cluster.serve(old.operator, "a", selector="team=a", kubeconfig=through, lease_duration=60)
    [web] = cluster.apply(site("web", ns, team="a"))
    hold.wait()
    [other] = cluster.apply(site("other", ns, team="a"))
    old.wait(name="other")
    relay.cut()
    old.wait(phase="failed")
    relay.mend()
    cluster.label(web, team="b")
    old.wait("handover", name="web")
    cluster.label(other, team="b")
    wait_for(lambda: cluster.owner(other, "sites") is None)
    assert cluster.owner(web, "sites") == "a.0"


def test_a_claim_that_is_persisted_during_a_drain_starts_no_hook(cluster, ns):
    latch = Latch()

    async def slow(obj, ctx):
        await latch.passed()

    probe = Probe(slow)
    claim = Hold(lambda new, old: new["metadata"]["name"] == "late")
    with webhook(cluster, ns, "sites", claim), claim:
        instance = cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3)
        _, late = cluster.apply(site("busy", ns, team="a"), site("late", ns, team="a"))
        probe.wait(phase="start", name="busy")
        claim.wait()
        stopping = threading.Thread(target=instance.stop)
        stopping.start()
        wait_for_renewals(cluster, "sites.a.0", 2)
    wait_for(lambda: cluster.owner(late, "sites"))
    wait_for_renewals(cluster, "sites.a.0", 2)
    latch.open()
    stopping.join()
    assert probe.story("late") == []


def test_a_claim_that_is_overwritten_during_a_drain_cancels_the_hook_at_once(cluster, ns):
    async def endless(obj, ctx):
        await asyncio.Event().wait()

    probe = Probe(endless)
    instance = cluster.serve(probe.operator, "a", selector="team=a", lease_duration=3, drain_timeout=3600)
    [web] = cluster.apply(site("web", ns, team="a"))
    probe.wait(phase="start")
    stopping = threading.Thread(target=instance.stop, daemon=True)
    stopping.start()
    wait_for_renewals(cluster, "sites.a.0", 2)
    cluster.label(web, **{CLAIM: "b.0"})
    probe.wait(phase="cancelled")
    stopping.join()


@pytest.mark.parametrize("end", ["deleted", "asked for"])
def test_a_write_that_is_in_flight_when_the_lease_ends_is_broken_off(cluster, ns, hold, end, monkeypatch):
    monkeypatch.setattr("shardctl.instance.stopping._CLOSING_SECONDS", 0.1)

    async def sign(obj, ctx):
        await ctx.set_status({"servedBy": "new" if probe.seen(phase="cancelled") else "old"})

    probe = Probe(sign)
    cluster.serve(probe.operator, "a", selector="team=a", drain_timeout=0.1, lease_duration=3)
    cluster.apply(site("web", ns, team="a"))
    hold.wait()
    if end == "deleted":
        cluster.delete(lease(cluster, "sites.a.0"))
    else:
        cluster.patch(lease(cluster, "sites.a.0"), {"metadata": {"annotations": {"shardctl.io/asked-by": "other"}}})
    probe.wait()
    first = next(entry for entry in cluster.audit() if entry.resource == "sites/status")
    assert first.status >= 500  # the API server has dropped it before the next hook wrote
