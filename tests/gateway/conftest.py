from types import SimpleNamespace

import pytest

from tests.gateways import Gateway
from tests.kit import shard, site


@pytest.fixture
def split(cluster, ns):
    """Two shards split two namespaces by label, and a's gateway runs in a third. b has no instance."""
    second, operator_ns = cluster.namespace(), cluster.namespace()
    cluster.apply(shard("b", labels={"team": "b"}, namespaces=[ns, second]))
    kubeconfig = cluster.control_plane.write_kubeconfig({"token": cluster.control_plane.token}, operator_ns)
    flags = ("--selector", "team=a", "--namespaces", f"{ns},{second}", "--leader-lease", "operator")
    gateway = Gateway(cluster, "a", *flags, kubeconfig=kubeconfig)
    theirs = site("theirs", ns, **{"team": "b", "sites.shardctl.io/owner": "b.0"})
    mine, theirs, _ = cluster.apply(site("mine", ns, team="a"), theirs, site("also", second, team="a", tier="gold"))
    gateway.ready().shows("also", "mine")
    return SimpleNamespace(
        gateway=gateway, mine=cluster.fresh(mine), theirs=theirs, second=second, operator_ns=operator_ns
    )
