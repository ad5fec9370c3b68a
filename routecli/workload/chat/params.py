"""Conversion of any provider's request parameters to those of OpenAI's Chat Completions API."""

from typing import Any

from routecli.base.identifiers import to_snake_case
from routecli.base.json_codec import decode_if_json
from routecli.workload.chat.json_schema import convert_schema

type RequestParams = dict[str, Any]

# Gemini and Bedrock nest their parameters in these objects. LiteLLM logs some in `extra_body`.
_CONTAINER_KEYS = (
    *("generation_config", "config", "inference_config"),
    *("additional_model_request_fields", "extra_body"),
)
_NAMES_BY_ALIAS = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "candidate_count": "n",
}
_FLOAT_NAMES = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_INTEGER_NAMES = ("max_tokens", "top_k", "seed", "n")
# An allowlist: a logged request can also contain a URL, an API key or headers.
_VERBATIM_NAMES = (
    *("stop", "logit_bias", "parallel_tool_calls"),
    *("prediction", "web_search_options", "modalities", "audio"),
)
_TOOL_CHOICES_BY_MODE = {"auto": "auto", "none": "none", "any": "required", "required": "required"}
_REASONING_KEYS = frozenset(
    {"reasoning_effort", "reasoningEffort", "reasoning", "output_config", "config", "extra_body"}
    | {"generation_config", "generationConfig", "thinking_config", "thinkingConfig"}
    | {"additionalModelRequestFields"}
)


def extract_request_params(request: Any) -> RequestParams:
    """Extract the parameters that affect the response from `request`, under OpenAI's names.

    `request` is a request body or a mapping of parameters, in the format of OpenAI (Chat or
    Responses), Anthropic, Gemini or Bedrock. Applying this function to its result changes nothing.
    """
    if not (fields := _flatten_request(request)):
        return {}
    params = {name: _parse_number(fields.get(name), float) for name in _FLOAT_NAMES}
    params |= {name: _parse_number(fields.get(name), int) for name in _INTEGER_NAMES}
    params |= {name: fields.get(name) for name in _VERBATIM_NAMES}
    if _to_object(fields.get("tool_choice")).get("disable_parallel_tool_use"):
        params["parallel_tool_calls"] = False
    params["tool_choice"] = _convert_tool_choice(fields)
    params["response_format"] = _convert_response_format(fields)
    params["reasoning_effort"] = _get_reasoning_effort(fields)
    params["thinking"] = _convert_thinking(fields)
    params["verbosity"] = fields.get("verbosity") or _to_object(fields.get("text")).get("verbosity")
    return {name: value for name, value in params.items() if value not in (None, "", [], {})}


def extract_reasoning_effort(request: dict[str, Any]) -> str | None:
    """Return only the reasoning effort of `request`. This is fast if it has none."""
    if _REASONING_KEYS.isdisjoint(request):
        return None
    return _get_reasoning_effort(_flatten_request(request))


def _flatten_request(request: Any) -> dict[str, Any]:
    """Merge the top-level and the nested parameters of `request`, and resolve their aliases."""
    top_level_fields = _to_object(request)
    fields: dict[str, Any] = {}
    for key in filter(top_level_fields.__contains__, _CONTAINER_KEYS):
        fields |= _to_object(top_level_fields[key])
    fields |= top_level_fields
    return {_NAMES_BY_ALIAS.get(name, name): value for name, value in fields.items()}


def _to_object(value: Any) -> dict[str, Any]:
    """Return the non-null fields of `value` with snake_case keys, or {} if it is no JSON object."""
    value = decode_if_json(value)
    if not isinstance(value, dict):
        return {}
    return {to_snake_case(str(key)): field for key, field in value.items() if field is not None}


def _parse_number(value: Any, number_type: type[int | float]) -> Any:
    """Parse `value` if it is a number that was logged as text, or as a float instead of an int."""
    if isinstance(value, int):
        return value
    try:
        return number_type(float(value))
    except TypeError, ValueError, OverflowError:
        return None


def _get_reasoning_effort(fields: dict[str, Any]) -> str | None:
    efforts = (
        fields.get("reasoning_effort"),
        _to_object(fields.get("reasoning_effort")).get("effort"),
        _to_object(fields.get("reasoning")).get("effort"),
        _to_object(fields.get("output_config")).get("effort"),
        _to_object(fields.get("thinking_config")).get("thinking_level"),
    )
    return next((effort.lower() for effort in efforts if effort and isinstance(effort, str)), None)


def _convert_thinking(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Return the thinking budget in Anthropic's format, which litellm accepts for any provider."""
    if thinking := _to_object(fields.get("thinking")):
        return thinking
    thinking_config = _to_object(fields.get("thinking_config"))
    budget_tokens = _parse_number(thinking_config.get("thinking_budget"), int)
    if budget_tokens is None or budget_tokens < 0:  # -1 selects Gemini's default.
        return None
    if budget_tokens == 0:
        return {"type": "disabled"}
    return {"type": "enabled", "budget_tokens": budget_tokens}


def _convert_tool_choice(fields: dict[str, Any]) -> Any:
    """Return `tool_choice` as a mode, such as "required", or as a reference to one function."""
    tool_config = _to_object(fields.get("tool_config"))
    logged_choice = decode_if_json(
        fields.get("tool_choice")
        or fields.get("function_call")
        or tool_config.get("function_calling_config")
        or tool_config.get("tool_choice")
    )
    if isinstance(logged_choice, str):
        return _TOOL_CHOICES_BY_MODE.get(logged_choice.lower(), logged_choice)
    choice = _to_object(logged_choice)
    # Bedrock's mode is the object's only key.
    mode = str(choice.get("type") or choice.get("mode") or next(iter(choice), "")).lower()
    name = _to_object(choice.get("function") or choice.get("tool") or choice).get("name")
    allowed_names = choice.get("allowed_function_names")
    if name:
        return _build_function_reference(name)
    if mode == "any" and isinstance(allowed_names, list) and allowed_names:
        references = list(map(_build_function_reference, allowed_names))
        if len(references) == 1:
            return references[0]
        return {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": references}}
    return _TOOL_CHOICES_BY_MODE.get(mode, logged_choice)


def _build_function_reference(name: Any) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name}}


def _convert_response_format(fields: dict[str, Any]) -> Any:
    """Return the structured-output setting in `fields` as OpenAI's `response_format`."""
    output_config = _to_object(fields.get("output_config"))
    response_format = _to_object(
        fields.get("response_format")
        or _to_object(fields.get("text")).get("format")
        or output_config.get("format")
        or fields.get("output_format")
    )
    if "schema" in response_format and response_format.get("type") == "json_schema":
        del response_format["type"]
        # Anthropic's format has no `name`, and is always enforced.
        defaults = {} if "name" in response_format else {"strict": True}
        return _build_schema_format(defaults | response_format)
    if response_format:
        return response_format
    bedrock_structure = _to_object(_to_object(output_config.get("text_format")).get("structure"))
    if definition := _to_object(bedrock_structure.get("json_schema")):
        return _build_schema_format(
            definition | {"schema": decode_if_json(definition.get("schema"))}
        )
    if schema := fields.get("response_json_schema") or fields.get("response_schema"):
        return _build_schema_format({"schema": convert_schema(schema)})
    is_json = fields.get("response_mime_type") == "application/json"
    return {"type": "json_object"} if is_json else None


def _build_schema_format(definition: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "response", **definition}}
