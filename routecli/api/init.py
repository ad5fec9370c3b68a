"""The `init` command: creation of an example project."""

import os
from dataclasses import dataclass
from pathlib import Path

from routecli import examples
from routecli.api.options import PathName
from routecli.base.atomic_write import write_atomically
from routecli.base.errors import InputError

_EXAMPLES_DIRECTORY = Path(examples.__file__).parent
_POLICY_FILE_NAMES = (
    "cascade.yaml",
    "classifier.yaml",
    "cron-and-context.yaml",
    "failover.yaml",
    "keywords.yaml",
    "faults/anthropic-outage.yaml",
)


@dataclass(frozen=True)
class InitResult:
    """The files that `init` has `written`, and the existing files that it `kept` unchanged."""

    written: list[Path]
    kept: list[Path]


def init(folder: PathName = ".") -> InitResult:
    """Write example policies, a synthetic workload, routecli.yaml and a GitHub Actions workflow.

    `folder` is created if necessary. Existing files are never overwritten.
    """
    project_directory = Path(folder)
    if os.path.lexists(project_directory) and not project_directory.is_dir():
        raise InputError(f"{project_directory} is not a directory. Use a directory or a new path.")
    templates = _get_template_paths(project_directory)
    dataset_path = project_directory / "datasets" / examples.AGENT_DATASET_NAME
    result = InitResult(written=[], kept=[])
    for path in (*templates, dataset_path):
        if os.path.lexists(path):
            result.kept.append(path)
            continue
        if path == dataset_path:
            examples.write_dataset(path.name, path.parent)
        else:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(templates[path].read_bytes())
        result.written.append(path)
    return result


def _get_template_paths(project_directory: Path) -> dict[Path, Path]:
    """Map each file of `project_directory` to the bundled file that it is copied from."""
    templates = {project_directory / "routecli.yaml": _EXAMPLES_DIRECTORY / "routecli.yaml"}
    policy_directory = _find_policy_directory()
    for name in _POLICY_FILE_NAMES:
        templates[project_directory / "policies" / name] = policy_directory / name
    workflow_path = project_directory / ".github" / "workflows" / "routecli.yml"
    templates[workflow_path] = _EXAMPLES_DIRECTORY / "workflow.yml"
    return templates


def _find_policy_directory() -> Path:
    """Locate the example policies: in the package for a wheel, at the root for a checkout."""
    packaged_directory = _EXAMPLES_DIRECTORY / "policies"
    if packaged_directory.is_dir():
        return packaged_directory
    return _EXAMPLES_DIRECTORY.parent.parent / "policies"
