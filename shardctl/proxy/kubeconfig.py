"""The kubeconfig that leads a program to us."""

import json


def kubeconfig(cluster: dict[str, str], token: str, namespace: str) -> str:
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "run",
            "clusters": [{"name": "run", "cluster": cluster}],
            "users": [{"name": "run", "user": {"token": token}}],
            "contexts": [{"name": "run", "context": {"cluster": "run", "user": "run", "namespace": namespace}}],
        }
    )
