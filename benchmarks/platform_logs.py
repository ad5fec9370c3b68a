"""Synthetic logs of consoles, gateways and tracing platforms, in the style of `benchmarks.logs`."""

from collections.abc import Iterator

from benchmarks.logs import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Call, Row, format_timestamp

_COST_USD = 0.006
_USAGE = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}


def iter_anthropic_usage_rows(call: Call) -> Iterator[Row]:
    yield {
        "usage_date_utc": call.timestamp,
        "model_version": MODEL,
        "api_key": f"key-{call.index % 7}",
        "workspace": "Default",
        "usage_type": "standard",
        "context_window": "≤ 200k",
        "usage_input_tokens_no_cache": INPUT_TOKENS,
        "usage_input_tokens_cache_write_5m": 0,
        "usage_input_tokens_cache_write_1h": 0,
        "usage_input_tokens_cache_read": 0,
        "usage_output_tokens": OUTPUT_TOKENS,
        "web_search_count": 0,
        "inference_geo": "global",
        "speed": "",
    }


def iter_anthropic_cost_rows(call: Call) -> Iterator[Row]:
    yield {
        "usage_date_utc": call.timestamp,
        "model": "Claude Sonnet 4.5",
        "workspace": "Default",
        "api_key": f"key-{call.index % 7}",
        "usage_type": "message",
        "context_window": "≤ 200k",
        "token_type": "output",
        "cost_usd": (1 + call.index % 500) / 100,
        "cost_type": "token",
    }


def iter_anthropic_usage_api_rows(call: Call) -> Iterator[Row]:
    result = {
        "model": MODEL,
        "workspace_id": None,
        "api_key_id": f"apikey_{call.index % 7}",
        "service_tier": "standard",
        "context_window": "0-200k",
        "uncached_input_tokens": INPUT_TOKENS,
        "cache_read_input_tokens": 0,
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
        "output_tokens": OUTPUT_TOKENS,
        "server_tool_use": {"web_search_requests": 0},
    }
    end_timestamp = format_timestamp(call.time_s + 2)
    yield {"starting_at": call.timestamp, "ending_at": end_timestamp, "results": [result]}


def iter_cursor_rows(call: Call) -> Iterator[Row]:
    yield {
        "Date": call.timestamp,
        "Kind": "Included",
        "Model": MODEL,
        "Max Mode": "No",
        "Input (w/ Cache Write)": 0,
        "Input (w/o Cache Write)": INPUT_TOKENS,
        "Cache Read": 0,
        "Output Tokens": OUTPUT_TOKENS,
        "Total Tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "Cost": _COST_USD,
    }


def iter_bedrock_rows(call: Call) -> Iterator[Row]:
    system_message, user_message = call.messages
    request = {
        "system": [{"text": system_message["content"]}],
        "messages": [{"role": "user", "content": [{"text": user_message["content"]}]}],
    }
    response = {
        "output": {"message": {"role": "assistant", "content": [{"text": call.response_text}]}},
        "stopReason": "end_turn",
        "metrics": {"latencyMs": 1500},
        "usage": {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS},
    }
    yield {
        "timestamp": call.timestamp,
        "accountId": "111122223333",
        "identity": {"arn": "arn:aws:iam::111122223333:user/application"},
        "region": "us-east-1",
        "requestId": call.id,
        "operation": "Converse",
        "modelId": MODEL,
        "input": {"inputBodyJson": request, "inputTokenCount": INPUT_TOKENS},
        "output": {"outputBodyJson": response, "outputTokenCount": OUTPUT_TOKENS},
        "schemaType": "ModelInvocationLog",
        "schemaVersion": "1.0",
    }


def _serialize_langchain_message(class_name: str, fields: Row) -> Row:
    class_path = ["langchain", "schema", "messages", class_name]
    return {"lc": 1, "type": "constructor", "id": class_path, "kwargs": fields}


def iter_langsmith_rows(call: Call) -> Iterator[Row]:
    system_message, user_message = call.messages
    messages = [
        _serialize_langchain_message("SystemMessage", {"content": system_message["content"]}),
        _serialize_langchain_message("HumanMessage", {"content": user_message["content"]}),
    ]
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    generation = {
        "text": call.response_text,
        "generation_info": {"finish_reason": "stop"},
        "message": _serialize_langchain_message(
            "AIMessage", {"content": call.response_text, "usage_metadata": usage}
        ),
    }
    trace_id = f"trace-{call.index}"
    run = {
        "trace_id": trace_id,
        "start_time": call.timestamp,
        "end_time": format_timestamp(call.time_s + 1.5),
        "total_cost": _COST_USD,
        **_USAGE,
    }
    yield run | {
        "id": trace_id,
        "name": "agent",
        "run_type": "chain",
        "parent_run_id": None,
        "inputs": {"question": user_message["content"]},
        "outputs": {"answer": call.response_text},
    }
    yield run | {
        "id": call.id,
        "name": "ChatOpenAI",
        "run_type": "llm",
        "parent_run_id": trace_id,
        "inputs": {"messages": [messages]},
        "outputs": {"generations": [[generation]], "llm_output": {"model_name": MODEL}},
        "extra": {"metadata": {"ls_provider": "openai", "ls_model_name": MODEL}},
    }


def iter_helicone_rows(call: Call) -> Iterator[Row]:
    yield {
        "request_id": call.id,
        "request_created_at": call.timestamp,
        "request_path": "https://api.openai.com/v1/chat/completions",
        "request_properties": {"feature": "search"},
        "response_status": 200,
        "provider": "OPENAI",
        "request_model": MODEL,
        "response_model": MODEL,
        **_USAGE,
        "prompt_cache_read_tokens": 0,
        "cost": _COST_USD,
        "delay_ms": 1500,
        "request_body": {"model": MODEL, "messages": call.messages},
        "response_body": call.response_body,
    }


def iter_portkey_rows(call: Call) -> Iterator[Row]:
    yield {
        "id": call.id,
        "trace_id": f"trace-{call.index}",
        "created_at": call.timestamp,
        "is_success": True,
        "ai_org": "openai",
        "ai_model": MODEL,
        "req_units": INPUT_TOKENS,
        "res_units": OUTPUT_TOKENS,
        "cost": _COST_USD * 100,
        "response_time": 1500,
        "response_status_code": 200,
        "request": {"body": {"model": MODEL, "messages": call.messages}},
        "response": {"body": call.response_body},
    }


def iter_cloudflare_rows(call: Call) -> Iterator[Row]:
    yield {
        "id": call.id,
        "created_at": call.timestamp,
        "provider": "openai",
        "model": MODEL,
        "path": "chat/completions",
        "success": True,
        "cached": False,
        "status_code": 200,
        "duration": 1500,
        "tokens_in": INPUT_TOKENS,
        "tokens_out": OUTPUT_TOKENS,
        "cost": _COST_USD,
        "step": 0,
        "metadata": '{"feature": "search"}',
    }
