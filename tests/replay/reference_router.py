"""A scalar reference implementation of routing, the oracle of the differential tests.

It routes one task and one call at a time, and reads policies, tasks and faults as plain dicts. It
shares only the hash-based random draws with the production code.
"""

import operator
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import median
from typing import NamedTuple

import numpy as np

from routecli.base.hashing import combine_hashes, draw_uniform

OK = "ok"
BREAKER_OPEN = "breaker open"
CONTEXT_OVERFLOW = "context overflow"
TIMEOUT = "timeout"
CLASSIFIER_TOKENS = {"input_tokens": 50, "output_tokens": 2}
EXPECTED_OUTPUT_TOKENS = 500
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
TASKLESS_PHASES = ("coordinator", "synthesis", "short-circuit")
# In a route path, this marks a retry or a fallback.
FAILOVER_MARKER = {}


def is_retryable(status):
    return status in (TIMEOUT, "408", "409", "429") or status.startswith("5")


def evaluate_match(match, task):
    """Return whether `task` satisfies every condition of `match`."""
    return all(evaluate_condition(name, expected, task) for name, expected in match.items())


def evaluate_condition(name, expected, task):
    if name == "any":
        return any(evaluate_match(match, task) for match in expected)
    if name == "not":
        return not evaluate_match(expected, task)
    if name == "contains":
        return any(keyword.lower() in task["prompt"].lower() for keyword in expected)
    if name == "priority" and task["phase"] in TASKLESS_PHASES:
        return False
    if isinstance(expected, dict):
        return all(COMPARISONS[key](task[name], bound) for key, bound in expected.items())
    return task.get(name) in (expected if isinstance(expected, list) else [expected])


@dataclass
class Breaker:
    failure_count: int = 0
    opened_at_s: float | None = None


class CallRecord(NamedTuple):
    model: str
    purpose: str
    status: str
    cost_usd: float
    latency_ms: float


@dataclass
class TaskTrace:
    """The calls, final status and total backoff of one task."""

    calls: list[CallRecord] = field(default_factory=list)
    status: str = OK
    wait_ms: float = 0


class ReferenceRouter:
    """Routes `tasks` in order. `task_table` supplies the hash keys for random draws.

    In the methods, `path` lists the routes from the root to the current one.
    """

    def __init__(self, policy, models, faults, tasks, task_table):
        self.policy = policy
        self.models = models
        self.faults = faults
        self.tasks = tasks
        self.task_table = task_table
        self.breakers = defaultdict(Breaker)
        self.breaker_events = []
        self.sticky_selections = {}

    def route_tasks(self):
        """Return the `TaskTrace` of each task."""
        return [self.route_task(row) for row in range(len(self.tasks))]

    def route_task(self, row):
        self.row = row
        self.task = self.tasks[row]
        self.trace = TaskTrace()
        self.failed_models = set()
        self.attempt_counts = Counter()
        self.selection = None
        conversation = self.task.get("conversation")
        self.has_replayed_attempts = False
        if self.has_client_error():
            self.replay_earlier_attempts()
            self.trace.status = self.append_logged_failure(self.task)
        elif self.task.get("call_type", "chat") != "chat":
            self.trace.status = self.call_recorded_model(self.task["model"])
        elif self.policy.get("sticky") and conversation in self.sticky_selections:
            self.trace.status = self.call_sticky_model(*self.sticky_selections[conversation])
        else:
            self.trace.status = self.run_route(self.policy, "answer", [])
            if conversation:
                self.sticky_selections[conversation] = self.selection
        return self.trace

    def has_client_error(self):
        status = str(self.task.get("error", OK))
        return status.startswith("4") and not is_retryable(status)

    def append_logged_failure(self, call):
        status = str(call["error"])
        self.trace.calls.append(CallRecord(call["model"], "answer", status, 0, call["latency_ms"]))
        return status

    def replay_earlier_attempts(self):
        if not self.has_replayed_attempts:
            for outcome in self.task["outcomes"]:
                if outcome.get("purpose") == "attempt":
                    self.append_logged_failure(outcome)
        self.has_replayed_attempts = True

    def call_recorded_model(self, model):
        """Call `model`, the recorded model of this task or of its conversation's first turn."""
        if model == self.task["model"]:
            self.replay_earlier_attempts()
        return self.call_model(model, "answer")

    def call_sticky_model(self, model, is_recorded, path):
        status = (
            self.call_recorded_model(model) if is_recorded else self.call_model(model, "answer")
        )
        for depth in reversed(range(len(path))):
            status = self.run_failover(path[depth], "answer", path[: depth + 1], status)
        return status

    def run_route(self, route, purpose, parent_path):
        if isinstance(route, str):
            route = {"model": route}
        path = [*parent_path, route]
        status = self.run_attempt(route, purpose, path, attempt_index=0)
        return self.run_failover(route, purpose, path, status)

    def run_failover(self, route, purpose, path, status):
        """Run the retries and fallbacks of `route`, whose first attempt ended with `status`."""
        primary_count = len(route["choose"]["from"]) if "choose" in route else 1
        chain = [None] * primary_count + route.get("fallback", [])
        max_retries = route.get("max_retries", len(chain) - 1)
        # A fallback is a sibling of its route, not a child.
        failover_path = [*path[:-1], FAILOVER_MARKER]
        retry_count = 0
        attempt_index = 0
        while status != OK:
            attempt_index += 1
            if status == BREAKER_OPEN:
                if attempt_index >= len(chain):
                    break
            else:
                triggers_failover = (
                    is_retryable(status)
                    or status == CONTEXT_OVERFLOW
                    or route.get("fallback_on") == "any"
                )
                if retry_count == max_retries or not triggers_failover:
                    break
                if backoff := route.get("backoff"):
                    delay_ms = backoff["initial_ms"] * 2**retry_count
                    self.trace.wait_ms += min(delay_ms, backoff["max_ms"])
                retry_count += 1
            if fallback := chain[min(attempt_index, len(chain) - 1)]:
                status = self.run_route(fallback, purpose, failover_path)
            else:
                status = self.run_attempt(route, purpose, [*failover_path, route], attempt_index)
        return status

    def run_attempt(self, route, purpose, path, attempt_index):
        if "model" in route:
            is_recorded = route["model"] == "recorded"
            model = self.task["model"] if is_recorded else route["model"]
            if purpose == "answer" and FAILOVER_MARKER not in path:
                self.selection = (model, is_recorded, path)
            return (
                self.call_recorded_model(model) if is_recorded else self.call_model(model, purpose)
            )
        if "cascade" in route:
            return self.run_cascade(route["cascade"], path)
        if "rules" in route:
            child = self.select_rule_route(route["rules"])
        elif "split" in route:
            depth = sum("split" in ancestor for ancestor in path[:-1])
            child = self.select_split_route(route["split"], depth)
        elif "choose" in route:
            child = self.choose_model(route["choose"], attempt_index)
        else:
            child = self.select_label_route(route["classifier"], path)
        return self.run_route(child or "recorded", purpose, path)

    def run_cascade(self, steps, path):
        for step in steps[:-1]:
            if self.run_route(step["route"], "answer", path) == OK:
                answer = [call for call in self.trace.calls if call.purpose == "answer"][-1]
                if self.get_outcome(answer.model)["confidence"] >= step["accept"]["min_confidence"]:
                    return OK
        return self.run_route(steps[-1]["route"], "answer", path)

    def select_rule_route(self, rules):
        return next(
            (rule["route"] for rule in rules if evaluate_match(rule["match"], self.task)), None
        )

    def select_label_route(self, classifier, path):
        succeeded = self.run_route(classifier["model"], "classify", path) == OK
        label = classifier["labels"].get(self.task["category"]) if succeeded else None
        return label["route"] if label else classifier.get("default")

    def select_split_route(self, branches, depth):
        keys = self.task_table.conversation_key[[self.row]]
        draw = draw_uniform(keys, 0, f"split:{depth}")[0]
        cumulative_weights = list(accumulate(branch["weight"] for branch in branches))
        index = sum(weight <= draw * cumulative_weights[-1] for weight in cumulative_weights)
        return branches[index]["route"]

    def choose_model(self, config, attempt_index):
        def estimate_cost_usd(model):
            return self.compute_cost_usd(model, self.task["input_tokens"], EXPECTED_OUTPUT_TOKENS)

        def is_eligible(model):
            return (
                estimate_cost_usd(model) <= config.get("max_cost_usd", np.inf)
                and self.get_typical_latency_ms(model) <= config.get("max_latency_ms", np.inf)
                and set(config.get("needs", [])) <= set(self.models[model].get("strengths", []))
                and not self.exceeds_context_window(model)
            )

        sort_keys = {
            "first": config["from"].index,
            "cheapest": estimate_cost_usd,
            "fastest": self.get_typical_latency_ms,
        }
        ranked = sorted(filter(is_eligible, config["from"]), key=sort_keys[config["prefer"]])
        ranked += [model for model in config["from"] if model not in ranked]
        candidates = [model for model in ranked if model not in self.failed_models]
        if not candidates:
            offset = attempt_index % len(ranked)
            candidates = ranked[offset:] + ranked[:offset]
        available = (model for model in candidates if not self.is_breaker_open(model))
        return next(available, candidates[0])

    def call_model(self, model, purpose):
        if self.is_breaker_open(model):
            return BREAKER_OPEN
        outcome = self.get_outcome(model, purpose)
        status = str(outcome.get("error", OK))
        latency_ms = outcome["latency_ms"]
        if purpose == "answer" and self.exceeds_context_window(model):
            status = CONTEXT_OVERFLOW
            latency_ms = 0
        active_faults = self.find_active_faults(model, purpose)
        for fault in active_faults:
            latency_ms *= fault.get("slowdown", 1)
        if error_fault := next((fault for fault in active_faults if "error" in fault), None):
            status = str(error_fault["error"])
            latency_ms = error_fault["latency_ms"]
        cost_usd = 0
        if status in (OK, TIMEOUT):
            cost_usd = self.compute_cost_usd(
                model, outcome["input_tokens"], outcome["output_tokens"]
            )
        self.trace.calls.append(CallRecord(model, purpose, status, cost_usd, latency_ms))
        self.attempt_counts[model, purpose] += 1
        if status != OK:
            self.failed_models.add(model)
        self.update_breaker(model, status)
        return status

    def find_active_faults(self, model, purpose):
        keys = combine_hashes(self.task_table.key[[self.row]], self.attempt_counts[model, purpose])
        return [
            fault
            for index, fault in enumerate(self.faults)
            if fault.get("model", model) == model
            and fault.get("provider") in (None, self.models[model]["provider"])
            and fault.get("from", 0) <= self.task["timestamp"] < fault.get("to", np.inf)
            and draw_uniform(keys, 0, f"fault:{index}:{model}:{purpose}")[0] < fault["rate"]
        ]

    def get_breaker_key(self, model):
        return model if self.policy["breaker"]["per"] == "model" else self.models[model]["provider"]

    def is_breaker_open(self, model):
        config = self.policy.get("breaker")
        if not config:
            return False
        opened_at_s = self.breakers[self.get_breaker_key(model)].opened_at_s
        if opened_at_s is None:
            return False
        return self.task["timestamp"] < opened_at_s + config["cooldown_s"]

    def update_breaker(self, model, status):
        config = self.policy.get("breaker")
        if not config:
            return
        key = self.get_breaker_key(model)
        now_s = self.task["timestamp"]
        breaker = self.breakers[key]
        if status == OK:
            if breaker.opened_at_s is not None:
                self.breaker_events.append((now_s, key, "closed"))
            self.breakers[key] = Breaker()
        elif is_retryable(status):
            breaker.failure_count += 1
            if breaker.failure_count >= config["failures"]:
                transition = "opened" if breaker.opened_at_s is None else "reopened"
                self.breaker_events.append((now_s, key, transition))
                breaker.opened_at_s = now_s

    def get_outcome(self, model, purpose="answer", task=None):
        """Return the stored outcome, or else the task's tokens with the model's assumed latency."""
        task = task or self.task
        for outcome in [task, *task["outcomes"]]:
            if outcome["model"] == model and outcome.get("purpose", "answer") == purpose:
                return outcome
        tokens = {name: task[name] for name in ("input_tokens", "output_tokens")}
        return tokens | self.models[model]["assume"] | {"is_assumed": True}

    def get_typical_latency_ms(self, model):
        outcomes = [self.get_outcome(model, task=task) for task in self.tasks]
        measured_ms = [
            outcome["latency_ms"]
            for outcome in outcomes
            if "error" not in outcome and "is_assumed" not in outcome
        ]
        return median(measured_ms) if measured_ms else self.models[model]["assume"]["latency_ms"]

    def exceeds_context_window(self, model):
        outcome = self.get_outcome(model)
        context_window = self.models[model].get("context_window", np.inf)
        return "is_assumed" in outcome and outcome["input_tokens"] > context_window

    def compute_cost_usd(self, model, input_tokens, output_tokens):
        rates = self.models[model]
        input_cost = input_tokens * rates["input_usd_per_mtok"]
        output_cost = output_tokens * rates["output_usd_per_mtok"]
        return (input_cost + output_cost) / 1e6
