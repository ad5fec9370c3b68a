"""The request text of a batch: prompts, their lengths, and token counts where a log has none."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from routecli.base.arrays import Floats, Ints
from routecli.base.arrow import make_null_strings, to_float_array
from routecli.base.json_codec import decode_if_json
from routecli.catalog.token_counting import DEFAULT_TOKENIZER, TokenizerName
from routecli.ingest.extract.column_parser import MAX_COUNT, ColumnParser
from routecli.workload.chat.text import extract_billable_text, extract_last_user_text, extract_text
from routecli.workload.prefix_hashes import compute_prefix_hashes
lazy from routecli.workload.chat.request_tokens import count_request_tokens, extract_request_texts

# Averages for the o200k tokenizer. Only their ratio matters.
_TOKENS_PER_CJK_CHAR = 0.7
_TOKENS_PER_OTHER_CHAR = 0.2


class RequestTextReader:
    """Reads the `prompt`, `messages` and `tools` columns of one batch.

    Attributes:
        tool_counts: The number of tools in each row, or None without a `tools` column.
        prompts: Each row's `prompt` or last user message, or None without either column.
    """

    def __init__(self, parser: ColumnParser) -> None:
        self._parser = parser
        has_messages = "messages" in parser.batch.columns
        self._messages = parser.parse_json("messages", list) if has_messages else None
        self._token_counts: dict[TokenizerName, Floats] = {}
        self._tool_definitions: list[Any] | None = None
        self.tool_counts = self._count_tools()
        self.prompts = self._read_prompts()

    def get_prompts(self, rows: Ints) -> pa.Array:
        """Return the prompt of each of `rows`, or null where there is none."""
        return make_null_strings(len(rows)) if self.prompts is None else self.prompts.take(rows)

    def compute_prefix_hashes(self) -> pa.Array | None:
        """Compute each row's `PrefixHashes`, or return None without a `messages` column."""
        if self._messages is None:
            return None
        return compute_prefix_hashes(self._messages, self._tool_definitions)

    def compute_length_columns(self) -> dict[str, Floats]:
        """Compute `prompt_chars` and `wide_share`, the share of a prompt's tokens that are CJK.

        A row keeps the log's own values of these names if it has both, or has no prompt.
        """
        columns: dict[str, Floats] = {}
        for field, max_value in (("prompt_chars", MAX_COUNT), ("wide_share", 1)):
            logged_values = self._parser.parse_numbers(field, max_value)
            if logged_values is not None:
                columns[field] = logged_values.astype(np.float32)
        if self.prompts is None:
            return columns
        char_counts = to_float_array(pc.utf8_length(self.prompts))
        byte_counts = to_float_array(pc.binary_length(self.prompts))
        cjk_share = _estimate_cjk_token_share(char_counts, byte_counts)
        logged_sums = columns.get("prompt_chars", np.nan) + columns.get("wide_share", np.nan)
        is_logged = np.isnan(char_counts) | ~np.isnan(logged_sums)
        return {
            field: np.where(is_logged, columns.get(field, np.nan), values).astype(np.float32)
            for field, values in (("prompt_chars", char_counts), ("wide_share", cjk_share))
        }

    def count_input_tokens(self, rows: Ints, tokenizer: TokenizerName | None) -> Floats:
        """Count the input tokens of `rows`. The count is NaN for an excerpt or without text."""
        tokenizer = tokenizer or DEFAULT_TOKENIZER
        row_count = self._parser.batch.row_count
        token_counts = self._token_counts.setdefault(tokenizer, np.full(row_count, np.nan))
        if self.prompts is None and self._messages is None:
            return token_counts[rows]
        pending_rows = np.unique(rows[np.isnan(token_counts[rows])])
        if (is_excerpt := self._parser.parse_flags("is_excerpt")) is not None:
            pending_rows = pending_rows[is_excerpt[pending_rows] != 1]
        prompts = self.get_prompts(pending_rows).to_pylist()
        texts_by_row = {
            row: texts
            for row, prompt in zip(pending_rows.tolist(), prompts, strict=True)
            if (texts := self._extract_texts(row, prompt))
        }
        if texts_by_row:
            requests = list(texts_by_row.values())
            token_counts[list(texts_by_row)] = count_request_tokens(requests, tokenizer)
        return token_counts[rows]

    def _extract_texts(self, row: int, prompt: str | None) -> list[str]:
        """Return the billable texts of `row`, using `prompt` if the row has no messages."""
        messages = self._messages[row] if self._messages else None
        if not messages and prompt is None:
            return []
        tools = self._tool_definitions[row] if self._tool_definitions else None
        return extract_request_texts(messages or [prompt], tools if isinstance(tools, list) else ())

    def _read_prompts(self) -> pa.Array | None:
        prompts = self._parser.parse_strings("prompt", _extract_prompt_text)
        if self._messages is None:
            return prompts
        user_texts = pa.array(
            [extract_last_user_text(messages) if messages else None for messages in self._messages],
            pa.large_string(),
        )
        return user_texts if prompts is None else pc.coalesce(prompts, user_texts)

    def _count_tools(self) -> Floats | None:
        """Parse the `tools` column, whose values are either counts or tool definitions."""
        batch = self._parser.batch
        if (column := batch.columns.get("tools")) is None:
            return None
        if not _is_numeric(column):
            self._tool_definitions = list(map(decode_if_json, batch.get_values("tools")))
            # The parser validates the counts in place of the definitions, which are then restored.
            batch.columns["tools"] = [
                len(tools) if isinstance(tools, list | dict) else tools
                for tools in self._tool_definitions
            ]
        tool_counts = self._parser.parse_counts("tools")
        batch.columns["tools"] = column
        return tool_counts


def _is_numeric(column: list[Any] | pa.Array) -> bool:
    try:
        to_float_array(pa.array(column, pa.float64()) if isinstance(column, list) else column)
    except pa.ArrowException, TypeError, OverflowError:
        return False
    return True


def _estimate_cjk_token_share(char_counts: Floats, byte_counts: Floats) -> Floats:
    """Estimate the CJK share of each text's tokens. A CJK character is three bytes of UTF-8."""
    cjk_char_counts = np.minimum((byte_counts - char_counts) / 2, char_counts)
    cjk_tokens = cjk_char_counts * _TOKENS_PER_CJK_CHAR
    total_tokens = cjk_tokens + (char_counts - cjk_char_counts) * _TOKENS_PER_OTHER_CHAR
    return np.asarray(cjk_tokens / np.maximum(total_tokens, 1e-9))


def _extract_prompt_text(prompt: Any) -> str:
    """Return the text of a `prompt` value that is not a string, such as a list of messages."""
    if isinstance(prompt, list):
        return extract_last_user_text(prompt) or extract_text(prompt)
    return extract_billable_text(prompt)
