"""Restriction of a search to the policies that `export --base` can apply to a LiteLLM config."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from routecli.base.errors import InputError
from routecli.base.formatting import format_list, truncate_repr
from routecli.gateways.litellm.group_rules import GROUP_FIELDS, iter_leaf_conditions
from routecli.optimize.dataset_builder import SearchDataset
from routecli.policy.match import RuleMatch
from routecli.workload.tables import TaskTable

_GATEWAY_KINDS = ("rules",)
# `contains` is excluded because LiteLLM matches only whole words, and `model` because a model
# group can have several.
_RULE_FIELDS = frozenset({"requested_model", "input_tokens"})


def restrict_kinds(gateway: str, kinds: Sequence[str]) -> list[str]:
    """Return those of the trained `kinds` that `gateway` can express.

    Raises:
        InputError: `gateway` is unknown, or can express none of `kinds`.
    """
    if gateway.lower() != "litellm":
        raise InputError(f"--gateway {truncate_repr(gateway)}: the only value is litellm.")
    supported_kinds = [kind for kind in kinds if kind in _GATEWAY_KINDS]
    if not supported_kinds:
        raise InputError(
            f"--kind {format_list(kinds)}: LiteLLM cannot express it. Omit --kind or --gateway."
        )
    return supported_kinds


def restrict_dataset(dataset: SearchDataset, tasks: TaskTable) -> SearchDataset:
    """Return `dataset` with rules limited to the fields that LiteLLM can evaluate.

    The policy is also limited to the requested names in `tasks`, the workload's tasks, because a
    config can have model groups that the log says nothing about.

    Raises:
        InputError: The policy would have to select its population by another field.
    """
    conditions = RuleMatch.model_validate(dataset.population.match).conditions
    fields = {field for field, _ in iter_leaf_conditions(conditions.items())}
    if unsupported_fields := sorted(fields - GROUP_FIELDS):
        raise InputError(
            "--gateway litellm: the tasks were selected or sampled by "
            f"{format_list(unsupported_fields)}, which LiteLLM cannot read from a request. Use "
            "--where requested_model=NAME in `record` and `optimize`."
        )
    # LiteLLM cannot enforce an effort under a rule on `input_tokens`.
    has_effort = any(model.options.reasoning_effort for model in dataset.matrix.models)
    rule_fields = _RULE_FIELDS - {"input_tokens"} if has_effort else _RULE_FIELDS
    population = dataset.population
    names = tasks.get_label_column("requested_model").take(np.flatnonzero(population.is_member))
    if "requested_model" not in conditions and (names.codes >= 0).all():
        match = population.match | {"requested_model": sorted(names.count_values())}
        population = replace(population, match=match)
    matrix = replace(dataset.matrix, rule_fields=rule_fields)
    return replace(dataset, matrix=matrix, population=population)
