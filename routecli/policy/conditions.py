"""The condition that a rule's `match` applies to one field."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from routecli.base.arrays import Bools, Floats
from routecli.base.config_model import ConfigModel, TimestampS
from routecli.base.formatting import truncate_repr
from routecli.base.identifiers import normalize_label
from routecli.base.timestamps import format_timestamp


class _Comparison(NamedTuple):
    symbol: str
    compare: Callable[[Any, float], Bools]


_COMPARISONS = {
    "gt": _Comparison(">", operator.gt),
    "gte": _Comparison(">=", operator.ge),
    "lt": _Comparison("<", operator.lt),
    "lte": _Comparison("<=", operator.le),
}
_YEAR_9999_S = 253_370_764_800
_MAX_LISTED_ALTERNATIVES = 3


class ValueCondition(ConfigModel):
    """A value, a list of values, or numeric bounds."""

    one_of: Annotated[tuple[bool | float | str, ...], Field(min_length=1)] | None = None
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Expand a scalar or a list to `{one_of: [...]}`."""
        if isinstance(raw_value, dict | ValueCondition):
            return raw_value
        values = raw_value if isinstance(raw_value, list | tuple) else [raw_value]
        # An integer id can have more digits than a float represents exactly.
        return {"one_of": [str(value) if type(value) is int else value for value in values]}

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if self.one_of is None and not self.bounds:
            raise ValueError(
                "the condition is empty. Give a value, a list of values, or gt, gte, lt or lte."
            )
        return self

    @property
    def bounds(self) -> dict[str, float]:
        """The bounds that are set, keyed by `gt`, `gte`, `lt` or `lte`."""
        return {name: bound for name in _COMPARISONS if (bound := getattr(self, name)) is not None}

    @property
    def value_strings(self) -> list[str]:
        """The values of `one_of`, normalized as task labels are."""
        return [normalize_label(value) for value in self.one_of or ()]

    def match_numbers(self, numbers: Floats) -> Bools:
        """Return whether each of `numbers` satisfies the condition. NaN never does."""
        masks = [_COMPARISONS[name].compare(numbers, bound) for name, bound in self.bounds.items()]
        if self.one_of is not None:
            masks.append(np.isin(numbers, _parse_numbers(self.value_strings)))
        return np.asarray(np.logical_and.reduce(masks))

    def match_strings(
        self, texts: list[str], normalize: Callable[[str], str] = str.casefold
    ) -> Bools:
        """Return whether each of `texts` satisfies the condition.

        A condition with bounds parses `texts` as numbers. Otherwise both sides are passed through
        `normalize` and compared for equality.
        """
        if self.bounds:
            return self.match_numbers(_parse_numbers(texts))
        expected = self.collect_accepted_strings(normalize)
        return np.array([normalize(text) in expected for text in texts], bool)

    def collect_accepted_strings(self, normalize: Callable[[str], str] = str.casefold) -> set[str]:
        """Return the labels that equal a value of `one_of`, as `normalize` converts them."""
        accepted = set(map(normalize, self.value_strings))
        # pandas writes an integer column that has missing values as floats, such as 2.0.
        return accepted | {f"{text}.0" for text in accepted if text.isdigit()}

    def format_value(self, value: Any) -> str:
        return normalize_label(value)

    def __str__(self) -> str:
        if not self.bounds:
            return f"is {format_alternatives(map(self.format_value, self.one_of or ()))}"
        return " and ".join(
            f"{_COMPARISONS[name].symbol} {self.format_value(bound)}"
            for name, bound in self.bounds.items()
        )


class NumericCondition(ValueCondition):
    """A number, a list of numbers, or bounds."""

    one_of: Annotated[tuple[float, ...], Field(min_length=1)] | None = None

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        if isinstance(raw_value, str) and raw_value.startswith(("<", ">")):
            raise ValueError(
                f"{truncate_repr(raw_value)} is not a number. Write bounds as {{gte: 80000}}."
            )
        return super().expand_shorthand(raw_value)


class TimestampCondition(ValueCondition):
    """A timestamp, a list of timestamps, or bounds."""

    one_of: Annotated[tuple[TimestampS, ...], Field(min_length=1)] | None = None
    gt: TimestampS | None = None
    gte: TimestampS | None = None
    lt: TimestampS | None = None
    lte: TimestampS | None = None

    def format_value(self, value: Any) -> str:
        return format_timestamp(value) if 0 <= value < _YEAR_9999_S else normalize_label(value)


def format_alternatives(values: Iterable[str]) -> str:
    """Format `values` as `a or b or c or 4 more`."""
    alternatives = list(values)
    listed = alternatives[:_MAX_LISTED_ALTERNATIVES]
    if omitted_count := len(alternatives) - len(listed):
        listed.append(f"{omitted_count:,} more")
    return " or ".join(listed)


def _parse_numbers(texts: list[str]) -> Floats:
    """Parse `texts` as floats, with NaN for those that are not numeric."""
    return np.fromiter(map(_parse_number, texts), np.float64, len(texts))


def _parse_number(text: str) -> float:
    # `float` would also accept digit separators, and the digits of other scripts.
    if "_" in text or not text.isascii():
        return math.nan
    try:
        return float(text)
    except ValueError:
        return math.nan
