"""Reads policies from files, directories and bare model names."""

import os
from collections.abc import Callable
from pathlib import Path

from routecli.base.errors import InputError
from routecli.base.yaml_document import YamlDocument, read_yaml_document
from routecli.catalog.call_options import split_effort_suffix
from routecli.policy.offered_options import REASONING_EFFORTS
from routecli.policy.spec import Policy, PolicySpec

POLICY_SUFFIXES = (".yaml", ".yml", ".json")
_WORKLOAD_SUFFIXES = (".jsonl", ".csv", ".gz", ".parquet")
_WORKLOAD_ARGUMENT_HINT = (
    "Pass a workload after the policy or, in `compare` and `explain`, with -w."
)


def parse_policy_document(document: YamlDocument, default_name: str) -> Policy:
    """Validate `document` as a policy, which is called `default_name` unless it sets `name`."""
    spec = document.parse_as(PolicySpec)
    return Policy(spec.name or default_name, spec, document)


type DocumentParser = Callable[[YamlDocument, str], Policy]


def read_policy(
    source: str | os.PathLike[str], parse_document: DocumentParser = parse_policy_document
) -> Policy:
    """Read the policy file at `source`, or treat `source` as the name of a single model."""
    path = Path(source)
    suffix = path.suffix.lower()
    if os.path.isdir(path):
        raise InputError(
            f"{path} is a directory, but a single policy was expected. `routecli compare` accepts "
            f"a directory of policies. {_WORKLOAD_ARGUMENT_HINT}"
        )
    if suffix in _WORKLOAD_SUFFIXES:
        raise InputError(
            f"{path} looks like a workload, but a policy or a model name was expected. "
            f"{_WORKLOAD_ARGUMENT_HINT}"
        )
    if suffix not in POLICY_SUFFIXES and not os.path.exists(path):
        return _build_single_model_policy(os.fspath(source))
    return parse_document(read_yaml_document(path), path.stem)


def read_policies(
    source: str | os.PathLike[str], parse_document: DocumentParser = parse_policy_document
) -> list[Policy]:
    """Read every policy file directly inside the directory `source`, or else a single policy."""
    if not os.path.isdir(source):
        return [read_policy(source, parse_document)]
    paths = [path for path in Path(source).iterdir() if path.suffix.lower() in POLICY_SUFFIXES]
    if not paths:
        raise InputError(
            f"{source}: no .yaml, .yml or .json policy in this directory. {_WORKLOAD_ARGUMENT_HINT}"
        )
    return [read_policy(path, parse_document) for path in sorted(paths)]


def _build_single_model_policy(model_name: str) -> Policy:
    """Build the policy for `model_name`, rejecting a name that is blank or is clearly a path."""
    if not model_name.strip():
        raise InputError("the policy argument is empty. Give a policy file or a model name.")
    if model_name.startswith((".", "/")) or model_name.endswith("/"):
        raise InputError(f"{model_name}: no such file or directory.")
    if split_effort_suffix(model_name)[1] not in (None, *REASONING_EFFORTS):
        raise InputError(f"{model_name}: the effort must be one of {', '.join(REASONING_EFFORTS)}.")
    return Policy.from_model(model_name)
