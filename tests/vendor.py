"""A stand-in for a vendor's install: an operator of queues that serves a webhook, and renews its certificate itself."""

import json

GROUP, HOME, NAME = "queues.example.com", "queue-system", "queue-operator"
LABELS = {"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": NAME}
OWN_NAMESPACE = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}
SECRET_DATA = "c2VjcmV0LWtleQ=="
CONFIG = "workers: 3\nenable-webhook: true  # on by default\n"
RBAC = "rbac.authorization.k8s.io"


def obj(api_version, kind, name, namespace=None, **rest):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def rule(group, resources, verbs, *names):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()} | (
        {"resourceNames": list(names)} if names else {}
    )


def crd(kind, scope="Namespaced", group=GROUP):
    schema = {"openAPIV3Schema": {"type": "object"}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "names": names, "scope": scope, "versions": [version]}
    return obj("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", spec=spec)


def binding(role, namespace=None, account=NAME):
    kind = "Role" if namespace else "ClusterRole"
    subject = {"kind": "ServiceAccount", "name": account, "namespace": HOME}
    reference = {"apiGroup": RBAC, "kind": kind, "name": role}
    return obj(f"{RBAC}/v1", f"{kind}Binding", f"{account}-{role}", namespace, roleRef=reference, subjects=[subject])


def granted(role, rules, namespace=None):
    kind = "Role" if namespace else "ClusterRole"
    return [obj(f"{RBAC}/v1", kind, role, namespace, rules=rules), binding(role, namespace)]


KIND_RULES = [
    rule(GROUP, "brokers queues topics clusterpools", "get list watch update patch"),
    rule(GROUP, "brokers/status queues/status topics/status clusterpools/status", "update"),
    rule(GROUP, "brokers/finalizers queues/finalizers clusterpools/finalizers", "update"),
]
OTHER_RULES = [
    rule("", "secrets nodes", "get list watch update"),
    rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "get update"),
]
LEASE_RULES = [rule("coordination.k8s.io", "leases", "get update", "queue-leader")]
CRDS = [crd("Broker"), crd("Queue"), crd("Topic"), crd("ClusterPool", "Cluster")]


def workload(name=NAME, kind="Deployment", pod=None, **container):
    main = {
        "name": "manager",
        "image": "registry.example.com:5000/queues:2.4",
        "args": ["--shared-namespace=$(POD_NAMESPACE)", "--leader-election-namespace", "kube-system"],
        "env": [{"name": "POD_NAMESPACE", **OWN_NAMESPACE}],
        "ports": [{"name": "https", "containerPort": 9443}],
        "volumeMounts": [{"name": "config", "mountPath": "/conf"}, {"name": "cert", "mountPath": "/certs"}],
    } | container
    volumes = [{"name": "config", "configMap": {"name": "config"}}, {"name": "cert", "secret": {"secretName": "tls"}}]
    spec = {"serviceAccountName": name, "containers": [main], "volumes": volumes} | (pod or {})
    labels = LABELS if name == NAME else {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return obj("apps/v1", kind, name, HOME, spec={"selector": {"matchLabels": labels}, "template": template})


def install(operator=None, kind_rules=KIND_RULES, lease_rules=LEASE_RULES, config=CONFIG):
    service = {"selector": LABELS, "ports": [{"port": 443, "targetPort": "https"}]}
    webhook = {
        "name": f"check.{GROUP}",
        "clientConfig": {"service": {"name": "webhook", "namespace": HOME}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    return [
        obj("v1", "Namespace", HOME),
        *CRDS,
        obj("v1", "ServiceAccount", NAME, HOME),
        *granted("queues", [*kind_rules, *OTHER_RULES]),
        *granted("queue-leader", lease_rules, "kube-system"),
        binding("extension-apiserver-authentication-reader", "kube-system"),
        obj("v1", "ConfigMap", "config", HOME, data={"config.yaml": config}),
        obj("v1", "Secret", "tls", HOME, data={"tls.key": SECRET_DATA}),
        obj("v1", "Service", "webhook", HOME, spec=service),
        obj("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "queues", webhooks=[webhook]),
        operator or workload(),
        workload("dashboard"),
    ]


def as_text(manifests):
    return "\n---\n".join(map(json.dumps, manifests))
