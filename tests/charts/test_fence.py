"""Each rule of the fence, on a real API server. The test holds the Leases in the pods' names."""

import pytest

from shardctl.testing import ControlPlane, wait_for
from tests import kit
from tests.charts.helm import IMAGE, TEAM, Helm, HelmError, Pod, attempt, team_values
from tests.forking import ForkingCluster
from tests.kube.watching import CONFIG_MAPS, SITES
from tests.probe import Probe
from tests.programs import APPLY, call

PARTITION, SHARED = "sites.shardctl.io/partition", "sites.shardctl.io/shared"
RULES = {"rules": [kit.rule("", "configmaps"), kit.rule("demo.shardctl.io", "sites", "create delete")]}
NOT_HOLDER, FOREIGN = "only the pod that holds the Lease", "may not write an object with the"
SPEC, STATUS, DELETE, CREATE = {"data": {"a": "b"}, "spec": {"title": "b"}}, "status", "delete", "create"


class Fenced:
    """Team A has two partitions. `pod` holds the first, and `other` the second."""

    def __init__(self, cluster, folder):
        self.cluster, self.helm = cluster, Helm("helm4", folder, cluster.kubeconfig)

    def install(self, partitions=2, **more):
        shard = {"namespaces": ["default"], "partitions": partitions}
        self.helm("install", "a", TEAM, values=team_values(shard, rbac=RULES) | more)
        self.pod, self.other = (Pod(self.cluster, "a", "default", start=False) for _ in range(2))
        self.hold("a.0", self.pod.name)
        self.hold("a.1", self.other.name)
        wait_for(lambda: self.other.name in self.write(self.other.user, "a.0", None, SPEC), 20, "the fence")
        wait_for(lambda: not self.write(self.pod.user, "a.0", None, SPEC), 20, "the holder to be let through")

    def hold(self, partition, pod):
        spec = {"holderIdentity": f"{pod}_1_ab12"}
        return self.cluster.apply(kit.manifest(kit.LEASE, f"sites.{partition}", "shardctl-system", spec=spec))[0]

    def write(self, user, claim, partition, change, **metadata):
        """Make an object with these labels, and return the refusal of the change. With `claim=False` it is a child."""
        kind = CONFIG_MAPS if claim is False else SITES
        labels = {key: value for key, value in {kit.CLAIM: claim, PARTITION: partition}.items() if value}
        obj = kit.manifest((kind.api_version, kind.name), kit.unique("x"), "default", labels)
        obj["metadata"] |= metadata
        obj |= {"data": {"a": "a"}} if claim is False else {"spec": {"title": "a"}}
        key = "default", obj["metadata"]["name"]
        if change == CREATE:
            return attempt(user, lambda client: client.create(kind, obj))
        self.cluster.apply(obj)
        if change == DELETE:
            return attempt(user, lambda client: client.delete(kind, key))
        if change == STATUS:
            return attempt(user, lambda client: client.patch(kind, key, {"status": {"phase": "Ready"}}, status=True))
        return attempt(user, lambda client: client.patch(kind, key, change))

    def uninstall(self):
        self.helm("uninstall", "a")
        account = self.cluster.user("a")
        self.cluster.grant(account, kit.SITE_RULES, "default")
        claims = ("a.0", "a.1", "b.0")
        wait_for(lambda: not any(self.write(account, claim, None, SPEC) for claim in claims), what="the fence to go")
        self.cluster.kubectl("delete", "serviceaccount", "a")


@pytest.fixture(scope="module")
def fenced(tmp_path_factory):
    with ControlPlane() as plane, ForkingCluster(plane) as cluster:
        cluster.apply(*kit.CRDS)
        fenced = Fenced(cluster, tmp_path_factory.mktemp("helm"))
        fenced.install()
        yield fenced


@pytest.mark.parametrize("version", [None, "v1.30.0", "v1.30.2-eks-db838b0", "v1.20.0"])
def test_the_fence_is_on_by_default(each_helm, version):
    """v1.20.0 is what `helm template` assumes in a Helm that was built with no version of Kubernetes."""
    flags = [f"--kube-version={version}"] if version else []
    assert "ValidatingAdmissionPolicy" in each_helm("template", TEAM, *flags, values=team_values({"namespaces": ["a"]}))


@pytest.mark.parametrize("version", ["v1.29.15", "v1.28.3-gke.100"])
def test_on_an_older_cluster_the_chart_says_how_to_turn_the_fence_off(each_helm, version):
    command, values = ("template", TEAM, f"--kube-version={version}"), team_values({"namespaces": ["a"]})
    with pytest.raises(HelmError, match=r"needs Kubernetes 1\.30 or later.* --set fence\.enabled=false"):
        each_helm(*command, values=values)
    assert "ValidatingAdmissionPolicy" not in each_helm(*command, "--set=fence.enabled=false", values=values)


def label_patch(label, value):
    return {"metadata": {"labels": {label: value}}}


@pytest.mark.parametrize(
    ("claim", "partition", "change", "refusal"),
    [
        *(("a.0", None, change, "") for change in (SPEC, STATUS, DELETE)),
        *(("a.1", None, change, NOT_HOLDER) for change in (SPEC, STATUS, DELETE, CREATE)),
        *(("b.0", None, change, FOREIGN) for change in (SPEC, STATUS, DELETE, CREATE)),
        ("a-b.0", None, SPEC, FOREIGN),
        ("draining", None, SPEC, FOREIGN),
        (None, None, SPEC, ""),
        # Claims and handovers.
        (None, None, label_patch(kit.CLAIM, "a.0"), ""),
        (None, None, label_patch(kit.CLAIM, "a.1"), NOT_HOLDER),
        (None, None, label_patch(kit.CLAIM, "b.0"), FOREIGN),
        ("a.0", None, label_patch(kit.CLAIM, None), ""),
        ("a.1", None, label_patch(kit.CLAIM, None), NOT_HOLDER),
        ("a.1", None, label_patch(kit.CLAIM, "a.0"), NOT_HOLDER),
        ("b.0", None, label_patch(kit.CLAIM, "a.0"), FOREIGN),
        ("b.0", None, label_patch(kit.CLAIM, None), FOREIGN),
        # A retired partition.
        ("a.2", None, SPEC, FOREIGN),
        ("a.2", None, CREATE, FOREIGN),
        ("a.2", None, label_patch(kit.CLAIM, None), ""),
        (None, None, label_patch(kit.CLAIM, "a.2"), ""),
        # Children.
        *((False, "a.0", change, "") for change in (SPEC, DELETE, CREATE, label_patch(PARTITION, None))),
        *((False, "a.1", change, NOT_HOLDER) for change in (SPEC, DELETE, CREATE, label_patch(PARTITION, None))),
        *(
            (False, "b.0", change, f"{FOREIGN} partition label b.0")
            for change in (SPEC, DELETE, CREATE, label_patch(PARTITION, None))
        ),
        (False, None, SPEC | label_patch(PARTITION, "a.0"), ""),
        # Relabeling a child, and a late apply that only looks like a relabel.
        *((False, partition, label_patch(PARTITION, "a.0"), "") for partition in ("a.1", "a.2", "b.0")),
        (False, "b.0", label_patch(PARTITION, "a.1"), NOT_HOLDER),
        (False, "a.0", label_patch(PARTITION, "b.0"), FOREIGN),
        (False, "b.0", SPEC | label_patch(PARTITION, "a.0"), FOREIGN),
        (False, "a.1", SPEC | label_patch(PARTITION, "a.0"), NOT_HOLDER),
        # Sharing a child is a write of its own, and no primary object can be shared.
        *((False, partition, label_patch(SHARED, "true"), "") for partition in ("a.1", "b.0")),
        (False, "b.0", SPEC | label_patch(SHARED, "true"), FOREIGN),
        (False, "a.1", label_patch("any", "label"), NOT_HOLDER),
        ("b.0", None, label_patch(SHARED, "true"), FOREIGN),
        # A primary object that is another's child.
        ("b.0", "a.0", SPEC, ""),
        ("b.0", "a.0", STATUS, FOREIGN),
        ("b.0", "a.1", SPEC, NOT_HOLDER),
        ("a.0", "b.0", STATUS, ""),
        ("a.0", "a.1", SPEC, ""),
        ("a.1", "a.0", SPEC, ""),
        ("a.1", "a.0", STATUS, NOT_HOLDER),
        ("a.1", "a.1", SPEC, NOT_HOLDER),
        (None, "b.0", label_patch(kit.CLAIM, "a.0"), ""),
    ],
)
def test_a_pod_writes_only_under_its_own_lease(fenced, claim, partition, change, refusal):
    refused = fenced.write(fenced.pod.user, claim, partition, change)
    assert refusal in refused if refusal else not refused, refused


@pytest.mark.parametrize("partition", ["a.1", "b.0"])
def test_a_shared_child_needs_no_lease(fenced, partition):
    for change in (SPEC, DELETE, SPEC | {"metadata": {"labels": None}}):
        assert fenced.write(fenced.pod.user, False, None, change, labels={PARTITION: partition, SHARED: "true"}) == ""
    assert fenced.write(fenced.pod.user, partition, None, SPEC, labels={kit.CLAIM: partition, SHARED: "true"})


def test_a_token_of_no_pod_is_refused_and_other_users_are_not(fenced):
    cluster = fenced.cluster
    assert "came from no pod" in fenced.write(cluster.user("a"), "a.0", None, SPEC)
    person = cluster.user()
    cluster.grant(person, kit.SITE_RULES, "default")
    cluster.delete(fenced.hold("a.1", "gone"))
    for claim, partition in (("a.0", None), ("a.1", None), (False, "a.0"), (False, "b.0")):
        assert fenced.write(person, claim, partition, SPEC) == ""
    fenced.hold("a.1", fenced.other.name)


def test_the_programs_of_two_shards_share_children(fenced, monkeypatch):
    """Shard m's object makes the children. They have only the labels that earlier versions gave them too."""
    cluster, ns, statuses = fenced.cluster, fenced.cluster.namespace(), {}
    roles, maps = "/apis/rbac.authorization.k8s.io/v1/clusterroles", f"/api/v1/namespaces/{ns}/configmaps"
    names = [kit.unique(each) for each in ("patched", "applied", "replaced", "deleted")]
    patched, applied, replaced, deleted = names
    near, own, service = (kit.unique(each) for each in ("near", "own", "service"))
    services, edit = f"/api/v1/namespaces/{ns}/services", {"metadata": {"annotations": {"by": "c"}}}

    async def make(obj, ctx):
        async with ctx.proxy() as proxy:
            if obj["metadata"]["name"] == "user":
                await call(proxy, "POST", roles, kit.manifest(kit.CLUSTER_ROLE, own))
                return
            for name in names:
                await call(proxy, "POST", roles, kit.manifest(kit.CLUSTER_ROLE, name))
            await call(proxy, "POST", maps, kit.manifest(kit.CONFIG_MAP, near))
            spec = {"type": "ExternalName", "externalName": "example.com"}
            await call(proxy, "POST", services, kit.manifest(("v1", "Service"), service, spec=spec))

    async def use(obj, ctx):
        async with ctx.proxy() as proxy:
            role = kit.manifest(kit.CLUSTER_ROLE, applied, labels={"by": "c"})
            _, read = await call(proxy, "GET", f"{roles}/{replaced}")
            for name, request in {
                patched: call(proxy, "PATCH", f"{roles}/{patched}", edit),
                applied: call(proxy, "PATCH", f"{roles}/{applied}?fieldManager=ansible", role, patch=APPLY),
                replaced: call(proxy, "PUT", f"{roles}/{replaced}", read | {"rules": [kit.rule("", "pods", "get")]}),
                deleted: call(proxy, "DELETE", f"{roles}/{deleted}"),
                near: call(proxy, "PATCH", f"{maps}/{near}", {"data": {"by": "c"}}),
                service: call(proxy, "PATCH", f"{services}/{service}/status", {"status": {"conditions": []}}),
                own: call(proxy, "PATCH", f"{roles}/{own}", edit),
            }.items():
                statuses.setdefault(name, (await request)[0])

    options = {"owns": [], "owns_any": True, "sdk_ownership": True}
    maker, user = Probe(make, **options), Probe(use, **options)
    _, again = cluster.apply(*(kit.site(name, ns, team="m") for name in ("maker", "user")))
    m = cluster.serve(maker.operator, "m", selector="team=m")
    for name in ("maker", "user"):
        maker.wait(name=name)
    cluster.delete(again)  # its child stays, and is still its own when it is made again on shard c

    values = team_values({"selector": {"matchLabels": {"team": "c"}}, "namespaces": [ns]}, rbac=RULES)
    fenced.helm("install", "c", TEAM, values=values)
    pod = Pod(cluster, "c", "default", start=False)
    cluster.grant(pod.user, [kit.rule("*", "*")])
    wait_for(lambda: fenced.write(pod.user, False, "m.0", SPEC), what="the fence")
    monkeypatch.setenv("POD_NAME", pod.name)
    c = cluster.serve(user.operator, "c", kubeconfig=pod.user.kubeconfig)
    cluster.apply(kit.site("user", ns, team="c"))
    user.wait()
    c.stop()
    assert statuses == dict.fromkeys(statuses, 200)
    labels = {name: cluster.get(*kit.CLUSTER_ROLE, name)["metadata"]["labels"] for name in (patched, own)}
    assert (labels[patched][PARTITION], labels[own][PARTITION]) == ("m.0", "c.0") and SHARED not in labels[own]
    wait_for(lambda: len(maker.seen(name="maker")) > 1, what="the maker to be triggered by its children")
    m.stop()
    fenced.helm("uninstall", "c")


@pytest.fixture
def uninstalled(fenced):
    fenced.uninstall()
    yield fenced
    fenced.uninstall()
    fenced.install()


def test_a_fence_that_comes_back_sees_new_holders_and_a_gateways_covers_what_has_an_owner(uninstalled):
    fenced = uninstalled
    fenced.install(1, target="", gateway={"image": IMAGE})
    owned = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "1"}]}
    wait_for(lambda: fenced.write(fenced.other.user, False, None, SPEC, **owned), what="the policy for children")
    for change in (SPEC, DELETE, CREATE):
        assert NOT_HOLDER in fenced.write(fenced.other.user, False, None, change, **owned)
        assert fenced.write(fenced.pod.user, False, None, change, **owned) == ""
        assert fenced.write(fenced.other.user, False, None, change) == ""
        for kind, name in (("Deployment", "a"), ("ReplicaSet", "a"), ("Pod", fenced.other.name)):
            own = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1"}]}
            assert fenced.write(fenced.other.user, False, None, change, **own) == ""
