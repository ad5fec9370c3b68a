"""The per-model summaries and the warnings of a finished live run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean, median

from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count
from routecli.live.call_request import CallRequest
from routecli.live.outcomes_file import OutcomeLine, get_route_options
from routecli.results.live import LiveRunResult, ModelAnswerSummary
from routecli.workload.schema import is_truncation_reason

_MAX_LISTED_REASONS = 5


def summarize_answers(lines: list[OutcomeLine]) -> ModelAnswerSummary:
    """Summarize one model's answer `lines`. In the mean score, a failed call counts as 0."""
    successful_lines = [line for line in lines if "error" not in line]
    scored_lines = [line for line in successful_lines if "score" in line]
    is_selected = any(line.get("selected") for line in lines)
    mean_score = None
    if scored_lines:
        evaluated_lines = [line for line in lines if "score" in line or "error" in line]
        scores = [line.get("score", 0) for line in evaluated_lines]
        weights = [1 if is_selected else line.get("weight", 1) for line in evaluated_lines]
        mean_score = fmean(scores, weights)
    latencies_ms = [line["latency_ms"] for line in successful_lines if "latency_ms" in line]
    return ModelAnswerSummary(
        model=get_route_options(lines[0]).qualify_name(lines[0]["model"]),
        answers=len(lines),
        failed=len(lines) - len(successful_lines),
        cut_off=sum(
            is_truncation_reason(str(line.get("finish_reason"))) for line in successful_lines
        ),
        ungraded=len(successful_lines) - len(scored_lines),
        score=mean_score,
        latency_ms=median(latencies_ms) if latencies_ms else None,
        scored_by=list(dict.fromkeys(line.get("scored_by", "the file") for line in scored_lines)),
        is_selected=is_selected,
    )


def iter_unsupported_param_warnings(calls: Iterable[CallRequest]) -> Iterator[Diagnostic]:
    """Yield one warning per model about the logged parameters that `calls` must omit."""
    counts_by_model: dict[str, Counter[str]] = defaultdict(Counter)
    for call in calls:
        for name in call.logged_params.unsupported_names:
            counts_by_model[call.endpoint.display_name][name] += 1
    for model, task_counts in counts_by_model.items():
        descriptions = ", ".join(
            f"{name} ({format_count(count, 'task')})" for name, count in task_counts.most_common()
        )
        yield Diagnostic(
            "unsupported_params",
            f"These logged parameters cannot be sent to {model}, and are omitted: {descriptions}.",
            {"model": model, "task_counts": dict(task_counts)},
        )


def iter_task_failure_warnings(failures: Iterable[tuple[CallRequest, str]]) -> Iterator[Diagnostic]:
    """Yield one warning per model about the stored `failures`, each a call and its message."""
    messages_by_model: dict[str, Counter[str]] = defaultdict(Counter)
    for call, message in failures:
        messages_by_model[call.endpoint.display_name][message] += 1
    for model, message_counts in messages_by_model.items():
        reason = message_counts.most_common(1)[0][0]
        yield Diagnostic(
            "failed_calls_stored",
            f"{model}: {format_count(message_counts.total(), 'call')} failed, and will count as "
            f"this model's failures. The most frequent error: {reason.rstrip('.')}.",
            {"model": model, "call_count": message_counts.total(), "reason": reason},
        )


def iter_result_warnings(result: LiveRunResult) -> Iterator[Diagnostic]:
    """Yield the warnings about the truncated answers and the missing calls of `result`."""
    for summary in result.answers:
        if summary.cut_off:
            yield Diagnostic(
                "truncated_answers",
                f"{summary.model}: {format_count(summary.cut_off, 'answer')} reached the output "
                "token limit, which lowers cost and score. Raise --max-tokens, or override a "
                "logged limit with the model's params.max_tokens.",
                {"model": summary.model, "count": summary.cut_off, "sample_size": summary.answers},
            )
    missing_counts = list(result.missing.items())
    for reason, call_count in missing_counts[:_MAX_LISTED_REASONS]:
        yield Diagnostic(
            "incomplete_calls",
            f"{format_count(call_count, 'call')} not completed. {reason.rstrip('.')}.",
            {"call_count": call_count, "reason": reason},
        )
    if other_count := sum(call_count for _, call_count in missing_counts[_MAX_LISTED_REASONS:]):
        yield Diagnostic(
            "incomplete_calls",
            f"{format_count(other_count, 'call')} not completed for other reasons.",
            {"call_count": other_count, "reason": None},
        )
    if not result.is_complete:
        detail = "" if result.missing else f" ({result.stopped})"
        yield Diagnostic(
            "run_stopped_early",
            f"The run stopped early{detail}. Repeat the command to send only the missing calls.",
            {"reason": result.stopped},
        )
