"""Reject the parts of a policy that have no meaning for whole runs."""

from routecli.base.errors import InputError
from routecli.policy.routes.cascade import CascadeRoute
from routecli.policy.routes.model import ModelRoute
from routecli.policy.routes.rules import RulesRoute
from routecli.policy.spec import Policy
from routecli.workload.run_table import RunTable
from routecli.workload.schema import METADATA_PREFIX
from routecli.workload.tables import TaskTable, Workload

# These fields describe how a run went, and are unknown before it starts.
_RUN_OUTCOME_FIELDS = ("input_tokens", "leaf", "has_dependencies")
_PER_CALL_OPTION_KEYS = ("cache_ttl", "service_tier")


def validate_run_policy(policy: Policy, workload: Workload) -> None:
    """Raise `InputError` if `policy` cannot be replayed on the whole runs of `workload`."""
    assert isinstance(workload.outcomes, RunTable)
    has_replicates = (workload.outcomes.replicate_count > 1).any()
    for route in policy.spec.route.iter_routes():
        problem = None
        if isinstance(route, RulesRoute):
            problem = _find_unreadable_field(route, workload.tasks)
        elif isinstance(route, ModelRoute):
            problem = _find_per_call_option(route)
        elif isinstance(route, CascadeRoute) and has_replicates:
            problem = _find_response_test(route)
        if problem:
            raise InputError(f"policy {policy.name!r} cannot be used with --task-by: {problem}")


def _find_unreadable_field(route: RulesRoute, tasks: TaskTable) -> str | None:
    for rule_number, rule in enumerate(route.rules, 1):
        for field in sorted(rule.match.get_field_names()):
            if field in _RUN_OUTCOME_FIELDS:
                return (
                    f"rule {rule_number} matches on `{field}`, which is an outcome of the run. "
                    "Match on the task's labels, or on the prompt of its first call."
                )
            if field.startswith(METADATA_PREFIX) and field not in tasks.labels:
                return (
                    f"rule {rule_number} matches on `{field}`, which is missing or differs between "
                    "the runs of one task. Match on a field that describes the task."
                )
    return None


def _find_per_call_option(route: ModelRoute) -> str | None:
    for key in _PER_CALL_OPTION_KEYS:
        if getattr(route, key) is not None:
            return (
                f"`{key}` reprices the individual calls of {route.model}. Replay it without "
                "--task-by, on the calls of one model."
            )
    return None


def _find_response_test(route: CascadeRoute) -> str | None:
    for test in route.acceptance_tests:
        if test.by not in ("check", "assumed") or test.accuracy is not None:
            return (
                f"`accept` ({test}) reads one response, but the log has several runs of one model "
                "on a task. Use `accept: {by: check}`, or select one replicate with --where."
            )
    return None
