"""Writes the command reference and the JSON Schemas from the program itself: `make docs`."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import typer
from pydantic.json_schema import models_json_schema

from routecli.catalog.sources.user_models import ModelsFile
from routecli.cli import build_app
from routecli.cli.settings import Settings
from routecli.policy.route import FAILOVER_KEYS, ROUTE_TYPES
from routecli.policy.spec import PolicySpec
from routecli.replay.fault_injection import FaultsFile
from routecli.results.report import Report

DOCS = Path(__file__).parent
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_NAME = {"type": "string"}
_SCALAR = {"type": ["string", "number", "boolean"]}
_VALUES = [_SCALAR, {"type": "array", "items": _SCALAR}]
# What may be written in place of each mapping. The loader takes these in `Spec.expand`.
_SHORTHANDS = {
    **{name: [_NAME] for name in ("ModelRoute", "CascadeStep", "ClassifierLabel")},
    **dict.fromkeys(("ValueCondition", "NumericCondition", "TimestampCondition"), _VALUES),
}


def generated_files() -> dict[Path, str]:
    schemas = {
        "report": msgspec.json.schema(Report),
        "policy": _policy_schema(),
        "models": ModelsFile.model_json_schema(),
        "faults": FaultsFile.model_json_schema(),
        "settings": Settings.model_json_schema(),
    }
    files = {
        DOCS / "schemas" / f"{name}.json": json.dumps(_DIALECT | it, indent=1, sort_keys=True)
        for name, it in schemas.items()
    }
    files[DOCS / "cli.md"] = "\n".join(_reference())
    return {path: text + "\n" for path, text in files.items()}


def _policy_schema() -> dict[str, Any]:
    specs = [PolicySpec, *ROUTE_TYPES.values()]
    parts = models_json_schema([(spec, "validation") for spec in specs])[1]["$defs"]
    keys = {name: part["properties"] for name, part in parts.items()}
    keys["ChooseConfig"] |= {key: keys["ModelRoute"][key] for key in FAILOVER_KEYS}
    keys["ClassifierConfig"] |= keys["ModelRoute"] | keys["ClassifierConfig"]
    parts["RuleMatch"]["patternProperties"] = {r"^metadata\.": {"$ref": "#/$defs/ValueCondition"}}
    own = {key: {"$ref": f"#/$defs/PolicySpec/properties/{key}"} for key in keys["PolicySpec"]}
    del own["route"]
    kinds = [kind.__name__ for kind in ROUTE_TYPES.values()]
    whole_policies = [parts[kind] | {"properties": keys[kind] | own} for kind in kinds]
    for name, shorthands in _SHORTHANDS.items():
        parts[name] = {"anyOf": [*shorthands, parts[name]]}
    parts["Route"] = {"$dynamicAnchor": "route", "anyOf": [{"$ref": f"#/$defs/{k}"} for k in kinds]}
    return {"anyOf": [_NAME, {"$ref": "#/$defs/PolicySpec"}, *whole_policies], "$defs": parts}


def _reference() -> Iterator[str]:
    commands = typer.main.get_command(build_app()).commands
    users: dict[str, list[str]] = {}
    for name, command in commands.items():
        for parameter in command.params:
            users.setdefault(_row(parameter), []).append(name)
    shared = {row: names for row, names in users.items() if len(names) > 1 and row[3] == "-"}
    yield "# Commands\n\n<!-- Written by `make docs` from the program. -->\n"
    yield "Results go to stdout, and progress and warnings to stderr. The exit status is 0 when"
    yield "done, 1 when a gate fails or `check` finds an error, 2 for bad usage or input, and 3"
    yield "when a live run stops early. Commands also take [shared options](#shared-options)."
    for name, command in commands.items():
        about, *examples = inspect.cleandoc(command.help).split("Example:")
        yield f"\n## {name}\n\n{about.strip()}\n\n```sh"
        yield from (*(" ".join(example.split()) for example in examples), "```")
        if rows := [row for row in map(_row, command.params) if row not in shared]:
            yield from ("\n| | |\n|---|---|", *rows)
    yield "\n## Shared options\n\n| | | Commands |\n|---|---|---|"
    yield from (f"{row} {', '.join(names)} |" for row, names in shared.items())


def _row(parameter: Any) -> str:
    value = (
        "" if getattr(parameter, "is_flag", False) else parameter.metavar or parameter.name.upper()
    )
    names = ", ".join(name for name in parameter.opts if name.startswith("-"))
    return f"| `{' '.join(filter(None, [names, value]))}` | {parameter.help or ''} |"


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
