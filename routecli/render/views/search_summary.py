"""The summary sentences of `routecli optimize`."""

from collections.abc import Iterator

from routecli.base.formatting import format_count, format_duration, format_percent, format_usd
from routecli.render.views.comparison_summary import describe_policy
from routecli.results.report import Interval, Report, RunSummary
from routecli.results.search import SearchSummary

_COST_TOLERANCE = 0.02  # As a fraction of the control's cost.
_MIN_REPORTED_SAVING_GAIN = 0.01
_ROUNDING_TOLERANCE = 1e-9


def build_search_summary(
    report: Report, search: SearchSummary, final_cost_interval_usd: Interval
) -> list[str]:
    """Summarize the selected policy and its cross-validated results.

    Args:
        report: The held-out evaluation, with exactly one policy and a control.
        search: The constraints and the selected policy.
        final_cost_interval_usd: The confidence interval of the cost of the final policy, which
            is fitted to all scored tasks.
    """
    (run,) = report.policies
    control = report.control_run
    assert control
    cost_sentence, *other_sentences = describe_policy(run, report, subject="it")
    sentences = [
        *_iter_selection_sentences(search),
        *_iter_population_sentences(search, run.tasks),
        f"On held-out tasks, {cost_sentence}",
        *_iter_constraint_sentences(run, search),
        *other_sentences,
    ]
    if search.folds_unlike:
        sentences.append(
            f"In {search.folds_unlike} of {search.folds} cross-validation folds, the search "
            "selected a different policy kind or different models. The results include those folds."
        )
    sentences.extend(_iter_projection_sentences(search))
    sentences.extend(_iter_instability_sentences(run, control, final_cost_interval_usd))
    return sentences


def _iter_selection_sentences(search: SearchSummary) -> Iterator[str]:
    """Yield the sentences that describe the policy that `search` selected."""
    objective = _describe_objective(search)
    if search.kind != "model":
        yield f"The {objective} is {search.description}."
    elif search.description.endswith(f" {search.control_model}"):
        yield f"Routing is not shown to help here: the {objective} sends {search.description}."
    else:
        yield f"A single model is optimal: the {objective} sends {search.description}."
    if search.kind == "split":
        yield "For this objective, routing by request is not clearly better than a random split."


def _iter_population_sentences(search: SearchSummary, task_count: int) -> Iterator[str]:
    """Yield how many of `task_count` tasks the policy of `search` leaves as recorded."""
    if search.population_tasks is None or search.population_tasks == task_count:
        return
    reason = "non-chat calls or logged client errors"
    if search.population:
        reason = "outside the sampled population"
    yield (
        f"It routes {search.population_tasks:,} of {format_count(task_count, 'task')}, and the "
        f"quality goal applies to those. The others are {reason}, and keep their recorded model."
    )


def _describe_objective(search: SearchSummary) -> str:
    """Return a noun phrase for the objective and the constraints of `search`."""
    constraints = []
    if search.min_quality is not None:
        assert search.confidence
        constraints.append(
            f"keeps {search.min_quality * 100:g}% of {_describe_control_quality(search)} with "
            f"{search.confidence * 100:g}% confidence"
        )
    if search.max_cost_usd:
        constraints.append(f"costs at most {format_usd(search.max_cost_usd)}")
    if search.max_p95_ms:
        constraints.append(f"has a p95 latency of at most {format_duration(search.max_p95_ms)}")
    superlative = "best" if search.min_quality is None else "cheapest"
    return f"{superlative} policy found that {' and '.join(constraints)}"


def _describe_control_quality(search: SearchSummary) -> str:
    if search.control_model == "recorded":
        return "the recorded quality"
    return f"the quality of {search.control_model}"


def _iter_constraint_sentences(run: RunSummary, search: SearchSummary) -> Iterator[str]:
    """Yield the relative quality of `run`, and each constraint of `search` that it violates."""
    if search.min_quality is not None and search.quality_kept is not None:
        kept_text = format_percent(search.quality_kept)
        sentence = f"It keeps {kept_text} of {_describe_control_quality(search)}"
        if search.quality_kept < search.min_quality - _ROUNDING_TOLERANCE:
            sentence += f", which is below --min-quality {search.min_quality * 100:g}%"
        yield f"{sentence}."
    if search.max_cost_usd and run.cost_usd and run.cost_usd > search.max_cost_usd:
        yield f"Its cost exceeds --max-cost {format_usd(search.max_cost_usd)}."
    if search.max_p95_ms and run.latency_ms and run.latency_ms.p95 > search.max_p95_ms:
        yield f"Its p95 latency exceeds --max-p95-ms {search.max_p95_ms:g}."


def _iter_projection_sentences(search: SearchSummary) -> Iterator[str]:
    """Yield what a larger sample would probably add to the saving of `search`."""
    projection = search.larger_sample
    if not projection:
        return
    prefix = f"With {projection.scored_tasks:,} scored tasks instead of {search.scored_tasks:,}"
    if projection.additional_saving < _MIN_REPORTED_SAVING_GAIN:
        yield f"{prefix}, the saving would probably be about the same."
    else:
        points_text = format_count(round(projection.additional_saving * 100), "point")
        yield f"{prefix}, the saving would probably be about {points_text} higher."


def _iter_instability_sentences(
    run: RunSummary, control: RunSummary, final_cost_interval_usd: Interval
) -> Iterator[str]:
    """Yield a caveat if the held-out cost of `run` is outside `final_cost_interval_usd`."""
    if run.cost_usd is None or control.cost_usd is None:
        return
    low_usd, high_usd = final_cost_interval_usd
    tolerance_usd = _COST_TOLERANCE * control.cost_usd
    if low_usd - tolerance_usd <= run.cost_usd <= high_usd + tolerance_usd:
        return
    if run.cost_usd > high_usd:
        difference = "less than this estimate, and may score lower"
    else:
        difference = "more than this estimate"
    yield (
        f"The final policy, fitted to all scored tasks, costs {difference}. More scored tasks "
        "would reduce the variance of the search."
    )
