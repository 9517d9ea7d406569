"""`ctx.create`: a new child each time, such as a Job, which `prune` leaves alone."""

import random

from shardctl.children.applying import ApplyRequest, CopiesIn
from shardctl.children.children import ATTEMPTS, Children
from shardctl.model.errors import ApiError
from shardctl.model.objects import Json, Kind, StoredObject

# The API server's own recipe. The name is chosen here, because a cache must know a write's key before it is sent.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_PREFIX = 58
_RANDOM = random.SystemRandom()


async def create(family: Children, kind: Kind, namespace: str, manifest: Json, copies: CopiesIn) -> StoredObject:
    metadata = manifest["metadata"]
    for _ in range(1 if metadata.get("name") else ATTEMPTS):
        suffix = "".join(_RANDOM.choices(_LETTERS, k=5))
        name = metadata.get("name") or str(metadata["generateName"])[:_LONGEST_PREFIX] + suffix
        named = manifest | {"metadata": metadata | {"name": name}}
        if created := await ApplyRequest(family, kind, namespace, named, copies, once=True).create():
            return created
    raise ApiError(409, "AlreadyExists", f"{kind.name} {name} exists already. Use generateName, or ctx.ensure.")
