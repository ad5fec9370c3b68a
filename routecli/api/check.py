"""The `check` command: static and workload-based validation of policies."""

from typing import Unpack

from routecli.api.model_catalog import load_catalog
from routecli.api.options import (
    RUN_OPTION_NAMES,
    PolicyLike,
    RunOptions,
    WorkloadLike,
    validate_options,
)
from routecli.api.run_context import (
    RunContext,
    get_input_names,
    load_policies,
    merge_scan_requirements,
    read_workload,
)
from routecli.catalog.catalog import ModelCatalog
from routecli.checks.static_checks import StaticChecker
from routecli.gateways.litellm.route import LiteLLMRoute
from routecli.policy.spec import Policy
from routecli.results.check import CheckResult, Finding
lazy from routecli.checks.litellm_checks import LiteLLMChecker
lazy from routecli.checks.workload_checks import WorkloadChecker

_SEVERITY_ORDER = ("error", "warning", "note")


def check(
    policy: PolicyLike, workload: WorkloadLike | None = None, **options: Unpack[RunOptions]
) -> CheckResult:
    """Find the errors and risks in `policy`, or in each policy of a directory.

    With a `workload`, the policies are also checked against its tasks. No API call is made.
    """
    validate_options("check", options, RUN_OPTION_NAMES)
    policies = load_policies([policy])
    catalog = load_catalog(options, policies)
    result = CheckResult([loaded.name for loaded in policies], tasks=None, findings=[])
    findings: list[Finding] = []
    for loaded_policy in policies:
        findings += _build_static_checker(loaded_policy, catalog).iter_findings()
    if workload is not None:
        requirements = merge_scan_requirements(policies)
        loaded_workload = read_workload(workload, catalog, requirements, options)
        input_names = get_input_names(workload)
        result.tasks = len(loaded_workload.tasks)
        result.add_warnings(loaded_workload.warnings)
        for loaded_policy in policies:
            checker = _build_static_checker(loaded_policy, catalog)
            if isinstance(checker, LiteLLMChecker):
                findings += checker.iter_workload_findings(loaded_workload.tasks)
            # Each policy needs a separate context, because each can have a different baseline.
            context = RunContext([loaded_policy], catalog, loaded_workload, input_names, options)
            findings += WorkloadChecker(loaded_policy, context.engine).iter_findings()
    result.findings = sorted(
        dict.fromkeys(findings), key=lambda finding: _SEVERITY_ORDER.index(finding.severity)
    )
    return result


def _build_static_checker(policy: Policy, catalog: ModelCatalog) -> StaticChecker | LiteLLMChecker:
    route = policy.spec.route
    if isinstance(route, LiteLLMRoute):
        return LiteLLMChecker(policy, route, catalog)
    return StaticChecker(policy, catalog)
