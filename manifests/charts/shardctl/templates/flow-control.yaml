{{- /*
One priority level for the Leases of all releases. A level for each release would shrink every other level in the cluster
as teams are added, and the built-in leader-election would let a team delay the control plane's own renewals.
*/}}
{{- if include "shardctl.hasFlowControl" . }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
{{ include "shardctl.metadata" (dict "root" . "name" "shardctl-leases") }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    {{- /* It can take 10 s to get back a seat that was lent, which is as long as a renewal may be late. */}}
    lendablePercent: 0
    limitResponse:
      type: Queue
      {{- /* A release can fill only its own four queues, which have room for the renewals of 256 partitions. */}}
      queuing: {queues: 128, handSize: 4, queueLengthLimit: 100}
{{- include "shardctl.leaseFlowSchema" (dict "root" . "name" "shardctl-coordinator" "account" "shardctl-coordinator" "level" "shardctl-leases" "precedence" 100) }}
{{- end }}
