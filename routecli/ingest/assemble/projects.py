"""The repository of each working directory that a coding agent logs as `metadata.project`.

Only the log is read, never the file system, so the result is the same on every machine.
"""

import re
from dataclasses import replace

import numpy as np

from routecli.base.arrays import Ints
from routecli.workload.features import ScanRequirements
from routecli.workload.tables import CategoricalColumn, TaskTable, Workload

PROJECT_FIELD = "metadata.project"
BRANCH_FIELD = "metadata.git_branch"
# These formats log the working directory. The other coding agents log the repository itself.
_WORKING_DIRECTORY_FORMATS = frozenset({"claude-code", "codex"})
_NO_BRANCH_NAMES = ("", "HEAD")  # Claude Code logs `HEAD` outside a repository.
_SEPARATOR_PATTERN = re.compile(r"[/\\]")
# A worktree in the repository, or in a sibling directory that is named after it.
_WORKTREE_PATTERN = re.compile(r"(?:[/\\]\.claude[/\\]|[/\\]\.|(?<=\w)[-.])worktrees[/\\].*")
# A home directory contains unrelated projects, even if it is a repository of dotfiles.
_HOME_PATTERN = re.compile(r"(?i)([a-z]:)?([/\\](root|(home|users)([/\\][^/\\]+)?))?")


def add_branch_requirement(requirements: ScanRequirements) -> ScanRequirements:
    """Add the branch to `requirements` if they have the project, whose repository it identifies."""
    if PROJECT_FIELD not in requirements.metadata_fields:
        return requirements
    return requirements | ScanRequirements(metadata_fields=frozenset({BRANCH_FIELD}))


def assign_repositories(workload: Workload) -> Workload:
    """Replace each working directory in the projects of `workload` with its repository."""
    tasks = workload.tasks
    projects = tasks.get_label_column(PROJECT_FIELD)
    is_agent_log = not _WORKING_DIRECTORY_FORMATS.isdisjoint(workload.formats)
    if not projects.names or not (is_agent_log or tasks.get_label_column(BRANCH_FIELD).names):
        return workload
    names, codes = np.unique(_find_repositories(projects, tasks), return_inverse=True)
    repositories = CategoricalColumn(
        projects.map_values(codes, -1).astype(np.int32), names.tolist()
    )
    labels = {**tasks.labels, PROJECT_FIELD: repositories}
    return replace(workload, tasks=replace(tasks, labels=labels))


def _find_repositories(projects: CategoricalColumn, tasks: TaskTable) -> list[str]:
    """Return the repository of each name in `projects`.

    It is the outermost logged ancestor that has a branch. A directory with no branch can also
    belong to an ancestor that one of its conversations used.
    """
    directories = [_WORKTREE_PATTERN.sub("", name).rstrip("/\\") or name for name in projects.names]
    branches = tasks.get_label_column(BRANCH_FIELD)
    has_branch = branches.map_values(
        [name not in _NO_BRANCH_NAMES for name in branches.names], False
    )
    versioned_codes = np.unique(projects.codes[has_branch & (projects.codes >= 0)])
    versioned = {directories[code] for code in versioned_codes.tolist()}
    conversations = _list_conversations(directories, projects.codes, tasks)

    def find_repository(directory: str) -> str:
        for separator in _SEPARATOR_PATTERN.finditer(directory):
            ancestor = directory[: separator.start()]
            if ancestor not in conversations or _HOME_PATTERN.fullmatch(ancestor):
                continue
            shares_conversation = not conversations[ancestor].isdisjoint(conversations[directory])
            if ancestor in versioned or (shares_conversation and directory not in versioned):
                return find_repository(ancestor)
        return directory

    # Labels are compared without case, so spellings that differ only in case are one project.
    repositories = list(map(find_repository, directories))
    spellings = {name.casefold(): name for name in sorted(repositories)}
    return [spellings[name.casefold()] for name in repositories]


def _list_conversations(
    directories: list[str], codes: Ints, tasks: TaskTable
) -> dict[str, set[int]]:
    """Map each of `directories`, which `codes` index, to the conversations that used it."""
    conversation_codes = tasks.get_label_column("conversation").codes
    is_known = (codes >= 0) & (conversation_codes >= 0)
    pair_keys = conversation_codes[is_known].astype(np.int64) * len(directories) + codes[is_known]
    conversations: dict[str, set[int]] = {directory: set() for directory in directories}
    for pair_key in np.unique(pair_keys).tolist():
        conversation_code, code = divmod(pair_key, len(directories))
        conversations[directories[code]].add(conversation_code)
    return conversations
