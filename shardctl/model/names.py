"""The names that shardctl accepts, and those that it writes into a cluster."""

import re
from dataclasses import dataclass
from functools import cache

from shardctl.model.errors import BadInput

SYSTEM_NAMESPACE = "shardctl-system"
MANAGED_BY = "app.kubernetes.io/managed-by"  # "shardctl" on a Shard that an instance made from its flags
PAUSED = "shardctl.io/paused"
DRAINING = "draining"
MAX_PARTITIONS = 256
# A claim is a label value, 63 characters at most, and ends in up to ".255".
MAX_SHARD_NAME = 59

_ANY_OPERATOR_LABEL = re.compile(r"[-a-z0-9]+\.shardctl\.io/(owner|partition|parent|seal|let-go|shared)")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


def is_name(text: str) -> bool:
    return bool(_DNS_LABEL.fullmatch(text))


def check_name(what: str, name: str, limit: int = 63) -> str:
    """Return `name` if it can name an operator, a shard or a namespace."""
    if not isinstance(name, str) or len(name) > limit or not _DNS_LABEL.fullmatch(name):
        raise BadInput(
            f"{name!r:.100} is not a valid {what} name. Use at most {limit} lower-case letters, digits and '-', "
            "with a letter or digit at each end."
        )
    return name


@dataclass(frozen=True, slots=True)
class MetadataKeys:
    """The label, annotation and finalizer names that one operator writes on objects."""

    prefix: str  # also the operator's field manager
    claim: str
    finalizer: str
    release_marker: str
    drain_seconds: str
    partition: str
    parent: str
    applied: str
    kinds: str
    seal: str
    orphaned: str
    propagation: str


@cache
def keys_of(operator: str) -> MetadataKeys:
    prefix = f"{operator}.shardctl.io"
    names = ("owner", "finalizer", "restamp", "drain-seconds", "partition", "parent", "applied", "kinds")
    return MetadataKeys(prefix, *(f"{prefix}/{name}" for name in (*names, "seal", "let-go", "propagation")))


def without_operator_labels(labels: dict[str, str]) -> dict[str, str]:
    """The labels that shardctl has not written, for any operator."""
    return {key: value for key, value in labels.items() if not _ANY_OPERATOR_LABEL.fullmatch(key)}
