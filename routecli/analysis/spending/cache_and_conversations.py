"""The saving from the prompt cache, and the most expensive conversations."""

from dataclasses import replace
from typing import Any

import numpy as np

from routecli.analysis.task_totals import MAX_UNKNOWN_SHARE, TaskTotals
from routecli.base.arrays import Ints, has_any, make_constant_column
from routecli.base.timestamps import format_timestamp
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.catalog.units import CACHE_UNITS
from routecli.forecast.outcome_index import OutcomeIndex
from routecli.ingest.assemble.projects import BRANCH_FIELD, PROJECT_FIELD
from routecli.replay.ledger import Ledger, get_billable_usage
from routecli.results.spending import CacheSummary, ConversationCost
from routecli.workload.tables import Workload
lazy from routecli.workload.chat.record_text import extract_record_prompt

MAX_LISTED_CONVERSATIONS = 10
_MAX_PROMPT_LENGTH = 100


def summarize_cache_usage(ledger: Ledger, outcome_index: OutcomeIndex) -> CacheSummary | None:
    """Compare the cost of `ledger` with that of the same calls without a prompt cache.

    Return None if no call reads or writes the cache.
    """
    calls = ledger.calls
    if not has_any(calls.cache_read_tokens > 0) and not has_any(calls.cache_write_tokens > 0):
        return None
    saved_usd = 0.0
    unpriced_read_tokens = 0.0
    for model, rows in zip(ledger.models, ledger.group_rows_by_model().values(), strict=True):
        usage = get_billable_usage(calls, rows, outcome_index)
        zeros = make_constant_column(0.0, len(usage.tier))
        uncached_usage = replace(usage, **{unit.field: zeros for unit in CACHE_UNITS})
        uncached_usd = compute_model_cost_usd(model, uncached_usage)
        savings_usd = uncached_usd - compute_model_cost_usd(model, usage)
        saved_usd += float(np.nansum(savings_usd))
        unpriced_read_tokens += float(np.nansum(usage.cache_read_tokens[np.isnan(savings_usd)]))
    read_tokens = float(np.nansum(calls.cache_read_tokens))
    input_tokens = float(np.nansum(calls.input_tokens))
    is_saving_known = unpriced_read_tokens <= MAX_UNKNOWN_SHARE * read_tokens
    return CacheSummary(
        hit_rate=read_tokens / max(input_tokens, read_tokens, 1),
        saved_usd=saved_usd if is_saving_known else None,
    )


def find_costliest_conversations(
    totals: TaskTotals, workload: Workload, include_prompts: bool
) -> list[ConversationCost]:
    """List the most expensive conversations in `totals`, in descending order of cost.

    If `include_prompts` is true, read each one's first prompt from the logs of `workload`.
    """
    tasks = totals.tasks
    conversations = tasks.get_label_column("conversation")
    if not conversations.names:
        return []
    costs_usd = np.bincount(conversations.codes + 1, np.nan_to_num(totals.cost_usd.values))[1:]
    # Keep every tie at the cutoff and break ties by name, so that row order does not matter.
    cutoff_usd = np.sort(costs_usd)[-MAX_LISTED_CONVERSATIONS:].min(initial=np.inf)
    top_codes = np.flatnonzero((costs_usd >= cutoff_usd) & (costs_usd > 0)).tolist()
    top_codes.sort(key=lambda code: (-costs_usd[code], conversations.names[code]))

    summary_by_first_row = {}
    for code in top_codes[:MAX_LISTED_CONVERSATIONS]:
        rows = np.flatnonzero(conversations.codes == code)
        projects = _rank_labels_by_cost(totals, PROJECT_FIELD, rows)
        branches = _rank_labels_by_cost(totals, BRANCH_FIELD, rows)
        start_s = tasks.time_s[rows[0]]
        summary_by_first_row[int(rows[0])] = ConversationCost(
            name=conversations.names[code],
            tasks=len(rows),
            cost_usd=float(costs_usd[code]),
            started=None if np.isnan(start_s) else format_timestamp(start_s),
            models=_rank_labels_by_cost(totals, "model", rows),
            project=next(iter(projects), None),
            branch=next(filter(None, branches), None),
        )
    if include_prompts and summary_by_first_row:
        for row, record in workload.read_records(np.array(sorted(summary_by_first_row))):
            summary_by_first_row[row].prompt = _format_prompt_preview(record)
    return list(summary_by_first_row.values())


def _rank_labels_by_cost(totals: TaskTotals, field: str, rows: Ints) -> list[str]:
    """List the values of `field` among the tasks at `rows`, in descending order of cost."""
    labels = totals.tasks.get_label_column(field)
    codes, indices = np.unique(labels.codes[rows], return_inverse=True)
    costs_usd = np.bincount(indices, np.nan_to_num(totals.cost_usd.values[rows]))
    costs_by_name = {
        labels.names[code]: cost_usd
        for code, cost_usd in zip(codes.tolist(), costs_usd.tolist(), strict=True)
        if code >= 0
    }
    return sorted(costs_by_name, key=lambda name: (-costs_by_name[name], name))


def _format_prompt_preview(record: dict[str, Any]) -> str | None:
    """Return the prompt of `record` as one truncated line, or None if it has no text."""
    prompt = " ".join(extract_record_prompt(record).split())
    if len(prompt) > _MAX_PROMPT_LENGTH:
        return prompt[:_MAX_PROMPT_LENGTH] + "…"
    return prompt or None
