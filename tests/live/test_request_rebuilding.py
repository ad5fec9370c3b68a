import json
from math import nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routecli.catalog.token_counting import count_tokens
from routecli.live.request_rebuilding import ExclusionReason, rebuild_request
from routecli.workload.chat.request import ChatRequest

TOOL_CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "ls", "arguments": '{"all":true}'},
}
CHAT_MESSAGES = [
    {"role": "user", "content": "List."},
    {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "a b"},
]
ANTHROPIC_MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "List.", "cache_control": {}}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "x"},
            {"type": "tool_use", "id": "c1", "name": "ls", "input": {"all": True}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "a b"}]},
]
RESPONSES_ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "List."}]},
    {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": '{"all":true}'},
    {"type": "function_call_output", "call_id": "c1", "output": "a b"},
]


@pytest.mark.parametrize(
    "messages", [CHAT_MESSAGES, ANTHROPIC_MESSAGES, RESPONSES_ITEMS, json.dumps(CHAT_MESSAGES)]
)
def test_provider_formats_produce_the_same_request(messages):
    assert rebuild_request({"messages": messages}, nan, nan) == ChatRequest(CHAT_MESSAGES)


def test_parallel_responses_api_calls_are_merged_into_one_message():
    second_call, second_output = [item | {"call_id": "c2"} for item in RESPONSES_ITEMS[1:]]
    messages = [*RESPONSES_ITEMS[:2], second_call, RESPONSES_ITEMS[2], second_output]
    rebuilt_messages = rebuild_request({"messages": messages}, nan, nan).messages
    assert [message["role"] for message in rebuilt_messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
    ]
    assert len(rebuilt_messages[1]["tool_calls"]) == 2


def build_user_record(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("record", "tool_count", "expected_reason"),
    [
        ({"prompt": " "}, nan, ExclusionReason.NO_TEXT),
        ({"prompt": "hi", "tools": ["ls"]}, 1, ExclusionReason.MISSING_TOOL_DEFINITIONS),
        ({"prompt": "hi", "tools": [{"name": "ls"}]}, 1, ExclusionReason.MISSING_TOOL_DEFINITIONS),
        (
            {"prompt": "hi", "tools": [{"type": "web_search"}]},
            1,
            ExclusionReason.UNSUPPORTED_CONTENT,
        ),
        (
            build_user_record({"type": "document", "source": {}}),
            nan,
            ExclusionReason.UNSUPPORTED_CONTENT,
        ),
        (
            build_user_record({"type": "image_url", "image_url": "cat.png"}),
            nan,
            ExclusionReason.UNSUPPORTED_CONTENT,
        ),
        ({"messages": [7]}, nan, ExclusionReason.UNSUPPORTED_CONTENT),
        (
            {"messages": ["hi", {"role": "assistant", "content": "yo"}]},
            nan,
            ExclusionReason.ENDS_WITH_ASSISTANT_MESSAGE,
        ),
    ],
)
def test_unsendable_request_is_excluded(record, tool_count, expected_reason):
    assert rebuild_request(record, nan, tool_count) == expected_reason


def test_count_from_another_tokenizer_is_plausible():
    record = {"prompt": "请解释这段代码为什么会失败。" * 200}
    tokens = count_tokens([record["prompt"]], "cl100k")[0]
    assert isinstance(rebuild_request(record, tokens, nan), ChatRequest)
    assert rebuild_request(record, 2 * tokens, nan) == ExclusionReason.TOKEN_COUNT_MISMATCH


@settings(max_examples=30, deadline=None)
@given(st.text(min_size=1, max_size=30))
def test_max_input_tokens_is_an_upper_bound(text):
    request = ChatRequest([{"role": "user", "content": text * 50}])
    assert request.max_input_tokens >= request.estimated_input_tokens
