"""Sets of namespaces. "Every namespace" is a type of its own, so no list ever holds ""."""

from dataclasses import dataclass

from shardctl.model.errors import BadInput
from shardctl.model.names import check_name
from shardctl.model.objects import Kind

NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)


@dataclass(frozen=True, slots=True)
class AllNamespaces:
    def __contains__(self, namespace: str) -> bool:
        return True

    def __or__(self, other: "Namespaces") -> "Namespaces":
        return self

    @property
    def targets(self) -> list[str | None]:
        """Where to send a list or a watch. None is the whole cluster."""
        return [None]

    def __str__(self) -> str:
        return "all namespaces"


@dataclass(frozen=True, slots=True)
class SomeNamespaces:
    names: frozenset[str]

    @classmethod
    def of(cls, *names: str) -> "SomeNamespaces":
        return cls(frozenset(check_name("namespace", name) for name in names))

    @classmethod
    def parse(cls, text: str) -> "SomeNamespaces":
        """Read a comma-separated list, dropping blanks and repeats."""
        names = [name.strip() for name in text.split(",") if name.strip()]
        if not names:
            raise BadInput("The list of namespaces is empty. Name at least one, or give --all to serve everything.")
        return cls.of(*names)

    def __contains__(self, namespace: str) -> bool:
        return namespace in self.names

    def __or__(self, other: "Namespaces") -> "Namespaces":
        return SomeNamespaces(self.names | other.names) if isinstance(other, SomeNamespaces) else other

    @property
    def targets(self) -> list[str | None]:
        return [*sorted(self.names)]

    def __str__(self) -> str:
        return ",".join(sorted(self.names)) or "no namespace"


Namespaces = AllNamespaces | SomeNamespaces
EVERYWHERE = AllNamespaces()
NOWHERE = SomeNamespaces.of()
