"""Differential tests of the replay engine and the runtime router against `ReferenceRouter`."""

import operator
from contextlib import suppress
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routecli import NoModelError, Reply, load_policy
from routecli.base.call_status import format_status
from tests.builders import START_S, build_engine, build_policy, build_price_entry, limit_examples
from tests.replay.reference_router import CLASSIFIER_TOKENS, CONTEXT_OVERFLOW, OK, ReferenceRouter

SMALL_CONTEXT_WINDOW = 3000
MODELS = {
    "large": build_price_entry(
        10, 50, provider="north", strengths=["code"], assume={"latency_ms": 900}
    ),
    "medium": build_price_entry(
        3, 15, provider="north", strengths=["code"], assume={"latency_ms": 500}
    ),
    "other": build_price_entry(2, 11, provider="west", assume={"latency_ms": 700}),
    "small": build_price_entry(
        1, 5, provider="south", context_window=SMALL_CONTEXT_WINDOW, assume={"latency_ms": 200}
    ),
}
CATEGORIES = ["easy", "hard", "unlisted"]
PHASES = ["worker", "coordinator"]
KEYWORDS = ["Bug", "代码", "c++", "hello"]
REQUEST_FIELDS = (
    *("id", "timestamp", "conversation", "category", "phase", "priority"),
    *("prompt", "tools", "model", "input_tokens", "call_type"),
)


# Hypothesis strategies, and the functions that build them, are named by convention after the
# values that they generate.
def subsets(values, max_size=2):
    return st.lists(st.sampled_from(values), min_size=1, max_size=max_size, unique=True)


def short_lists(elements, max_size=3):
    return st.lists(elements, min_size=1, max_size=max_size)


def mappings(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


def merged_mappings(first, second):
    return st.builds(operator.or_, first, second)


def bounds(limits):
    return st.dictionaries(st.sampled_from(["gt", "gte", "lt", "lte"]), limits, min_size=1)


model_names = st.sampled_from(list(MODELS))
conditions = st.one_of(
    mappings({"category": subsets(CATEGORIES)}),
    mappings({"phase": st.sampled_from(PHASES)}),
    mappings({"priority": st.just("high")}),
    mappings({"model": model_names}),
    mappings({"contains": subsets([keyword.upper() for keyword in KEYWORDS])}),
    mappings({"tools": st.integers(0, 3) | bounds(st.integers(0, 3))}),
    mappings({"input_tokens": bounds(st.sampled_from([1000, 3000]))}),
)
match_strategy = st.one_of(
    st.just({}),
    conditions,
    merged_mappings(conditions, conditions),
    mappings({"not": conditions}),
    mappings({"any": short_lists(conditions, max_size=2)}),
)
choose_configs = mappings(
    {
        "from": subsets(list(MODELS), max_size=3),
        "prefer": st.sampled_from(["first", "cheapest", "fastest"]),
    },
    max_cost_usd=st.just(0.012),
    max_latency_ms=st.just(650),
    needs=st.just(["code"]),
)


def failover_routes(routes, fallbacks):
    failover_settings = mappings(
        fallback=short_lists(fallbacks, max_size=2),
        fallback_on=st.just("any"),
        max_retries=st.integers(0, 3),
        backoff=st.just({"initial_ms": 100, "max_ms": 300}),
    )
    return merged_mappings(routes, failover_settings)


def parent_routes(children):
    model_routes = mappings({"model": model_names})
    rules = mappings({"match": match_strategy, "route": children})
    split_branches = mappings({"weight": st.integers(1, 3), "route": children})
    accept = st.just({"by": "recorded", "min_confidence": 0.5})
    cascade_steps = mappings({"route": children, "accept": accept})
    labels = mappings({"route": children})
    classifiers = mappings(
        {
            "model": failover_routes(model_routes, model_names),
            "labels": mappings({"easy": labels}, hard=labels),
        },
        default=children,
    )
    routes = st.one_of(
        model_routes,
        mappings({"choose": choose_configs}),
        mappings({"rules": short_lists(rules)}),
        mappings({"split": short_lists(split_branches)}),
        mappings({"cascade": short_lists(cascade_steps)}),
        mappings({"classifier": classifiers}),
    )
    return failover_routes(routes, children)


leaf_routes = st.sampled_from([*MODELS, "recorded"])
depth_1_routes = parent_routes(leaf_routes)
depth_2_routes = parent_routes(leaf_routes | depth_1_routes)
depth_3_routes = parent_routes(leaf_routes | depth_1_routes | depth_2_routes)
breaker_configs = mappings(
    {
        "failures": st.integers(1, 3),
        "cooldown_s": st.sampled_from([20, 0, 5, 60]),
        "per": st.sampled_from(["provider", "model"]),
    }
)
policies = merged_mappings(
    depth_3_routes, mappings({"sticky": st.booleans(), "breaker": breaker_configs | st.none()})
)
seeds = st.integers(0, 10**6)


def generate_answer_outcome(rng, model, input_tokens):
    outcome = {
        "model": model,
        "input_tokens": input_tokens,
        "output_tokens": rng.randint(1, 300),
        "latency_ms": rng.randint(100, 1200),
        "confidence": rng.choice([0.2, 0.5, 0.9]),
    }
    if rng.random() < 0.1:
        outcome["error"] = rng.choice([429, 400, "timeout"])
    return outcome


def generate_tasks(rng):
    """Yield fewer tasks than the minimum sample size, so that the engine imputes nothing."""
    time_s = START_S
    for index in range(rng.randint(1, 28)):
        time_s += rng.choice([0, 1, 5, 5, 20])
        input_tokens = rng.choice([500, 1000, 3000, 4000])
        recorded_call, *other_answers = [
            generate_answer_outcome(rng, model, input_tokens)
            for model in rng.sample(list(MODELS), len(MODELS))
            if model != "small" or input_tokens <= SMALL_CONTEXT_WINDOW
        ]
        category = rng.choice(CATEGORIES)
        label = {"purpose": "classify", "response": category, "latency_ms": 30, **CLASSIFIER_TOKENS}
        earlier_attempts = [
            {"model": model, "purpose": "attempt", "error": 503, "latency_ms": 70}
            for model in rng.choices(list(MODELS), k=rng.choice([0, 0, 0, 1, 2]))
        ]
        classifier_calls = [{"model": model, **label} for model in MODELS]
        yield {
            "id": f"t{index}",
            "call_type": "embedding" if rng.random() < 0.1 else "chat",
            "timestamp": time_s,
            "conversation": rng.choice([None, "a", "b", "c"]),
            "category": category,
            "phase": rng.choice(PHASES),
            "priority": rng.choice(["high", "low"]),
            "prompt": " ".join(rng.sample(KEYWORDS, 2)),
            "tools": rng.randint(0, 3),
            **recorded_call,
            "outcomes": [*other_answers, *classifier_calls, *earlier_attempts],
        }


def generate_faults(rng):
    for _ in range(rng.randint(0, 4)):
        start_s = START_S + rng.choice([0, 5, 25, 60])
        status = rng.choice([503, 503, 500, 429, 408, 409, "timeout", 401])
        model = rng.choice(list(MODELS))
        scope = rng.choice([{}, {"provider": "north"}, {"provider": "west"}, {"model": model}])
        time_range = rng.choice([{}, {"from": start_s, "to": start_s + rng.choice([10, 60])}])
        effect = {"error": status, "latency_ms": 40} if rng.random() < 0.8 else {"slowdown": 3}
        yield {**scope, **time_range, **effect, "rate": rng.choice([1, 1, 0.7, 0.3])}


def sort_like_task_table(tasks, task_table):
    """Return `tasks` in the row order of `task_table`, which breaks timestamp ties by content."""
    task_by_id = {task["id"]: task for task in tasks}
    return [task_by_id[task_id] for task_id in task_table.get_ids(np.arange(len(task_table)))]


@limit_examples(150)
@given(policies, seeds, st.sampled_from([1000, 1, 2, 3, 7]))
def test_engine_matches_reference_router(raw_policy, seed, window_size):
    rng = Random(seed)
    tasks = list(generate_tasks(rng))
    faults = list(generate_faults(rng))
    policy = build_policy(raw_policy)
    ledger = build_engine(tasks, policy, MODELS, faults, window_size=window_size).run_policy(policy)
    tasks = sort_like_task_table(tasks, ledger.tasks)
    reference = ReferenceRouter(raw_policy, MODELS, faults, tasks, ledger.tasks)
    traces = {task["id"]: trace for task, trace in zip(tasks, reference.route_tasks(), strict=True)}

    calls = ledger.to_frame()
    call_keys = calls[["task", "model", "purpose", "status"]].itertuples(index=False, name=None)
    assert list(call_keys) == [
        (task_id, call.model, call.purpose, call.status)
        for task_id, trace in traces.items()
        for call in trace.calls
    ]
    expected_calls = [call for trace in traces.values() for call in trace.calls]
    assert list(calls.cost_usd) == pytest.approx([call.cost_usd for call in expected_calls])
    assert list(calls.latency_ms) == pytest.approx([call.latency_ms for call in expected_calls])
    task_statuses = [format_status(status) for status in ledger.task_status.tolist()]
    assert task_statuses == [trace.status for trace in traces.values()]
    assert ledger.task_wait_ms.tolist() == [trace.wait_ms for trace in traces.values()]
    succeeded_ids = [task_id for task_id, trace in traces.items() if trace.status == OK]
    assert list(calls.task[calls.is_final]) == succeeded_ids
    assert sorted(ledger.breaker_events) == sorted(reference.breaker_events)


@pytest.mark.parametrize("max_paths", [500, 1])
def test_engine_matches_reference_router_when_breakers_flap(max_paths, monkeypatch):
    """With a `max_paths` of 1, enumeration is abandoned and the window must shrink."""
    monkeypatch.setattr("routecli.replay.windows._MAX_PATHS_PER_TASK", max_paths)
    breaker = {"failures": 2, "cooldown_s": 10, "per": "provider"}
    raw_policy = {"model": "large", "fallback": ["other", "small", "medium"], "breaker": breaker}
    call = {"model": "large", "input_tokens": 9, "output_tokens": 9, "latency_ms": 9}
    tasks = [
        {**call, "id": str(index), "timestamp": START_S + index, "outcomes": []}
        for index in range(400)
    ]
    faults = [{"error": 503, "rate": 0.4, "latency_ms": 0}]
    policy = build_policy(raw_policy)
    ledger = build_engine(tasks, policy, MODELS, faults).run_policy(policy)
    reference = ReferenceRouter(raw_policy, MODELS, faults, tasks, ledger.tasks)
    expected_models = [call.model for trace in reference.route_tasks() for call in trace.calls]
    assert list(ledger.to_frame().model) == expected_models
    assert sorted(ledger.breaker_events) == sorted(reference.breaker_events)


class RuntimeReferenceRouter(ReferenceRouter):
    """The reference router, with the documented differences of the runtime router."""

    def has_client_error(self):
        """Route every request, because its status is unknown before the call."""
        return False

    def replay_earlier_attempts(self):
        """Replay nothing, because there is no log."""

    def get_typical_latency_ms(self, model):
        """Use the assumed latency, because there is no log to measure."""
        return self.models[model]["assume"]["latency_ms"]

    def find_active_faults(self, model, purpose):
        """Exempt a request that exceeds the context window, because it is never sent."""
        if purpose == "answer" and self.exceeds_context_window(model):
            return []
        return super().find_active_faults(model, purpose)


class ScriptedApiError(Exception):
    pass


class ScriptedCaller:
    """Ends the calls for `task` with `statuses`, in order, and records them."""

    def __init__(self, reference, task, statuses):
        self.reference = reference
        self.task = task
        self.statuses = iter(statuses)
        self.calls = []

    def __call__(self, call):
        status = next(self.statuses, OK)
        self.calls.append((call.model, call.purpose, status))
        if status != OK:
            raise ScriptedApiError(status)
        outcome = self.reference.get_outcome(call.model, call.purpose, self.task)
        return Reply(outcome.get("response", "answer"), confidence=outcome.get("confidence"))


@limit_examples(100)
@given(policies, seeds)
def test_runtime_router_matches_reference_router(raw_policy, seed):
    rng = Random(seed)
    tasks = list(generate_tasks(rng))
    faults = list(generate_faults(rng))
    task_table = build_engine(tasks, build_policy(raw_policy), MODELS).outcome_index.workload.tasks
    tasks = sort_like_task_table(tasks, task_table)
    reference = RuntimeReferenceRouter(raw_policy, MODELS, faults, tasks, task_table)
    router = load_policy(raw_policy, MODELS)

    for task, trace in zip(tasks, reference.route_tasks(), strict=True):
        expected_calls = [call for call in trace.calls if call.status != CONTEXT_OVERFLOW]
        caller = ScriptedCaller(reference, task, [call.status for call in expected_calls])
        delays_s = []
        decision = None
        with (
            patch("routecli.runtime.router_state.monotonic", return_value=task["timestamp"]),
            patch("routecli.runtime.router.sleep", delays_s.append),
            suppress(ScriptedApiError, NoModelError),
        ):
            decision = router.route(call=caller, **{name: task[name] for name in REQUEST_FIELDS})

        assert caller.calls == [(call.model, call.purpose, call.status) for call in expected_calls]
        assert 1000 * sum(delays_s) == pytest.approx(trace.wait_ms)
        if trace.status == OK:
            assert decision.model == expected_calls[-1].model
        else:
            assert decision is None
