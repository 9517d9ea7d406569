# The name in the operator's Operator(...). Behind a gateway, any name that all its teams share.
operator: ""

# What `shardctl run` loads in the image: file.py, module:attribute or watches.yaml.
target: ""

# The operator's image, built on shardctl's, or shardctl's own for a gateway. It needs a tag or a digest.
image:
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent

# `shardctl rbac TARGET` prints `kinds` and `rbac`.
#
# The primary kinds. An entry may also have `clusterScoped: true`, and the kind's own `selector`.
#   - {group: demo.shardctl.io, kind: Site, plural: sites}
kinds: []

# Rights on children and reads. The chart itself grants what shardctl needs on `kinds`, Events, Shards and Leases.
rbac:
  rules: []  # in each namespace in scope
  homeRules: []  # in the release's namespace
  clusterRules: []  # such as on the cluster-scoped kinds that teams share
  clusterRoles: []  # the names of a vendor's ClusterRoles, to bind in each namespace in scope and in the release's

# In place of `target`: a vendor's image, with `shardctl gateway` as its sidecar. Naming the image turns it on.
gateway:
  image:
    repository: ""
    tag: ""
    digest: ""
    pullPolicy: IfNotPresent
  leaderLeases: []  # the names of the operator's leader-election Leases
  # Lead kubernetes.default.svc to the gateway too, on port 443 of the pod's loopback, unless `ports` below has 443.
  serveClusterName: true

  # Copy these from the vendor's Deployment. They may also have workingDir, lifecycle and the three probes.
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

shard:
  name: ""  # by default, the release's
  # Off: the Shard comes from elsewhere. Give its scope and partitions here all the same, as the rights follow them.
  create: true

  # Give a scope. Every part of it must match. Only `namespaces` confines the rights: without it they are cluster-wide.
  # namespaces: [a-dev, a-prod]
  # namespaceSelector: {matchLabels: {team: a}}
  # selector: {matchLabels: {team: a}}
  # fieldSelector: spec.region=eu
  allNamespaces: false

  priority: 0  # the highest wins where shards overlap
  percent: 100  # less for a canary
  partitions: 1  # hash buckets for the replicas to share
  hashBy: Name  # with Namespace, partitions and percent keep a namespace's objects together

# Have the API server refuse this release's writes to a claimed object or a child, unless their pod holds its Lease.
# It needs Kubernetes 1.30 or later.
fence:
  enabled: true

# Objects that one replica works on at once.
workers: 64

# Seconds that running hooks get when a pod stops, or a gateway's operator on a move. The pod's grace period is 10 more,
# or 40 with a gateway.
drainTimeout: 20

replicas: 1

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# Seconds for which a dead holder keeps a Lease.
leaseDuration: 15

log:
  level: info  # debug, info, warning or error
  format: json  # or text

# By default {metrics: 8080, health: 8081}, and for a gateway {metrics: 18080, health: 18081, gateway: 18443}.
ports: {}

# It needs the Prometheus Operator. `labels` are for your Prometheus to select it by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Memory grows with the number of objects, so no limit suits everyone.
resources:
  requests: {cpu: 50m, memory: 128Mi}

# The chart fills in each probe's path and port. null turns one off.
startupProbe: {periodSeconds: 1, timeoutSeconds: 2, failureThreshold: 120}
livenessProbe: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
readinessProbe: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}

# Together these meet the restricted Pod Security level. The user is the image's.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

serviceAccount:
  annotations: {}

# Each of these has the shape that it has in a pod.
imagePullSecrets: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
