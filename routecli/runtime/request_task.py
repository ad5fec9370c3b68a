"""The task table of one production request, whose columns are computed when a route reads them."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from routecli.base.arrays import Array, Bools, Floats, HashKeys, make_constant_column
from routecli.base.call_type import CallType, parse_call_type
from routecli.catalog.catalog import ModelCatalog
from routecli.runtime.regex_literals import find_required_literals, fold_to_ascii
from routecli.runtime.request_fields import RequestFields
from routecli.runtime.request_tokens import RequestTokenCounter
from routecli.workload.features import (
    PromptContains,
    PromptFeature,
    PromptMatches,
    ScanRequirements,
)
from routecli.workload.keyword_search import KeywordMatcher, Keywords
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.tables import CategoricalColumn, TaskTable
from routecli.workload.task_keys import hash_task_ids


class FeaturePlan:
    """The text searches of a policy's `requirements`, prepared once for all its requests."""

    def __init__(self, requirements: ScanRequirements) -> None:
        self.requirements = requirements
        features = requirements.features
        self.literals_by_pattern = {
            feature.pattern: find_required_literals(feature.pattern)
            for feature in features
            if isinstance(feature, PromptMatches)
        }
        self.literal_matcher = KeywordMatcher(list(filter(None, self.literals_by_pattern.values())))
        self.keyword_matcher = KeywordMatcher(
            [feature.keywords for feature in features if isinstance(feature, PromptContains)]
        )


class _FeatureColumns(dict[PromptFeature, Array]):
    """Computes a feature's column on lookup."""

    def __init__(self, compute_column: Callable[[PromptFeature], Array]) -> None:
        self._compute_column = compute_column

    def __missing__(self, feature: PromptFeature) -> Array:
        return self._compute_column(feature)


class RequestTask(TaskTable):
    """A table of `row_count` copies of one request, with the columns that routes read.

    An adaptive route indexes both its history and the task table by row, and so needs the copies.
    They take no memory.
    """

    def __init__(
        self, fields: RequestFields, plan: FeaturePlan, catalog: ModelCatalog, row_count: int
    ) -> None:
        self._fields = fields
        self._plan = plan
        self._row_count = row_count
        self._label_columns: dict[str, CategoricalColumn] = {}

        model_name = fields.parse_label("model")
        model = catalog.resolve_model(model_name) if model_name else None
        default_call_type = model.call_type if model else CallType.CHAT
        self.call_type = parse_call_type(fields.parse_label("call_type")) or default_call_type
        self.token_counter = RequestTokenCounter(fields, model)
        self._labels = fields.parse_metadata(plan.requirements)
        self._labels |= {"model": model_name, "call_type": self.call_type.value}

    def __len__(self) -> int:
        return self._row_count

    def __repr__(self) -> str:
        return f"RequestTask(row_count={self._row_count})"  # The inherited one reads every column.

    def get_label(self, field: str) -> str | None:
        """Return the request's value of the label or metadata `field`."""
        if field not in self._labels:
            is_metadata = field.startswith(METADATA_PREFIX)
            self._labels[field] = None if is_metadata else self._fields.parse_label(field)
        return self._labels[field]

    def get_label_column(self, field: str) -> CategoricalColumn:
        if field not in self._label_columns:
            label = self.get_label(field)
            codes = self._make_column(0 if label else -1, np.int32)
            self._label_columns[field] = CategoricalColumn(codes, [label] if label else [])
        return self._label_columns[field]

    def compute_feature_column(self, feature: PromptFeature) -> Array:
        """Compute the value of `feature` for each row."""
        if isinstance(feature, PromptContains):
            return self._make_column(feature.keywords in self.matched_keyword_lists, bool)
        if isinstance(feature, PromptMatches):
            literals = self._plan.literals_by_pattern[feature.pattern]
            if literals and literals not in self.matched_literal_lists:
                return self._make_column(False, bool)
        values = np.asarray(feature.compute_values(self._prompts))
        return np.broadcast_to(values, (self._row_count, *values.shape[1:]))

    @cached_property
    def matched_keyword_lists(self) -> set[Keywords]:
        """The policy's `contains` lists that have a keyword in the prompt."""
        return self._plan.keyword_matcher.match_text(self._prompt_bytes or b"")

    @cached_property
    def matched_literal_lists(self) -> set[Keywords]:
        """The `find_required_literals` of the policy's patterns that may match the prompt."""
        text = fold_to_ascii(self._fields.prompt or "")
        return self._plan.literal_matcher.match_text(text.encode(errors="replace"))

    @property
    def features(self) -> Mapping[PromptFeature, Any]:
        return _FeatureColumns(self.compute_feature_column)

    @cached_property
    def key(self) -> HashKeys:
        ids = self._fields.parse_id()
        key = int.from_bytes(os.urandom(8)) if ids is None else hash_task_ids(ids)[0]
        return self._make_column(key, np.uint64)

    @cached_property
    def time_s(self) -> Floats:
        return self._make_column(self._fields.time_s, np.float64)

    @cached_property
    def input_tokens(self) -> Floats:
        return self._make_column(self.token_counter.input_tokens, np.float64)

    @cached_property
    def tools(self) -> Floats:
        return self._make_column(self._fields.tool_count, np.float32)

    @cached_property
    def prompt_chars(self) -> Floats:
        prompt = self._fields.prompt
        return self._make_column(np.nan if prompt is None else len(prompt), np.float32)

    @cached_property
    def leaf(self) -> Bools:
        return self._make_column(self._fields.is_leaf, bool)

    @cached_property
    def has_dependencies(self) -> Bools:
        return self._make_column(self._fields.has_dependencies, bool)

    @cached_property
    def is_total(self) -> Bools:
        return self._make_column(False, bool)

    @cached_property
    def _prompt_bytes(self) -> bytes | None:
        """The prompt in UTF-8, with `?` for each lone surrogate."""
        prompt = self._fields.prompt
        return None if prompt is None else prompt.encode(errors="replace")

    @cached_property
    def _prompts(self) -> pa.Array:
        return pa.array([self._prompt_bytes], pa.large_string())

    def _make_column(self, value: object, dtype: DTypeLike) -> Array:
        if self._row_count == 1:
            return np.array([value], dtype)  # Several times faster than a view.
        return make_constant_column(value, self._row_count, dtype)
