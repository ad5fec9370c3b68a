"""The CPU time of a replay whose rate limits reject a fifth of the primary model's calls."""

import resource
from typing import Any

from benchmarks.engine import FALLBACK_MODELS, LARGE_MODEL, SMALL_MODEL, TASKS_PER_S, generate_log
from benchmarks.harness import DEFAULT_REPEATS, generate_json_file, measure_routecli

RPM = round(0.8 * TASKS_PER_S * 60)
FAILOVER_POLICY = {"model": LARGE_MODEL, "fallback": FALLBACK_MODELS}
MUTUAL_FAILOVER_POLICY = {
    "split": [
        {"weight": 1, "route": {"model": primary, "fallback": [fallback]}}
        for primary, fallback in [(LARGE_MODEL, SMALL_MODEL), (SMALL_MODEL, LARGE_MODEL)]
    ]
}
# Each case is a policy, and the limits by model. The baseline also meets those of `LARGE_MODEL`.
CASES_BY_LABEL: dict[str, tuple[dict[str, Any], dict[str, dict[str, Any]]]] = {
    "a token bucket": (FAILOVER_POLICY, {LARGE_MODEL: {"rpm": RPM}}),
    "a fixed window on requests and tokens": (
        FAILOVER_POLICY,
        {LARGE_MODEL: {"rpm": RPM, "tpm": 10_000_000, "algorithm": "fixed_window"}},
    ),
    "mutual fallbacks": (
        MUTUAL_FAILOVER_POLICY,
        {LARGE_MODEL: {"rpm": round(0.4 * TASKS_PER_S * 60)}, SMALL_MODEL: {"rpm": 360}},
    ),
    "a fixed window and breakers": (
        FAILOVER_POLICY | {"breaker": {"failures": 3, "cooldown_s": 1}},
        {LARGE_MODEL: {"rpm": RPM, "algorithm": "fixed_window"}},
    ),
}


def get_child_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_cpu_s(name: str, policy: object) -> tuple[float, Any]:
    """Return the least CPU time of `simulate` on `policy`, and the policy's summary.

    `name` names the cached policy file.
    """
    path = generate_json_file(f"limits-{''.join(filter(str.isalnum, name))}", policy)
    arguments = ["simulate", path, generate_log(), "--baseline", LARGE_MODEL, "--format", "json"]
    cpu_times_s = []
    for _ in range(DEFAULT_REPEATS + 1):
        start_s = get_child_cpu_s()
        measurement = measure_routecli(*arguments, repeats=0)
        cpu_times_s.append(get_child_cpu_s() - start_s)
    return min(cpu_times_s), measurement.parse_json()["policies"][0]


def main() -> None:
    for label, (policy, limits_by_model) in CASES_BY_LABEL.items():
        models = {name: {"limits": limits} for name, limits in limits_by_model.items()}
        unlimited_cpu_s, _ = measure_cpu_s(f"{label} unlimited", policy)
        cpu_s, run = measure_cpu_s(label, {**policy, "models": models})
        assert run["failed_calls"], f"{label}: no call was rejected"
        ratio = cpu_s / unlimited_cpu_s
        print(
            f"| 1M tasks, {label}, {run['failed_calls'] / run['tasks']:.2f} rejections per task "
            f"| {cpu_s:.2f} s of CPU | no limits: {unlimited_cpu_s:.2f} s "
            f"| {ratio:.1f} times the time |",
            flush=True,
        )


if __name__ == "__main__":
    main()
