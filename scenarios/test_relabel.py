"""Two instances select foo=bar and foo=another. Only the owner reconciles, whatever the trigger."""

from shardctl.testing import wait_for
from tests.kit import CONFIG_MAP, site

DEMO = "shardctl.demo.sites:operator"


def reconciles(process, name):
    return [line for line in process.output.splitlines() if " reconcile " in line and f'/{name}" outcome' in line]


def test_kubectl_label_swaps_the_owner_with_no_overlap(cluster, ns):
    bar, another = (cluster.start("run", DEMO, "--shard", name, "-l", f"foo={name}") for name in ("bar", "another"))
    one, two = cluster.apply(site("one", ns, foo="bar"), site("two", ns, foo="another"))
    wait_for(lambda: reconciles(bar, "one") and reconciles(another, "two"))

    # A child's event enqueues its parent, on the parent's owner alone.
    for name, owner in (("one", bar), ("two", another)):
        cluster.patch(cluster.get(*CONFIG_MAP, name, ns), {"data": {"index.html": "defaced"}})
        owner.wait_for_line(f'trigger="ConfigMap {ns}/{name} modified"')
    assert not reconciles(bar, "two") and not reconciles(another, "one")

    child = cluster.get(*CONFIG_MAP, "one", ns)
    cluster.patch(one, {"spec": {"buildSeconds": 1}})
    wait_for(lambda: cluster.fresh(one)["status"]["phase"] == "Building" or len(reconciles(bar, "one")) > 2)
    cluster.kubectl("label", "site", "one", "-n", ns, "foo=another", "--overwrite")
    started = wait_for(lambda: cluster.fresh(one)["status"]["servedBy"] == "another")
    skip = bar.wait_for_line("outcome=skipped")
    assert started and "labels=foo=another due=another" in skip
    # The old owner's running reconcile ended, with its last write, before it released the object.
    assert [line.split("outcome=")[1].split()[0] for line in reconciles(bar, "one")] == [*["success"] * 3, "skipped"]
    wait_for(lambda: reconciles(another, "one"))
    assert cluster.fresh(child)["metadata"]["uid"] == child["metadata"]["uid"]
    assert (cluster.owner(one, "sites"), cluster.owner(two, "sites")) == ("another.0", "another.0")
