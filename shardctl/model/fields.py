"""Field selectors."""

import re
from dataclasses import dataclass

from shardctl.model.errors import BadInput
from shardctl.model.objects import StoredObject

MAX_FIELD_SELECTOR = 1024
METADATA_FIELDS = frozenset(("metadata.name", "metadata.namespace"))

_TERM = re.compile(r"\s*([\w.-]+)\s*(!=|==|=)((?:[^\\,=]|\\[\\,=])*)(?:,|\Z)", re.ASCII)


@dataclass(frozen=True, slots=True, order=True)
class Term:
    path: str
    equal: bool
    value: str

    def admits(self, value: str) -> bool:
        return (value == self.value) == self.equal

    def __str__(self) -> str:
        return self.path + ("=" if self.equal else "!=") + re.sub(r"([\\,=])", r"\\\1", self.value)


@dataclass(frozen=True, slots=True)
class FieldSelector:
    """Terms that must all hold. With none it is falsy, and matches everything."""

    terms: tuple[Term, ...] = ()

    @classmethod
    def named(cls, name: str) -> "FieldSelector":
        return cls((Term("metadata.name", True, name),))

    @classmethod
    def parse(cls, text: str) -> "FieldSelector":
        """Spaces around a field or a value are dropped. The API server would take them as part of it."""
        if len(text) > MAX_FIELD_SELECTOR:
            raise BadInput(f"The field selector is longer than {MAX_FIELD_SELECTOR} characters. Shorten it.")
        terms, rest = set(), text
        while rest := rest.lstrip(", \t\r\n"):
            found = _TERM.match(rest)
            if not found:
                raise BadInput(
                    f"The field selector {text!r:.200} does not parse at {rest!r:.50}. "
                    "Write it like 'spec.region=eu,metadata.name!=test'."
                )
            terms.add(Term(found[1], found[2] != "!=", re.sub(r"\\(.)", r"\1", found[3].strip())))
            rest = rest[found.end() :]
        return cls(tuple(sorted(terms)))

    @property
    def needs_body(self) -> bool:
        """Whether the selector uses a field that a metadata-only request does not return."""
        return any(term.path not in METADATA_FIELDS for term in self.terms)

    def unmet(self, obj: StoredObject) -> Term | None:
        for term in self.terms:
            if not term.admits(obj.field(term.path)):
                return term
        return None

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __str__(self) -> str:
        return ",".join(map(str, self.terms))
