"""The diff between two LiteLLM configs, without any value that could be a secret."""

import difflib
import re
from collections.abc import Iterator

import yaml

_PLACEHOLDER = "<redacted>"
# An allowlist, because a secret can be under any key, such as a header's name.
_PUBLIC_KEYS = frozenset(
    {
        *("model", "model_name", "base_model", "mode", "api_version", "tags", "routing_strategy"),
        *("reasoning_effort", "service_tier", "aws_region_name", "vertex_location", "order"),
        *("rpm", "tpm", "weight", "timeout", "stream_timeout", "temperature", "top_p"),
        *("max_tokens", "max_input_tokens", "max_output_tokens", "max_fallbacks", "num_retries"),
        *("allowed_fails", "cooldown_time", "input_cost_per_token", "output_cost_per_token"),
    }
)
# Every value under these keys is public, except in a nested `litellm_params`.
_PUBLIC_SECTIONS = frozenset(
    {
        *("fallbacks", "default_fallbacks", "context_window_fallbacks", "model_group_alias"),
        *("content_policy_fallbacks", "cache_control_injection_points", "tiers", "default_model"),
        *("keyword_tier_rules", "tier_boundaries", "tier_definitions", "fallback_tier"),
        *("classifier_type", "classification_prompt", "reasoning_override_min_score"),
    }
)
_PUBLIC_VALUE_PATTERN = re.compile(
    r"os\.environ/\w+|(?i:true|false|null|)|no-key|https?://[\w.:-]+(/api|/openai)?(/v\d+)?/?"
)
# In a flow mapping, `api_key:SECRET` without a space is a key.
_KEY_PATTERN = re.compile(r"<<|x-[a-z-]+|[A-Za-z_]+(_\d+\w?)?[a-z_]*")
_COMMENT_PATTERN = re.compile(r"#.*")


def format_redacted_diff(old_text: str, new_text: str, old_name: str, new_name: str) -> str:
    """Format the unified diff of two configs, with comments and private values redacted."""
    old_lines, new_lines = (_redact_config(text).splitlines() for text in (old_text, new_text))
    lines = difflib.unified_diff(old_lines, new_lines, old_name, new_name, lineterm="")
    return "".join(f"{line}\n" for line in lines)


def _redact_config(text: str) -> str:
    """Replace each comment and private scalar of `text`, keeping the line numbers."""
    root = yaml.compose(text, yaml.SafeLoader)
    scalars = list(_iter_scalars(root, "", is_public_section=False)) if root else []
    # A scalar with an anchor occurs once per alias, and one private use makes it private.
    private_nodes = {node for node, is_public in scalars if not is_public}
    parts = []
    position = 0
    for node in sorted({node for node, _ in scalars}, key=lambda node: node.start_mark.index):
        parts.append(_COMMENT_PATTERN.sub("# ...", text[position : node.start_mark.index]))
        position = node.end_mark.index
        scalar_text = text[node.start_mark.index : position]
        if node in private_nodes:
            scalar_text = _PLACEHOLDER + "\n" * scalar_text.count("\n")
        parts.append(scalar_text)
    parts.append(_COMMENT_PATTERN.sub("# ...", text[position:]))
    return "".join(parts)


def _iter_scalars(
    node: yaml.Node, key: str, is_public_section: bool
) -> Iterator[tuple[yaml.Node, bool]]:
    """Yield each scalar under `node`, the value of `key`, and whether it may be printed."""
    is_public_section = key in _PUBLIC_SECTIONS or (is_public_section and key != "litellm_params")
    if isinstance(node, yaml.MappingNode):
        for key_node, value_node in node.value:
            is_identifier = bool(_KEY_PATTERN.fullmatch(str(key_node.value)))
            yield key_node, is_public_section or is_identifier
            yield from _iter_scalars(value_node, str(key_node.value), is_public_section)
    elif isinstance(node, yaml.SequenceNode):
        for item_node in node.value:
            yield from _iter_scalars(item_node, key, is_public_section)
    else:
        is_public_value = bool(_PUBLIC_VALUE_PATTERN.fullmatch(node.value))
        yield node, is_public_section or key in _PUBLIC_KEYS or is_public_value
