"""A chat request in OpenAI's format, with its content hash and its token estimates."""

from dataclasses import dataclass, field
from functools import cached_property

from routecli.base.hashing import hash_json
from routecli.base.json_codec import encode_json
from routecli.catalog.token_counting import TOKENS_PER_MESSAGE
from routecli.workload.chat.convert import Message
from routecli.workload.chat.params import RequestParams
from routecli.workload.chat.request_tokens import count_request_tokens, extract_request_texts
from routecli.workload.chat.text import extract_billable_text, extract_last_user_text

# Upper bounds on the tokens that providers add: a chat template, and a preamble for tools.
CHAT_TEMPLATE_TOKENS = 150
_TOOL_PREAMBLE_TOKENS = 800
_MAX_TOKENS_PER_MESSAGE = 3 * TOKENS_PER_MESSAGE
# gpt-4o-mini bills up to 48,169 tokens per image, the highest count of any model.
_MAX_IMAGE_TOKENS = 50_000
# An upper bound on the ratio between two tokenizers' counts for the same text.
_MAX_TOKENIZER_RATIO = 1.7
TYPICAL_CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class ChatRequest:
    """The messages, the tool definitions and the logged parameters of one API call."""

    messages: list[Message]
    tools: list[Message] = field(default_factory=list)
    params: RequestParams = field(default_factory=dict)

    @classmethod
    def from_instructions(cls, instructions: str, text: str) -> ChatRequest:
        """Build a request with the system message `instructions` and the user message `text`."""
        return cls([{"role": "system", "content": instructions}, {"role": "user", "content": text}])

    def build_routing_request(self, instructions: str, answer: str | None = None) -> ChatRequest:
        """Build a classifier's request for this prompt, or a verifier's if `answer` is given."""
        text = self.prompt if answer is None else f"Request:\n{self.prompt}\n\nAnswer:\n{answer}"
        return ChatRequest.from_instructions(instructions, text)

    @property
    def prompt(self) -> str:
        """The text of the last user message."""
        return extract_last_user_text(self.messages) or ""

    @cached_property
    def content_hash(self) -> str:
        """The hash of the messages and tools. It is part of every stored `request_hash`."""
        return hash_json([self.messages, self.tools])

    @cached_property
    def estimated_input_tokens(self) -> float:
        """The input token count under the default tokenizer."""
        return float(count_request_tokens([extract_request_texts(self.messages, self.tools)])[0])

    @cached_property
    def max_input_tokens(self) -> float:
        """An upper bound on any provider's count, since a token encodes at least one byte."""
        return len(self._billable_text.encode()) + self._max_overhead_tokens

    def is_plausible_token_count(self, input_tokens: float) -> bool:
        """Return whether this request's text can account for `input_tokens`, which may be NaN."""
        text_tokens = (
            input_tokens - self._max_overhead_tokens - compute_max_schema_tokens(self.params)
        )
        text = self._billable_text
        # Three bounds avoid loading a tokenizer for most requests. This one is negated so that NaN
        # passes.
        if not text_tokens > len(text) / TYPICAL_CHARS_PER_TOKEN:
            return True
        if text_tokens <= len(text.split()) * _MAX_TOKENIZER_RATIO:  # A word is at least one token.
            return True
        if text_tokens > self.max_input_tokens * _MAX_TOKENIZER_RATIO:
            return False
        return text_tokens <= self.estimated_input_tokens * _MAX_TOKENIZER_RATIO

    @property
    def _billable_text(self) -> str:
        tools_json = encode_json(self.tools) if self.tools else ""
        return extract_billable_text(self.messages) + tools_json

    @property
    def _max_overhead_tokens(self) -> int:
        """An upper bound on the input tokens that do not come from `_billable_text`."""
        image_count = sum(
            part["type"] == "image_url"
            for message in self.messages
            if isinstance(message["content"], list)
            for part in message["content"]
        )
        return (
            CHAT_TEMPLATE_TOKENS
            + _MAX_TOKENS_PER_MESSAGE * len(self.messages)
            + (_TOOL_PREAMBLE_TOKENS if self.tools else 0)
            + _MAX_IMAGE_TOKENS * image_count
        )


def compute_max_schema_tokens(params: RequestParams) -> int:
    """Return an upper bound on the input tokens of the `response_format` in `params`."""
    response_format = params.get("response_format")
    if not response_format:
        return 0
    return len(encode_json(response_format).encode()) + _TOOL_PREAMBLE_TOKENS
