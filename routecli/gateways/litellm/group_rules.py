"""Partial evaluation of a policy's rules for the requests that name one model group."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from routecli.base.call_type import CallType
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import ModelInfo
from routecli.gateways.export_context import ExportContext
from routecli.gateways.flattening import FieldCondition, FlattenedRule, get_yaml_key
from routecli.gateways.litellm.base_config import Deployment
from routecli.policy.endpoint import RECORDED_MODEL
from routecli.policy.routes.model import ModelRoute

# The fields that the requested name determines.
GROUP_FIELDS = frozenset({"requested_model", "model", "call_type"})
_SUPPORTED_FIELDS = GROUP_FIELDS | {"contains", "input_tokens"}
UNCHANGED_RULE = FlattenedRule((), ModelRoute(model=RECORDED_MODEL), ())
_VARIABLE_MODEL_PREFIXES = ("os.environ/", "auto_router/")


def resolve_deployment_model(deployment: Deployment, catalog: ModelCatalog) -> ModelInfo | None:
    """Return the model of `deployment`, or None if the config does not determine it."""
    name = deployment["litellm_params"]["model"]
    if "*" in name or name.startswith(_VARIABLE_MODEL_PREFIXES):
        return None
    return catalog.resolve_model(str((deployment.get("model_info") or {}).get("base_model", name)))


def iter_leaf_conditions(conditions: Iterable[FieldCondition]) -> Iterator[FieldCondition]:
    """Yield `conditions`, with each `any` and `not` replaced by the conditions inside it."""
    for field, condition in conditions:
        if field in ("any", "not_"):
            for match in condition if field == "any" else [condition]:
                yield from iter_leaf_conditions(match.conditions.items())
        else:
            yield field, condition


def remove_unsupported_rules(
    rules: Sequence[FlattenedRule], context: ExportContext
) -> list[FlattenedRule]:
    """Return `rules` without those that the gateway cannot evaluate, and record their errors."""
    supported_rules = []
    for rule in rules:
        fields = {
            field
            for field, condition in rule.conditions
            if field not in _SUPPORTED_FIELDS and not _is_group_condition(field, condition)
        }
        for field in sorted(fields):
            context.add_error(
                get_yaml_key(field),
                "with --base, callers keep their requests, so rules can test only "
                "`requested_model`, `model` and `call_type` (also under `any` and `not`), "
                "`contains` and `input_tokens`",
            )
        if not fields:
            supported_rules.append(rule)
    return supported_rules


def _is_group_condition(field: str, condition: Any) -> bool:
    return all(name in GROUP_FIELDS for name, _ in iter_leaf_conditions([(field, condition)]))


@dataclass(frozen=True)
class RequestedGroup:
    """A name that callers request, and the deployments that serve it in the base config."""

    name: str
    deployments: list[Deployment]
    catalog: ModelCatalog

    @property
    def models(self) -> list[ModelInfo | None]:
        return [resolve_deployment_model(entry, self.catalog) for entry in self.deployments]

    @property
    def call_type(self) -> str:
        mode = (self.deployments[0].get("model_info") or {}).get("mode")
        # LiteLLM's modes are finer than call types, as in `image_generation`.
        call_type = str(mode).partition("_")[0]
        if call_type in CallType:
            return call_type
        return next((model.call_type for model in self.models if model), CallType.CHAT)

    def select_rules(
        self, rules: Sequence[FlattenedRule], context: ExportContext
    ) -> list[FlattenedRule]:
        """Return the `rules` that this group's requests can reach, ending with a catch-all.

        The conditions that the group determines are removed.
        """
        is_chat = self.call_type == CallType.CHAT
        selected_rules = []
        for rule in rules:
            if not is_chat and "call_type" not in dict(iter_leaf_conditions(rule.conditions)):
                continue
            group_conditions = [pair for pair in rule.conditions if _is_group_condition(*pair)]
            is_match = self._match_all(group_conditions)
            if is_match is None:
                context.add_error(
                    "model",
                    f"the model of `{self.name}` is not known before LiteLLM routes a request, "
                    "because it has several models, a wildcard or a variable. Match on "
                    "`requested_model` instead",
                )
            if not is_match:
                continue
            conditions = tuple(pair for pair in rule.conditions if not _is_group_condition(*pair))
            selected_rules.append(replace(rule, conditions=conditions))
            if not conditions:
                return selected_rules
        return [*selected_rules, UNCHANGED_RULE]

    def _match_all(self, conditions: Iterable[FieldCondition]) -> bool | None:
        """Return whether all `conditions` hold, or None if that differs between requests."""
        results = {self._match_condition(field, condition) for field, condition in conditions}
        return False if False in results else None if None in results else True

    def _match_condition(self, field: str, condition: Any) -> bool | None:
        if field == "not_":
            result = self._match_all(condition.conditions.items())
            return None if result is None else not result
        if field == "any":
            results = {self._match_all(match.conditions.items()) for match in condition}
            return True if True in results else None if None in results else False
        if field == "model":
            keys = {self.catalog.resolve_model(name).key for name in condition.value_strings}
            results = {model.key in keys if model else None for model in self.models}
            return results.pop() if len(results) == 1 else None
        values: Mapping[str, str] = {"requested_model": self.name, "call_type": self.call_type}
        return values[field].casefold() in map(str.casefold, condition.value_strings)
