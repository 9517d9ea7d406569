# One alert for each value of the label `problem` of shardctl_problems. The braces are for Prometheus to fill in.
Unowned:
  severity: warning
  summary: "{{ $value }} objects of {{ $labels.operator }} have no owner."
  description: Nothing reconciles them. `shardctl status` lists them. Relabel them, or widen a shard.
Overlap:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} asks for the same objects as another."
  description: The older shard wins. `shardctl check` shows the overlap. Narrow a scope, or give one a higher priority.
NoLiveInstance:
  severity: critical
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} has a partition that no instance serves."
  description: Its objects are not reconciled, and no other shard takes them. Look at the shard's Deployment.
HandoverStuck:
  severity: warning
  summary: "Objects cannot leave the shard {{ $labels.shard }} of {{ $labels.operator }}."
  description: Their next owner is waiting. `shardctl status` lists them, and `shardctl explain` says what holds one up.
DeletionBlocked:
  severity: warning
  summary: "{{ $value }} objects of {{ $labels.operator }} are being deleted, and no instance can finalize them."
  description: "`shardctl explain` says what would let a shard finish each of them."
Forbidden:
  severity: critical
  summary: "An instance of {{ $labels.operator }}, or the coordinator, lacks a right or a kind."
  description: "`shardctl status` says which. Compare the releases' values with what `shardctl rbac` prints."
MissingNamespace:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} lists a namespace that is missing."
  description: Its other namespaces are served. Create the namespace, or take it out of the shard.
InvalidShard:
  severity: critical
  summary: "The Shard {{ $labels.operator }}.{{ $labels.shard }} is not valid."
  description: "`shardctl status` says what is wrong with it. Mend its spec."
UnknownField:
  severity: warning
  summary: "The Shard {{ $labels.operator }}.{{ $labels.shard }} has a field that the coordinator does not know."
  description: It is passed over. `shardctl status` names it. Upgrade shardctl everywhere, or take the field out.
TooDeep:
  severity: warning
  summary: "{{ $value }} objects of {{ $labels.operator }} nest too deep to be reconciled."
  description: "`shardctl status` lists them. Flatten them."
HookFailing:
  severity: warning
  summary: "Work keeps failing on {{ $value }} objects of the shard {{ $labels.shard }} of {{ $labels.operator }}."
  description: "`shardctl status` lists them, and `shardctl explain` shows the error of one."
HookStuck:
  severity: warning
  summary: "A hook is not coming to an end in the shard {{ $labels.shard }} of {{ $labels.operator }}."
  description: Changes to its object wait. `shardctl status` names the object, and the log to read.
NotAccepted:
  severity: info
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} does not accept {{ $value }} objects."
  description: They are not reconciled. `shardctl status` lists them, and `shardctl explain` says what to mend in one.
Backlog:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} is not keeping up, and {{ $value }} objects wait."
  description: "`shardctl status` shows the longest wait. Give the shard more workers, or more partitions and replicas."
WatchFailing:
  severity: critical
  summary: "An instance of the shard {{ $labels.shard }} of {{ $labels.operator }} cannot list or watch its objects."
  description: Their changes go unseen. `shardctl status` says which kind. Check the API server and the kind's conversion webhook.
OperatorDown:
  severity: critical
  summary: "The operator behind a gateway of the shard {{ $labels.shard }} of {{ $labels.operator }} does not work."
  description: It watches none of its kinds, or keeps exiting. `shardctl status` says which log to read.
DeleteWithheld:
  severity: info
  summary: "A gateway of the shard {{ $labels.shard }} of {{ $labels.operator }} did not send a delete."
  description: The object may be another team's, or may be left behind. `shardctl status` names it.
