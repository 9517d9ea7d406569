# A release of this chart runs one shard of an operator: the subset of its objects that `shard` selects.
# Install the chart shardctl first. docs/helm.md has examples.

# Required. The operator's name, which all its shards share. For an operator that is built on shardctl, give the name
# in its Operator(...). For one that runs behind a gateway, choose a name.
operator: ""

# What `shardctl run` loads from the image: file.py, module:attribute or watches.yaml.
# Required, unless gateway.image is set.
target: ""

# The image of the container named shardctl. With `target`, give the operator's image, built on shardctl's.
# With `gateway`, give shardctl's own image.
image:
  repository: ""  # required
  tag: ""  # a tag or a digest is required
  digest: ""  # such as sha256:...
  pullPolicy: IfNotPresent

# Required. The primary kinds: those that the operator reconciles. `shardctl rbac TARGET` prints `kinds` and `rbac`.
# Add `clusterScoped: true` to the entry of a cluster-scoped kind. An entry may also have a label `selector`, which
# applies to objects of that kind only.
#   - {group: demo.shardctl.io, kind: Site, plural: sites}
kinds: []

# Permissions on the other objects that the operator reads or writes. The chart already grants what shardctl needs on
# `kinds`, Events, Shards and Leases. Rules are written as in a Role.
rbac:
  # Rules granted in each of shard.namespaces, or in every namespace if that is not set.
  # With a gateway, they are also granted in the release's namespace.
  rules: []
  # Rules granted in the release's namespace, where the operator runs.
  homeRules: []
  # Rules granted across the cluster, such as on cluster-scoped kinds.
  clusterRules: []
  # Names of existing ClusterRoles, such as a vendor's. They are bound in each of shard.namespaces and in the release's
  # namespace, or across the cluster if shard.namespaces is not set.
  clusterRoles: []
  # Permissions in other namespaces. An entry has `rules`, or the names of existing `roles` or `clusterRoles` to bind.
  # Behind a gateway, a shard can use them to read one named object, and cannot write outside its scope.
  #   - {namespace: kube-system, roles: [extension-apiserver-authentication-reader]}
  otherNamespaces: []

# Namespaces outside the scope that are added to the operator's lists and watches of kinds that are not in `kinds`, such
# as one with a Secret that all teams need. The release gets the read verbs of rbac.rules and rbac.clusterRoles there.
readNamespaces: []

# Run `shardctl webhook` on `target`, for the operator's versions and its admit and default hooks. Install one such
# release for each operator. It has no Shard, and it ignores the values that are only about serving one.
webhook:
  enabled: false
  # A Secret with tls.crt, tls.key and ca.crt, such as a cert-manager Certificate's, for RELEASE.NAMESPACE.svc.
  # By default the pods make and renew a certificate of their own.
  certificateSecret: ""

# For an operator that is not built on shardctl, such as a vendor's. Its image runs unchanged, and a sidecar,
# `shardctl gateway`, stands between it and the API server and shows it only this shard's objects.
# To use this, set gateway.image and leave `target` empty. It needs Kubernetes 1.29 or later.
gateway:
  # The operator's image.
  image:
    repository: ""
    tag: ""  # a tag or a digest is required
    digest: ""  # such as sha256:...
    pullPolicy: IfNotPresent
  # The names of the operator's leader-election Leases. The gateway serves them itself, so that every pod can lead for
  # its own objects. If a Lease is missing here, only one pod will work.
  leaderLeases: []
  # Also route kubernetes.default.svc to the gateway, for clients that ignore KUBERNETES_SERVICE_HOST. This adds a host
  # alias and a sysctl to the pod, and uses port 443 on its loopback. It has no effect if gateway.ports includes 443.
  serveClusterName: true
  # Persist this shard's updates of cluster-scoped objects that all shards share, such as a ClusterIssuer's status. Set it
  # on one of an operator's shards, usually the catch-all. The other shards send such updates as dry runs.
  clusterDuties: false

  # Serve only the operator's webhooks. The operator sees the whole cluster, persists nothing and never leads. The
  # release has no Shard, and it ignores `shard`, `fence`, `readNamespaces` and `clusterDuties`.
  webhookOnly: false
  # With webhookOnly, the selector of the vendor's webhook Service. The pods get these labels, and so its requests.
  serviceSelector: {}

  # Run a Job that reports what the operator would write in this shard, and persists nothing. The release has no Shard.
  # It cannot hold back what the operator does outside the cluster.
  dryRun: false
  # Seconds after which a dry run reports, even if the operator is still trying new writes.
  dryRunTimeout: 120

  # ConfigMaps that the operator's container uses. The release creates its own copy of each, and changes the references
  # in env, envFrom and volumes to that copy.
  #   - {name: operator-config, data: {config.yaml: "workers: 3"}}
  configMaps: []
  # Names of Secrets in `volumes` that hold the vendor's webhook certificate. The release mounts a self-signed one in place
  # of each, so that the operator can start a webhook server that nobody calls.
  placeholderCertificates: []
  # The field of the same name in the pod's spec.
  enableServiceLinks: true

  # Fields of the operator's container, and the volumes that it mounts. Copy them from the vendor's Deployment.
  # You may also set workingDir, lifecycle, startupProbe, livenessProbe and readinessProbe here.
  command: []
  args: []
  env: []
  envFrom: []
  ports: []
  resources: {}
  volumes: []
  volumeMounts: []
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}

# The Shard object, which says which of the operator's objects this release reconciles.
shard:
  # The shard's name, unique among the operator's shards. The default is the release's name.
  name: ""
  # Set this to false if another tool creates the Shard. You must still give its scope and partitions here, because the
  # chart works out the permissions from them.
  create: true

  # The scope. Set at least one of the next five values. An object must match all that are set. Only one of
  # `namespaces`, `namespaceSelector` and `allNamespaces` may be set.
  #
  # Objects in these namespaces. Only this value limits the release's permissions: without it they are cluster-wide.
  # namespaces: [a-dev, a-prod]
  #
  # Objects in the namespaces that have these labels.
  # namespaceSelector: {matchLabels: {team: a}}
  #
  # Objects that have these labels.
  # selector: {matchLabels: {team: a}}
  #
  # Objects that have these fields: metadata.name, metadata.namespace, or the CRD's selectableFields.
  # fieldSelector: spec.region=eu
  #
  # Objects in every namespace.
  allNamespaces: false

  # If several shards match an object, the one with the highest priority gets it.
  priority: 0
  # The percentage of the matching objects that this shard takes. Lower it for a canary.
  percent: 100
  # The number of hash buckets that the shard's objects are divided into. Each has a Lease, and one replica at a time
  # holds that Lease and reconciles the bucket's objects.
  partitions: 1
  # What is hashed for `partitions` and `percent`. Name places each object separately, and Namespace keeps a
  # namespace's objects together.
  hashBy: Name

# The fence is a set of ValidatingAdmissionPolicies. With it, the API server refuses this release's writes to a claimed
# object or its children, unless they come from the pod that holds the partition's Lease. That stops a pod that was
# frozen or cut off from overwriting its successor's work. It needs Kubernetes 1.30 or later.
fence:
  enabled: true

# FlowSchemas that give the release's Lease requests another priority level than its other requests, so that a team
# that the API server throttles keeps its Leases. They are left out before Kubernetes 1.29.
flowControl:
  enabled: true

# The most requests a second that each pod of a shard sends to the API server, or 0 for no limit. Lease renewals, claims
# and releases are exempt.
qps: 0
# How many requests a pod may send at once after a quiet time. With 0, it is `qps`, rounded up.
burst: 0

# How many objects one replica reconciles at the same time. It has no effect with a gateway.
workers: 64

# Seconds that running hooks get to finish when a pod stops. With a gateway, the seconds that the operator gets to exit
# when objects move between shards. The pod's termination grace period is 10 s longer, or 40 s with a gateway.
drainTimeout: 20

# The number of pods. They share out shard.partitions, and any that get no partition are standbys.
# The default is 1, or 2 with webhook.enabled.
# replicas: 1

# A PodDisruptionBudget for the pods. By default there is one only with webhook.enabled.
podDisruptionBudget:
  # enabled: true
  maxUnavailable: 1  # a number of pods, or a percentage

# Seconds for which a process that has died keeps its Lease, so that no other replica can take over.
# A process that is cut off from the API server stops its work after two thirds of this time.
leaseDuration: 15

log:
  level: info  # debug, info, warning or error
  format: json  # json or text

# The ports of the shardctl container: `metrics` for Prometheus, `health` for the probes, and `gateway` for the
# operator's API requests. The default is {metrics: 8080, health: 8081}, or with a gateway
# {metrics: 18080, health: 18081, gateway: 18443}.
ports: {}

# A PodMonitor that has Prometheus scrape the pods' metrics. It needs the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s  # the time between scrapes
  labels: {}  # labels on the PodMonitor, to match your Prometheus's podMonitorSelector

# The requests and limits of the shardctl container.
# Memory use grows with the number of objects, so there is no default limit.
resources:
  requests: {cpu: 50m, memory: 128Mi}

# The timing of that container's probes. The chart fills in their path and port. Set a probe to null to turn it off.
startupProbe: {periodSeconds: 1, timeoutSeconds: 2, failureThreshold: 120}
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# The security contexts of the pod and of the shardctl container. Together they meet the restricted Pod Security
# Standard. They set no runAsUser, so the container runs as its image's user.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccount:
  annotations: {}  # annotations on the ServiceAccount that the chart creates, such as for a cloud's workload identity

# More labels and annotations on the pods.
podLabels: {}
podAnnotations: {}

# These are copied to the fields of the same name in the pod's spec.
imagePullSecrets: []
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []

# These are added to the pod's volumes, and to the args, env and volumeMounts of the shardctl container.
extraVolumes: []
extraArgs: []
extraEnv: []
extraVolumeMounts: []
