"""The run time of `--task-by`, against that of `simulate` on the same synthetic calls."""

import random
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import (
    check_agreement,
    generate_json_file,
    generate_jsonl_file,
    measure_routecli,
    print_relative_time,
    scale_size,
)

CALL_COUNT = 1_000_000
START_S = 1_796_000_000
INPUT_USD_PER_MTOK = {"small": 1, "large": 10}
OUTPUT_PRICE_FACTOR = 5
MAX_TURN_COUNT = 19
CHECK_CASCADE = {"cascade": [{"route": "small", "accept": {"by": "check"}}, "large"]}


def iter_calls() -> Iterator[dict[str, Any]]:
    """Yield about `CALL_COUNT` calls: one run of each model on each task, scored at its end."""
    generator = random.Random(0)
    mean_turn_count = (1 + MAX_TURN_COUNT) // 2
    task_count = scale_size(CALL_COUNT) // (mean_turn_count * len(INPUT_USD_PER_MTOK))
    time_s = START_S
    for task_index in range(task_count):
        for model in INPUT_USD_PER_MTOK:
            turn_count = generator.randint(1, MAX_TURN_COUNT)
            for turn in range(1, turn_count + 1):
                time_s += 1
                call = {
                    "id": f"{model}/{task_index}/{turn}",
                    "conversation": f"{model}/{task_index}",
                    "timestamp": time_s,
                    "model": model,
                    "input_tokens": 3000 + 800 * turn,
                    "output_tokens": generator.randint(20, 600),
                    "metadata": {"task": f"task-{task_index}"},
                }
                if turn == turn_count:
                    has_passed = generator.random() < 0.7
                    call |= {"score": int(has_passed), "check_passed": has_passed}
                yield call


def compute_expected_cost_usd(model: str) -> float:
    """Price the calls of `model` one by one."""
    billed_tokens = sum(
        call["input_tokens"] + OUTPUT_PRICE_FACTOR * call["output_tokens"]
        for call in iter_calls()
        if call["model"] == model
    )
    return float(billed_tokens * INPUT_USD_PER_MTOK[model] / 1e6)


def main() -> None:
    log_path = generate_jsonl_file("agent-runs", iter_calls())
    entries = {
        name: {"input_usd_per_mtok": rate, "output_usd_per_mtok": rate * OUTPUT_PRICE_FACTOR}
        for name, rate in INPUT_USD_PER_MTOK.items()
    }
    models_path = generate_json_file("agent-run-models", {"models": entries})
    arguments = (log_path, "--models", models_path, "--format", "json")
    per_call = measure_routecli("simulate", "small", *arguments)

    arguments += ("--task-by", "metadata.task")
    single_model = measure_routecli("simulate", "small", *arguments)
    cost_usd = single_model.parse_json()["policies"][0]["cost_usd"]
    check_agreement("cost_usd", cost_usd, compute_expected_cost_usd("small"))
    print_relative_time("--task-by, one model", single_model, "simulate", per_call)
    cascade_path = generate_json_file("check-cascade", CHECK_CASCADE)
    cascade = measure_routecli("simulate", cascade_path, *arguments)
    print_relative_time("--task-by, a check cascade", cascade, "simulate", per_call)


if __name__ == "__main__":
    main()
