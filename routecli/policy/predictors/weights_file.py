"""Reads and writes a predictor as an .npz file of plain arrays, so loading one runs no code."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, cast
lazy import zipfile

import numpy as np
import pyarrow as pa
from pydantic import PlainValidator, ValidationInfo, WithJsonSchema

from routecli.base.arrays import Array
from routecli.base.atomic_write import write_atomically
from routecli.base.formatting import truncate_repr
from routecli.policy.predictors.linear_predictor import (
    LinearPredictor,
    NumericWeights,
    PredictorRole,
    TfidfWeights,
)
from routecli.workload.features import ResponseBatch
lazy from routecli.policy.predictors.input_features import (
    build_empty_task_inputs,
    build_prompt_inputs,
    build_response_inputs,
)

WEIGHTS_FORMAT_VERSION = 1
MAX_UNCOMPRESSED_BYTES = 200_000_000
# The block attributes whose key in the file differs from their name.
_STORED_NAMES = {"idf": "rarity"}


def write_predictor(predictor: LinearPredictor, path: Path) -> None:
    """Write `predictor` to `path` atomically."""
    arrays: dict[str, Any] = {
        "format": WEIGHTS_FORMAT_VERSION,
        "role": predictor.role,
        "models": predictor.models,
        "output_tokens": predictor.output_tokens,
        "bias": predictor.bias,
    }
    for block_name, block in predictor.blocks.items():
        for field in fields(block):
            arrays[_get_array_key(block_name, field.name)] = getattr(block, field.name)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_predictor(path: Path) -> LinearPredictor:
    """Read and validate the predictor at `path`.

    Raises:
        ValueError: The file is unreadable or invalid. The policy parser adds the `file:line` at
            which it was referenced.
    """
    with _translate_read_errors(path), zipfile.ZipFile(path) as archive:
        uncompressed_bytes = sum(member.file_size for member in archive.infolist())
    if uncompressed_bytes > MAX_UNCOMPRESSED_BYTES:
        raise ValueError(
            f"{path} is {uncompressed_bytes:,} bytes uncompressed, and the limit for weights is "
            f"{MAX_UNCOMPRESSED_BYTES:,}."
        )
    with _translate_read_errors(path), np.load(path, allow_pickle=False) as archive:
        version = int(archive["format"])
        if version == WEIGHTS_FORMAT_VERSION:
            predictor = _build_predictor(dict(archive))
            _validate_predictor(predictor)
            return predictor
    raise ValueError(
        f"{path} has weights format {version}, but this version of routecli reads format "
        f"{WEIGHTS_FORMAT_VERSION}. Retrain with `routecli optimize`."
    )


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading `path` to a `ValueError` with a message for the user."""
    hint = "`routecli optimize` writes it next to the policy. Keep the two files together."
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}. {hint}") from None
    except zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError, MemoryError:
        raise ValueError(f"{path} is corrupt, or is not a weights file. {hint}") from None


def _get_array_key(block_name: str, attribute: str) -> str:
    return f"{block_name}.{_STORED_NAMES.get(attribute, attribute)}"


def _build_predictor(arrays: dict[str, Array]) -> LinearPredictor:
    blocks: dict[str, TfidfWeights | NumericWeights] = {}
    block_names = dict.fromkeys(key.partition(".")[0] for key in arrays if "." in key)
    for block_name in block_names:
        block_type = TfidfWeights if block_name.endswith("_terms") else NumericWeights
        keys = [_get_array_key(block_name, field.name) for field in fields(block_type)]
        blocks[block_name] = block_type(*(arrays[key] for key in keys))
    return LinearPredictor(
        role=cast(PredictorRole, str(arrays["role"])),
        models=tuple(map(str, arrays["models"])),
        output_tokens=arrays["output_tokens"],
        bias=arrays["bias"],
        blocks=blocks,
    )


def _validate_predictor(predictor: LinearPredictor) -> None:
    """Run `predictor` on one request, so that invalid arrays fail on load and not in a replay."""
    texts = pa.array(["sample text"], pa.large_string())
    if predictor.role == "router":
        inputs = build_prompt_inputs(texts) | build_empty_task_inputs()
        model_count = len(predictor.models)
        output_count = 2 * model_count
    else:
        inputs = build_response_inputs(ResponseBatch(texts, texts, texts))
        model_count = 0
        output_count = 1
    if predictor.compute_logits(inputs).shape != (1, output_count):
        raise ValueError(f"the predictor must have {output_count} outputs")
    if predictor.output_tokens.shape != (model_count,):
        raise ValueError(f"output_tokens must have {model_count} elements")
    for coefficients in (predictor.bias, *(block.weights for block in predictor.blocks.values())):
        if coefficients.shape[-1] != output_count or not np.isfinite(coefficients).all():
            raise ValueError(f"coefficients must be finite, with {output_count} columns")


def _parse_weights(raw_value: object, info: ValidationInfo) -> LinearPredictor:
    """Read the weights file named by `raw_value`, relative to the policy file's directory."""
    if isinstance(raw_value, LinearPredictor):
        return raw_value
    if not isinstance(raw_value, str):
        raise ValueError(
            f"`weights` is {truncate_repr(raw_value)}, but must be the name of an .npz file."
        )
    policy_directory = (info.context or {}).get("directory", Path())
    return read_predictor(policy_directory / raw_value)


PredictorWeights = Annotated[
    LinearPredictor, PlainValidator(_parse_weights), WithJsonSchema({"type": "string"})
]
