"""The time that HTML output adds to a report on one million tasks, and the size of the page."""

import random
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness import (
    generate_json_file,
    generate_jsonl_file,
    measure_python,
    measure_routecli,
    print_relative_time,
    scale_size,
)
from benchmarks.logs import SECONDS_PER_DAY, START_S, Row

TASK_COUNT = scale_size(1_000_000)
SAMPLED_TASK_COUNT = 400
MODELS = (
    *("claude-opus-4-7", "claude-sonnet-4-6", "claude-haiku-4-5", "gpt-5.5"),
    *("gpt-5-mini", "gpt-4o", "gpt-4o-mini", "gemini-2.5-pro"),
)
SAMPLED_MODELS = MODELS[:3]
POLICY_MODELS = MODELS[1:3]


def sample_outcome(rng: random.Random, model: str, input_tokens: int) -> Row:
    output_tokens = rng.randrange(20, 1500)
    return {
        "model": model,
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "latency_ms": 300 + output_tokens * 12,
        "score": int(rng.random() < 0.95 - 0.02 * MODELS.index(model)),
    }


def iter_task_rows() -> Iterator[Row]:
    """Yield tasks for November and December, with the fields that every chart and table needs."""
    rng = random.Random(0)
    for index in range(TASK_COUNT):
        input_tokens = rng.randrange(2000, 20_000)
        row = sample_outcome(rng, rng.choice(MODELS), input_tokens) | {
            "timestamp": START_S + (61 * index / TASK_COUNT - 30) * SECONDS_PER_DAY,
            "conversation": f"conversation-{index // 10}",
            "metadata": {"customer": f"customer-{rng.randrange(5000)}"},
            "cache_read_tokens": input_tokens // 2,
        }
        if rng.random() < SAMPLED_TASK_COUNT / TASK_COUNT:
            row["outcomes"] = [
                sample_outcome(rng, model, input_tokens)
                for model in SAMPLED_MODELS
                if model != row["model"]
            ]
        yield row


def main() -> None:
    split_policy = {"split": [{"weight": 1, "route": model} for model in POLICY_MODELS]}
    log = generate_jsonl_file("page", iter_task_rows())
    arguments = ["report", log, "--by", "metadata.customer"]
    for policy in (*POLICY_MODELS, generate_json_file("page-split", split_policy)):
        arguments += ["--policy", policy]
    json_run = measure_routecli(*arguments, "--format", "json")
    html_run = measure_routecli(*arguments, "--format", "html")
    matplotlib_import = measure_python("-c", "import matplotlib.pyplot")

    label = (
        f"HTML overhead of `report`, {TASK_COUNT:,} tasks, "
        f"{html_run.stdout.count('<figure')} charts, {len(html_run.stdout.encode()) / 1000:,.0f} kB"
    )
    overhead = replace(html_run, wall_s=html_run.wall_s - json_run.wall_s)
    print_relative_time(label, overhead, "`import matplotlib.pyplot`", matplotlib_import)


if __name__ == "__main__":
    main()
