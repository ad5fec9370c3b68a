import pytest

from routecli.workload.chat.convert import convert_request, extract_request_fields
from routecli.workload.chat.params import extract_request_params

SCHEMA = {"type": "object", "properties": {"type": {"type": "string", "enum": ["A"]}}}
GEMINI_SCHEMA = {
    "type": "OBJECT",
    "properties": {"type": {"type": "STRING", "enum": ["A"]}},
    "propertyOrdering": ["type"],
}
TOOL_CHOICE = {"type": "function", "function": {"name": "ls"}}


def build_schema_format(**fields):
    return {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA, **fields}}


@pytest.mark.parametrize(
    ("request_body", "expected"),
    [
        pytest.param(
            {"max_completion_tokens": "9", "temperature": "0", "stream": True, "api_key": "k"},
            {"max_tokens": 9, "temperature": 0},
            id="chat",
        ),
        pytest.param(
            {
                "max_output_tokens": 9,
                "reasoning": {"effort": "low"},
                "tool_choice": {"type": "function", "name": "ls"},
                "text": {"format": {"type": "json_schema", "name": "x", "schema": SCHEMA}},
            },
            {
                "max_tokens": 9,
                "reasoning_effort": "low",
                "tool_choice": TOOL_CHOICE,
                "response_format": build_schema_format(name="x"),
            },
            id="responses",
        ),
        pytest.param(
            {
                "stop_sequences": ["END"],
                "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
                "thinking": {"type": "enabled", "budget_tokens": 2000},
                "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
            },
            {
                "stop": ["END"],
                "tool_choice": "required",
                "parallel_tool_calls": False,
                "thinking": {"type": "enabled", "budget_tokens": 2000},
                "response_format": build_schema_format(strict=True),
            },
            id="anthropic",
        ),
        pytest.param(
            {
                "generationConfig": {
                    "topP": 0.5,
                    "responseMimeType": "application/json",
                    "responseSchema": GEMINI_SCHEMA,
                    "thinkingConfig": {"thinkingLevel": "HIGH"},
                },
                "toolConfig": {
                    "functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["ls"]}
                },
            },
            {
                "top_p": 0.5,
                "response_format": build_schema_format(),
                "reasoning_effort": "high",
                "tool_choice": TOOL_CHOICE,
            },
            id="gemini",
        ),
        pytest.param(
            {"inferenceConfig": {"maxTokens": 9}, "toolConfig": {"toolChoice": {"any": {}}}},
            {"max_tokens": 9, "tool_choice": "required"},
            id="bedrock",
        ),
    ],
)
def test_params_are_converted_to_openai_names(request_body, expected):
    assert extract_request_params(request_body) == expected
    assert extract_request_params(expected) == expected


@pytest.mark.parametrize(
    "tool",
    [
        {"functionDeclarations": [{"name": "ls", "parametersJsonSchema": SCHEMA}]},
        {"function_declarations": [{"name": "ls", "parameters": GEMINI_SCHEMA}]},
        {"toolSpec": {"name": "ls", "inputSchema": {"json": SCHEMA}}},
    ],
)
def test_tool_schema_is_converted(tool):
    request = {"contents": "List.", "config": {"tools": [tool], "system_instruction": "Be brief."}}
    record = extract_request_fields(request, include_messages=True)
    assert record["tools"] == [
        {"type": "function", "function": {"name": "ls", "parameters": SCHEMA}}
    ]
    assert record["messages"][0] == {"role": "system", "content": "Be brief."}


def test_strict_flag_of_a_responses_tool_is_kept():
    tool = {"type": "function", "name": "ls", "strict": True, "parameters": SCHEMA}
    record = extract_request_fields({"input": "List.", "tools": [tool]}, include_messages=True)
    assert record["tools"][0]["function"]["strict"] is True


def test_gemini_calls_of_one_function_get_distinct_ids():
    turn = [
        {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}}] * 2},
        {"role": "user", "parts": [{"functionResponse": {"name": "ls", "response": {}}}] * 2},
    ]
    record = extract_request_fields({"contents": turn * 2}, include_messages=True)
    messages = convert_request(record["messages"], [], for_sending=True).messages
    call_ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    result_ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert call_ids == result_ids == ["ls", "ls_2", "ls_3", "ls_4"]
