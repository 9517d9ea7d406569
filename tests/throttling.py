"""The API server's priority and fairness, set so that one user finds every seat taken."""

import contextlib
import http.client
import ssl

from shardctl.testing import wait_for
from tests.kit import manifest, unique

_VERSION = "flowcontrol.apiserver.k8s.io/v1"
_QUEUED = {"type": "Queue", "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 1000}}
_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"  # anyone may create one


@contextlib.contextmanager
def throttled(cluster, user, namespace, *, hang=False):
    """The user's requests in this namespace get a 429, or with `hang` wait in a queue. It lasts a minute at most."""
    tls = ssl.create_default_context(cafile=cluster.control_plane.folder / "certs/apiserver.crt")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    headers = {"Authorization": f"Bearer {user.token}", "Content-Type": "application/json"}

    def connect():
        port = cluster.control_plane.port
        return contextlib.closing(http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=1))

    def has_no_seat():
        # A request keeps its seat while the server waits for its body.
        stack.enter_context(connect()).request("POST", _REVIEWS, headers=headers | {"Content-Length": "2"})
        with connect() as connection:
            connection.request("GET", f"/api/v1/namespaces/{namespace}/limitranges", headers=headers)
            try:
                return connection.getresponse().status == 429
            except TimeoutError:
                return hang

    with contextlib.ExitStack() as stack:
        for made in cluster.apply(*_small_level(user, namespace, hang)):
            stack.callback(cluster.delete, made)
        wait_for(lambda: all(has_no_seat() for _ in range(2 if hang else 5)), what="the user to be throttled")
        yield


def _small_level(user, namespace, hang):
    name = unique("test")
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "lendablePercent": 0}
    level = {"type": "Limited", "limited": limited | {"limitResponse": _QUEUED if hang else {"type": "Reject"}}}
    anything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}
    requests = [
        anything | {"namespaces": [namespace]},
        anything | {"resources": ["selfsubjectreviews"], "clusterScope": True},
    ]
    rule = {"subjects": [{"kind": "User", "user": {"name": user.name}}], "resourceRules": requests}
    schema = {"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": name}, "rules": [rule]}
    return [
        manifest((_VERSION, "FlowSchema"), name, spec=schema),
        manifest((_VERSION, "PriorityLevelConfiguration"), name, spec=level),
    ]
