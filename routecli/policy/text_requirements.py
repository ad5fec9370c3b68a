"""The check that a workload has the prompt text that a policy's rules and routes read."""

from collections.abc import Iterator

import numpy as np

from routecli.base.arrays import sum_column
from routecli.base.diagnostics import Diagnostic
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.policy.spec import Policy
from routecli.workload.tables import TaskTable


def require_prompt_text(policy: Policy, tasks: TaskTable) -> None:
    """Raise `InputError` if `policy` reads prompts and no chat task of `tasks` has one."""
    text_readers = _list_text_readers(policy)
    if not text_readers:
        return
    textless_count, chat_count = _count_textless_tasks(tasks)
    if chat_count and textless_count == chat_count:
        raise InputError(
            f"in policy {policy.name!r}, {text_readers[0]} reads the prompt, but no task has "
            "prompt text. Replay a log with `prompt` or `messages` (--drop-text removes them), or "
            "route by `input_tokens` or a label."
        )


def iter_missing_text_warnings(policy: Policy, tasks: TaskTable) -> Iterator[Diagnostic]:
    """Warn if `policy` reads prompts and some chat tasks of `tasks` have none."""
    text_readers = _list_text_readers(policy)
    if not text_readers:
        return
    textless_count, chat_count = _count_textless_tasks(tasks)
    if textless_count:
        share = textless_count / chat_count
        yield Diagnostic(
            "tasks_without_text",
            f"{policy.name} reads the prompt in {format_list(text_readers)}, but there is no "
            f"prompt text for {textless_count:,} of {format_count(chat_count, 'chat task')} "
            f"({share:.1%}). No text condition matches them, so production may route them "
            "differently.",
            {"policy": policy.name, "task_count": textless_count, "share": share},
        )


def _list_text_readers(policy: Policy) -> list[str]:
    routes = policy.spec.route.iter_routes()
    return [name for route in routes for name in route.list_text_readers()]


def _count_textless_tasks(tasks: TaskTable) -> tuple[int, int]:
    """Return the number of chat `tasks` without a prompt, and the number of all chat tasks."""
    textless_count = np.count_nonzero(np.isnan(tasks.prompt_chars) & tasks.is_chat)
    return int(textless_count), int(sum_column(tasks.is_chat))
