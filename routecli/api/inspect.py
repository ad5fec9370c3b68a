"""The `inspect` command: a profile of the fields and models in a workload."""

from routecli.api.model_catalog import load_catalog
from routecli.api.options import RunOptions, WorkloadLike
from routecli.api.run_context import RunContext, get_input_names, read_workload
from routecli.base.preloading import schedule_imports
from routecli.results.workload_profile import WorkloadProfile
from routecli.workload.features import ScanRequirements
lazy from routecli.analysis.run_metadata import summarize_workload
lazy from routecli.analysis.workload_profile import build_workload_profile


def inspect_workload(workload: WorkloadLike, options: RunOptions) -> WorkloadProfile:
    """Profile `workload`. A model without a price is reported, and is not an error."""
    catalog = load_catalog(options)
    schedule_imports("routecli.analysis.run_metadata", "routecli.analysis.workload_profile")
    requirements = ScanRequirements(include_all_metadata=True)
    loaded_workload = read_workload(workload, catalog, requirements, options)
    context = RunContext((), catalog, loaded_workload, get_input_names(workload), options)
    summary = summarize_workload(loaded_workload, context.input_names, context.timezone)
    return build_workload_profile(context.outcome_index, summary)
