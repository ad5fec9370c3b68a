"""A second scan for all metadata, which a sample in the logs or a ledger DataFrame needs."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from routecli.base.arrays import build_mask
from routecli.catalog.catalog import ModelCatalog
from routecli.ingest.assemble.projects import assign_repositories
from routecli.ingest.executors import Executor
from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.load import InputPaths, scan_workload
from routecli.ingest.read_context import ReadOptions
from routecli.ingest.scan import ScanPlan
from routecli.ingest.scan_cache.store import ScanCache
from routecli.ingest.sources import SourceFile, find_sources
from routecli.workload.features import ScanRequirements
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.tables import CategoricalColumn, Workload
lazy from routecli.ingest.file_preview import FilePreview
lazy from routecli.workload.task_features import MIN_SAMPLE_SIZE


def starts_with_partial_sample(logs: InputPaths, options: ReadOptions) -> bool:
    """Return whether the first records of `logs` have metadata, and only some have outcomes.

    If so, the first scan should keep all metadata, which saves `add_sample_metadata` a second one.
    """
    # A pipe can be read only once, and a directory would be listed twice.
    if isinstance(logs[0], SourceFile) or logs[0] == "-" or not os.path.isfile(logs[0]):
        return False
    records = FilePreview.from_source(find_sources(logs[:1])[0], options).records
    sampled_count = sum(bool(record.get("outcomes")) for record in records)
    return 0 < sampled_count < len(records) and any(map(_has_metadata, records))


def add_sample_metadata(workload: Workload, catalog: ModelCatalog, executor: Executor) -> Workload:
    """Add every metadata field to `workload`, if it has metadata and a sample of some tasks.

    The first scan keeps only the required metadata, because it cannot know of the sample.
    """
    scan_plan = workload.record_reader
    if not isinstance(scan_plan, ScanPlan) or not _has_partial_sample_with_metadata(workload):
        return workload
    metadata = scan_metadata(workload, catalog, executor)
    tasks = replace(workload.tasks, labels={**workload.tasks.labels, **metadata})
    return replace(workload, tasks=tasks)


def scan_metadata(
    workload: Workload, catalog: ModelCatalog, executor: Executor
) -> dict[str, CategoricalColumn]:
    """Scan the logs of `workload` again, and return every metadata field of its tasks."""
    scan_plan = workload.record_reader
    assert isinstance(scan_plan, ScanPlan)
    extraction_plan = ExtractionPlan.from_requirements(ScanRequirements(include_all_metadata=True))
    cache = ScanCache.open_cache(scan_plan.options, extraction_plan)
    rescanned = scan_workload(scan_plan, extraction_plan, catalog, executor, cache)
    tasks = assign_repositories(rescanned).tasks
    # `workload` may be filtered, so its tasks are matched by key.
    _, rows, rescanned_rows = np.intersect1d(
        workload.tasks.key, tasks.key, assume_unique=True, return_indices=True
    )
    metadata = {}
    for field, labels in tasks.labels.items():
        if field.startswith(METADATA_PREFIX):
            codes = np.full(len(workload.tasks), -1, np.int32)
            codes[rows] = labels.codes[rescanned_rows]
            metadata[field] = CategoricalColumn(codes, labels.names)
    return metadata


def _has_partial_sample_with_metadata(workload: Workload) -> bool:
    """Return whether a model's sample omits tasks, and a task in or outside it has metadata."""
    outcomes = workload.outcomes
    sampled_rows = np.flatnonzero(~outcomes.is_selected)
    model_codes = outcomes.model.codes[sampled_rows]
    probe_rows = set()
    for code in np.unique(model_codes).tolist():
        model_rows = sampled_rows[model_codes == code]
        scored_rows = model_rows[~np.isnan(outcomes.score[model_rows])]
        for rows in (model_rows, scored_rows):
            is_sampled = build_mask(outcomes.task[rows], len(workload.tasks))
            is_unsampled = ~is_sampled & workload.tasks.is_chat
            if len(rows) >= MIN_SAMPLE_SIZE and is_unsampled.any():
                probe_rows |= {int(is_sampled.argmax()), int(is_unsampled.argmax())}
    if not probe_rows:
        return False
    located_records = workload.read_records(np.array(sorted(probe_rows)))
    return any(_has_metadata(record) for _, record in located_records)


def _has_metadata(record: Mapping[str, object]) -> bool:
    return any(field.startswith("metadata") and value for field, value in record.items())
