"""An admission webhook on loopback, which can change a write, refuse it, or hold it inside the API server."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from shardctl.testing import wait_for
from tests.kit import manifest, unique

_CONFIGURATION = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
_CANARY = "limitranges"  # written until the API server starts to call the webhook


class Refused(Exception):
    pass


@contextlib.contextmanager
def webhook(cluster, namespace, resources, review):
    """`review(new, old)` sees each update of these resources. It may edit `new`, block, or raise `Refused`."""
    in_force = threading.Event()

    def respond(request):
        if request["resource"]["resource"] == _CANARY:
            in_force.set()
            return {"allowed": True}
        new = request["object"]
        try:
            review(new, request["oldObject"])
        except Refused as error:
            return {"allowed": False, "status": {"code": 403, "reason": "Forbidden", "message": str(error)}}
        patch = json.dumps([{"op": "replace", "path": "/metadata", "value": new["metadata"]}])
        return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}

    with _serving(respond) as client_config:
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"]}
        hook = {
            "name": "test.shardctl.io",
            "clientConfig": client_config,
            "rules": [rule | {"resources": [*resources.split(), _CANARY]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",  # the API server goes on calling for a moment after the block has ended
            "timeoutSeconds": 30,
        }
        [configuration] = cluster.apply(manifest(_CONFIGURATION, unique("test"), webhooks=[hook]))
        try:
            canary = manifest(("v1", "LimitRange"), "canary", namespace, spec={"limits": []})
            wait_for(lambda: cluster.apply(canary) and in_force.is_set(), what="the webhook to be called")
            yield
        finally:
            cluster.delete(configuration)


@contextlib.contextmanager
def _serving(respond):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            # The API server may give up on the write, or be killed, even halfway through its request.
            with contextlib.suppress(OSError, json.JSONDecodeError):
                super().handle()

        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            body = json.dumps(review | {"response": {"uid": request["uid"], **respond(request)}}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            bundle = base64.b64encode(authority.cert_pem.bytes()).decode()
            yield {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": bundle}
        finally:
            server.shutdown()


class Hold:
    """A `review` that holds the writes that `wanted(new, old)` picks, unpersisted, until the `with` block ends."""

    def __init__(self, wanted):
        self._wanted = wanted
        self._caught, self._released = threading.Event(), threading.Event()
        self.release = self._released.set

    def __call__(self, new, old):
        if self._wanted(new, old):
            self._caught.set()
            self._released.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()

    def wait(self):
        wait_for(self._caught.is_set, what="a write to be held")
