"""What the path of a request to the API server is about."""

from dataclasses import dataclass
from urllib.parse import unquote

from shardctl.model.errors import BadInput


@dataclass(frozen=True)
class Route:
    api_version: str
    plural: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""


def parse_route(path: str) -> Route | None:
    """`path` is still encoded. None means that it names no resource, as in discovery."""
    parts = [unquote(part) for part in path.removeprefix("/").removesuffix("/").split("/")]
    # The server must not be able to read the path in another way than we do.
    if any(part in ("", ".", "..") or "/" in part for part in parts):
        raise BadInput("The path has an empty or relative part, or an encoded slash. Spell it out plainly.")
    match parts:
        case ["api", api_version, *rest] if rest:
            pass
        case ["apis", group, version, *rest] if rest:
            api_version = f"{group}/{version}"
        case _:
            return None
    namespace = ""
    if rest[0] == "namespaces" and len(rest) > 2 and rest[2] not in ("status", "finalize"):
        namespace, rest = rest[1], rest[2:]
    return Route(api_version, rest[0], namespace, "".join(rest[1:2]), "/".join(rest[2:]))
