"""Runs of a four-stage pipeline (research, classify, draft, review), with every model's outcome."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from routecli.base.timestamps import format_timestamp, parse_iso_timestamp
from routecli.examples.synthetic_models import (
    BASELINE_MODEL,
    JsonObject,
    SyntheticRequest,
    draw_lognormal_factor,
    generate_alternative_outcomes,
)

_START_TIME_S = parse_iso_timestamp("2026-12-01T09:00")
_RUN_COUNT = 60
_RUN_INTERVAL_S = 4 * 3600
_COMPLEXITIES = ("simple", "medium", "complex")  # Indexed by the integer part of the difficulty.
_TOPICS = ("battery recycling", "rail freight", "desalination", "open banking", "heat pumps")
# The synthesis step depends on these, but it is not one of the plan's tasks.
_LEAF_STEP_NAMES = ("style", "links")


@dataclass(frozen=True)
class _PipelineStep:
    """One node of the pipeline's dependency graph. Its token counts are medians."""

    name: str
    role: str
    depends_on: tuple[str, ...]
    prompt: str
    input_tokens: int
    output_tokens: int
    difficulty: float
    phase: str = "worker"


_STEPS = (
    _PipelineStep(
        name="plan",
        role="planner",
        depends_on=(),
        prompt="Plan a briefing on {}.",
        input_tokens=1500,
        output_tokens=700,
        difficulty=2.6,
        phase="coordinator",
    ),
    _PipelineStep(
        name="market",
        role="researcher",
        depends_on=("plan",),
        prompt="Research the market for {}.",
        input_tokens=9000,
        output_tokens=1400,
        difficulty=1.5,
    ),
    _PipelineStep(
        name="risks",
        role="researcher",
        depends_on=("plan",),
        prompt="Research the risks of {}.",
        input_tokens=7000,
        output_tokens=1100,
        difficulty=1.5,
    ),
    _PipelineStep(
        name="classify",
        role="classifier",
        depends_on=("market", "risks"),
        prompt="Sort the findings on {}.",
        input_tokens=3500,
        output_tokens=300,
        difficulty=0.2,
    ),
    _PipelineStep(
        name="draft",
        role="writer",
        depends_on=("classify",),
        prompt="Draft the briefing on {}.",
        input_tokens=4500,
        output_tokens=2000,
        difficulty=1.7,
    ),
    _PipelineStep(
        name="style",
        role="reviewer",
        depends_on=("draft",),
        prompt="Review the style of the {} draft.",
        input_tokens=3000,
        output_tokens=500,
        difficulty=0.2,
    ),
    _PipelineStep(
        name="links",
        role="reviewer",
        depends_on=("draft",),
        prompt="Check the citations of the {} draft.",
        input_tokens=5000,
        output_tokens=400,
        difficulty=0.2,
    ),
    _PipelineStep(
        name="final",
        role="editor",
        depends_on=("style", "links"),
        prompt="Assemble the {} briefing.",
        input_tokens=5500,
        output_tokens=1800,
        difficulty=2.4,
        phase="synthesis",
    ),
)


def generate_pipeline_tasks(seed: int = 0) -> Iterator[JsonObject]:
    """Yield the tasks of every run for `seed`, in the native workload format."""
    rng = Random(seed)
    for run_index in range(_RUN_COUNT):
        start_time_s = _START_TIME_S + run_index * _RUN_INTERVAL_S
        yield from _generate_run(f"run{run_index + 1}", start_time_s, rng)


def _generate_run(run_id: str, start_time_s: float, rng: Random) -> Iterator[JsonObject]:
    """Yield one task per step. Each starts when its dependencies have finished."""
    topic = rng.choice(_TOPICS)
    end_times_s: dict[str, float] = {}
    for step in _STEPS:
        request = SyntheticRequest(
            input_tokens=round(step.input_tokens * draw_lognormal_factor(rng, sigma=0.3)),
            output_tokens=step.output_tokens * draw_lognormal_factor(rng, sigma=0.3),
            difficulty=rng.gauss(step.difficulty, sigma=0.5),
            response_text=f"The {step.role}'s work on {topic} follows.",
        )
        time_s = max((end_times_s[name] for name in step.depends_on), default=start_time_s)
        baseline_outcome = BASELINE_MODEL.generate_outcome(request, rng)
        end_times_s[step.name] = time_s + baseline_outcome["latency_ms"] // 1000 + 1
        yield {
            "id": f"{run_id}-{step.name}",
            "timestamp": format_timestamp(time_s),
            "phase": step.phase,
            "role": step.role,
            "depends_on": [f"{run_id}-{name}" for name in step.depends_on],
            "leaf": step.name in _LEAF_STEP_NAMES,
            "prompt": step.prompt.format(topic),
            "metadata": {"complexity": _COMPLEXITIES[int(step.difficulty)]},
            **baseline_outcome,
            "outcomes": generate_alternative_outcomes(request, rng),
        }
