"""What `import` knows of Kubernetes' own kinds, as it has no cluster to ask."""

from shardctl.commands.importing.vendor import KnownKind

# Every built-in group, with its cluster-scoped resources. A group's other resources are namespaced.
CLUSTER_SCOPED = {
    group: tuple(resources.split())
    for group, resources in {
        "": "componentstatuses namespaces nodes persistentvolumes",
        "admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings "
        "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings "
        "validatingwebhookconfigurations",
        "apiextensions.k8s.io": "customresourcedefinitions",
        "apiregistration.k8s.io": "apiservices",
        "apps": "",
        "authentication.k8s.io": "selfsubjectreviews tokenreviews",
        "authorization.k8s.io": "selfsubjectaccessreviews selfsubjectrulesreviews subjectaccessreviews",
        "autoscaling": "",
        "batch": "",
        "certificates.k8s.io": "certificatesigningrequests clustertrustbundles signers",
        "coordination.k8s.io": "",
        "discovery.k8s.io": "",
        "events.k8s.io": "",
        "extensions": "podsecuritypolicies",
        "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
        "metrics.k8s.io": "nodes",
        "networking.k8s.io": "ingressclasses ipaddresses servicecidrs",
        "node.k8s.io": "runtimeclasses",
        "policy": "podsecuritypolicies",
        "rbac.authorization.k8s.io": "clusterrolebindings clusterroles",
        "resource.k8s.io": "deviceclasses devicetaintrules resourceslices",
        "scheduling.k8s.io": "priorityclasses",
        "storage.k8s.io": "csidrivers csinodes storageclasses volumeattachments volumeattributesclasses",
    }.items()
}

# The built-in kinds that --kind can name.
SPLITTABLE = (
    KnownKind("", "configmaps", "ConfigMap"),
    KnownKind("", "persistentvolumeclaims", "PersistentVolumeClaim"),
    KnownKind("", "pods", "Pod"),
    KnownKind("", "secrets", "Secret"),
    KnownKind("", "services", "Service"),
    KnownKind("apps", "daemonsets", "DaemonSet"),
    KnownKind("apps", "deployments", "Deployment"),
    KnownKind("apps", "statefulsets", "StatefulSet"),
    KnownKind("batch", "cronjobs", "CronJob"),
    KnownKind("batch", "jobs", "Job"),
    KnownKind("networking.k8s.io", "ingresses", "Ingress"),
)
