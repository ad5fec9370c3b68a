import pytest

from routecli.workload.chat.convert import convert_request, extract_request_fields
from routecli.workload.chat.request import ChatRequest

TEXT = {"type": "text", "text": "a"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "ls", "input": {"all": True}}
SCHEMA = {"type": "object"}
REQUESTS = {
    "text_parts": {
        "messages": [
            {"role": "developer", "content": "b"},
            {"role": "user", "content": [TEXT, TEXT]},
        ]
    },
    "anthropic": {
        "messages": [
            {"role": "assistant", "content": [TEXT, TOOL_USE]},
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [TEXT]}],
            },
        ],
        "tools": [{"name": "ls", "description": "List.", "input_schema": SCHEMA}],
    },
    "responses": {
        "messages": [
            {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": "{}"},
            {"type": "function_call", "call_id": "c2", "name": "ls", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c1", "output": [TEXT]},
        ],
        "tools": [{"type": "function", "name": "ls", "strict": True, "parameters": SCHEMA}],
    },
    "image": {"messages": [{"role": "user", "content": [TEXT, IMAGE]}]},
    "gemini": {
        "messages": [
            {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}}]},
            {
                "role": "user",
                "parts": [{"functionResponse": {"name": "ls", "response": {"content": "a"}}}],
            },
        ]
    },
}


def convert_for_sending(request):
    converted = convert_request(request["messages"], request.get("tools") or [], for_sending=True)
    assert not converted.unsupported_parts
    return ChatRequest(converted.messages, converted.tools)


@pytest.mark.parametrize(
    ("name", "expected_hash"),
    [
        ("text_parts", "98803a61c0640960"),
        ("anthropic", "e8de8cd1b86d3ad2"),
        ("responses", "f77d4e67696332bb"),
        ("image", "1986686292a2f839"),
    ],
)
def test_native_request_keeps_its_released_hash(name, expected_hash):
    assert convert_for_sending(REQUESTS[name]).content_hash == expected_hash


@pytest.mark.parametrize(
    ("name", "expected_hash"),
    [
        ("text_parts", "8363879a2068eadd"),
        ("anthropic", "e8de8cd1b86d3ad2"),
        ("responses", "1c30a3a73cc5d41b"),  # Differs from the release, which dropped `strict`.
        ("gemini", "7365dd140be07eda"),
    ],
)
def test_provider_request_keeps_its_released_hash(name, expected_hash):
    record = extract_request_fields(REQUESTS[name], include_messages=True)
    assert convert_for_sending(record).content_hash == expected_hash


def test_gemini_messages_can_be_sent_from_a_native_record():
    messages = convert_for_sending(REQUESTS["gemini"]).messages
    assert [message["role"] for message in messages] == ["assistant", "tool"]


@pytest.mark.parametrize(("field_call_id", "expected_ids"), [("c1", ["c1"]), ("c0", ["c0", "c1"])])
@pytest.mark.parametrize("for_sending", [False, True])
def test_tool_calls_field_and_parts_are_merged_by_id(for_sending, field_call_id, expected_ids):
    field_call = {"id": field_call_id, "name": "ls", "args": {"all": True}}
    message = {"role": "assistant", "content": [TOOL_USE], "tool_calls": [field_call]}
    (converted,) = convert_request([message], [], for_sending=for_sending).messages
    assert [call["id"] for call in converted["tool_calls"]] == expected_ids


def test_langchain_tool_call_keeps_its_arguments():
    call = {"id": "c1", "name": "ls", "args": {"all": True}}
    request = convert_for_sending({"messages": [{"role": "ai", "tool_calls": [call]}]})
    assert request.messages[0]["tool_calls"][0]["function"]["arguments"] == '{"all":true}'


@pytest.mark.parametrize(
    "message",
    [
        {"role": "function", "content": "a"},
        {"role": "tool", "content": "a"},
        {"role": "assistant", "tool_calls": ["ls"]},
        {"role": "user", "content": [{"type": "image", "source": None}]},
        {"role": "user", "content": 5},
    ],
)
def test_malformed_message_is_unsupported(message):
    assert convert_request([message], [], for_sending=True).unsupported_parts


def test_image_in_tool_result_marks_the_record_as_an_excerpt():
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [TEXT, IMAGE]}
    request = {"messages": [{"role": "user", "content": [result]}]}
    assert extract_request_fields(request, include_messages=True)["is_excerpt"]
