"""The run time of `routecli optimize`, and the replay throughput of a learned route."""

import gzip
import sys
from pathlib import Path

from benchmarks.harness import (
    SCALE,
    WORKLOADS_DIRECTORY,
    generate_input,
    measure_python,
    measure_routecli,
    print_relative_time,
)

MMLU_PATH = WORKLOADS_DIRECTORY / "mmlu.jsonl.gz"
OPTIONS = ("--models", WORKLOADS_DIRECTORY / "models.yaml", "--format", "json")

# The baseline cross-validates a predictor of two scores, and selects no threshold.
TFIDF_RIDGE_SCRIPT = """
import json, sys
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

tasks = [json.loads(line) for line in open(sys.argv[1], encoding="utf-8")]
scores = [[outcome["score"] for outcome in task["outcomes"]] for task in tasks]
model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), Ridge(3))
folds = KFold(5, shuffle=True, random_state=0)
cross_val_predict(model, [task["prompt"] for task in tasks], scores, cv=folds)
"""


def write_mmlu(path: Path) -> None:
    """Decompress MMLU to `path`, keeping an evenly spaced `BENCH_SCALE` share of its tasks."""
    stride = max(round(1 / SCALE), 1)
    with gzip.open(MMLU_PATH) as file:
        path.write_bytes(b"".join(file.readlines()[::stride]))


def benchmark_search(workload: Path) -> None:
    baseline = measure_python("-c", TFIDF_RIDGE_SCRIPT, workload)
    search = measure_routecli("optimize", workload, *OPTIONS)
    print_relative_time("optimize mmlu, every kind", search, "5-fold TF-IDF and ridge", baseline)


def benchmark_learned_route(workload: Path) -> None:
    policy_path = workload.with_name("mmlu-router.yaml")
    training_options = ("--kind", "learned", "--min-quality", "95%", "-o", policy_path)
    training = measure_routecli("optimize", workload, *training_options, *OPTIONS, repeats=0)
    selected_kind = training.parse_json()["search"]["kind"]
    if selected_kind != "learned":
        sys.exit(f"optimize selected kind {selected_kind!r}, expected 'learned'.")

    learned = measure_routecli("simulate", policy_path, workload, *OPTIONS)
    single_model = measure_routecli("simulate", "mixtral-8x7b", workload, *OPTIONS)
    print_relative_time("replay a learned route", learned, "one model", single_model)
    task_count = learned.parse_json()["workload"]["tasks"]
    print(
        f"\n{task_count / learned.wall_s:,.0f} tasks per second, including start-up and "
        f"tokenization. The route adds {learned.wall_s - single_model.wall_s:.2f} s for "
        f"{task_count:,} tasks."
    )


def main() -> None:
    if not MMLU_PATH.exists():
        print(f"Skipped: set PUBLIC_WORKLOADS to a directory that contains {MMLU_PATH.name}.")
        return
    workload = generate_input("mmlu.jsonl", write_mmlu)
    benchmark_search(workload)
    benchmark_learned_route(workload)


if __name__ == "__main__":
    main()
