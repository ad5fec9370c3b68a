"""The `classifier` route, in which a model labels each task and the label selects a route."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
import pyarrow.compute as pc
from pydantic import Field, model_validator

from routecli.base import call_status
from routecli.base.arrays import Floats, Ints
from routecli.base.config_model import ConfigKeyError, ConfigModel, NonNegative, Proportion
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list, format_suggestion
from routecli.base.hashing import draw_uniform
from routecli.base.identifiers import to_snake_case
from routecli.policy.backend import (
    UNCLASSIFIED,
    CallSpec,
    ResponseClassifier,
    RouteStep,
    RoutingBackend,
    TaskBatch,
)
from routecli.policy.route import (
    AnyRoute,
    Branch,
    NamedRoute,
    Route,
    dispatch_batch,
    reject_aggregate_rows,
)
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.split import sample_weighted_indices
from routecli.workload.features import (
    PromptTokens,
    ResponseBatch,
    ResponseFeature,
    ScanRequirements,
)
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX, CallPurpose, to_metadata_field

_CLASSIFIER_OUTPUT_TOKENS = 5
_SHARE_SUM_TOLERANCE = 0.011  # Admits rounded shares, such as 0.33 three times.


@dataclass(frozen=True)
class ParsedLabel(ResponseFeature):
    """The index of the label in a response, or `len(labels)` unless it contains exactly one."""

    purpose: ClassVar[str] = CallPurpose.CLASSIFY
    labels: tuple[str, ...]

    def compute_values(self, response_batch: ResponseBatch) -> Floats:
        responses = pc.utf8_lower(response_batch.response).dictionary_encode()
        # The final NaN is selected by code -1, a missing response.
        label_by_code = [*map(self._parse_label_index, responses.dictionary.to_pylist()), np.nan]
        return np.array(label_by_code).take(np.asarray(responses.indices.fill_null(-1)))

    def _parse_label_index(self, response: str) -> int:
        labels = [label.lower() for label in self.labels]
        # Longest first, because one label can be a prefix of another.
        alternation = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
        mentioned = set(re.findall(rf"(?<![a-z0-9])(?:{alternation})(?![a-z0-9])", response))
        return labels.index(mentioned.pop()) if len(mentioned) == 1 else len(labels)


class ClassifierLabel(ConfigModel):
    """A label's description in the classifier's prompt (`when`), and its route."""

    when: str = ""
    route: AnyRoute

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Expand a model name to `{route: NAME}`."""
        return {"route": raw_value} if isinstance(raw_value, str) else raw_value


class AssumedLabels(ConfigModel):
    """How to simulate labels when no classifier response is stored or can be imputed."""

    field: str | None = None
    accuracy: Proportion = 1.0
    shares: dict[str, Proportion] | None = None
    latency_ms: NonNegative | None = None

    @model_validator(mode="after")
    def _validate_shares(self) -> Self:
        if not self.shares:
            return self
        if self.field:
            raise ConfigKeyError(
                "shares",
                f"`field` ({self.field!r}) and `shares` are mutually exclusive. Remove one.",
            )
        share_sum = sum(self.shares.values())
        if abs(share_sum - 1) > _SHARE_SUM_TOLERANCE:
            raise ConfigKeyError("shares", f"`shares` sum to {share_sum:g}, but must sum to 1.")
        return self

    @property
    def task_field(self) -> str | None:
        """The label column that `field` refers to. A name that is not built in is metadata."""
        name = self.field and to_snake_case(self.field)
        if not name or name in LABEL_FIELDS:
            return name
        return to_metadata_field(name)


class ClassifierConfig(ConfigModel):
    """The classifier model, its labels, and the route for tasks that get no label."""

    model: NamedRoute
    labels: Annotated[dict[str, ClassifierLabel], Field(min_length=1)]
    default: AnyRoute | None = None
    instructions: str = "Classify the user's message."
    assume: AssumedLabels = Field(default_factory=AssumedLabels)

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Move model route keys, such as `fallback` and `base_url`, under `model`."""
        if not isinstance(raw_value, dict) or not isinstance(raw_value.get("model"), str):
            return raw_value
        model_route = {
            key: value
            for key, value in raw_value.items()
            if to_snake_case(str(key)) in ModelRoute.model_fields
        }
        config = {key: value for key, value in raw_value.items() if key not in model_route}
        return config | {"model": model_route}

    @model_validator(mode="after")
    def _validate_share_labels(self) -> Self:
        for name in self.assume.shares or {}:
            if name not in self.labels:
                suggestion = format_suggestion(name, self.labels)
                raise ConfigKeyError(
                    "assume", f"`shares` includes {name!r}, which is not in `labels`.{suggestion}"
                )
        return self


class ClassifierRoute(Route):
    """Calls a model to label each task, and sends the task to the route of that label."""

    kind: ClassVar[str] = "classifier"

    classifier: ClassifierConfig

    @cached_property
    def call_spec(self) -> CallSpec:
        """The classifier call. Its text is hashed into the `context` of stored outcomes."""
        config = self.classifier
        lines = [config.instructions, "Labels:"]
        lines += [f"- {name}: {label.when}".rstrip(": ") for name, label in config.labels.items()]
        lines.append("Reply with one label only.")
        return CallSpec(
            CallPurpose.CLASSIFY,
            instructions="\n".join(lines),
            output_tokens=_CLASSIFIER_OUTPUT_TOKENS,
            latency_ms=config.assume.latency_ms,
        )

    @property
    def _label_feature(self) -> ParsedLabel:
        return ParsedLabel(tuple(self.classifier.labels))

    @property
    def _branches(self) -> list[Branch]:
        """One branch per label, then one for an unparsable response and one for a failed call."""
        config = self.classifier
        return [
            *(Branch(f"labelled {name}", label.route) for name, label in config.labels.items()),
            Branch("no label, so the default", config.default),
            Branch("the classifier failed, so the default", config.default),
        ]

    def get_child_routes(self) -> Sequence[Route]:
        config = self.classifier
        routes = [config.model, *(label.route for label in config.labels.values()), config.default]
        return [route for route in routes if route]

    def get_scan_requirements(self) -> ScanRequirements:
        field = self.classifier.assume.task_field or ""
        metadata_fields = frozenset([field] if field.startswith(METADATA_PREFIX) else [])
        return ScanRequirements(frozenset([self._label_feature, PromptTokens()]), metadata_fields)

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        reject_aggregate_rows(batch, backend, "a classifier")
        route_path = (*batch.route_path, RouteStep(self.kind, -1, "classifier"))
        classifier_batch = TaskBatch(batch.rows, route_path, self.call_spec)
        statuses = self.classifier.model.route_with_failover(classifier_batch, backend).copy()

        branches = self._branches
        failure_branch_index = len(branches) - 1
        branch_indices = np.full(len(batch.rows), failure_branch_index, np.int16)
        succeeded = statuses == call_status.OK
        answered = classifier_batch.select_tasks(succeeded)
        branch_indices[succeeded] = self._get_label_indices(answered, backend)

        is_resolved = statuses != call_status.PENDING
        backend.add_trace_message(batch.rows[~is_resolved], self._describe_label_routes)
        resolved = batch.select_tasks(is_resolved)
        statuses[is_resolved] = dispatch_batch(
            resolved, backend, self.kind, branch_indices[is_resolved], branches
        )
        return statuses

    def _describe_label_routes(self, row: int) -> str:
        routes = ", ".join(
            f"{name} → {label.route.display_name}" for name, label in self.classifier.labels.items()
        )
        return f"the label selects the route: {routes}"

    def _get_label_indices(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Return each task's label index, using `assume` where `backend` has no response."""
        class_count = len(self.classifier.labels) + 1
        classifier = ResponseClassifier(self._label_feature, class_count)
        label_indices = backend.classify_responses(batch, classifier)
        is_unclassified = label_indices == UNCLASSIFIED
        if is_unclassified.any():
            unclassified = batch.select_tasks(is_unclassified)
            label_indices[is_unclassified] = self._draw_assumed_labels(unclassified, backend)
            backend.mark_rows_assumed(unclassified.rows)
        return label_indices

    def _draw_assumed_labels(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        """Draw each task's label index from `assume.shares` or `assume.field`."""
        assume = self.classifier.assume
        labels = list(self.classifier.labels)
        keys = backend.tasks.key[batch.rows]
        draws = draw_uniform(keys, backend.seed, f"label:{batch.random_salt}")
        if assume.shares:
            return sample_weighted_indices([assume.shares.get(label, 0) for label in labels], draws)
        if not assume.task_field:
            raise InputError(
                f"the classifier has no stored labels for {format_count(len(batch.rows), 'task')}. "
                "Record its calls on a sample (simulate --live --sample 200 --budget USD), or add "
                "`assume: {field: category, accuracy: 0.88}` or "
                f"`assume: {{shares: {{{labels[0]}: 0.7, ...}}}}`."
            )
        column = backend.tasks.get_label_column(assume.task_field)
        no_label_index = len(labels)
        index_by_label = {label.casefold(): index for index, label in enumerate(labels)}
        label_by_code = [
            index_by_label.get(value.casefold(), no_label_index) for value in column.names
        ]
        if all(index == no_label_index for index in label_by_code):
            raise InputError(
                f"the classifier's `assume.field` is {assume.field}, but none of its values "
                f"({format_list(column.names) or 'none'}) is one of the labels "
                f"({format_list(labels)})."
            )
        true_indices = column.take(batch.rows).map_values(label_by_code, no_label_index)
        return _add_label_noise(true_indices, len(labels), assume.accuracy, draws)


def _add_label_noise(true_indices: Ints, label_count: int, accuracy: float, draws: Floats) -> Ints:
    """Replace each label with a uniformly random other label, with probability 1 - `accuracy`.

    An index equal to `label_count` means no label, and is left unchanged.
    """
    is_error = (draws >= accuracy) & (true_indices < label_count)
    # Given an error, the rescaled draw is again uniform on [0, 1).
    error_draws = (draws - accuracy) / max(1 - accuracy, 1e-12)
    offsets = 1 + (error_draws * (label_count - 1)).astype(int)
    return np.where(is_error, (true_indices + offsets) % label_count, true_indices)
