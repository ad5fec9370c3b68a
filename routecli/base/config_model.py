"""The pydantic base class and field types of policy, model, fault and settings files."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from routecli.base.errors import InputError
from routecli.base.formatting import format_suggestion, truncate_repr
from routecli.base.identifiers import to_snake_case
from routecli.base.timestamps import parse_iso_timestamp


class ConfigKeyError(ValueError):
    """A validation error at one `key` of a mapping, which is reported at that key's line."""

    def __init__(self, key: object, message: str) -> None:
        super().__init__(message)
        self.key = key


class ConfigModel(BaseModel):
    """An immutable model that accepts keys in any naming convention and rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
        hide_input_in_errors=True,
    )
    key_aliases: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Convert a shorthand `raw_value` to the full mapping. Subclasses override this."""
        return raw_value

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, raw_value: object) -> object:
        """Map each key of `raw_value` to a field name, and reject unknown or duplicate keys."""
        raw_value = cls.expand_shorthand(raw_value)
        if not isinstance(raw_value, dict):
            return raw_value
        valid_names = [field.alias or name for name, field in cls.model_fields.items()]
        normalized = {}
        for key, value in raw_value.items():
            name = to_snake_case(str(key))
            name = cls.key_aliases.get(name, name)
            if name not in valid_names:
                suggestion = format_suggestion(name, valid_names)
                hint = suggestion or f" Valid keys: {', '.join(valid_names)}."
                raise ConfigKeyError(key, f"unknown key {truncate_repr(key)}.{hint}")
            if name in normalized:
                raise ConfigKeyError(
                    key, f"duplicate key {truncate_repr(key)}: {name!r} is already set. Remove one."
                )
            normalized[name] = value
        return normalized


def parse_proportion(raw_value: object) -> object:
    """Convert a percentage such as `"30%"` to 0.3. Return any other `raw_value` unchanged."""
    if isinstance(raw_value, str) and (match := re.fullmatch(r"\s*(-?[\d.]+)\s*%\s*", raw_value)):
        return float(match[1]) / 100
    return raw_value


def _parse_timestamp(raw_value: Any) -> object:
    """Convert an ISO 8601 `raw_value` to Unix seconds. Return a number unchanged."""
    if isinstance(raw_value, int | float):
        return raw_value
    try:
        return parse_iso_timestamp(raw_value)
    except InputError as error:
        # pydantic records the field's location only for a ValueError.
        raise ValueError(str(error)) from None


def _wrap_in_list(raw_value: object) -> object:
    return raw_value if isinstance(raw_value, list | tuple) else [raw_value]


# These are not `type` aliases, which pydantic would add to the JSON Schemas as definitions.
Proportion = Annotated[float, Field(ge=0, le=1), BeforeValidator(parse_proportion, float | str)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
TimestampS = Annotated[float, BeforeValidator(_parse_timestamp, float | str)]
OneOrMany = BeforeValidator(_wrap_in_list, Any)
