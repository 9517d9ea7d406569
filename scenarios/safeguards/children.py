"""Safeguards in the code that manages children."""

from scenarios.safeguards import Safeguard

SAFEGUARDS = [
    Safeguard(
        "deleting one object prunes another's children",
        "shardctl/children/parentage.py",
        "return digest(*kind, *key)",
        "return digest(*kind, key[0])",
        "scenarios/test_invalid_objects.py pruning",
    ),
    Safeguard(
        "our own child is an error while the cache is behind",
        "shardctl/children/applying.py",
        "children.classify(live), adopt=adopt):",
        "children.classify(live), adopt=adopt) and not attempt:",
        "scenarios/test_cluster_scoped_children.py ours",
    ),
    Safeguard(
        "someone else's child is overwritten",
        "shardctl/children/applying.py",
        "return adopt or known",
        "return True",
        "scenarios/test_cluster_scoped_children.py someone_else",
    ),
    Safeguard(
        "data loss: a copy of a child's labels is treated as a child",
        "shardctl/children/parentage.py",
        "keys.prefix in labelers",
        "True",
        "scenarios/test_copies.py trigger_nothing",
    ),
    Safeguard(
        "data loss: a seal label is valid on a copy",
        "shardctl/children/parentage.py",
        "digest(self.label, *child.kind.group_kind, *child.key)",
        "digest(self.label)",
        "scenarios/test_copies.py trigger_nothing",
    ),
    Safeguard(
        "data loss: a child that something else controls is pruned",
        "shardctl/children/parentage.py",
        "for owner in others:",
        "for owner in ():",
        "scenarios/test_copies.py taken_control",
    ),
    Safeguard(
        "data loss: an orphaned child is deleted",
        "shardctl/children/metadata.py",
        "return parent.keys.orphaned in child.meta.labels",
        "return False",
        "scenarios/test_orphaning.py hook_orphans",
    ),
    Safeguard(
        "data loss: deleting a Namespace deletes an orphaned child in it",
        "shardctl/children/pruning.py",
        "if child.kind == NAMESPACE and",
        "if False and",
        "scenarios/test_orphaning.py namespace_that_holds",
    ),
    Safeguard(
        "data loss: a deletion with the policy Orphan goes unnoticed",
        "shardctl/children/propagation.py",
        ', "orphan": Propagation.ORPHAN',
        "",
        "scenarios/test_garbage_collection.py second_deletion",
    ),
    Safeguard(
        "data loss: a hook puts back a reference that the garbage collector removed",
        "shardctl/children/children.py",
        "if cleanup is not Cleanup.REFERENCE or parent.propagation or parent.is_owner_of(child):",
        "if True:",
        "scenarios/test_garbage_collection.py watches_lag",
    ),
    Safeguard(
        "data loss: an apply from a stale cache puts a reference back",
        "shardctl/children/applying.py",
        ', "resourceVersion": live.meta.resource_version',
        "",
        "scenarios/test_garbage_collection.py watches_lag",
    ),
    Safeguard(
        "data loss: a foreground deletion deletes a Helm release's Secrets first",
        "shardctl/children/metadata.py",
        " and not is_release",
        "",
        "tests/children/test_parentage.py what_deletes_a_child",
    ),
    Safeguard(
        "data loss: a playbook's shared and applied children are deleted with their parent",
        "shardctl/children/metadata.py",
        "if outlives_under_sdk(child, parent):",
        "if False:",
        "scenarios/test_ansible_children.py far_and_applied",
    ),
    Safeguard(
        "data loss: a reference from an earlier version deletes an applied child",
        "shardctl/children/sdk_ownership.py",
        "if must_stay and",
        "if False and",
        "scenarios/test_ansible_children.py before_its_next_run",
    ),
    Safeguard(
        "a tracking label on the pod template restarts the database",
        "shardctl/children/applying.py",
        '        labels = (metadata.get("labels") or {}) | self._served.as_parent.tracking_labels\n',
        '        labels = (metadata.get("labels") or {}) | self._served.as_parent.tracking_labels\n'
        '        wanted["spec"]["template"]["metadata"]["labels"] |= self._served.as_parent.tracking_labels\n',
        "tests/children/test_children.py left_alone_by_a_restart",
    ),
    Safeguard(
        "a parent's GitOps labels are copied to its children",
        "shardctl/children/applying.py",
        '(metadata.get("labels") or {}) | self._served.as_parent.tracking_labels',
        "self._served.obj.meta.labels | self._served.as_parent.tracking_labels",
        "tests/children/test_children.py left_alone_by_a_restart",
    ),
]
