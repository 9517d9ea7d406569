"""Keep the API versions that an object's metadata names up to date, so that retiring one breaks nothing.

The garbage collector cannot follow an ownerReference to a version that is not served. And once an entry of
`managedFields` names a version that its CRD has dropped, every server-side apply fails, and any other write erases all
the entries, which are the proof of whose child it is.
"""

import re
from collections.abc import Collection
from functools import lru_cache

from shardctl.model.managed_fields import writers_of
from shardctl.model.objects import Json, StoredObject, merged

_STABLE_BUILT_IN = re.compile(r"(([a-z]+|.*\.k8s\.io)/)?v\d+")


@lru_cache(maxsize=1024)
def may_be_retired(api_version: str) -> bool:
    return not _STABLE_BUILT_IN.fullmatch(api_version)


def other_versions(obj: StoredObject) -> set[str]:
    """Those in its `managedFields` that may be retired, apart from the one at which it was read."""
    named = {entry.api_version for entry in writers_of(obj).entries}
    return set(filter(may_be_retired, named - {"", obj.kind.api_version}))


def managed_fields_patch(obj: StoredObject, manager: str, retired: Collection[str]) -> Json:
    """The patch to its metadata that moves entries to the version at which it was read. It may be empty.

    An apply at a version that is still served stays, as the API server converts its paths.
    """
    stored: list[Json] = obj.to_dict()["metadata"].get("managedFields") or []
    wanted: dict[tuple[object, ...], Json] = {}
    for entry in stored:
        ours = (entry.get("manager"), entry.get("operation")) == (manager, "Update")
        moved = entry | {"apiVersion": obj.kind.api_version} if ours or entry.get("apiVersion") in retired else entry
        identity = tuple(moved.get(part) for part in ("manager", "operation", "apiVersion", "subresource"))
        wanted[identity] = merged(wanted.get(identity), moved)
    return {} if list(wanted.values()) == stored else {"managedFields": list(wanted.values())}
