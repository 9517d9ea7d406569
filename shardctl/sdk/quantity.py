"""`Quantity`: an amount of CPU, memory or storage, as Kubernetes writes it."""

import math
import re
from fractions import Fraction
from functools import cached_property
from typing import Any

from shardctl.model.errors import BadInput

# The API server ignores spaces around a quantity. The exponent is short because a long one takes minutes to expand.
PATTERN = r"^ *([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:([KMGTPE]i|[numkMGTPE])|[eE]([+-]?[0-9]{1,3}))? *$"
MAX_LENGTH = 64
EXAMPLE = "a quantity such as 2, 0.5, 500m or 1Gi"
_NANO = 10**9  # Kubernetes rounds a quantity up to nine decimal places
_FACTORS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}


class Quantity(str):
    """A Kubernetes quantity, such as `Quantity("500m")`, `Quantity("1Gi")` or `Quantity(0.5)`.

    It is the text as it was written, so it can go into any manifest. It compares, adds, subtracts and multiplies by
    value: `Quantity("1Gi") == "1024Mi"`.
    """

    def __new__(cls, amount: str | float) -> "Quantity":
        if _value_of(amount) is None:
            raise BadInput(f"The value is not {EXAMPLE}.")
        return super().__new__(cls, str(amount).strip())

    @cached_property
    def value(self) -> Fraction:
        """The exact amount, in cores or bytes. `int` and `float` also take a `Quantity`."""
        value = _value_of(self)
        assert value is not None
        return value

    def __repr__(self) -> str:
        return f"Quantity({str(self)!r})"

    def __int__(self) -> int:
        return math.ceil(self.value) if self.value > 0 else math.floor(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        return self.value == _value_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: str | float) -> bool:
        return self.value < Quantity(other).value

    def __le__(self, other: str | float) -> bool:
        return self.value <= Quantity(other).value

    def __gt__(self, other: str | float) -> bool:
        return self.value > Quantity(other).value

    def __ge__(self, other: str | float) -> bool:
        return self.value >= Quantity(other).value

    def __add__(self, other: str | float) -> "Quantity":
        return _written(self.value + Quantity(other).value)

    def __radd__(self, other: float) -> "Quantity":
        # `sum` starts from 0. Text on the left, as in "--memory=" + size, is joined as usual.
        return NotImplemented if isinstance(other, str) else self + other

    def __sub__(self, other: str | float) -> "Quantity":
        return _written(self.value - Quantity(other).value)

    def __mul__(self, factor: float) -> "Quantity":  # type: ignore[override]
        return _written(self.value * Fraction(str(factor)))

    def __rmul__(self, factor: float) -> "Quantity":  # type: ignore[override]
        return self * factor

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> Any:
        from pydantic_core import core_schema

        as_text = core_schema.plain_serializer_function_ser_schema(str, when_used="json-unless-none")
        return core_schema.no_info_plain_validator_function(cls, serialization=as_text)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> dict[str, str]:
        return {"type": "string", "format": "quantity"}


def is_quantity(amount: object) -> bool:
    return _value_of(amount) is not None


def _value_of(amount: object) -> Fraction | None:
    text = str(amount) if isinstance(amount, str | int | float) else ""
    found = re.fullmatch(PATTERN, text) if len(text) <= MAX_LENGTH else None
    if found is None:
        return None
    return _rounded(Fraction(found[1]) * _FACTORS[found[2] or ""] * Fraction(10) ** int(found[3] or 0))


def _rounded(value: Fraction) -> Fraction:
    return Fraction(math.ceil(abs(value) * _NANO), _NANO if value > 0 else -_NANO)


def _written(value: Fraction) -> Quantity:
    """The shortest way to write a value as a whole number and a suffix."""
    counts = ((_rounded(value) / factor, suffix) for suffix, factor in _FACTORS.items())
    return Quantity(min((f"{count}{suffix}" for count, suffix in counts if count.denominator == 1), key=len))
