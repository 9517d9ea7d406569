# This chart installs the Shard CRD and the coordinator, which reports problems and frees the objects of shards that
# are gone. One release, in the namespace shardctl-system, serves all operators. docs/helm.md has examples.

# shardctl's image. None is published: build the Dockerfile, push the image, and name it here.
image:
  repository: ""  # required
  tag: ""  # if neither a tag nor a digest is set, the tag is the chart's appVersion
  digest: ""  # such as sha256:...
  pullPolicy: IfNotPresent

# The kinds that the sharded operators reconcile, as `shardctl rbac TARGET` prints them. The coordinator is granted
# get, list, watch and patch on these, and can neither free nor report on objects of any other kind.
#   - {group: demo.shardctl.io, kind: Site, plural: sites}
kinds: []

# Operators of which only some objects are in shards, as in a pilot. For each entry the chart creates the Shard
# <operator>.unmanaged, with the lowest priority. Objects that no other shard selects are then left alone, and are not
# reported as unowned.
#   - {operator: sites, kinds: [{group: demo.shardctl.io, kind: Site}]}
unmanaged: []

# Install the Shard CRD. It is upgraded with the chart, and kept on uninstall.
installCRDs: true

# When a namespace is deleted, keep the shards' Roles and RoleBindings in it until their objects have been finalized.
# Without this the operator loses its permissions first, and the namespace stays Terminating. The coordinator does it
# with a finalizer, so it is granted list, watch and patch on all Roles and RoleBindings.
keepRights: true

# The priority level shardctl-leases, for the Lease requests of the coordinator and of every team, and the coordinator's
# FlowSchema. They are left out before Kubernetes 1.29.
flowControl:
  enabled: true

# A PrometheusRule with an alert for each problem that the coordinator reports. It needs the Prometheus Operator.
alerts:
  enabled: false
  for: 5m  # how long a problem must last before its alert fires. Keep it longer than a rollout or a failover
  labels: {}  # labels on the PrometheusRule, to match your Prometheus's ruleSelector

# A Grafana dashboard, in a ConfigMap that Grafana's sidecar loads.
dashboard:
  enabled: false
  namespace: ""  # the ConfigMap's namespace. The default is the release's
  labels: {}  # the labels that the sidecar selects ConfigMaps by. The default is grafana_dashboard: "1"
  annotations: {}  # annotations on the ConfigMap, such as the one that names a Grafana folder

# The number of coordinator pods. They elect a leader, and the others are standbys.
replicas: 2

# A PodDisruptionBudget for the pods.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1  # a number of pods, or a percentage

# Seconds for which a process that has died keeps its Lease, so that no other replica can take over.
# A process that is cut off from the API server stops its work after two thirds of this time.
# The coordinator's delays before it reports a problem scale with this value.
leaseDuration: 15

log:
  level: info  # debug, info, warning or error
  format: json  # json or text

ports:
  metrics: 8080  # serves /metrics
  health: 8081  # serves the probes, /healthz and /readyz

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
startupProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 60}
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
