"""The argument types and keyword options that the Python API and the command line share.

`routecli --help` imports this module. A `type` alias is evaluated lazily, so naming pandas or
pydantic types only inside an alias keeps those libraries unloaded.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypedDict, TypeIs
lazy from difflib import get_close_matches

lazy import pandas as pd

lazy from routecli.analysis.gate_thresholds import GateThresholds

type PathName = str | os.PathLike[str]
type PathNames = PathName | Sequence[PathName]
# A path, a model name, or the content of a policy file.
type PolicyLike = PathName | Mapping[str, Any]
type WorkloadLike = PathNames | pd.DataFrame
# Paths of `--models` files, or the content of a `models:` block.
type ModelsLike = PathNames | Mapping[str, Mapping[str, Any]]
# `FIELD=VALUE[,VALUE]` strings, or a mapping such as {"metadata.team": ["search", "ads"]}.
type WhereLike = str | Sequence[str] | Mapping[str, Any]
# Thresholds by gate name, such as {"min_saving": "30%"}.
type GatesLike = Mapping[str, float | str] | GateThresholds


class RunOptions(TypedDict, total=False):
    """The keyword options of the Python API.

    Each corresponds to the flag of the same name, and `column_map` to `--map`. `on_progress` is
    called during a scan with the number of bytes read and the total number of bytes.
    """

    baseline: str | None
    models: ModelsLike
    outcomes: PathNames  # A DataFrame is accepted too, and is converted to a file when loaded.
    column_map: Mapping[str, str]
    input_format: str | None
    since: str | None
    until: str | None
    where: WhereLike | None
    task_by: str | None
    timezone: str | None
    prices_at: str | None
    faults: PathName | None
    by: str | Sequence[str]
    ledger: PathName | None
    gates: GatesLike
    against: PathName | None
    seed: int
    workers: int | None
    scheduler: str | None
    no_cache: bool
    skip_bad_rows: bool
    skip_unpriced: bool
    on_progress: Callable[[int, int], None] | None


RUN_OPTION_NAMES = RunOptions.__optional_keys__


def validate_options(function_name: str, options: Iterable[str], allowed: Collection[str]) -> None:
    """Reject a keyword argument that a function with `**options` does not support.

    Args:
        function_name: The public function's name, for the error message.
        options: The keyword arguments that the function received, or their names.
        allowed: The supported names, such as `RUN_OPTION_NAMES`. Include the function's named
            parameters, so that they can be suggested.

    Raises:
        TypeError: If a name is not in `allowed`. The message matches the interpreter's.
    """
    for name in options:
        if name in allowed:
            continue
        message = f"{function_name}() got an unexpected keyword argument {name!r}"
        if close_matches := get_close_matches(name, sorted(allowed), n=1):
            message += f". Did you mean {close_matches[0]!r}?"
        raise TypeError(message)


def is_dataframe(value: object) -> TypeIs[pd.DataFrame]:
    """Return whether `value` is a DataFrame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, pd.DataFrame)


def to_string_list(names: PathNames) -> list[str]:
    """Convert `names`, one string or path or a sequence of them, to a list of strings."""
    if isinstance(names, str | os.PathLike):
        return [os.fspath(names)]
    return [os.fspath(name) for name in names]


def to_policy_list(policies: PolicyLike | Sequence[PolicyLike]) -> list[PolicyLike]:
    """Convert `policies`, one policy or a sequence of them, to a list."""
    if isinstance(policies, str | os.PathLike | Mapping):
        return [policies]
    return list(policies or ())


def list_file_names(source: PathNames | Mapping[str, Any]) -> list[str]:
    """List the paths in a policy or models argument. An inline mapping has none."""
    return [] if isinstance(source, Mapping) else to_string_list(source)
