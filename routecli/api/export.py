"""The `export` command: conversion of a policy to a gateway's configuration."""

import stat
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from routecli.api.options import ModelsLike, PathName, PolicyLike, list_file_names
from routecli.api.output_paths import reject_input_overwrite
from routecli.api.run_context import load_policy_and_catalog
from routecli.base.atomic_write import write_atomically
from routecli.base.errors import InputError
from routecli.base.formatting import truncate_repr
from routecli.catalog.catalog import ModelCatalog
from routecli.gateways.litellm.exporter import build_litellm_config, build_litellm_params
from routecli.gateways.litellm.route import LiteLLMRoute
from routecli.gateways.serialization import serialize_json, serialize_script, serialize_yaml
from routecli.policy.option_validation import validate_route_options
from routecli.policy.spec import Policy
lazy from routecli.gateways.litellm.base_config import read_base_config
lazy from routecli.gateways.litellm.base_export import apply_policy
lazy from routecli.gateways.litellm.redaction import format_redacted_diff
lazy from routecli.gateways.open_multi_agent import build_open_multi_agent_config
lazy from routecli.gateways.yaml_patch import patch_yaml

_SCRIPT_SUFFIXES = (".ts", ".js", ".mjs")


@dataclass(frozen=True)
class ExportResult:
    """A gateway configuration.

    Attributes:
        config: The configuration as data.
        text: The serialized configuration, which is the content of the output file.
        notes: Usage instructions, and the differences between the gateway and a replay.
        diff: The changes to `base` as a unified diff, with secrets redacted. `config` and `text`
            keep any literal key that `base` has.
    """

    config: dict[str, Any]
    text: str
    notes: list[str]
    diff: str = ""


def export(
    policy: PolicyLike,
    to: str,
    output: PathName | None = None,
    *,
    models: ModelsLike = (),
    whole_words: bool = False,
    base: PathName | None = None,
) -> ExportResult:
    """Convert `policy` to a gateway's configuration.

    Args:
        policy: The policy to convert.
        to: The gateway: `litellm` or `open-multi-agent`.
        output: The file to write, if any. Its extension selects the syntax.
        models: Additional model definitions.
        whole_words: Whether to accept that LiteLLM matches keywords only as whole words.
        base: A LiteLLM config to apply the policy to. The file itself is not modified.

    Raises:
        InputError: If the gateway cannot express the policy. It lists each unsupported feature.
    """
    loaded_policy, catalog = load_policy_and_catalog(policy, {"models": models})
    if isinstance(loaded_policy.spec.route, LiteLLMRoute):
        raise InputError(
            f"{policy} is already a LiteLLM config. To change it, export a policy with "
            f"--base {policy}."
        )
    validate_route_options(loaded_policy, catalog)
    suffix = Path(output).suffix.lower() if output else ""
    if base and to != "litellm":
        raise InputError(f"--base {base}: it is a LiteLLM config, so it requires --to litellm.")
    if base:
        result = _export_onto_base(loaded_policy, catalog, Path(base), output, whole_words)
    elif to == "litellm":
        result = _export_to_litellm(loaded_policy, catalog, suffix, whole_words)
    elif to == "open-multi-agent":
        result = _export_to_open_multi_agent(loaded_policy, catalog, suffix)
    else:
        raise InputError(
            f"--to {truncate_repr(to)}: unknown gateway. Use litellm or open-multi-agent."
        )
    if output:
        output_path = Path(output)
        input_paths = [*list_file_names(policy), *list_file_names(models)]
        reject_input_overwrite(output_path, [*input_paths, base] if base else input_paths)
        with write_atomically(output_path) as temporary_path:
            if base and not output_path.exists():  # The output has the same secrets as `base`.
                temporary_path.touch(stat.S_IMODE(Path(base).stat().st_mode) | stat.S_IWUSR)
            temporary_path.write_bytes(result.text.encode())
    return result


def _export_to_litellm(
    policy: Policy, catalog: ModelCatalog, suffix: str, whole_words: bool
) -> ExportResult:
    exported = build_litellm_config(policy, partial(build_litellm_params, catalog), whole_words)
    text = serialize_json(exported) if suffix == ".json" else serialize_yaml(exported)
    return ExportResult(exported.config, text, exported.notes)


def _export_onto_base(
    policy: Policy,
    catalog: ModelCatalog,
    base_path: Path,
    output: PathName | None,
    whole_words: bool,
) -> ExportResult:
    base_text, base_config = read_base_config(base_path)
    exported = apply_policy(policy, base_config, catalog, whole_words)
    try:
        text = patch_yaml(base_text, exported.config)
    except YAMLError, ValueError, KeyError:
        # The error's own message quotes the source, which may contain an API key.
        raise InputError(
            f"--base {base_path}: the file cannot be edited without changing the meaning of other "
            "settings. Expand its anchors and merge keys, and quote keys such as `on`."
        ) from None
    diff = format_redacted_diff(base_text, text, str(base_path), str(output or base_path))
    if Path(output or "").suffix.lower() == ".json":
        text = serialize_json(exported)
    return ExportResult(exported.config, text, exported.notes, diff)


def _export_to_open_multi_agent(policy: Policy, catalog: ModelCatalog, suffix: str) -> ExportResult:
    is_script = suffix in _SCRIPT_SUFFIXES
    is_typescript = suffix == ".ts"
    exported = build_open_multi_agent_config(policy, catalog.resolve_model, is_script)
    text = serialize_script(exported, is_typescript) if is_script else serialize_json(exported)
    return ExportResult(exported.config, text, exported.notes)
