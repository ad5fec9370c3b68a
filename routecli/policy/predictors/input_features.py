"""Feature extraction for predictors, shared by training and inference.

Stored weights depend on every detail of this module and of `hashed_ngrams`. After changing the
output of either, increment `weights_file.WEIGHTS_FORMAT_VERSION`.
"""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Floats, Ints, take
from routecli.base.arrow import match_regex, to_float_array
from routecli.base.hashing import hash_texts
from routecli.policy.predictors.hashed_ngrams import NgramCounts, count_ngrams, truncate_middle
from routecli.policy.response_features import contains_hedge
from routecli.workload.features import ResponseBatch
from routecli.workload.schema import ORIGIN_FIELDS
from routecli.workload.tables import TaskTable

# Feature blocks by name, with one row per task. The names are keys in the weights file.
type PredictorInputs = dict[str, NgramCounts | Floats]

# Excludes metadata, which holds a log's unmapped columns and so could leak a call's outcome.
TASK_GROUP_FIELDS = tuple(field for field in ORIGIN_FIELDS if field != "conversation")
_COUNTED_PATTERNS = (
    r"\d+",  # Numbers.
    r"\d[./]\d",  # Decimals and fractions.
    r"\n",  # Lines.
    r"[.?!](?:\s|$)|[。？！]",  # Sentences.
    r"[,;，；、]",  # Clauses.
    r"[-+*/=^<>%$\\]",  # Operators.
    r"[(\[{（]",  # Brackets.
    r"[A-Z][a-z]",  # Capitalized words.
    r"[a-zA-Z]{10,}",  # Long words.
)
_NUMBER_PATTERN = re.compile(r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?")
_NUMBER_FEATURE_COUNT = 8
_SIZE_FEATURE_COUNT = 4


def build_prompt_inputs(prompts: pa.Array) -> PredictorInputs:
    """Build a router's features that depend on the text of `prompts`."""
    return {
        "prompt_terms": count_ngrams(prompts),
        "prompt_shape": _compute_text_statistics(prompts),
    }


def build_task_inputs(tasks: TaskTable, rows: Ints) -> PredictorInputs:
    """Build a router's label and size features for the `tasks` at `rows`."""
    task_indices = []
    label_hashes = []
    for field in TASK_GROUP_FIELDS:
        labels = tasks.get_label_column(field).take(rows)
        hash_by_code = hash_texts([f"{field}={name.casefold()}".encode() for name in labels.names])
        labelled_indices = np.flatnonzero(labels.codes >= 0)
        task_indices.append(labelled_indices)
        label_hashes.append(hash_by_code[labels.codes[labelled_indices]])
    label_counts = NgramCounts.from_hashes(
        len(rows), np.concatenate(task_indices), np.concatenate(label_hashes)
    )
    input_tokens = take(tasks.input_tokens, rows)
    tool_counts = take(tasks.tools, rows)
    sizes = np.column_stack([input_tokens, tool_counts, tool_counts > 0, tool_counts > 1])
    return {"label_terms": label_counts, "sizes": np.log1p(np.nan_to_num(sizes))}


def build_empty_task_inputs() -> PredictorInputs:
    """Build the features of `build_task_inputs` for one task with no labels, tokens or tools."""
    label_counts = NgramCounts.from_hashes(1, np.empty(0, np.int32), np.empty(0, np.uint64))
    return {"label_terms": label_counts, "sizes": np.zeros((1, _SIZE_FEATURE_COUNT))}


def build_response_inputs(response_batch: ResponseBatch) -> PredictorInputs:
    """Build a verifier's features from the prompts and responses in `response_batch`."""
    prompts = truncate_middle(response_batch.prompt)
    responses = truncate_middle(response_batch.response)
    prompt_ngrams = count_ngrams(prompts)
    response_ngrams = count_ngrams(responses)

    shared_counts = prompt_ngrams.count_shared_ngrams(response_ngrams)
    distinct_counts = response_ngrams.sum_per_text()
    total_counts = response_ngrams.sum_per_text(response_ngrams.counts.astype(np.float64))
    prompt_overlap = shared_counts / np.maximum(prompt_ngrams.sum_per_text(), 1)
    response_overlap = shared_counts / np.maximum(distinct_counts, 1)
    type_token_ratio = distinct_counts / np.maximum(total_counts, 1)
    ends_without_punctuation = match_regex(responses, r"\pL\s*$")
    number_rows = list(
        map(_compute_number_features, prompts.to_pylist(), responses.to_pylist(), strict=True)
    )
    number_features = np.array(number_rows, np.float64).reshape(-1, _NUMBER_FEATURE_COUNT)
    response_columns = [
        _compute_text_statistics(response_batch.response),
        prompt_overlap,
        response_overlap,
        type_token_ratio,
        contains_hedge(responses),
        ends_without_punctuation,
        np.log1p(number_features),
    ]
    return {
        "prompt_terms": prompt_ngrams,
        "reply_terms": response_ngrams,
        "finish_terms": count_ngrams(response_batch.finish_reason),
        "prompt_shape": _compute_text_statistics(response_batch.prompt),
        "reply_shape": np.column_stack(response_columns),
    }


def _compute_text_statistics(texts: pa.Array) -> Floats:
    """Return log1p of each text's length and of its match count for each of `_COUNTED_PATTERNS`."""
    truncated = truncate_middle(texts)
    counts = [pc.utf8_length(texts)]
    counts += [pc.count_substring_regex(truncated, pattern) for pattern in _COUNTED_PATTERNS]
    matrix = np.column_stack([to_float_array(column) for column in counts])
    return np.asarray(np.log1p(np.nan_to_num(matrix)))


def _compute_number_features(prompt: str, response: str) -> tuple[int, ...]:
    """Compare the numbers in `response` with those in `prompt`, to detect arithmetic errors."""
    prompt_numbers = set(_extract_numbers(prompt))
    response_numbers = _extract_numbers(response)
    mention_counts = Counter(response_numbers)
    unused_numbers = prompt_numbers - mention_counts.keys()
    new_numbers = mention_counts.keys() - prompt_numbers
    last_number = response_numbers[-1] if response_numbers else 0.0
    return (
        len(unused_numbers),
        bool(unused_numbers),
        len(new_numbers),
        sum(not number.is_integer() for number in new_numbers),
        sum(mention_counts[number] == 1 for number in new_numbers),
        not last_number.is_integer(),
        last_number in prompt_numbers,
        mention_counts[last_number] == 1,
    )


def _extract_numbers(text: str) -> list[float]:
    return [float(literal.replace(",", "")) for literal in _NUMBER_PATTERN.findall(text)]
