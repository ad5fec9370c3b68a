"""The public workloads and the policies of the backtest."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.harness import WORKLOADS_DIRECTORY
from routecli.api.run_context import RunContext, load_run_context
from routecli.workload.tables import CategoricalColumn, OutcomeTable

type RouteSpec = str | dict[str, Any]

_VERIFIER_NOISE = 0.5  # The standard deviation of the synthetic verifier's error, in score units.
_ESCALATION_RATES = {"cascade": 0.3, "rare escalation": 0.01}


@dataclass(frozen=True)
class BacktestWorkload:
    """A public workload, which is replayed as the log of `recorded_model`.

    Attributes:
        name: The file name, without its extension.
        recorded_model: The model that is treated as having served every task.
        other_models: The models that are sampled. Rules and cascades use the first.
        large_match: A rule condition that selects a large part of the tasks.
        small_match: A rule condition that selects a few percent of the tasks.
        extra_routes: Further policies, by kind.
    """

    name: str
    recorded_model: str
    other_models: tuple[str, ...]
    large_match: dict[str, Any]
    small_match: dict[str, Any]
    extra_routes: tuple[tuple[str, RouteSpec], ...] = ()

    def list_routes(self) -> list[tuple[str, RouteSpec]]:
        """List each policy's kind and route. A task that matches no rule is unchanged."""
        cheap_model = self.other_models[0]
        routes: list[tuple[str, RouteSpec]] = [("model", name) for name in self.other_models]
        for kind, match in {"rules": self.large_match, "small branch": self.small_match}.items():
            routes.append((kind, {"rules": [{"match": match, "route": cheap_model}]}))
        for kind, rate in _ESCALATION_RATES.items():
            first_step = {
                "route": cheap_model,
                "accept": {"by": "recorded", "min_confidence": rate},
            }
            routes.append((kind, {"cascade": [first_step, self.recorded_model]}))
        return [*routes, *self.extra_routes]

    def load_context(self) -> RunContext:
        """Load the policies and the workload, with every model's outcome on every task."""
        context = load_run_context(
            [route for _, route in self.list_routes()],
            WORKLOADS_DIRECTORY / f"{self.name}.jsonl.gz",
            {"models": WORKLOADS_DIRECTORY / "models.yaml"},
        )
        tasks = context.workload.tasks
        outcomes = context.workload.outcomes
        model_code = list(outcomes.model.names).index(self.recorded_model)
        is_recorded = outcomes.model.codes == model_code
        input_tokens = np.empty(len(tasks))
        input_tokens[outcomes.task[is_recorded]] = outcomes.input_tokens[is_recorded]
        model_column = CategoricalColumn(np.full(len(tasks), model_code), outcomes.model.names)
        labels = {**tasks.labels, "model": model_column}
        outcomes = replace(
            outcomes,
            is_recorded=is_recorded,
            is_selected=is_recorded,
            confidence=_generate_confidence(outcomes),
        )
        tasks = replace(tasks, input_tokens=input_tokens, labels=labels)
        workload = replace(context.workload, tasks=tasks, outcomes=outcomes)
        options = context.options | {"baseline": self.recorded_model}
        return replace(context, workload=workload, options=options)


def _generate_confidence(outcomes: OutcomeTable) -> np.ndarray:
    """Simulate a verifier: the quantile of each noisy score among those of the same model."""
    noise = np.random.default_rng(0).normal(0, _VERIFIER_NOISE, len(outcomes))
    noisy_scores = outcomes.score + noise
    confidence = np.empty(len(outcomes))
    for code in range(len(outcomes.model.names)):
        rows = np.flatnonzero(outcomes.model.codes == code)
        confidence[rows] = noisy_scores[rows].argsort().argsort() / len(rows)
    return confidence


_BFCL_RULES = [
    {"match": {"tools": {"gte": 3}}, "route": "gpt-4o-2024-08-06"},
    {"match": {"category": ["java", "javascript"]}, "route": "claude-3-5-sonnet-20240620"},
    {"match": {}, "route": "gpt-4o-mini-2024-07-18"},
]
_SIMPLEQA_STEPS = [
    {"route": "gpt-5-mini", "accept": {"by": "heuristic", "min_confidence": 0.85}},
    {"route": "gemini-3.1-pro-preview"},
]
WORKLOADS = (
    BacktestWorkload(
        name="bfcl",
        recorded_model="claude-3-opus-20240229",
        other_models=(
            *("claude-3-haiku-20240307", "claude-3-5-sonnet-20240620", "mistral-large-2407"),
            *("gpt-4o-2024-08-06", "gpt-4o-mini-2024-07-18", "gpt-4-turbo-2024-04-09"),
        ),
        large_match={"tools": {"gte": 2}},
        small_match={"category": "executable_parallel_function"},
        extra_routes=(("rules", {"rules": _BFCL_RULES}),),
    ),
    BacktestWorkload(
        name="simpleqa",
        recorded_model="claude-opus-4.6-thinking",
        other_models=(
            *("gpt-5-mini", "gemini-3-flash-preview"),
            *("gemini-3.1-pro-preview", "gpt-5.2-high"),
        ),
        large_match={"regex": "(?i)year"},
        small_match={"regex": "(?i)university"},
        extra_routes=(("cascade", {"cascade": _SIMPLEQA_STEPS}),),
    ),
    BacktestWorkload(
        name="coderouterbench-test",
        recorded_model="crb-claude-opus-4-6",
        other_models=(
            *("crb-qwen3-max", "crb-claude-sonnet-4-6", "crb-gpt-5.4", "crb-glm-5"),
            *("crb-kimi-k2.5", "crb-minimax-m2.7", "crb-qwen3.5-plus"),
        ),
        large_match={"category": ["algorithm", "bug_fixing", "code_generation", "data_science"]},
        small_match={"input_tokens": {"gte": 1000}},
    ),
    BacktestWorkload(
        name="gsm8k",
        recorded_model="gpt-4-1106-preview",
        other_models=("mixtral-8x7b",),
        large_match={"regex": "(?i)how much"},
        small_match={"regex": "(?i)percentage"},
    ),
    BacktestWorkload(
        name="mmlu",
        recorded_model="gpt-4-1106-preview",
        other_models=("mixtral-8x7b",),
        large_match={"regex": "(?i)which of the following"},
        small_match={"regex": "(?i)morally"},
    ),
)
