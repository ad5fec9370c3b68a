"""The `source` label: the workload argument, as the user wrote it, that each task was read from."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from routecli.ingest.remote_files import is_url, redact_url
from routecli.ingest.scan import ScanPlan
from routecli.ingest.sources import SourceFile, find_sources
from routecli.workload.tables import CategoricalColumn, Workload
lazy from routecli.ingest.split_reader import LOCATOR_ROW_BITS

SOURCE_FIELD = "source"


def map_sources_to_arguments(names: Iterable[str | os.PathLike[str]]) -> dict[SourceFile, str]:
    """Expand `names` to files, and map each file to the first of `names` that includes it."""
    arguments_by_source: dict[SourceFile, str] = {}
    for name in dict.fromkeys(names):
        argument = name.name if isinstance(name, SourceFile) else os.fspath(name)
        if is_url(argument):
            argument = redact_url(argument)
        for source in find_sources([name]):
            arguments_by_source.setdefault(source, argument)
    return arguments_by_source


def add_source_labels(
    workload: Workload, plan: ScanPlan, arguments: Mapping[SourceFile, str]
) -> Workload:
    """Label the tasks of `workload`, which was scanned with `plan`, by their `arguments`."""
    split_arguments = [arguments[split.source] for split in plan.splits]
    names, split_codes = np.unique(split_arguments, return_inverse=True)
    tasks = workload.tasks
    codes = split_codes.astype(np.int32)[tasks.locator >> LOCATOR_ROW_BITS]
    labels = {**tasks.labels, SOURCE_FIELD: CategoricalColumn(codes, names.tolist())}
    return replace(workload, tasks=replace(tasks, labels=labels))
