"""The input token count of a chat request, shared by ingestion, live calls and the router."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from routecli.base.arrays import Floats
from routecli.base.json_codec import encode_json
from routecli.catalog.token_counting import (
    TOKENS_PER_MESSAGE,
    TOKENS_PER_REQUEST,
    TokenizerName,
    count_tokens,
)
from routecli.workload.chat.text import extract_billable_text


def extract_request_texts(messages: Iterable[Any], tools: Sequence[Any] = ()) -> list[str]:
    """Return the billable text of each of `messages`, followed by `tools` as one JSON text."""
    texts = [extract_billable_text(message) for message in messages]
    if tools:
        texts.append(encode_json(tools))
    return texts


def count_request_tokens(
    requests: Sequence[Sequence[str]], tokenizer: TokenizerName | None = None
) -> Floats:
    """Count the input tokens of each request, including the overhead of OpenAI's chat format.

    Args:
        requests: The texts of each request, as returned by `extract_request_texts`.
        tokenizer: The tokenizer, or None for the default.

    Returns:
        The token counts, of shape (len(requests),).
    """
    text_tokens = count_tokens(list(chain.from_iterable(requests)), tokenizer)
    text_counts = np.fromiter(map(len, requests), np.intp, len(requests))
    request_indices = np.repeat(np.arange(len(requests)), text_counts)
    content_tokens = np.bincount(request_indices, text_tokens, minlength=len(requests))
    return np.asarray(
        content_tokens + text_counts * TOKENS_PER_MESSAGE + TOKENS_PER_REQUEST, np.float64
    )
