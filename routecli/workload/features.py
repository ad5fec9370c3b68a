"""Features that the scan computes from prompts and responses before it discards the text."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import msgspec
import numpy as np
import pyarrow as pa

from routecli.base.arrays import Array, Bools, Floats
from routecli.base.arrow import is_present, match_regex
from routecli.catalog.token_counting import count_tokens
from routecli.workload.keyword_search import Keywords, match_keyword_lists
from routecli.workload.schema import METADATA_PREFIX


class ResponseBatch(msgspec.Struct, frozen=True):
    """The text of a batch of calls, as nullable `large_string` arrays of equal length."""

    response: pa.Array
    finish_reason: pa.Array
    prompt: pa.Array  # All null unless the feature sets `requires_prompt`.


class PromptFeature(ABC):
    """A per-task value that is computed from the last user message.

    Subclasses are frozen dataclasses, so that equal features are computed once and can be pickled
    for worker processes.
    """

    @abstractmethod
    def compute_values(self, prompts: pa.Array) -> Array | pa.Array:
        """Compute a scalar or a vector for each of `prompts`. A task with no text is null."""


class ResponseFeature(ABC):
    """A per-call number that is computed from the response, for the calls with `purpose`."""

    purpose: ClassVar[str] = "answer"
    requires_prompt: ClassVar[bool] = False

    @abstractmethod
    def compute_values(self, response_batch: ResponseBatch) -> Floats | pa.Array:
        """Compute a value for each call in `response_batch`, or NaN if it has no response."""


@dataclass(frozen=True)
class ScanRequirements:
    """The columns that a scan must produce in addition to the fields of the schema."""

    features: frozenset[PromptFeature | ResponseFeature] = frozenset()
    metadata_fields: frozenset[str] = frozenset()  # Such as "metadata.team".
    include_all_metadata: bool = False

    def __or__(self, other: ScanRequirements) -> ScanRequirements:
        return ScanRequirements(
            features=self.features | other.features,
            metadata_fields=self.metadata_fields | other.metadata_fields,
            include_all_metadata=self.include_all_metadata or other.include_all_metadata,
        )

    def requires_metadata_field(self, field: str) -> bool:
        """Return whether `field` is a required metadata field, or an ancestor of one."""
        if not field.startswith(METADATA_PREFIX):
            return False
        return self.include_all_metadata or field in _add_ancestor_fields(self.metadata_fields)


@lru_cache(maxsize=16)
def _add_ancestor_fields(fields: frozenset[str]) -> frozenset[str]:
    """Return `fields` with each of their dotted prefixes, such as `a.b` for `a.b.c`."""
    return fields.union(
        field[:index] for field in fields for index, char in enumerate(field) if char == "."
    )


@dataclass(frozen=True)
class PromptContains(PromptFeature):
    """Whether the prompt contains any of `keywords`, ignoring case."""

    keywords: Keywords

    def compute_values(self, prompts: pa.Array) -> Bools:
        return match_keyword_lists(prompts, [self.keywords])[self.keywords]


@dataclass(frozen=True)
class PromptMatches(PromptFeature):
    """Whether the prompt contains a match of the RE2 regular expression `pattern`."""

    pattern: str

    def compute_values(self, prompts: pa.Array) -> Bools:
        return match_regex(prompts, self.pattern)


@dataclass(frozen=True)
class PromptTokens(PromptFeature):
    """The length of the prompt in o200k tokens, or NaN if there is no prompt."""

    def compute_values(self, prompts: pa.Array) -> Floats:
        token_counts = count_tokens(prompts.fill_null("").to_pylist())
        return np.where(is_present(prompts), token_counts, np.nan)


@dataclass(frozen=True)
class PromptText(PromptFeature):
    """The text of the prompt, which `optimize` keeps for training."""

    def compute_values(self, prompts: pa.Array) -> pa.Array:
        return prompts
