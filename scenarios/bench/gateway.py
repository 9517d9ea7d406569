"""What the gateway adds to an operator that runs behind it."""

import contextlib
import http.client
import ssl
import statistics
from functools import partial

from scenarios.bench import backlog, rig
from shardctl.testing import wait_for
from tests.gateways import Gateway, maps_in, owned_by, sites_in
from tests.kit import CONFIG_MAP, manifest, metric

REQUESTS = 500
NAMESPACES, EACH = 100, 100


class Connection:
    """One connection that stays open, as an operator's does."""

    def __init__(self, port, authority, token):
        tls = ssl.create_default_context(cafile=authority)
        self._connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        self.close = self._connection.close

    def send(self, method, path, body=None):
        self._connection.request(method, path, body, self._headers)
        response = self._connection.getresponse()
        content = response.read()
        assert response.status == 200, content
        return content


@contextlib.contextmanager
def direct_and_behind(cluster, sidecar):
    """Open one connection to the API server, and one to the gateway."""
    plane, folder = cluster.control_plane, sidecar.folder
    with (
        contextlib.closing(Connection(plane.port, plane.folder / "certs/apiserver.crt", plane.token)) as direct,
        contextlib.closing(Connection(sidecar.port, folder / "ca.crt", (folder / "token").read_text())) as behind,
    ):
        yield direct, behind


def gateway():
    """controller-runtime's backlog behind the gateway, and the time that the gateway adds to a request."""
    rig.go_contender()
    direct, behind = backlog.side_by_side("controller-runtime", "gateway")
    rows = list(request_times())
    rig.show(f"Median of {REQUESTS} requests", ("", "direct ms", "behind the gateway ms"), rows)
    rig.verdict("wall time behind the gateway, as a ratio", behind.wall / direct.wall, at_most=1.6)
    rig.verdict("ms added to the slowest kind of request", max(far - near for _, near, far in rows), at_most=3)


def request_times():
    with rig.fresh_cluster() as cluster:
        [web] = cluster.apply(*rig.sites(1))
        # Each connection has its own child, because the gateway must read a child that someone else has written.
        cluster.apply(*(owned_by(manifest(CONFIG_MAP, f"child-{n}", "default"), web) for n in range(2)))
        sidecar = Gateway(cluster, "a", "--selector", "team=a").ready()
        wait_for(lambda: sidecar.names(sites_in()) == ["a-0"])
        primary, child = f"{sites_in('default')}/a-0", f"{maps_in('default')}/child-{{}}"
        requests = {
            "get an object": ("GET", primary, None),
            "patch its status": ("PATCH", f"{primary}/status", '{"status": {"servedBy": "%s"}}'),
            "patch its child": ("PATCH", child, '{"data": {"n": "%s"}}'),
        }
        with direct_and_behind(cluster, sidecar) as links:
            for name, (method, path, body) in requests.items():
                rounds = [
                    [
                        rig.timed(partial(link.send, method, path.format(side), body and body % f"{n}-{side}"))
                        for side, link in enumerate(links)
                    ]
                    for n in range(REQUESTS)
                ]
                yield name, *(1000 * statistics.median(times) for times in zip(*rounds, strict=True))


def gateway_scale():
    """The gateway with 10,000 objects, and with a tenth of their namespaces."""
    with rig.fresh_cluster() as cluster:
        names = [cluster.namespace() for _ in range(NAMESPACES)]
        for name in names:
            sites = cluster.apply(*rig.sites(EACH, namespace=name))
            children = (manifest(CONFIG_MAP, each["metadata"]["name"], name, data=rig.SPEC) for each in sites)
            cluster.apply(*map(owned_by, children, sites))
        rows = []
        for scope in (names[: NAMESPACES // 10], names):
            sidecar = Gateway(cluster, "a", "--namespaces", ",".join(scope)).ready()
            count = EACH * len(scope)
            wait_for(partial(has_claimed, sidecar, count), 300)
            with direct_and_behind(cluster, sidecar) as links:
                sizes = [sum(len(link.send("GET", path)) for path in (sites_in(), maps_in())) for link in links]
            rows.append((len(scope), count, rig.mebibytes(sidecar.process), *(size / 1e6 for size in sizes)))
            sidecar.process.stop()
    rig.show("One gateway", ("namespaces", "objects", "peak MiB", "MB listed direct", "MB listed behind it"), rows)
    rig.verdict("the gateway's peak MiB", rows[1][2], at_most=150)
    rig.verdict("share of the bytes with a tenth of the namespaces", round(rows[0][4] / rows[0][3], 2), at_most=0.1)


def gateway_list():
    """The gateway relays a list of 500 MB from 16 namespaces."""
    with rig.fresh_cluster() as cluster:
        names = [cluster.namespace() for _ in range(16)]
        for name in names:
            cluster.apply(*(manifest(CONFIG_MAP, f"map-{n}", name, data={"text": "x" * 250_000}) for n in range(125)))
        sidecar = Gateway(cluster, "a", "--namespaces", ",".join(names)).ready()
        with direct_and_behind(cluster, sidecar) as (_, behind):
            size = len(behind.send("GET", maps_in()))
        peak, after = (rig.mebibytes(sidecar.process, field) for field in ("VmHWM", "VmRSS"))
    rig.show("One list", ("MB", "peak MiB", "MiB afterwards"), [(size / 1e6, peak, after)])
    rig.verdict("the gateway's peak MiB", peak, at_most=150)


def has_claimed(sidecar, count):
    """The list comes first, because a gateway takes no Lease until its operator has asked for a primary kind."""
    names = sidecar.names(sites_in())  # an HTTP status, if the gateway's objects change during the list
    return isinstance(names, list) and len(names) == count == metric(sidecar.process, "shardctl_objects_held")
