"""The token count of one production request, and whether it fits a context window."""

from functools import cached_property, lru_cache

import msgspec
import numpy as np

from routecli.catalog.model import ModelInfo
from routecli.catalog.token_counting import (
    TOKENS_PER_MESSAGE,
    TOKENS_PER_REQUEST,
    TokenizerName,
    estimate_token_ratio,
)
from routecli.policy.context_window import exceeds_context_window
from routecli.runtime.request_fields import RequestFields
from routecli.workload.chat.request_tokens import count_request_tokens, extract_request_texts

# The `anthropic` tokenizer applies NFKC, which expands the 3 bytes of U+FDFA to 33.
_MAX_NFKC_EXPANSION = 11


class RequestTokenCounter:
    """Counts the input tokens of `fields` on first use, as `requested_model` would count them."""

    def __init__(self, fields: RequestFields, requested_model: ModelInfo | None) -> None:
        self._fields = fields
        self._tokenizer = requested_model.tokenizer if requested_model else None
        self._token_scale = requested_model.token_scale if requested_model else 1.0

    @cached_property
    def input_tokens(self) -> float:
        """The stated count, or else that of the text. It is NaN if the request has neither."""
        fields = self._fields
        if fields.stated_input_tokens is not None:
            return fields.stated_input_tokens
        if not fields.messages and fields.prompt is None:
            return np.nan
        texts = extract_request_texts(fields.messages or [fields.prompt], fields.tool_definitions)
        return float(round(count_request_tokens([texts], self._tokenizer)[0] * self._token_scale))

    def exceeds_context_window(self, model: ModelInfo) -> bool:
        """Return whether the request is too large for `model`, tokenizing only if it may be."""
        # The ratio is monotonic in the CJK share, so it is greatest at 0 or at 1.
        max_ratio = max(self._get_token_ratio(model, 0), self._get_token_ratio(model, 1))
        if not exceeds_context_window(model, self._max_input_tokens * max_ratio):
            return False
        ratio = self._get_token_ratio(model, self._fields.estimate_cjk_share() or 0)
        return bool(exceeds_context_window(model, self.input_tokens * ratio))

    def _get_token_ratio(self, model: ModelInfo, cjk_share: float) -> float:
        """Return the token count of `model` divided by `input_tokens`, as a replay estimates it."""
        if model.assume.input_token_ratio:
            return model.assume.input_token_ratio
        if not (self._tokenizer and model.tokenizer):
            return 1
        ratio = _estimate_ratio(self._tokenizer, model.tokenizer, cjk_share)
        return ratio * (model.token_scale / self._token_scale)

    @cached_property
    def _max_input_tokens(self) -> float:
        """An upper bound on `input_tokens`, since a token encodes at least one byte."""
        fields = self._fields
        if fields.stated_input_tokens is not None:
            return fields.stated_input_tokens
        messages = fields.messages or [fields.prompt]
        try:
            encoded = msgspec.json.encode([messages, fields.tool_definitions])
        except TypeError, UnicodeEncodeError:
            return self.input_tokens
        byte_count = len(encoded)
        if self._tokenizer == "anthropic" and not encoded.isascii():
            byte_count *= _MAX_NFKC_EXPANSION
        overhead_tokens = (len(messages) + 1) * TOKENS_PER_MESSAGE + TOKENS_PER_REQUEST
        return (byte_count + overhead_tokens) * self._token_scale


@lru_cache(maxsize=256)
def _estimate_ratio(source: TokenizerName, target: TokenizerName, cjk_share: float) -> float:
    return float(estimate_token_ratio(source, target, np.array([cjk_share]))[0])
