"""RE2 patterns and keyword lists, as used by rules and acceptance tests."""

import re
from functools import lru_cache
from typing import Annotated

import pyarrow as pa
from pydantic import AfterValidator, Field

from routecli.base.arrow import match_regex
from routecli.base.config_model import OneOrMany
from routecli.base.formatting import truncate_repr
from routecli.workload.keyword_search import expand_unicode_forms


def validate_regex(pattern: str) -> str:
    """Return `pattern`, or raise `ValueError` if RE2 cannot compile it."""
    try:
        match_regex(pa.array([""]), pattern)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{truncate_repr(pattern)}: {str(error).rstrip('.')}. Patterns use RE2 syntax, which "
            "has no lookaround or backreferences."
        ) from None
    return pattern


@lru_cache(maxsize=256)
def build_substring_pattern(substrings: tuple[str, ...]) -> str:
    """Build a case-insensitive RE2 pattern that matches any of `substrings`."""
    alternatives = map(_escape_re2, expand_unicode_forms(substrings))
    return f"(?i:{'|'.join(alternatives)})"


def _escape_re2(text: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)


RegexPattern = Annotated[str, AfterValidator(validate_regex)]
KeywordList = Annotated[
    tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1), OneOrMany
]
