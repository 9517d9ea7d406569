"""Label selectors, from a string or a LabelSelector, with the API server's meaning."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NoReturn

import msgspec

from shardctl.model.errors import BadInput
from shardctl.model.objects import Json

Op = Literal["In", "NotIn", "Exists", "DoesNotExist"]
MAX_SELECTOR = 16_384

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_PREFIX = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_TOKEN = re.compile(r"!=|==|[=!(),<>]|[^ \t\r\n=!(),<>]+")
_SYMBOLS = frozenset(("!=", "==", "=", "!", "(", ")", ",", "<", ">", ""))
_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


def is_label_value(value: str) -> bool:
    return value == "" or _NAME.fullmatch(value) is not None


def _is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    return bool(_NAME.fullmatch(name) and (not slash or (len(prefix) <= 253 and _PREFIX.fullmatch(prefix))))


@dataclass(frozen=True, slots=True, order=True)
class Requirement:
    key: str
    op: Op
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not _is_label_key(self.key):
            raise BadInput(
                f"{self.key!r:.100} is not a label key. Use {_RULE}, after an optional lower-case 'domain/'."
            )
        for value in self.values:
            if not is_label_value(value):
                raise BadInput(f"{value!r:.100} is not a label value. Use {_RULE}.")
        if bool(self.values) != (self.op in ("In", "NotIn")):
            raise BadInput(f"{self.op} on {self.key!r} " + ("takes no values." if self.values else "needs a value."))
        object.__setattr__(self, "values", tuple(sorted(set(self.values))))

    def admits(self, value: str | None) -> bool:
        """Whether the label may have this value. None means that it is absent."""
        match self.op:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.op == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'=' if self.op == 'In' else '!='}{self.values[0]}"
        return f"{self.key} {self.op.lower()} ({','.join(self.values)})"


class _Expression(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    operator: Op
    values: list[str] | None = None


class LabelSelector(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """The shape that a selector has in a manifest."""

    match_labels: dict[str, str] | None = None
    match_expressions: list[_Expression] | None = None


@dataclass(frozen=True, slots=True)
class Selector:
    """Requirements that must all hold. With none it is falsy, and matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, requirements: Iterable[Requirement]) -> "Selector":
        return cls(tuple(sorted(set(requirements))))

    @classmethod
    def equal(cls, key: str, *values: str) -> "Selector":
        return cls((Requirement(key, "In", values),))

    @classmethod
    def parse(cls, text: str) -> "Selector":
        if len(text) > MAX_SELECTOR:
            raise BadInput(f"The label selector is longer than {MAX_SELECTOR} characters. Shorten it.")
        return cls.of(_Parser(text).requirements())

    @classmethod
    def from_manifest(cls, selector: LabelSelector | None) -> "Selector":
        if selector is None:
            return cls()
        labels = [Requirement(key, "In", (value,)) for key, value in (selector.match_labels or {}).items()]
        expressions = [Requirement(e.key, e.operator, tuple(e.values or ())) for e in selector.match_expressions or ()]
        return cls.of(labels + expressions)

    @classmethod
    def coerce(cls, given: "str | Mapping[str, object] | None") -> "Selector":
        """Take a selector as users give one: a string, a LabelSelector, or plain labels."""
        if given is None or isinstance(given, str):
            return cls.parse(given or "")
        try:
            shaped = given if {"matchLabels", "matchExpressions"} & set(given) else {"matchLabels": given}
            return cls.from_manifest(msgspec.convert(shaped, LabelSelector))
        except (msgspec.ValidationError, TypeError) as error:
            raise BadInput(f"Not a label selector: {error}. Give a string such as 'team=a'.") from None

    def to_manifest(self) -> Json:
        labels: dict[str, str] = {}
        expressions = []
        for each in self.requirements:
            if each.op == "In" and len(each.values) == 1 and each.key not in labels:
                labels[each.key] = each.values[0]
            else:
                values = {"values": list(each.values)} if each.values else {}
                expressions.append({"key": each.key, "operator": each.op, **values})
        return {name: part for name, part in (("matchLabels", labels), ("matchExpressions", expressions)) if part}

    def unmet(self, labels: Mapping[str, str]) -> Requirement | None:
        """The first requirement that these labels fail."""
        for requirement in self.requirements:
            if not requirement.admits(labels.get(requirement.key)):
                return requirement
        return None

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.unmet(labels) is None

    def implies(self, other: "Selector") -> bool:
        """Whether `other` selects everything that this selector does.

        Requirements are compared one against one, so the result is False if only several together imply another.
        """
        return all(any(_implies(mine, theirs) for mine in self.requirements) for theirs in other.requirements)

    def __and__(self, other: "Selector") -> "Selector":
        return Selector.of(self.requirements + other.requirements)

    def __bool__(self) -> bool:
        return bool(self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def _implies(one: Requirement, other: Requirement) -> bool:
    return one == other or (one.key == other.key and one.op == "In" and all(map(other.admits, one.values)))


def format_labels(labels: Mapping[str, str]) -> str:
    """The labels that people wrote, without shardctl's own claims."""
    pairs = (f"{key}={value}" for key, value in sorted(labels.items()) if not key.endswith(".shardctl.io/owner"))
    return ",".join(pairs) or "<none>"


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = ["", *reversed(_TOKEN.findall(text))]  # a stack, with "" for the end

    def requirements(self) -> Iterator[Requirement]:
        if self._take(""):
            return
        yield self._requirement()
        while self._take(","):
            yield self._requirement()
        if not self._take(""):
            self._fail("a comma")

    def _requirement(self) -> Requirement:
        negated = self._take("!")
        key = self._word() or self._fail("a label key")
        if negated or self._tokens[-1] in (",", ""):
            return Requirement(key, "DoesNotExist" if negated else "Exists")
        if self._take("=") or self._take("=="):
            return Requirement(key, "In", (self._word(),))
        if self._take("!="):
            return Requirement(key, "NotIn", (self._word(),))
        if self._take("in"):
            return Requirement(key, "In", self._values())
        if self._take("notin"):
            return Requirement(key, "NotIn", self._values())
        if self._tokens[-1] in ("<", ">"):
            raise BadInput(
                f"The label selector {self._text!r:.200} uses '{self._tokens[-1]}', which a Shard cannot hold. "
                f"List the values instead, as in '{key} in (1,2,3)'."
            )
        return self._fail("'=', '!=', 'in' or 'notin'")

    def _values(self) -> tuple[str, ...]:
        if not self._take("("):
            self._fail("'('")
        values = [self._word()]
        while self._take(","):
            if self._take(","):  # the API server reads two commas as one empty value, and then wants more
                values.append("" if self._tokens[-1] != ")" else self._fail("a value"))
            values.append(self._word())
        if not self._take(")"):
            self._fail("a comma or ')'")
        return tuple(values)

    def _word(self) -> str:
        return "" if self._tokens[-1] in _SYMBOLS else self._tokens.pop()

    def _take(self, token: str) -> bool:
        found = self._tokens[-1] == token
        if found and token:
            self._tokens.pop()
        return found

    def _fail(self, expected: str) -> NoReturn:
        found = f"{self._tokens[-1]!r:.100}" if self._tokens[-1] else "its end"
        raise BadInput(
            f"The label selector {self._text!r:.200} does not parse: expected {expected}, found {found}. "
            "Write it like 'team=a,tier in (web,db),!legacy'."
        )
