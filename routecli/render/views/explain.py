"""The terminal output of `routecli explain`."""

from collections.abc import Iterator

from routecli.base import call_status
from routecli.base.formatting import UNKNOWN_TEXT, format_duration, format_usd
from routecli.base.identifiers import normalize_label
from routecli.render.document import Block, Footnote, Headline, TextTable, drop_empty_columns
from routecli.results.explanation import CallStep, DecisionStep, Explanation, TaskResult

_MAX_PROMPT_CHARS = 300
_OK_STATUS = call_status.format_status(call_status.OK)
_PENDING_STATUS = call_status.format_status(call_status.PENDING)
_ACTIONS_BY_PURPOSE = {
    "answer": "answers",
    "classify": "classifies the task",
    "verify": "verifies the response",
}


def build_explain_blocks(explanation: Explanation) -> Iterator[Block]:
    """Yield the outcome, the task's fields and the routing steps of `explanation`."""
    # A prompt from the command line has no task id and no recorded outcomes.
    is_ad_hoc = explanation.task_id is None
    yield Headline(_format_headline(explanation))
    yield _format_task(explanation)
    yield _build_steps_table(explanation, is_ad_hoc)
    if is_ad_hoc:
        output_tokens = normalize_label(explanation.task.get("output_tokens"))
        yield Footnote(
            f"No model was called. Costs assume output_tokens={output_tokens}. "
            "Set this or any other field with --field NAME=VALUE."
        )
    else:
        yield _build_results_table(explanation)


def _format_headline(explanation: Explanation) -> str:
    """State the model that serves the task of `explanation` and the total cost."""
    task = "this task" if explanation.task_id is None else f"task {explanation.task_id}"
    result = explanation.result
    if result.status == _PENDING_STATUS:
        return f"Under {explanation.policy}, the route of {task} depends on a model's response."
    cost = "at an unknown cost" if result.cost_usd is None else f"for {format_usd(result.cost_usd)}"
    outcome = f"goes to {result.model}" if result.model else f"fails ({result.status})"
    return f"Under {explanation.policy}, {task} {outcome}, {cost}."


def _format_task(explanation: Explanation) -> str:
    """Format the truncated prompt of the task, followed by the fields that a policy can read."""
    fields_line = ", ".join(
        f"{name}={normalize_label(value)}"
        for name, value in explanation.task.items()
        if name not in ("prompt", "output_tokens")
    )
    prompt = " ".join(str(explanation.task.get("prompt", "")).split())
    if not prompt:
        return fields_line
    if len(prompt) > _MAX_PROMPT_CHARS:
        prompt = prompt[:_MAX_PROMPT_CHARS] + "..."
    return f"“{prompt}”\n{fields_line}"


def _build_steps_table(explanation: Explanation, is_ad_hoc: bool) -> TextTable:
    """Tabulate each routing decision and API call of `explanation`, in order."""
    rows = [
        [step.text, "", ""] if isinstance(step, DecisionStep) else _build_call_row(step, is_ad_hoc)
        for step in explanation.steps
    ]
    table = TextTable("Routing steps", ["", "cost", "latency"], rows)
    return drop_empty_columns(table, ["", UNKNOWN_TEXT])


def _build_call_row(call: CallStep, is_ad_hoc: bool) -> list[str]:
    """Return the description, cost and latency cells of `call`."""
    if call.status in (_OK_STATUS, _PENDING_STATUS):
        action = _ACTIONS_BY_PURPOSE.get(call.purpose, f"is called to {call.purpose}")
    else:
        action = f"fails ({call.status})"
    lines = [f"  {call.model} {action}"]
    if call.input_tokens and call.output_tokens is not None:
        evidence = "" if is_ad_hoc else f" ({call.cost_evidence})"
        lines.append(f"{call.input_tokens:,.0f} tokens in, {call.output_tokens:,.0f} out{evidence}")
    if call.cache_read_tokens or call.cache_write_tokens:
        lines.append(
            f"cache: {call.cache_read_tokens:,.0f} read, {call.cache_write_tokens:,.0f} written"
        )
    if call.lost_cache_usd is not None and call.lost_cache_usd > 0:
        lines.append(f"switching models cost {format_usd(call.lost_cache_usd)} in cache misses")
    return ["\n    ".join(lines), format_usd(call.cost_usd), format_duration(call.latency_ms)]


def _build_results_table(explanation: Explanation) -> TextTable:
    """Tabulate the task's result under the policy, as recorded, and under the baseline."""
    results = {
        explanation.policy: explanation.result,
        "as recorded": explanation.recorded,
        "baseline": explanation.baseline,
    }
    evidence = ", ".join(
        f"{metric} is {level}" for metric, level in explanation.result.evidence.items()
    )
    table = TextTable(
        "Totals",
        ["", "answered by", "cost", "latency", "score"],
        [_build_result_row(label, result) for label, result in results.items() if result],
        notes=[f"Under {explanation.policy}, {evidence}."],
        text_columns=(0, 1),
    )
    return drop_empty_columns(table, [UNKNOWN_TEXT])


def _build_result_row(label: str, result: TaskResult) -> list[str]:
    return [
        label,
        result.model or f"none ({result.status})",
        format_usd(result.cost_usd),
        format_duration(result.latency_ms),
        UNKNOWN_TEXT if result.score is None else f"{result.score:.2f}",
    ]
