"""The extra tokens per conversation that would cancel a saving from repriced turns."""

from collections.abc import Iterator

import numpy as np

from routecli.analysis.task_totals import TaskTotals
from routecli.base.arrays import build_mask, has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_percent, format_token_count
from routecli.replay.ledger import Ledger
from routecli.workload.run_table import RunTable


def iter_token_break_even(
    ledger: Ledger, totals: TaskTotals, control: TaskTotals | None
) -> Iterator[Diagnostic]:
    """Yield the break-even of `ledger`, if it saves on `control` by repricing multi-turn traffic.

    Extra tokens are priced at the mean rate of the repriced calls, so they are assumed to have
    the same mix of input, cached input and output.
    """
    calls = ledger.calls
    has_runs = isinstance(ledger.outcomes, RunTable)
    if not has_runs and not ledger.tasks.get_label_column("conversation").names:
        return
    if not control or not has_any(calls.has_carried_over_tokens):
        return
    if totals.cost_usd.total is None or control.cost_usd.total is None:
        return
    saving_usd = control.cost_usd.total - totals.cost_usd.total
    rows = np.flatnonzero(calls.has_carried_over_tokens & (calls.cost_usd > 0))
    if saving_usd <= 0 or not len(rows):
        return
    all_conversations = ledger.tasks.conversation_index
    is_repriced = build_mask(all_conversations[calls.task[rows]], int(all_conversations.max()) + 1)
    conversation_count = int(is_repriced.sum())
    if not has_runs and is_repriced[all_conversations].sum() == conversation_count:
        return  # Each conversation is a single call.

    token_count = float(np.nansum(calls.input_tokens[rows] + calls.output_tokens[rows]))
    extra_share = saving_usd / float(calls.cost_usd[rows].sum())
    extra_tokens = extra_share * token_count / conversation_count
    yield Diagnostic(
        "token_break_even",
        f"Policy {ledger.name!r} only reprices the logged turns, and another model may need more "
        f"of them. Its saving is cancelled by {format_token_count(round(extra_tokens))} more "
        f"tokens per conversation ({format_percent(extra_share, 0)} more than logged).",
        {
            "policy": ledger.name,
            "extra_tokens_per_conversation": extra_tokens,
            "extra_token_share": extra_share,
            "conversation_count": conversation_count,
        },
    )
