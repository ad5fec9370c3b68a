"""Reader for promptfoo results. Each (test, prompt) pair is a task with an outcome per provider."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import msgspec

from routecli.base.errors import InputError
from routecli.base.hashing import hash_text
from routecli.base.json_codec import encode_json
from routecli.catalog.sources.lookup import find_builtin_model, qualify_model_name
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.json_reader import JsonObject
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.base import LogFormat, build_raw_batch, coerce_to_object
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext, ReadOptions
from routecli.ingest.sources import FileSplit
from routecli.workload.schema import CallRecord, LogRecord
lazy from routecli.ingest.formats.response_billing import extract_traced_billing_fields
lazy from routecli.workload.chat.convert import extract_request_fields
lazy from routecli.workload.usage_objects import build_count_fields

# Keyed by (model, label), or by (model, prompt index) if the label is not unique.
type _VariantNames = dict[tuple[str, int | str], str]

_PROVIDER_ID_PATTERN = re.compile(
    r"(?P<provider>\w+):(?:(?:chat|completion|responses|messages|converse):)?(?!//)(?P<model>.+)"
)
# The `failureReason` of a provider error. A failed assertion is 1, and also sets `error`.
_PROVIDER_ERROR_REASON = 2
_INTEGER_TOLERANCE = 1e-3


def _matches_format(preview: FilePreview) -> bool:
    """Return whether `preview` holds a results document, or one result per line."""
    headers = preview.normalized_headers
    results_keys = preview.get_nested_keys("results")
    is_document = "version" in results_keys and bool(results_keys & {"prompts", "results"})
    is_result = headers >= {"provider", "test_idx"} and "raw" in preview.get_nested_keys("prompt")
    return is_document or is_result or headers >= {"eval_id", "results"}


class _ProviderVariant(NamedTuple):
    """One column of promptfoo's results table: a provider configuration with one prompt."""

    model: str
    prompt_index: int
    label: str


class _ResultConfiguration(msgspec.Struct, rename="camel", gc=False):
    """The fields of a result that determine its `_ProviderVariant`."""

    provider: msgspec.Raw
    prompt_idx: int = 0


class _ProviderVariantNamer:
    """Assigns distinct names to the configurations of a model that ran on the same task."""

    def __init__(self) -> None:
        # Keyed by (task id, model).
        self._variants: defaultdict[tuple[str, str], set[_ProviderVariant]] = defaultdict(set)

    def collect_variants(self, row: JsonObject) -> list[LogRecord]:
        """Register the variant of each result in `row`. Emits no records."""
        for result in _list_results(row):
            variant = _parse_variant(result)
            self._variants[_build_task_id(result), variant.model].add(variant)
        return []

    def assign_names(self) -> _VariantNames:
        """Name each variant after a model's first by its label if unique, or else `MODEL#N`."""
        names: _VariantNames = {}
        for variants in self._variants.values():
            if len(variants) == 1:
                continue
            labels = [variant.label for variant in variants]
            for rank, (model, prompt_index, label) in enumerate(sorted(variants)[1:], start=2):
                if label not in ("", model) and labels.count(label) == 1:
                    names[model, label] = label
                else:
                    names[model, prompt_index] = f"{model}#{rank}"
        return names


def _list_results(row: JsonObject) -> list[JsonObject]:
    """Return the results in `row`, which is a results document or a single result."""
    results: list[JsonObject] | JsonObject = row.get("results", [row])
    return list(results["results"] if isinstance(results, dict) else results)


def _build_task_id(result: JsonObject) -> str:
    """Build an id from the test index of `result` and a hash of its prompt and variables."""
    prompt = result["prompt"]
    content = encode_json([prompt.get("label"), prompt.get("raw"), result.get("vars")])
    return f"{result.get('testIdx', '')}-{hash_text(content):016x}".lstrip("-")


def _parse_variant(result: JsonObject) -> _ProviderVariant:
    return _ProviderVariant(
        model=str(_parse_model_name(result["provider"])),
        prompt_index=int(result.get("promptIdx", 0)),
        label=str(coerce_to_object(result["provider"]).get("label") or ""),
    )


def _get_sort_key(result: JsonObject) -> tuple[int, int]:
    return result.get("testIdx", 0), result.get("promptIdx", 0)


def _parse_row(variant_names: _VariantNames, row: JsonObject) -> Iterator[LogRecord]:
    """Yield a record for each result in `row`, with its model renamed by `variant_names`."""
    # promptfoo lists results in completion order, which varies between runs.
    for result in sorted(_list_results(row), key=_get_sort_key):
        prompt = result["prompt"]
        test_case = coerce_to_object(result.get("testCase"))
        outcome = _parse_outcome(result)
        if variant_names:
            model, prompt_index, label = _parse_variant(result)
            name_by_label = variant_names.get((model, label))
            outcome["model"] = name_by_label or variant_names.get((model, prompt_index), model)
        yield {
            "id": _build_task_id(result),
            "is_provider_id": True,
            **extract_request_fields(prompt.get("raw"), include_messages=True),
            "metadata": {
                "prompt_label": prompt.get("label"),
                **coerce_to_object(test_case.get("metadata")),
            },
            "outcomes": [outcome],
        }


def _parse_model_name(provider: Any) -> str | None:
    """Return the model of `provider`, an id or an object: `gpt-4o` for `openai:chat:gpt-4o`."""
    if not isinstance(provider, dict):
        provider = {"id": provider}
    if match := _PROVIDER_ID_PATTERN.fullmatch(provider["id"]):
        return qualify_model_name(match["model"], match["provider"])
    return str(provider.get("label") or provider["id"])


def _parse_outcome(result: JsonObject) -> CallRecord:
    """Convert `result` to an outcome."""
    response = coerce_to_object(result.get("response"))
    token_usage = coerce_to_object(response.get("tokenUsage"))
    is_cache_hit = bool(response.get("cached"))
    score = _parse_score(result)
    grading_result = coerce_to_object(result.get("gradingResult"))
    outcome: CallRecord = {
        "model": _parse_model_name(result["provider"]),
        "cost_usd": result.get("cost") or response.get("cost") or None,
        "latency_ms": response.get("latencyMs", result.get("latencyMs")),
        "score": score,
        "score_reason": None if score is None else grading_result.get("reason"),
        "response": response.get("output"),
        "finish_reason": response.get("finishReason"),
        "error": _extract_provider_error(result, response),
    }
    if token_usage.get("prompt"):
        config = coerce_to_object(coerce_to_object(result["provider"]).get("config"))
        billing_fields = extract_traced_billing_fields(
            coerce_to_object(response.get("raw")), config
        )
        billing_fields.pop("outcomes", None)  # An outcome cannot hold other calls.
        outcome |= cast(CallRecord, billing_fields)
        return outcome | _parse_token_counts(token_usage, is_cache_hit)
    if is_cache_hit and "latencyMs" not in response:
        outcome["latency_ms"] = None  # Older versions report the latency of the cache lookup.
    if token_usage.get("total") and outcome["cost_usd"]:
        token_counts = _solve_token_counts(
            str(outcome["model"]), outcome["cost_usd"], token_usage["total"]
        )
        # Counting the response text would miss reasoning tokens. Without the text, the logged
        # cost is used.
        return outcome | (token_counts or {"response": None})
    return outcome


def _extract_provider_error(result: JsonObject, response: JsonObject) -> str | None:
    """Return the error message if the API call failed. A failed assertion is not an error."""
    # Older versions have no `failureReason`, and omit `response` if the call failed.
    has_error = (response or result).get("error")
    if has_error or result.get("failureReason") == _PROVIDER_ERROR_REASON:
        return str(response.get("error") or result.get("error") or "error")
    return None


def _parse_score(result: JsonObject) -> float | None:
    """Return the score of `result` in [0, 1], or None if it was not graded."""
    if coerce_to_object(result.get("gradingResult")).get("reason") == "No assertions":
        return None  # promptfoo reports a score of 1 for a test without assertions.
    score: float | None = result.get("score")
    if score is None or 0 <= score <= 1:
        return score
    return float(bool(result.get("success")))  # A custom assertion may use any scale.


def _parse_token_counts(token_usage: JsonObject, is_cache_hit: bool) -> CallRecord:
    """Convert `token_usage` to native token fields.

    If `is_cache_hit`, its `cached` count refers to promptfoo's response cache, not the provider's
    prompt cache.
    """
    details = coerce_to_object(token_usage.get("completionDetails"))
    cache_read_tokens = details.get("cacheReadInputTokens")
    if not cache_read_tokens and not is_cache_hit:
        cache_read_tokens = token_usage.get("cached")
    counts = {
        "input_tokens": token_usage["prompt"],
        "output_tokens": token_usage.get("completion"),
        "total_tokens": token_usage.get("total"),
        "reasoning_tokens": details.get("reasoning"),
        "cache_read_tokens": cache_read_tokens,
        "cache_write_tokens": details.get("cacheCreationInputTokens"),
    }
    return build_count_fields({field: float(count or 0) for field, count in counts.items()})


def _solve_token_counts(model_name: str, cost_usd: float, total_tokens: float) -> CallRecord | None:
    """Solve for the input and output counts that give `total_tokens` and `cost_usd` at list price.

    A hit in promptfoo's response cache keeps only those two values. Returns None if `model_name`
    has no list price, or if there is no solution in non-negative integers.
    """
    model = find_builtin_model(model_name)
    rate_card = model.get_rate_card() if model else None
    if not rate_card:
        return None
    input_rate = rate_card.get_base_rate("input")
    output_rate = rate_card.get_base_rate("output")
    if not output_rate > input_rate:
        return None
    # Rates are in USD per million tokens.
    solution = (cost_usd * 1e6 - total_tokens * input_rate) / (output_rate - input_rate)
    if not 0 <= solution <= total_tokens:
        return None
    output_tokens = round(solution)
    if abs(solution - output_tokens) >= _INTEGER_TOLERANCE:
        return None
    return {"input_tokens": total_tokens - output_tokens, "output_tokens": output_tokens}


def _find_variant_names(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> _VariantNames:
    """Name the variants in a first pass over `split`, since any row may add a configuration."""
    # Bad rows are reported by the last pass.
    lenient_context = ReadContext(replace(read_context.options, skip_bad_rows=True))
    if preview.container is ContainerFormat.JSON_LINES and not _may_have_variants(split, preview):
        return {}
    namer = _ProviderVariantNamer()
    for decoded in read_json_objects(split, preview, lenient_context, JsonObject):
        build_raw_batch(decoded, namer.collect_variants, lenient_context)
    return namer.assign_names()


def _may_have_variants(split: FileSplit, preview: FilePreview) -> bool:
    """Return whether a model in the lines of `split` has two configurations. No text is decoded."""
    strict_context = ReadContext(ReadOptions())
    try:
        configurations = {
            (bytes(row.provider), row.prompt_idx)
            for decoded in read_json_objects(split, preview, strict_context, _ResultConfiguration)
            for row in decoded.rows
        }
        variants = {
            _parse_variant({"provider": msgspec.json.decode(provider), "promptIdx": prompt_index})
            for provider, prompt_index in configurations
        }
    except InputError, LookupError, TypeError:
        return True
    return len(variants) > len({variant.model for variant in variants})


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    variant_names = _find_variant_names(split, preview, read_context)
    for (model, _), variant_name in variant_names.items():
        read_context.diagnostics.count_warning(
            "promptfoo_variant_renamed",
            f"promptfoo ran {model} with more than one configuration. "
            f"An additional one is reported as model {variant_name!r}.",
            model=model,
            variant=variant_name,
        )
    for decoded in read_json_objects(split, preview, read_context, JsonObject):
        yield build_raw_batch(decoded, partial(_parse_row, variant_names), read_context)


FORMAT = LogFormat("promptfoo", _matches_format, _read_batches)
