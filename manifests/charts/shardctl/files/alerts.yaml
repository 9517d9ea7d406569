# One alert for each value of the `problem` label of the metric shardctl_problems.
# Helm does not render this file as a template. Prometheus fills in the expressions in braces.
Unowned:
  severity: warning
  summary: "{{ $value }} objects of {{ $labels.operator }} match no shard."
  description: Nothing reconciles them. `shardctl status` lists them. Relabel them, or widen a shard's scope.
Overlap:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} selects the same objects as another shard."
  description: The older shard gets the objects. `shardctl check` shows the overlap. Narrow a scope, or give one shard a higher priority.
NoLiveInstance:
  severity: critical
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} has a partition that no instance serves."
  description: The partition's objects are not reconciled, and no other shard takes them. Check the shard's Deployment.
HandoverStuck:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} has not released objects that are now assigned elsewhere."
  description: Their next owner cannot reconcile them yet. `shardctl status` lists them, and `shardctl explain` says why an object has not been released.
DeletionBlocked:
  severity: warning
  summary: "{{ $value }} objects of {{ $labels.operator }} are being deleted, and no instance can finalize them."
  description: "`shardctl explain` says how to get an object finalized."
Forbidden:
  severity: critical
  summary: "An instance of {{ $labels.operator }}, or the coordinator, lacks a permission, or needs a kind that is not installed."
  description: "`shardctl status` names the permission or the kind. Compare the Helm releases' values with what `shardctl rbac` prints."
MissingNamespace:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} lists a namespace that is missing."
  description: The shard's other namespaces are still served. Create the namespace, or remove it from the Shard.
InvalidShard:
  severity: critical
  summary: "The Shard {{ $labels.operator }}.{{ $labels.shard }} is not valid."
  description: "`shardctl status` says what is wrong with it. Fix its spec."
UnknownField:
  severity: warning
  summary: "The Shard {{ $labels.operator }}.{{ $labels.shard }} has a field that the coordinator does not know."
  description: The field is ignored. `shardctl status` names it. Upgrade shardctl everywhere, or remove the field.
TooDeep:
  severity: warning
  summary: "{{ $value }} objects of {{ $labels.operator }} nest maps or lists too deeply to be reconciled."
  description: "`shardctl status` lists them. Flatten them."
HookFailing:
  severity: warning
  summary: "Work keeps failing on {{ $value }} objects of the shard {{ $labels.shard }} of {{ $labels.operator }}."
  description: "`shardctl status` lists them, and `shardctl explain` shows an object's error."
HookStuck:
  severity: warning
  summary: "A hook is stuck on an object of the shard {{ $labels.shard }} of {{ $labels.operator }}."
  description: Changes to that object are not reconciled until the hook ends. `shardctl status` names the object, and the log to read.
NotAccepted:
  severity: info
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} does not accept {{ $value }} objects."
  description: They are not reconciled. `shardctl status` lists them, and `shardctl explain` says what to fix in an object.
Backlog:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} is not keeping up, and {{ $value }} objects are waiting to be reconciled."
  description: "`shardctl status` shows the longest wait. Give the shard more workers, or more partitions and replicas."
WatchFailing:
  severity: critical
  summary: "An instance of the shard {{ $labels.shard }} of {{ $labels.operator }} cannot list or watch its objects."
  description: Changes to them are not reconciled. `shardctl status` names the kind. Check the API server and the kind's conversion webhook.
OperatorDown:
  severity: critical
  summary: "The operator behind a gateway of the shard {{ $labels.shard }} of {{ $labels.operator }} is down."
  description: The operator is not watching any of its kinds, or keeps exiting. `shardctl status` says which log to read.
DeleteWithheld:
  severity: info
  summary: "A gateway of the shard {{ $labels.shard }} of {{ $labels.operator }} did not send its operator's delete request to the API server."
  description: The object may belong to another shard. If it does not, it has been left behind. `shardctl status` names it.
Stalled:
  severity: warning
  summary: "The status of {{ $value }} objects of the shard {{ $labels.shard }} of {{ $labels.operator }} has been behind their spec for two minutes."
  description: Their reconciles may be failing. `shardctl status` lists them, and says which log to read.
ReviewDenied:
  severity: warning
  summary: "The operator of the shard {{ $labels.shard }} of {{ $labels.operator }} was denied an access review."
  description: It may have turned a controller off. `shardctl status` names the permission to add.
ClusterDuties:
  severity: warning
  summary: "No shard of {{ $labels.operator }} has the cluster duties, or several have."
  description: Updates of cluster-scoped objects are lost, or overwrite each other. Set gateway.clusterDuties in exactly one release.
WriteConflict:
  severity: warning
  summary: "The shard {{ $labels.shard }} of {{ $labels.operator }} and another keep writing one object."
  description: Each may be undoing the other's work. `shardctl status` names the object.
HotLoop:
  severity: warning
  summary: "{{ $value }} objects of the shard {{ $labels.shard }} of {{ $labels.operator }} keep triggering their own reconcile."
  description: Another controller may be undoing each write. `shardctl status` names the objects, and what triggers them.
