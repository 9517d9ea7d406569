"""A stand-in for prometheus-operator: it writes into each Site's Secret the names of the Notes that it can see."""

import base64
import json
import os
import ssl
import time
import urllib.request
from pathlib import Path

FOLDER = Path(os.environ["KUBECONFIG"]).parent
SERVER = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
TLS = ssl.create_default_context(cafile=FOLDER / "ca.crt")


def send(method, path, body=None):
    headers = {"Authorization": f"Bearer {(FOLDER / 'token').read_text()}"}
    headers["Content-Type"] = "application/merge-patch+json"
    request = urllib.request.Request(SERVER + path, body and json.dumps(body).encode(), headers, method=method)
    with urllib.request.urlopen(request, context=TLS) as response:
        return json.load(response)


print("the operator's own output", flush=True)
while True:
    notes = sorted(note["metadata"]["name"] for note in send("GET", "/apis/demo.shardctl.io/v1/notes")["items"])
    for site in send("GET", "/apis/demo.shardctl.io/v1/sites")["items"]:
        data = {"config": base64.b64encode(",".join(notes).encode()).decode()}
        send("PATCH", "/api/v1/namespaces/{namespace}/secrets/{name}".format(**site["metadata"]), {"data": data})
    time.sleep(1)
