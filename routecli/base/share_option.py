"""Parsing of an option whose value is a fraction or a percentage."""

import math

from routecli.base.config_model import parse_proportion
from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr


def parse_share_option(flag: str, value: float | str, example: str) -> float:
    """Convert the `value` of `flag` to a fraction below 1. An error message shows `example`."""
    try:
        share = float(str(parse_proportion(value)))
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise InputError(
            f"{flag} is {truncate_repr(value)}. Expected a percentage from 0% to below 100%, such "
            f"as {example}."
        )
    return share
