"""Serialization of an exported config as YAML, JSON, JavaScript or TypeScript."""

import json
from typing import Any, override

import yaml

from routecli.base.formatting import format_comment
from routecli.gateways.export_context import GatewayConfig
from routecli.gateways.open_multi_agent import EnvironmentVariableRef

_TYPESCRIPT_IMPORT = 'import type { ModelRoutingPolicy } from "@open-multi-agent/core";\n\n'


class _NoAliasDumper(yaml.SafeDumper):
    """A dumper that writes a repeated object in full, instead of as a YAML alias."""

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True


def serialize_yaml(export: GatewayConfig) -> str:
    """Serialize `export` as YAML, with its notes as leading comments."""
    comments = "".join(format_comment(note) for note in export.notes)
    return comments + dump_yaml(export.config)


def dump_yaml(value: Any) -> str:
    """Serialize `value` as block-style YAML, in its own key order and without aliases."""
    return yaml.dump(value, Dumper=_NoAliasDumper, sort_keys=False, allow_unicode=True)


def serialize_json(export: GatewayConfig) -> str:
    """Serialize `export` as JSON, without its notes."""
    return json.dumps(export.config, indent=2, ensure_ascii=False) + "\n"


def serialize_script(export: GatewayConfig, is_typescript: bool) -> str:
    """Serialize `export` as an ES module, with a type annotation if `is_typescript` is true."""
    comments = "".join(format_comment(note, "//") for note in export.notes)
    imports = _TYPESCRIPT_IMPORT if is_typescript else ""
    declaration = "modelRouting: ModelRoutingPolicy" if is_typescript else "modelRouting"
    return f"{comments}{imports}export const {declaration} = {_format_javascript(export.config)};\n"


def _format_javascript(value: Any, indent: str = "") -> str:
    """Format `value` as a JavaScript expression whose closing bracket is at `indent`."""
    item_indent = indent + "  "
    if isinstance(value, EnvironmentVariableRef):
        return f"process.env[{json.dumps(value)}]"
    if isinstance(value, dict) and value:
        properties = "".join(
            f"{item_indent}{key}: {_format_javascript(item, item_indent)},\n"
            for key, item in value.items()
        )
        return f"{{\n{properties}{indent}}}"
    if isinstance(value, list) and value:
        items = "".join(
            f"{item_indent}{_format_javascript(item, item_indent)},\n" for item in value
        )
        return f"[\n{items}{indent}]"
    return json.dumps(value)
