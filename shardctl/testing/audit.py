"""The API server's audit log."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote_plus

import msgspec

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}


@dataclass(frozen=True)
class AuditEntry:
    """One request for a resource. A watch is there from when it starts."""

    user: str
    agent: str
    verb: str
    resource: str  # such as "sites" or "sites/status"
    namespace: str | None
    name: str | None
    uri: str
    status: int
    # When the server received the request. The log is in the order in which requests ended, which is not etcd's order:
    # a watcher can see a write, and finish a write of its own, before the first is logged.
    received: str

    @property
    def is_write(self) -> bool:
        return self.verb not in ("get", "list", "watch") and "dryRun=All" not in self.uri


def read_audit(path: Path, offset: int) -> list[AuditEntry]:
    with path.open("rb") as file:
        file.seek(offset)
        lines = file.read().rpartition(b"\n")[0]
    entries = []
    for event in msgspec.json.Decoder().decode_lines(lines):
        target, status = event.get("objectRef"), event.get("responseStatus", {}).get("code", 0)
        watch_ending = event["verb"] == "watch" and event["stage"] != "ResponseStarted"
        if target and not watch_ending:
            resource = "/".join(filter(None, (target.get("resource"), target.get("subresource"))))
            who = event["user"].get("username", ""), event.get("userAgent", "")
            where = target.get("namespace"), target.get("name"), unquote_plus(event["requestURI"])
            entries.append(AuditEntry(*who, event["verb"], resource, *where, status, event["requestReceivedTimestamp"]))
    return entries
