"""The allowlists of `import --drop-text`: the keys and values that are known to be safe."""

import re

from routecli.catalog.sources.litellm_source import find_litellm_row
from routecli.catalog.sources.lookup import LONG_CONTEXT_SUFFIX, find_builtin_model
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX

# These describe a class of traffic, not a person or a request.
_SAFE_METADATA_KEYS = frozenset(
    {"team", "department", "service", "app", "application", "product", "feature", "use_case"}
    | {"environment", "env", "stage", "region", "tier", "plan", "experiment", "variant", "version"}
    | {"category", "priority", "task_type", "intent", "difficulty", "language", "lang", "locale"}
    | {"channel", "workflow", "step", "dataset", "split", "subagent_type"}
    | {"provider", "model_group", "call_type", "effort", "reasoning_effort"}
)
_MODEL_FIELDS = ("model", "requested_model", "metadata.model_group")
_REASONING_EFFORTS = frozenset({"none", "minimal", "low", "medium", "high", "xhigh", "max"})
# In lower case: those of OpenAI, Anthropic, Gemini, Bedrock and the Vercel AI SDK.
SAFE_FINISH_REASONS = frozenset(
    {"stop", "end_turn", "stop_sequence", "completed", "pause_turn", "error", "failed", "other"}
    | {"length", "max_tokens", "max_output_tokens", "incomplete", "model_context_window_exceeded"}
    | {"tool_calls", "tool-calls", "tool_call", "tool_use", "function_call"}
    | {"content_filter", "content-filter", "content_filtered", "refusal", "safety", "recitation"}
)

_MAX_LABEL_WORDS = 5
_MAX_LABEL_DIGITS = 4
_MAX_MODEL_WORDS = 12
_MAX_MODEL_DIGITS = 6
_MAX_CATALOG_MODEL_DIGITS = 12
# A dot is allowed only before a digit, which excludes host names and `first.last`.
_LABEL_PATTERN = re.compile(r"[A-Za-z0-9]+(([_-]|\.(?=\d))[A-Za-z0-9]+)*")
_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SHORT_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,11}|\d+")
_API_KEY_PREFIX = re.compile(r"(?i)(sk|pk|gsk|ghp|xai|hf)[-_]")
_MODEL_DATE_PATTERN = re.compile(r"[-@]20\d\d-?[01]\d-?[0-3]\d(?!\d)")
# A catalog name has a colon only before a version or a variant. `ft:` and `arn:` name an account.
_CATALOG_MODEL_PATTERN = re.compile(
    r"[A-Za-z][\w./@-]{0,119}(:(\d|free|batch|thinking))?", re.ASCII
)
_DIGEST_PATTERN = re.compile(r"(?=\d*[a-f])[0-9a-f]{16}")


def is_safe_field(field: str) -> bool:
    """Return whether the label `field` may be kept, provided that its values are safe."""
    if field.startswith(METADATA_PREFIX):
        return field.removeprefix(METADATA_PREFIX) in _SAFE_METADATA_KEYS
    return field in (*LABEL_FIELDS, "model")


def is_safe_value(field: str, value: str) -> bool:
    """Return whether `value` has a form that is known to be safe for the label `field`."""
    if field in _MODEL_FIELDS:
        return _is_model_name(value.removesuffix(LONG_CONTEXT_SUFFIX))
    if field == "reasoning_effort":
        return value.lower() in _REASONING_EFFORTS
    if field == "context" and _DIGEST_PATTERN.fullmatch(value):
        return True
    return field != "conversation" and _is_short_name(value, _MAX_LABEL_WORDS, _MAX_LABEL_DIGITS)


def _is_short_name(value: str, max_words: int, max_digits: int) -> bool:
    """Return whether `value` is an identifier within `max_words` and `max_digits`."""
    if not _LABEL_PATTERN.fullmatch(value) or _API_KEY_PREFIX.match(value):
        return False
    words = _WORD_PATTERN.findall(value)
    has_short_words = all(map(_SHORT_WORD_PATTERN.fullmatch, words))
    return has_short_words and len(words) <= max_words and _count_digits(value) <= max_digits


def _is_model_name(name: str) -> bool:
    """Return whether `name` is in the built-in catalog, or has the form `[PROVIDER/]MODEL`."""
    undated_name = _MODEL_DATE_PATTERN.sub("", name)
    if _is_short_name(undated_name.replace("/", "-", 1), _MAX_MODEL_WORDS, _MAX_MODEL_DIGITS):
        return True
    if find_litellm_row(name) is not None:
        return True
    return (
        _CATALOG_MODEL_PATTERN.fullmatch(name) is not None
        and _count_digits(undated_name) <= _MAX_CATALOG_MODEL_DIGITS
        and find_builtin_model(name) is not None
    )


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))
