"""The terminal output of `routecli check`."""

from collections.abc import Iterator

from routecli.base.formatting import format_count
from routecli.render.document import Block, Footnote, Headline
from routecli.results.check import CheckResult


def build_check_blocks(result: CheckResult) -> Iterator[Block]:
    """Yield one line per finding of `result`, then the counts of errors and warnings."""
    for finding in result.findings:
        line = f"{finding.place}: {finding.severity}: {finding.message}"
        yield Footnote(line) if finding.severity == "note" else line

    policy_count = len(result.policies)
    subject = f"{result.policies[0]} has" if policy_count == 1 else f"{policy_count} policies have"
    errors_text = format_count(result.count_findings("error"), "error")
    warnings_text = format_count(result.count_findings("warning"), "warning")
    scope = "" if result.tasks is None else f", on {format_count(result.tasks, 'task')}"
    yield Headline(f"{subject} {errors_text} and {warnings_text}{scope}.")
    if result.tasks is None:
        yield Footnote(
            "Pass a workload to also check for rules that match no task and requests that "
            "exceed a context window."
        )
