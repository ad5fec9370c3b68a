"""Rule-based graders, which compare a response with its task's `reference`."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from routecli.base.arrow import match_regex
from routecli.base.json_codec import decode_if_json, encode_json
from routecli.workload.chat.text import extract_billable_text

_NUMBER_REGEX = (
    r"(?:(?<![\w)])[-−])?\$?"  # A sign that is not a hyphen or a subtraction, and a currency.
    r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))"  # The integer part, with optional separators.
    r"(?:\.\d+)?(?:e[-+]?\d+)?"
)
_FINAL_ANSWER_PATTERN = re.compile(
    rf"(?:####|\\boxed\{{|answer(?: is|:))[\s:*\\]*({_NUMBER_REGEX})", re.IGNORECASE
)
_CODE_FENCE_PATTERN = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL)
_QUOTE_CHARS = "*`\"'“”"
# `contains` would find a shorter reference, such as "a" or "no", in almost any response.
_MAX_EXACT_REFERENCE_CHARS = 3
_INVALID_JSON = object()


class _ToolCall(NamedTuple):
    """A tool call. In a reference, `arguments` of None match any arguments."""

    name: str
    arguments: Any


def infer_grader(reference: Any) -> str:
    """Return the name of the grader that suits the type and format of `reference`."""
    value = decode_if_json(reference)
    if any(_iter_tool_calls(value)):
        return "tool-call"
    if isinstance(value, dict) or (isinstance(value, list) and not _is_string_list(value)):
        return "json"
    text = _to_text(value).strip()
    if re.fullmatch(_NUMBER_REGEX, text) or re.search(rf"####\s*{_NUMBER_REGEX}$", text):
        return "numeric"
    return "exact" if len(text) <= _MAX_EXACT_REFERENCE_CHARS and text.isascii() else "contains"


def grade_response(grader: str, response: Any, reference: Any) -> float | None:
    """Score `response` as 1 or 0, or return None if `reference` is invalid for `grader`."""
    is_correct = _GRADERS[grader](response, reference)
    return None if is_correct is None else float(is_correct)


def _grade_exact(response: Any, reference: Any) -> bool:
    """Test for equality, ignoring case, whitespace, quotes and final punctuation."""

    def strip_punctuation(text: str) -> str:
        return _normalize_text(text).strip(" " + _QUOTE_CHARS).rstrip(".。!").strip(_QUOTE_CHARS)

    expected_texts = map(strip_punctuation, _list_alternatives(reference))
    return strip_punctuation(extract_billable_text(response)) in expected_texts


def _grade_contains(response: Any, reference: Any) -> bool:
    """Search for `reference` between ASCII word boundaries, so that 12 does not match 120."""
    response_text = _normalize_text(extract_billable_text(response))
    expected_texts = (_normalize_text(text).rstrip(".") for text in _list_alternatives(reference))
    return any(
        re.search(rf"(?<![a-z0-9]){re.escape(text)}(?![a-z0-9])", response_text)
        for text in expected_texts
        if text
    )


def _grade_regex(response: Any, reference: Any) -> bool | None:
    """Search for the patterns in `reference` with RE2, which runs in linear time."""
    patterns = reference if isinstance(reference, list) else [reference]
    response_texts = pa.array([extract_billable_text(response)])
    try:
        return any(match_regex(response_texts, _to_text(pattern))[0] for pattern in patterns)
    except pa.ArrowInvalid:
        return None


def _grade_numeric(response: Any, reference: Any) -> bool | None:
    """Compare the final number in `response` with that in `reference`."""
    reference_numbers = map(_extract_final_number, _list_alternatives(reference))
    expected_numbers = [number for number in reference_numbers if number is not None]
    if not expected_numbers:
        return None
    actual = _extract_final_number(extract_billable_text(response))
    if actual is None:
        return False
    return any(math.isclose(actual, expected, rel_tol=1e-12) for expected in expected_numbers)


def _grade_json(response: Any, reference: Any) -> bool | None:
    """Compare `response`, or its first fenced code block, with `reference` as JSON values."""
    expected = _parse_json(reference) if isinstance(reference, str) else reference
    if expected is _INVALID_JSON:
        return None
    response_text = extract_billable_text(response)
    candidates = [response_text]
    if code_block := _CODE_FENCE_PATTERN.search(response_text):
        candidates.append(code_block[1])
    return any(_is_json_equal(_parse_json(candidate), expected) for candidate in candidates)


def _grade_tool_calls(response: Any, reference: Any) -> bool | None:
    """Match the tool calls in `response` one-to-one with those in `reference`, in any order."""
    reference = decode_if_json(reference)
    expected_calls = list(_iter_tool_calls(reference, allow_name_only=True))
    if not expected_calls and reference != []:
        return None
    unmatched_calls = list(_iter_tool_calls(decode_if_json(response)))
    # Name-only calls are matched last, so that they cannot consume a more specific match.
    for expected in sorted(expected_calls, key=lambda call: call.arguments is None):
        match = next((call for call in unmatched_calls if _is_matching_call(call, expected)), None)
        if match is None:
            return False
        unmatched_calls.remove(match)
    return not unmatched_calls


def _is_matching_call(actual: _ToolCall, expected: _ToolCall) -> bool:
    if actual.name != expected.name:
        return False
    return expected.arguments is None or _is_json_equal(actual.arguments, expected.arguments)


def _iter_tool_calls(value: Any, allow_name_only: bool = False) -> Iterator[_ToolCall]:
    """Yield the tool calls nested in `value`. Without `allow_name_only`, each needs arguments."""
    if isinstance(value, list):
        for element in value:
            yield from _iter_tool_calls(element, allow_name_only)
    elif isinstance(value, dict):
        arguments = value.get("arguments", value.get("input"))
        if isinstance(value.get("name"), str) and (allow_name_only or arguments is not None):
            yield _ToolCall(value["name"], {} if arguments == "" else decode_if_json(arguments))
        else:
            yield from _iter_tool_calls(value.get("content"))
            explicit_calls = [value.get("tool_calls"), value.get("function")]
            yield from _iter_tool_calls(explicit_calls, allow_name_only=True)


def _is_json_equal(left: Any, right: Any) -> bool:
    """Compare `left` and `right` as JSON values: 1.0 equals 1, but true does not."""
    if isinstance(left, dict) and isinstance(right, dict):
        has_same_keys = left.keys() == right.keys()
        return has_same_keys and all(_is_json_equal(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_is_json_equal, left, right, strict=True))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _parse_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return _INVALID_JSON


def _extract_final_number(text: str) -> float | None:
    """Return the last number in `text` that is marked as the answer, or else the last number."""
    numbers = _FINAL_ANSWER_PATTERN.findall(text) or re.findall(_NUMBER_REGEX, text)
    return float(re.sub("[$,]", "", numbers[-1]).replace("−", "-")) if numbers else None


def _list_alternatives(reference: Any) -> list[str]:
    """Return the accepted texts: the elements of `reference` if it is a list, or else itself."""
    value = decode_if_json(reference)
    return list(map(_to_text, value)) if isinstance(value, list) else [_to_text(reference)]


def _is_string_list(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, str) for value in values)


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else encode_json(value)


def _normalize_text(text: str) -> str:
    """Apply NFKC normalization and case folding to `text`, and collapse its whitespace."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


_GRADERS: dict[str, Callable[[Any, Any], bool | None]] = {
    "exact": _grade_exact,
    "contains": _grade_contains,
    "regex": _grade_regex,
    "numeric": _grade_numeric,
    "json": _grade_json,
    "tool-call": _grade_tool_calls,
}
