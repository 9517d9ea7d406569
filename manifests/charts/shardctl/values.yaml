# No image is published. Build the Dockerfile, push it, and name it here.
image:
  repository: ""
  tag: ""  # with no digest either, the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent

# The primary kinds of every operator, as `shardctl rbac TARGET` prints them. The coordinator gets rights on these.
#   - {group: demo.shardctl.io, kind: Site, plural: sites}
kinds: []

# Operators that are only partly sharded, as in a pilot. Each gets the Shard <operator>.unmanaged, at the lowest
# priority, so that the objects which no other shard selects are left alone and not reported.
#   - {operator: sites, kinds: [{group: demo.shardctl.io, kind: Site}]}
unmanaged: []

# The Shard CRD. It is upgraded with the chart, and kept on uninstall.
installCRDs: true

# Keep a team's Role and RoleBinding in a namespace that is being deleted, until its primary objects have gone.
# The coordinator then may patch Roles and RoleBindings across the cluster.
keepRights: true

# A PrometheusRule with an alert for each problem that the coordinator reports. It needs the Prometheus Operator.
alerts:
  enabled: false
  for: 5m  # longer than a rollout or a failover
  labels: {}

# A Grafana dashboard, as a ConfigMap for Grafana's sidecar to load.
dashboard:
  enabled: false
  namespace: ""  # by default the release's
  labels: {}  # by default grafana_dashboard: "1"
  annotations: {}

replicas: 2

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Seconds for which a dead holder keeps a Lease.
leaseDuration: 15

log:
  level: info  # debug, info, warning or error
  format: json  # or text

ports:
  metrics: 8080
  health: 8081

# It needs the Prometheus Operator. `labels` are for your Prometheus to select it by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Memory grows with the number of objects, so no limit suits everyone.
resources:
  requests: {cpu: 50m, memory: 128Mi}

# The chart fills in each probe's path and port. null turns one off.
startupProbe: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 60}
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
