"""Where the holder of a Lease runs."""

from typing import NamedTuple

from shardctl.model.names import is_name


class Pod(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def parse(cls, note: str) -> "Pod | None":
        """None unless each part is a name, as they go into a command."""
        parts = note.split("/")
        named = all(is_name(word) for part in parts for word in part.split("."))
        return cls(*parts) if named and len(parts) == 2 else None

    @property
    def note(self) -> str:
        return "/".join(self)

    @property
    def logs(self) -> str:
        return f"kubectl logs {self.name} -n {self.namespace}"
