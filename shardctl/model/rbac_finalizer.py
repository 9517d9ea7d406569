"""The finalizer that keeps a team's Role and RoleBinding in force while their namespace is being deleted.

Without it they are deleted first, the instance cannot finalize its objects, and the namespace stays Terminating.
"""

from collections.abc import Mapping

from shardctl.model.objects import Json, Kind, StoredObject
from shardctl.model.shard import Shard

ROLE_KINDS = (
    Kind("rbac.authorization.k8s.io/v1", "Role", "roles"),
    Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
)
RBAC_FINALIZER = "shardctl.io/rights"
# These two labels name the shard that a Role or RoleBinding is for. A Shard's full name is too long for one label.
OPERATOR = "shardctl.io/operator"
SHARD = "shardctl.io/shard"


def is_kept(role: StoredObject) -> bool:
    return RBAC_FINALIZER in role.meta.finalizers


def kept_for(role: StoredObject, shards: Mapping[str, Mapping[str, Shard]]) -> Shard | None:
    """The shard that a Role or RoleBinding is labelled for, if it serves that namespace. `shards` is by operator."""
    labels = role.meta.labels
    shard = shards.get(labels.get(OPERATOR, ""), {}).get(labels.get(SHARD, ""))
    return shard if shard and role.meta.namespace in shard.namespaces else None


def finalizer_patch(*, kept: bool) -> Json:
    """A strategic merge patch that adds or removes the finalizer, and leaves any others.

    It has no resourceVersion, because the API server treats a stale one as an attempt at privilege escalation, and
    returns 403 instead of 409.
    """
    return {"metadata": {"finalizers" if kept else "$deleteFromPrimitiveList/finalizers": [RBAC_FINALIZER]}}
