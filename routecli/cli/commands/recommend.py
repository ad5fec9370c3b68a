"""The `routecli recommend` command."""

from enum import StrEnum
from typing import Annotated

from routecli.cli.option_groups import (
    OUTPUT_PANEL,
    REPLAY_PANEL,
    InputOptions,
    OutcomeOptions,
    PricingOptions,
    WorkloadsArgument,
    build_option,
    build_run_options,
    resolve_workloads,
)
from routecli.cli.output import (
    print_blocks,
    print_stderr,
    print_warnings,
    show_scan_progress,
    write_stdout,
)
lazy from routecli.api.recommend import recommend
lazy from routecli.cli.settings import read_settings
lazy from routecli.render.formats.dispatch import render_json
lazy from routecli.render.recommend_outline import build_recommend_document, format_record_commands


class RecommendFormat(StrEnum):
    """The `--format` values of `recommend`."""

    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"
    HTML = "html"


def run_command(
    workloads: WorkloadsArgument = None,
    *,
    output: Annotated[
        str | None,
        build_option(
            OUTPUT_PANEL,
            "-o",
            "--output",
            help="Write the policies, and the result as HTML and Markdown.",
            metavar="DIRECTORY",
        ),
    ] = None,
    output_format: Annotated[
        RecommendFormat,
        build_option(
            OUTPUT_PANEL,
            "--format",
            help="table (default), json, markdown or html.",
            metavar="FORMAT",
            case_sensitive=False,
        ),
    ] = RecommendFormat.TABLE,
    by: Annotated[
        list[str] | None,
        build_option(
            OUTPUT_PANEL,
            help="The label to split by. Default: a team, category or project.",
            metavar="FIELD",
        ),
    ] = None,
    max_quality_drop: Annotated[
        str | None,
        build_option(
            REPLAY_PANEL,
            help="The acceptable score loss on the changed tasks. Default: 2%.",
            metavar="SHARE",
        ),
    ] = None,
    outcome_options: OutcomeOptions,
    pricing_options: PricingOptions,
    input_options: InputOptions,
) -> None:
    """Rank what could be saved, with no policy, API key or sample.

    Example: routecli recommend logs/ -o recommendations/
    """
    options = build_run_options(outcome_options, pricing_options, input_options)
    if by:
        options["by"] = by
    margin = max_quality_drop or read_settings().gates.max_quality_drop
    with show_scan_progress(options) as options:
        report = recommend(resolve_workloads(workloads), output, max_quality_drop=margin, **options)
    is_table = output_format is RecommendFormat.TABLE
    document = build_recommend_document(report, include_commands=not is_table)
    match output_format:
        case RecommendFormat.JSON:
            write_stdout(render_json(report))
        case RecommendFormat.MARKDOWN:
            write_stdout(document.render_markdown())
        case RecommendFormat.HTML:
            write_stdout(document.render_html())
        case RecommendFormat.TABLE:
            print_blocks(document.iter_blocks())
            write_stdout(format_record_commands(report))
    print_warnings(report.warnings)
    if output:
        print_stderr([f"Wrote the policies and recommend.html to {output}."])
    elif report.recommendations and is_table:
        print_stderr(["To write the policies and an HTML report, add -o DIRECTORY."])
