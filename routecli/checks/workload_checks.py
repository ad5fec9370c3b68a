"""The checks that run a policy against a workload."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from routecli.base import call_status
from routecli.base.arrays import Ints, has_any, iter_groups
from routecli.base.errors import InputError
from routecli.base.formatting import format_count, format_list
from routecli.checks.rule_reachability import ShadowingAnalyzer, find_contradiction
from routecli.checks.source_locations import SourceLocator
from routecli.forecast.outcome_index import UNNAMED_MODEL
from routecli.policy.backend import TaskBatch
from routecli.policy.conditions import ValueCondition
from routecli.policy.match import RuleMatch
from routecli.policy.route import Route
from routecli.policy.routes.rules import RulesRoute
from routecli.policy.spec import Policy
from routecli.policy.text_requirements import iter_missing_text_warnings, require_prompt_text
from routecli.replay.backend import ReplayBackend
from routecli.replay.context import ReplayContext
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import Ledger
from routecli.results.check import Finding
from routecli.workload.schema import LABEL_FIELDS, METADATA_PREFIX


class WorkloadChecker:
    """Checks one policy against the workload of a replay engine."""

    def __init__(self, policy: Policy, engine: ReplayEngine) -> None:
        self._policy = policy
        self._engine = engine
        self._locator = SourceLocator(policy)
        # This backend only evaluates rule conditions, and makes no calls.
        replay_context = ReplayContext(engine.outcome_index, engine.recorded_calls, UNNAMED_MODEL)
        self._backend = ReplayBackend(replay_context, 0, 0, None)

    def iter_findings(self) -> Iterator[Finding]:
        """Run every check, and yield its findings."""
        spec = self._policy.spec
        tasks = self._backend.tasks
        if spec.sticky and not has_any(tasks.get_label_column("conversation").codes >= 0):
            location = self._locator.locate_node(spec, "sticky")
            message = "`sticky` has no effect, because no task has a `conversation`."
            yield Finding("sticky_without_conversations", "warning", location, message)
        try:
            require_prompt_text(self._policy, tasks)
            for warning in iter_missing_text_warnings(self._policy, tasks):
                location = self._locator.locate_node(spec)
                yield Finding("tasks_without_text", "warning", location, warning.message)
            yield from self._check_route(spec.route, np.arange(len(tasks)))
            yield from self._check_context_windows(self._engine.run_policy(self._policy))
        except InputError as error:
            location = self._locator.locate_node(spec)
            message = f"the policy cannot be replayed on this workload: {error}"
            yield Finding("replay_failed", "warning", location, message)

    def _check_route(
        self, route: Route, rows: Ints, is_type_selected: bool = False
    ) -> Iterator[Finding]:
        """Check the rules in `route` on `rows`, the tasks that can reach it.

        Only rules narrow `rows`. Any other route is assumed to pass every task to every child.
        `is_type_selected` is whether an enclosing rule matches on `call_type`.
        """
        if isinstance(route, RulesRoute):
            yield from self._check_rules(route, rows, is_type_selected)
        else:
            for child in route.get_child_routes():
                yield from self._check_route(child, rows, is_type_selected)
        for fallback in route.fallback:
            yield from self._check_route(fallback, rows, is_type_selected)

    def _check_rules(
        self, route: RulesRoute, rows: Ints, is_type_selected: bool
    ) -> Iterator[Finding]:
        """Report the rules of `route` that fire for all of `rows` or for none."""
        is_chat = self._backend.tasks.is_chat[rows]
        first_matches = np.empty(len(rows), np.int32)
        first_matches[is_chat] = route.find_first_matches(TaskBatch(rows[is_chat]), self._backend)
        non_chat_batch = TaskBatch(rows[~is_chat], requires_call_type_rule=not is_type_selected)
        first_matches[~is_chat] = route.find_first_matches(non_chat_batch, self._backend)
        indices_by_rule = dict(iter_groups(first_matches))
        describe_labels = cache(partial(self._describe_labels, rows))
        analyzer = ShadowingAnalyzer([rule.match for rule in route.rules])
        for index, rule in enumerate(route.rules):
            title = rule.format_title(index + 1)
            rule_rows = rows[indices_by_rule.get(index, [])]
            is_catch_all = not rule.match.conditions
            if len(rule_rows) == len(rows) and not is_catch_all:
                location = self._locator.locate_node(rule)
                message = f"{title} always fires: it matches all {format_count(len(rows), 'task')}."
                yield Finding("rule_always_fires", "warning", location, message)
            if len(rule_rows):
                yield from self._check_route(
                    rule.route, rule_rows, is_type_selected or rule.reads_call_type
                )
            # An unused catch-all is a valid default. `StaticChecker` reports unreachable rules.
            elif not is_catch_all and not (
                find_contradiction(rule.match) or analyzer.find_shadowing_rules(index)
            ):
                location = self._locator.locate_node(rule)
                reason = self._diagnose_unused_rule(rule.match, rows, describe_labels)
                message = f"{title} never fires: {reason}."
                yield Finding("rule_never_fires", "warning", location, message)

    def _diagnose_unused_rule(
        self, match: RuleMatch, rows: Ints, describe_labels: Callable[[str], str]
    ) -> str:
        """Return the reason that the rule with `match` routes none of `rows`.

        `describe_labels` describes the values that `rows` have for a label field.
        """
        if match_count := match.evaluate_match(rows, self._backend).sum():
            return f"earlier rules route the {format_count(match_count, 'task')} that it matches"
        for field, condition in match.conditions.items():
            if match.evaluate_condition(field, rows, self._backend).any():
                continue
            is_label = field in (*LABEL_FIELDS, "model") or field.startswith(METADATA_PREFIX)
            if not (is_label and isinstance(condition, ValueCondition)):
                return f"no task satisfies {match.describe_condition(field)}"
            return describe_labels(field)
        return "no task satisfies all of its conditions"

    def _describe_labels(self, rows: Ints, field: str) -> str:
        """Describe the most frequent values of the label `field` among `rows`."""
        task_counts = self._backend.tasks.get_label_column(field).take(rows).count_values()
        if not task_counts:
            return f"no task has {field}"
        frequent_values = sorted(task_counts, key=lambda value: -task_counts[value])
        return f"the values of {field} are {format_list(frequent_values)}"

    def _check_context_windows(self, ledger: Ledger) -> Iterator[Finding]:
        """Report each model in `ledger` whose context window some requests exceed."""
        calls = ledger.calls
        overflow_rows = np.flatnonzero(calls.status == call_status.CONTEXT_OVERFLOW)
        for model_code, indices in iter_groups(calls.model[overflow_rows]):
            model = ledger.models[model_code]
            task_rows = np.unique(calls.task[overflow_rows[indices]])
            example_id = ledger.tasks.get_ids(task_rows[:1])[0]
            size_text = f" of {model.context_window:,} tokens" if model.context_window else ""
            message = (
                f"{model.name}'s context window{size_text} is exceeded by "
                f"{format_count(len(task_rows), 'request')}, such as task {example_id}. "
            )
            if failure_count := np.count_nonzero(ledger.task_status[task_rows]):
                message += (
                    f"{failure_count:,} would fail. Add a rule on `input_tokens`, or a fallback "
                    "with a larger context window."
                )
            else:
                message += "Another model serves each of them."
            location = self._policy.locate_value(model.name)
            yield Finding("context_window_exceeded", "warning", location, message)
