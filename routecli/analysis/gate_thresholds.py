"""Parsing of gate thresholds from command-line flags, `routecli.yaml` and the Python API."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, ValidationInfo

from routecli.base.config_model import ConfigModel, parse_proportion
from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr

# A number with an optional dollar sign and optional thousands separators.
_AMOUNT_PATTERN = re.compile(r"\$?\s*([0-9]{1,3}(,[0-9]{3})+(\.[0-9]*)?|[0-9.]+)")


def _parse_number(value: Any) -> float:
    """Convert the number or percentage `value` to a float, or return NaN if it is neither."""
    if isinstance(value, bool):
        return math.nan
    try:
        return float(parse_proportion(value))  # type: ignore[arg-type]
    except TypeError, ValueError:
        return math.nan


def _build_threshold_error(value: object, info: ValidationInfo, hint: str) -> ValueError:
    """Build the error for the invalid `value` of the field that `info` names."""
    gate_name = str(info.field_name).replace("_", "-")
    value_text = "empty" if value is None else truncate_repr(value)
    return ValueError(f"{gate_name} is {value_text}. {hint}.")


def _parse_amount(value: Any, info: ValidationInfo) -> float:
    """Parse `value` as a finite, non-negative number such as 2500 or "$2,500"."""
    if not isinstance(value, str):
        amount = _parse_number(value)
    elif match := _AMOUNT_PATTERN.fullmatch(value.strip()):
        amount = _parse_number(match[1].replace(",", ""))
    else:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise _build_threshold_error(value, info, "Use a non-negative number, such as 2500")
    return amount


def _parse_share(value: Any, info: ValidationInfo) -> float:
    """Parse `value` as a fraction below 1 or a percentage up to 100%.

    A bare 1 is rejected: if it was meant as 1%, reading it as 100% would disable the gate.
    """
    share = _parse_number(value)
    is_percentage = str(value).strip().endswith("%")
    if abs(share) < 1 or (is_percentage and share <= 1):
        return share
    example = f"{share:g}%" if 1 <= share <= 100 else "30%"
    raise _build_threshold_error(value, info, f"Use a percentage, such as {example}")


# The validators reject None, so that a YAML key with no value does not silently disable its gate.
# These are plain aliases because pydantic would add a `type` alias to the JSON schema by name.
_Amount = Annotated[float | None, BeforeValidator(_parse_amount, float | str)]
_Share = Annotated[float | None, BeforeValidator(_parse_share, float | str)]


class GateThresholds(ConfigModel):
    """The thresholds at which a run fails. An omitted gate is not evaluated."""

    max_cost: _Amount = None
    min_saving: _Share = None
    max_quality_drop: _Share = None
    max_p95_ms: _Amount = None

    @property
    def is_baseline_required(self) -> bool:
        return self.min_saving is not None or self.max_quality_drop is not None


def parse_gate_thresholds(gates: Mapping[str, object] | GateThresholds) -> GateThresholds:
    """Validate the `gates` option, ignoring None values. Raise `InputError` if it is invalid."""
    if isinstance(gates, GateThresholds):
        return gates
    enabled_gates = {name: value for name, value in gates.items() if value is not None}
    try:
        return GateThresholds.model_validate(enabled_gates)
    except ValidationError as error:
        raise InputError(f"gates: {error.errors()[0]['ctx']['error']}") from None
