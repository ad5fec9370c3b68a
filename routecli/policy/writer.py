"""Writes a policy as commented YAML or as JSON, with its weights in adjacent .npz files."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from routecli.base.atomic_write import write_atomically
from routecli.base.formatting import format_comment
from routecli.policy.predictors.linear_predictor import LinearPredictor
from routecli.policy.predictors.weights_file import write_predictor

_COMMENTS_BY_KEY = {
    "learned": "Each task goes to the model that maximizes predicted score * success_worth_usd - "
    "predicted cost. Raise success_worth_usd for quality, or lower it to reduce cost.",
    "cascade": "An answer is accepted if its confidence is at least min_confidence. Otherwise the "
    "next model is called too. Raise min_confidence for quality, or lower it to reduce cost.",
    "rules": "The first matching rule applies.",
    "split": "A weighted random choice, made once per conversation.",
    "sticky": "Later turns keep the model of their conversation's first turn, and so its cache.",
    "fallback": "Used during outages, and for requests that exceed a model's context window.",
    "trained_on": "Hashes of sampled training tasks, with which `simulate` detects train-test "
    "overlap.",
}
_LINE_WIDTH = 70  # PyYAML wraps at the first break after this column, so lines can be longer.
_MAX_FLOW_MAPPING_CHARS = 70


@dataclass(frozen=True)
class PolicyFile:
    """A policy that is ready to serialize, and the weights files that it references."""

    path: Path
    content: dict[str, Any]
    predictors_by_path: dict[Path, LinearPredictor]

    @classmethod
    def from_policy(cls, path: Path, policy: dict[str, Any]) -> Self:
        """Replace each predictor in `policy` with the name of a weights file next to `path`."""
        predictors_by_path: dict[Path, LinearPredictor] = {}

        def replace_predictors(value: Any) -> Any:
            if isinstance(value, LinearPredictor):
                suffix = f"-{len(predictors_by_path) + 1}" if value.role == "verifier" else ""
                weights_path = path.with_name(f"{path.stem}.{value.role}{suffix}.npz")
                predictors_by_path[weights_path] = value
                return weights_path.name
            if isinstance(value, dict):
                return {key: replace_predictors(child) for key, child in value.items()}
            if isinstance(value, list):
                return [replace_predictors(child) for child in value]
            return value

        return cls(path, replace_predictors(policy), predictors_by_path)

    def write_files(self, header_paragraphs: Sequence[str]) -> None:
        """Write the policy and its weights. YAML starts with `header_paragraphs` as comments."""
        if self.path.suffix.lower() == ".json":
            text = json.dumps(self.content, indent=2, ensure_ascii=False) + "\n"
        else:
            text = self._format_yaml(header_paragraphs)
        # The policy is renamed into place last, so it never references missing weights.
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
            for weights_path, predictor in self.predictors_by_path.items():
                write_predictor(predictor, weights_path)

    def _format_yaml(self, header_paragraphs: Sequence[str]) -> str:
        header = "#\n".join(map(format_comment, header_paragraphs))
        body = "".join(
            format_comment(_COMMENTS_BY_KEY.get(key, "")) + _dump_yaml_entry(key, value)
            for key, value in self.content.items()
        )
        return header + "\n" + body.lstrip("\n")


class _PolicyDumper(yaml.SafeDumper):
    """A YAML dumper that uses flow style for short nested mappings, and indents sequences."""

    def represent_mapping(self, tag: str, mapping: Any, flow_style: Any = None) -> yaml.MappingNode:
        is_short = len(str(mapping)) < _MAX_FLOW_MAPPING_CHARS
        has_routes = "route" in mapping or "from" in mapping
        is_nested = len(self.object_keeper) > 1
        use_flow_style = is_short and is_nested and not has_routes
        return super().represent_mapping(tag, mapping, use_flow_style)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _dump_yaml_entry(key: str, value: Any) -> str:
    return yaml.dump(
        {key: value},
        Dumper=_PolicyDumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=math.inf if key == "trained_on" else _LINE_WIDTH,
    )
