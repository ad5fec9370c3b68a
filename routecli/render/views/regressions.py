"""The summary, the counts and the side-by-side answers of `routecli regressions`."""

from collections.abc import Iterator

from routecli.base.formatting import format_count, format_percent
from routecli.render.document import Block, Footnote, Headline, TextTable, truncate_text
from routecli.results.regressions import Regression, RegressionReport, ScoredAnswer

_MAX_TERMINAL_CHARS = 600


def build_regression_blocks(report: RegressionReport) -> Iterator[Block]:
    """Yield the terminal output for `report`, with long texts truncated."""
    headline, *details = describe_regressions(report)
    yield Headline(headline)
    yield from map(Footnote, details)
    yield from build_count_tables(report)
    for regression in report.regressions:
        yield Headline(format_regression_title(regression))
        yield f"Prompt: {truncate_text(format_prompt(regression), _MAX_TERMINAL_CHARS)}"
        answers = {report.control: regression.control, "policy": regression.policy}
        rows = [
            [truncate_text(format_cell(answer), _MAX_TERMINAL_CHARS) for answer in answers.values()]
            for format_cell in (format_response, format_score_reason)
        ]
        headers = [format_answer_header(role, answer) for role, answer in answers.items()]
        yield TextTable("", headers, [row for row in rows if any(row)], text_columns=(0, 1))


def describe_regressions(report: RegressionReport) -> list[str]:
    """Return a headline for `report`, followed by sentences on what it omits."""
    control = "the recorded answer" if report.control == "recorded" else "the baseline"
    if not report.compared_tasks:
        return [f"{report.policy} gives {control} to every task, so no answer changes."]
    sentences = [
        f"{report.policy} scores below {control} on {report.regressed_tasks:,} of "
        f"{format_count(report.compared_tasks, 'changed task')} with measured scores, and above it "
        f"on {report.improved_tasks:,}."
    ]
    if report.unmeasured_tasks:
        sentences.append(
            f"It also changes {format_count(report.unmeasured_tasks, 'task')} with no measured "
            "score, which cannot be listed."
        )
    if len(report.regressions) < report.regressed_tasks:
        sentences.append(
            f"The worst {len(report.regressions):,} are listed. Set `--limit` for more."
        )
    return sentences


def build_count_tables(report: RegressionReport) -> list[TextTable]:
    """Build a table of regression counts for each label of `report` with several values."""
    tables = []
    for field, counts in report.by.items():
        rows = [
            [
                value,
                f"{count.compared_tasks:,}",
                f"{count.regressed_tasks:,}",
                format_percent(count.regressed_tasks / count.compared_tasks),
            ]
            for value, count in counts.items()
        ]
        if len(rows) > 1 and report.regressed_tasks:
            headers = [field, "compared", "regressed", "rate"]
            tables.append(TextTable(f"Regressions by {field}", headers, rows))
    return tables


def format_regression_title(regression: Regression) -> str:
    labels = ", ".join(f"{field}={value}" for field, value in regression.labels.items())
    return f"Task {regression.id}: {regression.score_delta:+.3g}" + (
        f" ({labels})" if labels else ""
    )


def format_prompt(regression: Regression) -> str:
    return regression.prompt or "(not stored)"


def format_answer_header(role: str, answer: ScoredAnswer) -> str:
    return f"{role}: {answer.model or 'no answer'}, score {answer.score:.3g}"


def format_response(answer: ScoredAnswer) -> str:
    if answer.model is None:
        return f"(failed: {answer.status})"
    return answer.response or "(not stored)"


def format_score_reason(answer: ScoredAnswer) -> str:
    """Return how `answer` was scored and why, or an empty string if neither is stored."""
    parts = list(filter(None, (answer.scored_by, answer.score_reason)))
    return f"Scored by {': '.join(parts)}" if answer.scored_by else "".join(parts)
