"""The sentence that says which sample would decide an inconclusive test."""

from routecli.base.formatting import format_count, format_usd
from routecli.results.sample_plan import SamplePlan


def describe_sample_plan(plan: SamplePlan) -> str:
    """Describe the size and the cost of `plan` with its command, or why no sample decides."""
    if plan.required_tasks is None or plan.additional_tasks is None:
        return "The estimate equals the limit, so no sample size is likely to decide it."
    if plan.kind == "log_too_small":
        return (
            f"The log is too small to decide it: that takes about {plan.required_tasks:,} scored "
            f"tasks, and it has {plan.available_tasks:,}."
        )
    if plan.kind == "first_sample":
        if not plan.command:
            return "The log has no complete requests from which to record a sample."
        return (
            f"A sample of {format_count(plan.required_tasks, 'task')} would cost about "
            f"{format_usd(plan.cost_usd)}: run `{plan.command}`."
        )
    sentence = f"About {format_count(plan.additional_tasks, 'more sampled task')} would decide it"
    if not plan.command:
        return f"{sentence}, but the log has no complete requests to send."
    return f"{sentence}, for about {format_usd(plan.cost_usd)}: run `{plan.command}`."
