"""The validated fields of one production request."""

import time
from collections.abc import Mapping
from typing import Any, Self

import pyarrow as pa

from routecli.base.arrays import nan_to_none
from routecli.base.formatting import format_suggestion
from routecli.base.json_codec import decode_if_json
from routecli.ingest.extract.column_parser import MAX_COUNT, ColumnParser
from routecli.ingest.extract.metadata_columns import extract_metadata_columns
from routecli.ingest.extract.request_text import RequestTextReader
from routecli.ingest.extract.timestamp_parsing import MAX_TIMESTAMP_S
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext, ReadOptions
from routecli.workload.chat.text import extract_last_user_text
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import LABEL_FIELDS

# The workload fields that are known before a call.
_TASK_FIELDS = frozenset(
    {
        *LABEL_FIELDS,
        *("id", "timestamp", "prompt", "messages", "tools", "input_tokens", "model", "metadata"),
        *("leaf", "depends_on"),
    }
)


class RequestFields:
    """Reads a request's fields as the log reader reads a row.

    A value that is already in its parsed form is used as it is. Any other goes through the log
    reader's `ColumnParser`, which converts it or raises `InputError`.

    Attributes:
        messages: The chat messages, or an empty list.
        prompt: The `prompt`, or else the text of the last user message.
        tool_definitions: The `tools`, or an empty list if they are given as a count.
        tool_count: The number of tools.
        stated_input_tokens: The `input_tokens` field.
        time_s: The `timestamp` in Unix seconds. The default is the current time.
        is_leaf: The `leaf` field. The default is true.
        has_dependencies: Whether `depends_on` lists any id.
    """

    @classmethod
    def from_arguments(cls, prompt: str | None, fields: Mapping[str, Any]) -> Self:
        """Validate the arguments `prompt` and `fields` of `Router.route`."""
        for name in fields:
            if name not in _TASK_FIELDS:
                suggestion = format_suggestion(name, _TASK_FIELDS)
                raise TypeError(f"route() got an unexpected keyword argument {name!r}.{suggestion}")
        record = {"prompt": prompt, **fields}
        return cls({name: value for name, value in record.items() if value is not None})

    def __init__(self, record: dict[str, Any]) -> None:
        self._record = record
        self.messages = self._parse_messages()
        self.prompt = self._parse_prompt()
        tools = decode_if_json(record.get("tools"))
        self.tool_definitions = tools if isinstance(tools, list) else []
        if isinstance(tools, list | dict):
            self.tool_count: float = len(tools)
        else:
            self.tool_count = self._parse_number("tools", MAX_COUNT, is_count=True) or 0
        self.stated_input_tokens = self._parse_number("input_tokens", MAX_COUNT, is_count=True)
        self.time_s = self._parse_timestamp_s()
        leaf = record.get("leaf", True)
        self.is_leaf = leaf if type(leaf) is bool else self._parse_number("leaf", 1) in (1, None)
        self.has_dependencies = bool(record.get("depends_on"))

    def parse_label(self, field: str) -> str | None:
        """Return the normalized value of the label `field`, or None if it is empty."""
        value = self._record.get(field)
        if value is None or _is_normalized_label(value):
            return value
        return _get_first_string(self._create_parser(field).parse_categorical(field))

    def parse_id(self) -> pa.Array | None:
        """Return the `id` as an array of one string, or None if it is empty."""
        if "id" not in self._record:
            return None
        ids = self._create_parser("id").parse_trimmed_strings("id")
        return None if ids is None or ids.null_count else ids

    def parse_metadata(self, requirements: ScanRequirements) -> dict[str, str | None]:
        """Return the labels of the metadata fields in `requirements` that the request has."""
        if not requirements.metadata_fields:
            return {}
        columns = extract_metadata_columns(self._create_parser(*self._record), requirements)
        return {field: _get_first_string(column) for field, column in columns.items()}

    def estimate_cjk_share(self) -> float | None:
        """Estimate the fraction of the prompt's tokens that are CJK."""
        if self.prompt is None:
            return None
        if self.prompt.isascii():
            return 0
        reader = RequestTextReader(_create_record_parser({"prompt": self.prompt}))
        return float(reader.compute_length_columns()["wide_share"][0])

    def _parse_messages(self) -> list[Any]:
        messages = self._record.get("messages", [])
        if type(messages) is not list:
            [messages] = self._create_parser("messages").parse_json("messages", list)
        # Tokens are counted on first use, by which time `call` may have appended to the original.
        return list(messages or ())

    def _parse_prompt(self) -> str | None:
        prompt = self._record.get("prompt")
        if prompt is None:
            return extract_last_user_text(self.messages)
        if isinstance(prompt, str):
            return prompt
        return _get_first_string(RequestTextReader(self._create_parser("prompt")).prompts)

    def _parse_number(self, field: str, max_value: float, is_count: bool = False) -> float | None:
        value = self._record.get(field)
        if value is None or _is_number_in_range(value, max_value):
            return value
        numbers = self._create_parser(field).parse_numbers(field, max_value, is_count=is_count)
        return None if numbers is None else nan_to_none(numbers[0])

    def _parse_timestamp_s(self) -> float:
        value = self._record.get("timestamp")
        if value is None:
            return time.time()
        if _is_number_in_range(value, MAX_TIMESTAMP_S):
            return float(value)
        times_s = self._create_parser("timestamp").parse_timestamps_s("timestamp")
        assert times_s is not None
        return float(times_s[0])

    def _create_parser(self, *fields: str) -> ColumnParser:
        return _create_record_parser({field: self._record[field] for field in fields})


def _create_record_parser(record: Mapping[str, Any]) -> ColumnParser:
    batch = RawBatch.from_records([record], lambda _: "the request")
    return ColumnParser(batch, ReadContext(ReadOptions()))


def _is_normalized_label(value: object) -> bool:
    if type(value) is not str or not value:
        return False
    return value.isascii() and value == value.strip()


def _is_number_in_range(value: Any, max_value: float) -> bool:
    return type(value) in (int, float) and 0 <= value <= max_value


def _get_first_string(column: pa.Array | None) -> str | None:
    return None if column is None else column[0].as_py()
