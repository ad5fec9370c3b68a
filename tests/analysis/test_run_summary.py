import pytest

from tests.analysis.builders import build_call, build_task


def test_totals_match_manual_calculation(simulate_policy):
    tasks = [
        build_task(
            number,
            score=1,
            latency_ms=1000,
            outcomes=[build_call("small", score=number % 2, latency_ms=number)],
        )
        for number in range(1, 101)
    ]
    (run,) = simulate_policy("small", tasks).policies
    assert run.cost_usd == pytest.approx(0.14)
    assert run.saving == run.saving_vs_recorded == pytest.approx(0.95)
    assert (run.quality, run.quality_delta) == (0.5, -0.5)
    assert run.cost_per_success_usd == pytest.approx(0.14 / 50)
    assert (run.latency_ms.p50, run.latency_ms.p95) == pytest.approx((50.5, 95.05))
    assert (run.input_tokens, run.output_tokens, run.calls) == (100_000, 10_000, 100)
    assert run.cost_interval_usd is None
    assert run.evidence.shares["cost"] == {"measured": 1}


@pytest.mark.parametrize(
    ("last_timestamp", "fields", "expected_usd"),
    [
        ("2026-12-11", {}, 0.056 * 3),
        ("2026-12-01T23:00", {}, None),
        (None, {}, None),
        ("2026-12-02", {"requests": 5}, 0.056 * 15),
    ],
)
def test_monthly_cost_scales_time_span_to_30_days(
    simulate_policy, last_timestamp, fields, expected_usd
):
    tasks = [
        build_task(1, timestamp="2026-12-01", **fields),
        build_task(2, timestamp=last_timestamp, **fields),
    ]
    (run,) = simulate_policy("large", tasks).policies
    assert run.monthly_cost_usd == pytest.approx(expected_usd)


def test_failed_task_scores_zero_and_is_excluded_from_saving_and_latency(simulate_policy):
    small_call = build_call("small", score=1, latency_ms=300)
    short_task = build_task(1, score=1, latency_ms=900, outcomes=[small_call])
    oversized_task = build_task(2, score=1, input_tokens=500_000)
    (run,) = simulate_policy("small", [short_task, oversized_task]).policies
    assert (run.failed_tasks, run.availability, run.quality) == (1, 0.5, 0.5)
    assert run.saving == pytest.approx(0.95)
    assert run.latency_ms.p50 == 300


def test_recorded_failure_is_billed_on_another_model(simulate_policy):
    report = simulate_policy("other", [build_task(1), build_task(2, output_tokens=0, error="429")])
    assert report.recorded.cost_usd == pytest.approx(0.028)
    assert report.policies[0].cost_usd == pytest.approx(2 * 0.0028)


def test_unknown_cost_is_imputed_and_widens_interval(simulate_policy):
    tasks = [build_task(number) for number in range(98)]
    tasks.append(build_task(98, input_tokens=3000))
    tasks.append({"id": "unpriced", "model": "large", "input_tokens": 5})
    (run,) = simulate_policy("large", tasks).policies
    known_usd = 98 * 0.028 + 0.068
    assert run.cost_usd == pytest.approx(known_usd * 100 / 99)
    assert run.cost_interval_usd == pytest.approx((known_usd, known_usd + 0.068))


def test_overhead_is_split_into_routing_rejected_and_wasted_cost(simulate_policy, write_file):
    first_step = {"route": {"model": "middle", "fallback": ["small"]}, "accept": {"regex": "done"}}
    tasks = [
        build_task(number, outcomes=[build_call("small", response=response)])
        for number, response in enumerate(["done", "done", "done", "incomplete"])
    ]
    faults_path = write_file("faults.yaml", {"faults": [{"model": "middle", "error": "timeout"}]})
    (run,) = simulate_policy({"cascade": [first_step, "large"]}, tasks, faults=faults_path).policies
    assert run.wasted_usd == pytest.approx(4 * 0.007)
    assert run.rejected_usd == pytest.approx(0.0014)
    assert (run.routing_cost_usd, run.failed_calls, run.calls_per_task) == (0, 4, 9 / 4)


def test_breaker_period_has_open_and_close_times(simulate_policy, write_file):
    policy = {"model": "large", "fallback": "other", "breaker": {"failures": 2, "cooldown_s": 90}}
    tasks = [build_task(minute, timestamp=f"2026-12-01T10:0{minute}:00Z") for minute in range(8)]
    outage = {"provider": "acme", "to": "2026-12-01T10:04:00Z", "error": 503}
    faults_path = write_file("faults.yaml", {"faults": [outage]})
    (run,) = simulate_policy(policy, tasks, faults=faults_path).policies
    (period,) = run.breakers
    assert (period.breaker, period.failed_probes) == ("acme", 1)
    assert (period.opened, period.closed) == ("2026-12-01T10:01:00Z", "2026-12-01T10:05:00Z")
