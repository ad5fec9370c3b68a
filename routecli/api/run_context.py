"""Loading and validation of a command's inputs: policies, model catalog and workload."""

import os
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

lazy import pandas as pd

from routecli.api.model_catalog import load_catalog
from routecli.api.options import (
    PathName,
    PolicyLike,
    RunOptions,
    WorkloadLike,
    is_dataframe,
    list_file_names,
    to_string_list,
)
from routecli.base.arrow_pandas import enable_pandas_support
from routecli.base.errors import InputError
from routecli.base.preloading import schedule_imports
from routecli.base.timestamps import parse_iso_timestamp, parse_timezone
from routecli.base.yaml_document import build_yaml_document
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.sources.lookup import schedule_price_preload
from routecli.policy.spec import Policy
from routecli.workload.tables import Workload
lazy from routecli.analysis.breakdowns import (
    get_breakdown_requirements,
    parse_breakdown_field,
    split_breakdown_fields,
)
lazy from routecli.api.outcome_frames import spool_outcomes
lazy from routecli.api.output_paths import reject_input_overwrite
lazy from routecli.api.run_grouping import build_run_workload
lazy from routecli.forecast.outcome_index import OutcomeIndex
lazy from routecli.gateways.policy_documents import (
    parse_any_policy_document,
)
lazy from routecli.ingest.executors import ClusterExecutor, LocalExecutor
lazy from routecli.ingest.load import InputPaths, load_workload
lazy from routecli.ingest.native_writer.file_writers import write_dataframe
lazy from routecli.ingest.read_context import ReadOptions
lazy from routecli.ingest.sample_metadata import add_sample_metadata, starts_with_partial_sample
lazy from routecli.ingest.source_labels import SOURCE_FIELD
lazy from routecli.ingest.sources import SourceFile
lazy from routecli.ingest.spool_file import SpoolFile
lazy from routecli.ingest.unpriced_models import require_prices
lazy from routecli.policy.endpoint import RECORDED_MODEL
lazy from routecli.policy.loading import read_policies, read_policy
lazy from routecli.replay.agent_runs.detection import guard_ungrouped_runs
lazy from routecli.replay.agent_runs.engine import RunReplayEngine
lazy from routecli.replay.agent_runs.grouping import parse_task_field
lazy from routecli.replay.baseline import Baseline, choose_baseline
lazy from routecli.replay.engine import ReplayEngine
lazy from routecli.replay.fault_injection import FaultSpec, read_faults
lazy from routecli.workload.features import ScanRequirements
lazy from routecli.workload.run_table import has_whole_runs
lazy from routecli.workload.schema import parse_column_map
lazy from routecli.workload.task_filter import TaskFilter, filter_by_labels
lazy from routecli.workload.time_range import TimeRange, filter_time_range


@dataclass(frozen=True)
class RunContext:
    """The loaded inputs of a command, and the replay objects that are derived from them.

    `dataclasses.replace` gives a context for other policies or tasks, with no cached state.

    Attributes:
        input_names: The workload arguments, as the user wrote them.
        has_baseline: False for a report of recorded spend only, which needs no baseline model.
    """

    policies: Sequence[Policy]
    catalog: ModelCatalog
    workload: Workload
    input_names: Sequence[str]
    options: RunOptions
    has_baseline: bool = True

    @property
    def timezone(self) -> tzinfo:
        return get_timezone(self.options)

    @property
    def group_by_fields(self) -> list[str]:
        return _parse_group_by_fields(self.options)

    @property
    def population(self) -> str:
        """The `where` option in canonical form, or "" if it is not set."""
        return str(TaskFilter.from_option(self.options.get("where")))

    @property
    def input_flags(self) -> list[str]:
        """The flags that a suggested command needs to read `input_names` as this run did."""
        flags = []
        for path in list_file_names(self.options.get("models", ())):
            flags += ["--models", path]
        for field, column in self.options.get("column_map", {}).items():
            flags += ["--map", f"{field}={column}"]
        if input_format := self.options.get("input_format"):
            flags += ["--input-format", input_format]
        if self.options.get("skip_bad_rows"):
            flags.append("--skip-bad-rows")
        return flags + TaskFilter.from_option(self.options.get("where")).flags

    @cached_property
    def outcome_index(self) -> OutcomeIndex:
        seed = self.options.get("seed", 0)
        return OutcomeIndex(self.workload, self.catalog, seed, _parse_price_time_s(self.options))

    @cached_property
    def baseline(self) -> Baseline | None:
        if not self.has_baseline:
            return None
        return choose_baseline(self.options.get("baseline"), self.policies, self.outcome_index)

    @cached_property
    def engine(self) -> ReplayEngine:
        baseline_model = self.baseline.model if self.baseline else None
        engine_type = RunReplayEngine if has_whole_runs(self.workload) else ReplayEngine
        return engine_type(self.outcome_index, baseline_model, _load_faults(self.options))

    def validate_output_path(self, path: Path) -> None:
        """Raise an `InputError` if writing to `path` would overwrite an input of this run."""
        input_paths: list[PathName] = [
            policy.document.path for policy in self.policies if policy.document
        ]
        input_paths += to_string_list(self.options.get("outcomes", ()))
        input_paths += list_file_names(self.options.get("models", ()))
        for optional_path in (self.options.get("faults"), self.options.get("against")):
            if optional_path:
                input_paths.append(optional_path)
        reject_input_overwrite(path, input_paths, self.workload.record_reader)


class _ModelReference(NamedTuple):
    """A model name, its explicit provider, and the `file:line` or flag where it appears."""

    name: str
    provider: str | None
    location: str


def load_run_context(
    policies: Sequence[PolicyLike | Policy],
    workloads: WorkloadLike,
    options: RunOptions,
    requirements: ScanRequirements | None = None,
    models: Sequence[str] = (),
) -> RunContext:
    """Load `policies` and `workloads`, and verify that every model has a price.

    Args:
        policies: Policies, or their sources.
        workloads: The logs.
        options: The run's options.
        requirements: Features to extract in addition to those that the policies need.
        models: The `--model` names, which also must have prices.
    """
    options = spool_outcomes(options)
    # Report an invalid option before the scan, which can take minutes.
    _load_faults(options)
    _parse_price_time_s(options)
    loaded_policies = load_policies(policies)
    catalog = load_catalog(options, loaded_policies)

    schedule_imports("routecli.replay.engine", "routecli.replay.agent_runs.detection")
    all_requirements = requirements or ScanRequirements()
    all_requirements |= get_breakdown_requirements(_parse_group_by_fields(options))
    all_requirements |= merge_scan_requirements(loaded_policies)
    workload = read_workload(workloads, catalog, all_requirements, options)

    references = list(_iter_model_references(loaded_policies, options))
    references += [_ModelReference(name, None, "--model") for name in models]
    unpriced_locations = _find_unpriced_models(references, catalog)
    skip_unpriced = options.get("skip_unpriced", False)
    workload = require_prices(workload, catalog, unpriced_locations, skip_unpriced)
    if not has_whole_runs(workload):
        workload = guard_ungrouped_runs(workload)
    return RunContext(loaded_policies, catalog, workload, get_input_names(workloads), options)


def load_policy_and_catalog(source: PolicyLike, options: RunOptions) -> tuple[Policy, ModelCatalog]:
    """Load the policy `source` without a workload, and verify that its models have prices."""
    policy = load_single_policy(source)
    catalog = load_catalog(options, [policy])
    unpriced_locations = _find_unpriced_models(_iter_model_references([policy], options), catalog)
    if unpriced_locations:
        raise catalog.build_unknown_models_error(unpriced_locations)
    return policy, catalog


def load_single_policy(source: PolicyLike) -> Policy:
    """Load `source`, which is a file, a model name or a mapping, but not a directory."""
    if not isinstance(source, Mapping):
        return read_policy(source, parse_any_policy_document)
    return parse_any_policy_document(build_yaml_document(source, "policy"), "policy")


def load_policies(sources: Sequence[PolicyLike | Policy]) -> list[Policy]:
    """Load `sources`, expanding directories, and give each policy a unique name."""
    policies = []
    for source in sources:
        if isinstance(source, Policy):
            policies.append(source)
        elif isinstance(source, Mapping):
            policies.append(load_single_policy(source))
        else:
            policies += read_policies(source, parse_any_policy_document)
    return _disambiguate_names(policies)


def merge_scan_requirements(policies: Iterable[Policy]) -> ScanRequirements:
    """Return the union of the features that `policies` need from the scan."""
    requirements = ScanRequirements()
    for policy in policies:
        requirements |= policy.get_scan_requirements()
    return requirements


def read_workload(
    workloads: WorkloadLike,
    catalog: ModelCatalog,
    requirements: ScanRequirements,
    options: RunOptions,
) -> Workload:
    """Read the tasks of `workloads` that `since`, `until` and `where` select, unpriced or not."""
    options = spool_outcomes(options)
    if is_dataframe(workloads):
        return _read_dataframe(workloads, catalog, requirements, options)
    if isinstance(workloads, SourceFile):
        return _read_logs([workloads], catalog, requirements, options)
    input_names = to_string_list(workloads)
    _validate_input_names(input_names)
    return _read_logs(input_names, catalog, requirements, options)


def _read_logs(
    logs: InputPaths, catalog: ModelCatalog, requirements: ScanRequirements, options: RunOptions
) -> Workload:
    timezone = get_timezone(options)
    time_range = TimeRange.from_dates(options.get("since"), options.get("until"), timezone)
    task_filter = TaskFilter.from_option(options.get("where"))
    requirements |= task_filter.scan_requirements
    read_options = _build_read_options(options)
    schedule_price_preload()
    schedule_imports("routecli.ingest.assemble.workload_builder")
    scheduler = options.get("scheduler")
    executor = ClusterExecutor(scheduler) if scheduler else LocalExecutor(options.get("workers"))
    outcome_files = _list_outcome_files(options)
    if outcome_files or options.get("ledger") or starts_with_partial_sample(logs, read_options):
        # The ledger has every metadata field, and any may define the population of a sample.
        requirements |= ScanRequirements(include_all_metadata=True)
    if task_field := read_options.task_by:
        requirements |= get_breakdown_requirements([task_field])
    load_logs = partial(
        load_workload,
        catalog=catalog,
        requirements=requirements,
        options=read_options,
        executor=executor,
        on_progress=options.get("on_progress"),
        include_source=SOURCE_FIELD in split_breakdown_fields(_parse_group_by_fields(options)),
    )

    def apply_filters(workload: Workload) -> Workload:
        return filter_by_labels(filter_time_range(workload, time_range), task_filter, catalog)

    if task_field:
        # Other models' runs are calls of their own, which cannot be joined to the logged ids.
        calls = load_logs([*logs, *outcome_files])
        calls = require_prices(calls, catalog, {}, options.get("skip_unpriced", False))
        outcome_index = OutcomeIndex(calls, catalog, prices_at_s=_parse_price_time_s(options))
        return build_run_workload(outcome_index, task_field, apply_filters)
    workload = load_logs(logs, outcome_files=outcome_files)
    if not requirements.include_all_metadata:
        workload = add_sample_metadata(workload, catalog, executor)
    return apply_filters(workload)


def _list_outcome_files(options: RunOptions) -> InputPaths:
    """List the `outcomes` option. A spooled DataFrame stays a `SourceFile`, which has its name."""
    outcomes = options.get("outcomes", ())
    return [outcomes] if isinstance(outcomes, str | os.PathLike) else list(outcomes)


def get_input_names(workloads: WorkloadLike) -> list[str]:
    """Return the names that reports and messages use for `workloads`."""
    if isinstance(workloads, SourceFile):
        return [workloads.name]
    return ["DataFrame"] if is_dataframe(workloads) else to_string_list(workloads)


def get_timezone(options: RunOptions) -> tzinfo:
    """Return the `timezone` option, or UTC by default."""
    return parse_timezone(options.get("timezone") or "UTC")


def _validate_input_names(input_names: Sequence[str]) -> None:
    if not input_names:
        raise InputError("no workload was given. Pass a log, or set `workloads` in routecli.yaml.")
    for name in input_names:
        if name.lower().endswith((".yaml", ".yml")):
            raise InputError(
                f"{name} looks like a policy, but a log was expected. Use "
                "`simulate POLICY LOG`, `compare POLICY... -w LOG` or `report LOG --policy POLICY`."
            )


def _build_read_options(options: RunOptions) -> ReadOptions:
    column_map = parse_column_map(options.get("column_map", {}))
    task_by = options.get("task_by")
    return ReadOptions(
        column_map,
        options.get("input_format"),
        options.get("skip_bad_rows", False),
        task_by=parse_task_field(task_by) if task_by else None,
        use_cache=not options.get("no_cache", False),
    )


def _load_faults(options: RunOptions) -> Sequence[FaultSpec]:
    source = options.get("faults")
    return read_faults(os.fspath(source)) if source else ()


def _parse_price_time_s(options: RunOptions) -> float | None:
    prices_at = options.get("prices_at")
    return parse_iso_timestamp(prices_at, get_timezone(options)) if prices_at else None


def _parse_group_by_fields(options: RunOptions) -> list[str]:
    """Return the distinct fields of the `by` option, under their canonical names."""
    fields = map(parse_breakdown_field, to_string_list(options.get("by", ())))
    return list(dict.fromkeys(fields))


def _disambiguate_names(policies: Sequence[Policy]) -> list[Policy]:
    """Append to each duplicate name the policy's path if that is unique, or else its position."""
    paths = [policy.document.path if policy.document else None for policy in policies]
    name_counts = Counter(policy.name for policy in policies)
    path_counts = Counter(paths)
    renamed_policies = []
    for position, (policy, path) in enumerate(zip(policies, paths, strict=True), start=1):
        if name_counts[policy.name] > 1:
            suffix = path if path and path_counts[path] == 1 else position
            policy = replace(policy, name=f"{policy.name} ({suffix})")
        renamed_policies.append(policy)
    return renamed_policies


def _iter_model_references(
    policies: Sequence[Policy], options: RunOptions
) -> Iterator[_ModelReference]:
    """Yield the baseline models and the models that `policies` route to."""
    baseline_option = options.get("baseline")
    if baseline_option and baseline_option != RECORDED_MODEL:
        yield _ModelReference(baseline_option, None, "--baseline")
    for policy in policies:
        policy_baseline = policy.spec.baseline
        if policy_baseline and not baseline_option:
            yield _ModelReference(policy_baseline, None, policy.locate_value(policy_baseline))
        targets = [(route.model, route.provider) for route in policy.iter_model_routes()]
        for name, provider in dict.fromkeys(targets):
            yield _ModelReference(name, provider, policy.locate_value(name))


def _find_unpriced_models(
    references: Iterable[_ModelReference], catalog: ModelCatalog
) -> dict[str, str]:
    """Map the name of each of `references` that has no price to its location."""
    return {
        reference.name: reference.location
        for reference in references
        if not catalog.resolve_model(reference.name, reference.provider).prices
    }


def _read_dataframe(
    frame: pd.DataFrame, catalog: ModelCatalog, requirements: ScanRequirements, options: RunOptions
) -> Workload:
    """Read `frame` through a temporary Parquet file, so that it is validated like a log.

    Prompts are read from the file on demand, so it is deleted only with the workload's reader.
    """
    if frame.empty:
        raise InputError(f"the workload DataFrame is empty: its shape is {frame.shape}.")
    enable_pandas_support()
    spool_file = SpoolFile()
    path = Path(spool_file.path)
    try:
        write_dataframe(frame, path)
        source = SourceFile("DataFrame", spool_file.path, path.stat().st_size, is_explicit=True)
        # The file is temporary, so no later run could use its cache entry.
        workload = _read_logs([source], catalog, requirements, options | {"no_cache": True})
    except BaseException:
        spool_file.delete()
        raise
    weakref.finalize(workload.record_reader, spool_file.delete)
    return workload
