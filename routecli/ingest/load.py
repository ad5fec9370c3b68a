"""The entry point of ingestion: from input paths to an assembled `Workload`."""

import os
from collections.abc import Sequence
from dataclasses import replace
lazy from concurrent.futures import ThreadPoolExecutor

from routecli.base.arrays import has_any
from routecli.base.diagnostics import Diagnostic
from routecli.base.formatting import format_count
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.assemble.projects import add_branch_requirement, assign_repositories
from routecli.ingest.executors import Executor, LocalExecutor
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.read_context import ReadOptions
from routecli.ingest.scan import ProgressCallback, ScanPlan
from routecli.ingest.scan_cache.store import ScanCache
from routecli.ingest.source_labels import (
    add_source_labels,
    map_sources_to_arguments,
)
from routecli.ingest.sources import find_sources
from routecli.workload.features import ScanRequirements
from routecli.workload.tables import Workload
lazy from routecli.ingest.assemble.conversations import drop_generated_conversations
lazy from routecli.ingest.assemble.outcomes_join import join_outcomes
lazy from routecli.ingest.assemble.workload_builder import assemble_workload

type InputPaths = Sequence[str | os.PathLike[str]]


def load_workload(
    names: InputPaths,
    catalog: ModelCatalog,
    requirements: ScanRequirements,
    options: ReadOptions,
    executor: Executor | None = None,
    outcome_files: InputPaths = (),
    on_progress: ProgressCallback | None = None,
    include_source: bool = False,
) -> Workload:
    """Scan the logs in `names`, assemble their workload, and join `outcome_files` to it.

    Args:
        names: Files, directories, globs, URLs or `-` for stdin.
        catalog: Supplies the aliases, call types and prices of the logged models.
        requirements: The features and metadata fields to extract.
        options: How to read the logs.
        executor: Runs the scan jobs. The default uses all local CPUs.
        outcome_files: The `--outcomes` files.
        on_progress: Called after each scan job.
        include_source: Whether to label each task with the one of `names` that it was read from.
    """
    options = replace(options, user_tokenizers=catalog.list_user_tokenizers())
    outcome_sources = find_sources(outcome_files)
    arguments = map_sources_to_arguments(names) if include_source else {}
    sources = find_sources(arguments or names, outcome_sources)
    extraction_plan = ExtractionPlan.from_requirements(add_branch_requirement(requirements))
    cache = ScanCache.open_cache(options, extraction_plan)
    scan_plan = ScanPlan.from_sources(sources, options, cache)
    executor = executor or LocalExecutor()
    workload = scan_workload(scan_plan, extraction_plan, catalog, executor, cache, on_progress)
    workload = assign_repositories(drop_generated_conversations(workload))
    if include_source:
        workload = add_source_labels(workload, scan_plan, arguments)
    if has_any(workload.outcomes.is_partial):
        partial_count = int(workload.outcomes.is_partial.sum())
        workload = workload.add_warnings(
            Diagnostic(
                "partial_output_tokens",
                f"The log has no final output_tokens for {format_count(partial_count, 'call')}, "
                "so the recorded cost is a lower bound.",
                {"count": partial_count},
            )
        )
    if outcome_sources:
        return join_outcomes(workload, outcome_sources, extraction_plan)
    return workload


def scan_workload(
    scan_plan: ScanPlan,
    extraction_plan: ExtractionPlan,
    catalog: ModelCatalog,
    executor: Executor,
    cache: ScanCache | None,
    on_progress: ProgressCallback | None = None,
) -> Workload:
    """Run `scan_plan`, and assemble its workload while a second thread writes `cache`."""
    with ThreadPoolExecutor(max_workers=1) as writer:
        try:
            scan_result = scan_plan.scan_sources(extraction_plan, executor, cache, on_progress)
        finally:  # A scan that fails keeps the jobs that it finished.
            saving = cache and writer.submit(cache.save_segments)
        workload = assemble_workload(scan_plan, scan_result, extraction_plan, catalog)
    if saving:
        saving.result()
    return workload
