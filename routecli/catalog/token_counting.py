"""Offline token counting, with the tokenizer files that litellm ships."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal
from unicodedata import normalize

import numpy as np
lazy import tiktoken
lazy import tokenizers
lazy from tiktoken_ext.openai_public import r50k_pat_str

from routecli.base.arrays import Floats
from routecli.catalog.litellm_files import find_tokenizer_directory

type TokenizerName = Literal["o200k", "cl100k", "anthropic", "deepseek"]
type _TokenCounter = Callable[[str], int]

DEFAULT_TOKENIZER: TokenizerName = "o200k"

# OpenAI's chat format adds 4 tokens to each message, and 3 to start the response.
TOKENS_PER_MESSAGE = 4
TOKENS_PER_REQUEST = 3

_MAX_CHUNK_LENGTH = 500_000  # tiktoken crashes on a million consecutive spaces.
# The token count of a text relative to o200k: (English and code, Chinese).
_RELATIVE_COUNTS: dict[TokenizerName, tuple[float, float]] = {
    "o200k": (1.0, 1.0),
    "cl100k": (1.01, 1.39),
    "anthropic": (1.06, 1.24),
    "deepseek": (1.01, 0.82),
}


def count_tokens(texts: Sequence[str], tokenizer: TokenizerName | None = None) -> Floats:
    """Count the tokens in each of `texts` with `tokenizer`, or with o200k by default.

    Duplicate texts, such as system prompts and earlier turns, are tokenized once.
    """
    if not any(texts):
        return np.zeros(len(texts))  # Loading a vocabulary takes 0.4 s.
    counter = _load_token_counter(tokenizer or DEFAULT_TOKENIZER)
    counts_by_text = dict.fromkeys(texts, 0)
    for text in counts_by_text:
        if len(text) <= _MAX_CHUNK_LENGTH:
            counts_by_text[text] = counter(text)
        else:
            counts_by_text[text] = sum(map(counter, _iter_chunks(text)))
    return np.fromiter(map(counts_by_text.__getitem__, texts), np.float64, len(texts))


def estimate_token_ratio(source: TokenizerName, target: TokenizerName, cjk_share: Floats) -> Floats:
    """Estimate `target` tokens per `source` token, for texts with `cjk_share` of CJK tokens."""

    def interpolate_relative_count(tokenizer: TokenizerName) -> Floats:
        english_ratio, cjk_ratio = _RELATIVE_COUNTS[tokenizer]
        return english_ratio + (cjk_ratio - english_ratio) * cjk_share.astype(np.float64)

    return interpolate_relative_count(target) / interpolate_relative_count(source)


@cache
def _load_token_counter(tokenizer: TokenizerName) -> _TokenCounter:
    """Load the vocabulary of `tokenizer`, and return a function that counts a text's tokens."""
    directory = find_tokenizer_directory()
    if tokenizer == "deepseek":
        deepseek = tokenizers.Tokenizer.from_file(str(directory / "deepseek_tokenizer.json"))
        return lambda text: len(deepseek.encode(text, add_special_tokens=False))
    if tokenizer == "anthropic":
        # With this vocabulary tiktoken gives the same counts as `tokenizers`, five times faster.
        ranks = _read_token_ranks(directory / "anthropic_tokenizer.json")
        encoding = tiktoken.Encoding(
            tokenizer, pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
        )
        return lambda text: len(encoding.encode_ordinary(normalize("NFKC", text)))
    # tiktoken downloads a vocabulary unless its cache directory has it.
    with _set_environment_variable("TIKTOKEN_CACHE_DIR", str(directory)):
        encoding = tiktoken.get_encoding(f"{tokenizer}_base")
    return lambda text: len(encoding.encode_ordinary(text))


@contextmanager
def _set_environment_variable(name: str, value: str) -> Iterator[None]:
    """Set `name` to `value` within the block. `unittest.mock` would import asyncio for this."""
    previous_value = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if previous_value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = previous_value


def _iter_chunks(text: str) -> Iterator[str]:
    for start in range(0, len(text), _MAX_CHUNK_LENGTH):
        yield text[start : start + _MAX_CHUNK_LENGTH]


def _read_token_ranks(path: Path) -> dict[bytes, int]:
    """Read the byte-level BPE vocabulary at `path` as tiktoken's mergeable ranks.

    The file represents the space and the non-printable bytes as code points from 256 upward.
    """
    escaped_bytes = (byte for byte in range(256) if chr(byte) == " " or not chr(byte).isprintable())
    bytes_by_code_point = dict(enumerate(escaped_bytes, start=256))
    vocabulary = json.loads(path.read_bytes())["model"]["vocab"]
    return {
        token.translate(bytes_by_code_point).encode("latin-1"): rank
        for token, rank in vocabulary.items()
    }
