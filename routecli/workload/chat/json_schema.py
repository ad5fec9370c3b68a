"""Conversion of Gemini's schema dialect, a subset of OpenAPI 3.0, to JSON Schema."""

from typing import Any

lazy from pydantic.alias_generators import to_camel

_COUNT_KEYWORDS = (
    *("minItems", "maxItems", "minLength", "maxLength"),
    *("minProperties", "maxProperties"),
)


def convert_schema(schema: Any) -> Any:
    """Convert `schema` to JSON Schema if it has Gemini's upper-case types, or else return it."""
    return _convert_gemini_schema(schema) if _is_gemini_schema(schema) else schema


def _is_gemini_schema(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if isinstance(type_name := schema.get("type"), str):
        return type_name.isupper()
    alternatives = schema.get("anyOf") or schema.get("any_of")
    return isinstance(alternatives, list) and any(map(_is_gemini_schema, alternatives))


def _convert_gemini_schema(schema: Any) -> Any:
    """Convert `schema` recursively. Property names and literal values are left unchanged."""
    if isinstance(schema, list):
        return list(map(_convert_gemini_schema, schema))
    if not isinstance(schema, dict):
        return schema
    # The Python SDK serializes keywords in snake_case, and unset ones as null.
    converted = {to_camel(key): value for key, value in schema.items() if value is not None}
    converted.pop("propertyOrdering", None)
    for keyword, value in converted.items():
        if keyword == "type" and isinstance(value, str):
            converted[keyword] = value.lower()
        elif keyword in ("items", "anyOf", "additionalProperties"):
            converted[keyword] = _convert_gemini_schema(value)
        elif keyword in ("properties", "$defs") and isinstance(value, dict):
            converted[keyword] = {name: _convert_gemini_schema(value[name]) for name in value}
        elif keyword in _COUNT_KEYWORDS and isinstance(value, str) and value.isdecimal():
            converted[keyword] = int(value)  # Protobuf's JSON encodes an int64 as a string.
    if converted.pop("nullable", False):
        return {"anyOf": [converted, {"type": "null"}]}
    return converted
