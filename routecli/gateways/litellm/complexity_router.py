"""Export of keyword rules and classifiers as a config for LiteLLM's complexity router."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from routecli.base.formatting import format_list
from routecli.gateways.export_context import ExportContext
from routecli.policy.routes.classifier import ClassifierConfig

# Highest first: LiteLLM selects the highest matching tier, and a policy the first matching rule.
_TIERS = ("REASONING", "COMPLEX", "MEDIUM", "SIMPLE")
_TIER_BOUNDARY_NAMES = ("simple_medium", "medium_complex", "complex_reasoning")
# LiteLLM matches a keyword as a substring only if it contains a space, kana or a Han character.
_SUBSTRING_KEYWORD_PATTERN = re.compile(r"[ \u3040-\u30ff\u3400-\u9fff]")
_UNREACHABLE_SCORE = 1000
_MIN_LABEL_COUNT = 2
_MAX_LABEL_COUNT = 8
# Each of these features would modify some requests, or route them differently from the policy.
_DISABLED_FEATURES = frozendict(
    route_housekeeping_to_cheapest_tier=False,
    max_tokens_from_tier_model=False,
    context_compaction=False,
)


def build_keyword_config(
    keyword_lists: Sequence[Sequence[str]],
    group_names: Sequence[str],
    allow_whole_words: bool,
    context: ExportContext,
) -> dict[str, Any]:
    """Build a `complexity_router_config` that routes by keyword only.

    Args:
        keyword_lists: The keywords of each `contains` rule, in matching order.
        group_names: The model group of each rule, followed by the default group.
        allow_whole_words: Whether to accept that LiteLLM matches single words only in full.
        context: Receives the errors and notes.
    """
    *rule_groups, default_group = group_names
    if len(group_names) > len(_TIERS):
        context.add_error(
            "contains",
            f"LiteLLM supports at most {len(_TIERS) - 1} keyword rules, and the policy has "
            f"{len(rule_groups)}",
        )
    _validate_keywords(keyword_lists, allow_whole_words, context)
    group_by_tier = dict.fromkeys(_TIERS, default_group)
    group_by_tier.update(zip(_TIERS, rule_groups, strict=False))
    return {
        "tiers": group_by_tier,
        "default_model": default_group,
        "keyword_tier_rules": [
            {"keywords": list(keywords), "tier": tier}
            for keywords, tier in zip(keyword_lists, _TIERS, strict=False)
        ],
        **_build_fixed_tier_settings(),
    }


def build_override_config(group_name: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Build a `complexity_router_config` that sends every request to `group_name` with `params`.

    The parameters of a tier replace the caller's, whereas those of a deployment are only defaults.
    """
    return {
        "tiers": {
            tier: {"model_name": group_name, "litellm_params": dict(params)} for tier in _TIERS
        },
        "default_model": group_name,
        **_build_fixed_tier_settings(),
    }


def _build_fixed_tier_settings() -> dict[str, Any]:
    return {
        # These keep LiteLLM's complexity score from moving a request out of the lowest tier.
        "tier_boundaries": {
            name: _UNREACHABLE_SCORE + index for index, name in enumerate(_TIER_BOUNDARY_NAMES)
        },
        "reasoning_override_min_score": _UNREACHABLE_SCORE,
        "escalation_keywords": [],
        **_DISABLED_FEATURES,
    }


def _validate_keywords(
    keyword_lists: Sequence[Sequence[str]], allow_whole_words: bool, context: ExportContext
) -> None:
    """Report whole-word keywords in `keyword_lists`: a note if allowed, and otherwise an error."""
    whole_word_keywords = [
        keyword
        for keywords in keyword_lists
        for keyword in keywords
        if not _SUBSTRING_KEYWORD_PATTERN.search(keyword)
    ]
    if not whole_word_keywords:
        return
    difference = f"LiteLLM matches {format_list(whole_word_keywords)} only as whole words"
    if allow_whole_words:
        context.notes.append(f"{difference}.")
    else:
        context.add_error(
            "contains",
            f"{difference}, but the policy matches substrings. To accept that, pass --whole-words",
        )


def build_classifier_config(
    classifier: ClassifierConfig,
    classifier_group: str,
    group_by_label: Mapping[str, str],
    context: ExportContext,
) -> dict[str, Any]:
    """Build a `complexity_router_config` with one tier for each label of `classifier`.

    Args:
        classifier: The labels, the default route and the instructions.
        classifier_group: The model group that classifies requests.
        group_by_label: The model group that serves each label.
        context: Receives the errors and notes.
    """
    labels = classifier.labels
    default_labels = [name for name, label in labels.items() if label.route == classifier.default]
    if not default_labels:
        context.add_error("classifier", "LiteLLM requires `default` to be the route of a label")
    if not _MIN_LABEL_COUNT <= len(labels) <= _MAX_LABEL_COUNT:
        context.add_error(
            "labels",
            f"LiteLLM supports {_MIN_LABEL_COUNT} to {_MAX_LABEL_COUNT} labels, and the policy "
            f"has {len(labels)}",
        )
    context.notes.append(
        "LiteLLM uses its own classifier prompt, so its labels and its cost may differ from the "
        "replay."
    )
    return {
        "tiers": dict(group_by_label),
        "tier_definitions": [
            {"name": name, "description": " ".join(label.when.split()) or name}
            for name, label in labels.items()
        ],
        "fallback_tier": default_labels[0] if default_labels else None,
        "classifier_type": "llm",
        "classifier_llm_config": {"model": classifier_group},
        "classification_prompt": classifier.instructions,
        **_DISABLED_FEATURES,
    }
