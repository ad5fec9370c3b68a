"""Rate limit scenarios with hand-computed results, independent of the reference router."""

import json

import pytest

from tests.builders import START_S, build_price_entry, replay_to_ledger

MINUTE_START_S = START_S // 60 * 60
CACHED_CALL = {"input_tokens": 1000, "cache_read_tokens": 900, "output_tokens": 50}


def build_tasks(count, interval_s=0.0, **fields):
    call = {"model": "large", "input_tokens": 1000, "output_tokens": 100, **fields}
    return [
        {"id": f"t{index}", "timestamp": MINUTE_START_S + index * interval_s, **call}
        for index in range(count)
    ]


def build_models(limits, provider="north", name="large", **fields):
    fields |= {"provider": provider, "limits": limits, "cache_read_usd_per_mtok": 1}
    return {
        name: build_price_entry(10, 50, **fields),
        "backup": build_price_entry(2, 10, provider="west"),
    }


def count_admitted_calls(tasks, models, policy="large"):
    return int((replay_to_ledger(tasks, policy, models).to_frame().status == "ok").sum())


@pytest.fixture
def simulate(cli, write_file):
    """Return a function that runs `simulate`, and returns its output."""

    def run_simulate(policy, tasks, models, options="--format json", exit_code=0):
        write_file("policy.yaml", policy)
        write_file("limits.yaml", {"models": models})
        write_file("tasks.jsonl", tasks)
        line = f"simulate policy.yaml tasks.jsonl --models limits.yaml --baseline large {options}"
        result = cli(line, exit_code)
        return json.loads(result.stdout) if "json" in options else result.output

    return run_simulate


@pytest.mark.parametrize(
    ("provider", "name", "max_tokens", "expected_count"),
    [
        ("north", "large", 2000, 11),  # 1,000 + 50 tokens each.
        ("anthropic", "large", 2000, 80),  # 100 + 50.
        ("anthropic", "claude-haiku-3.5-tuned", 2000, 11),
        ("openai", "large", None, 12),  # max(1,000, 50).
        ("openai", "large", 2000, 6),  # max(1,000, 2,000).
        ("azure", "large", 2000, 4),  # 1,000 + 2,000.
        ("google", "large", 2000, 12),  # 1,000.
        ("bedrock", "large", 2000, 61),  # 3,000 must be free, and 100 + 50 are consumed.
        ("bedrock", "claude-opus-5-tuned", 2000, 16),  # 100 + 10 * 50 are consumed.
    ],
)
def test_provider_meters_tokens(provider, name, max_tokens, expected_count):
    params = {"max_tokens": max_tokens} if max_tokens else None
    models = build_models({"tpm": 12_000}, provider, name, params=params)
    tasks = build_tasks(100, model=name, **CACHED_CALL)
    assert count_admitted_calls(tasks, models, name) == expected_count


def test_moved_call_keeps_recorded_cache_share():
    tasks = build_tasks(100, model="backup", **CACHED_CALL)
    assert count_admitted_calls(tasks, build_models({"input_tpm": 2000}, "anthropic")) == 20


@pytest.mark.parametrize(
    ("algorithm", "expected_count"), [("fixed_window", 120), ("token_bucket", 179)]
)
def test_algorithm_sets_burst_capacity(algorithm, expected_count):
    """The bucket starts with 60 requests, and gains 119 by the last call."""
    models = build_models({"rpm": 60, "algorithm": algorithm})
    assert count_admitted_calls(build_tasks(240, 0.5), models) == expected_count


def test_traffic_at_exactly_the_limit_is_admitted():
    assert count_admitted_calls(build_tasks(50, 60), build_models({"rpm": 1})) == 50


@pytest.mark.parametrize(("rpm", "expected_count"), [(600, 10), (120, 20), (30, 30)])
def test_azure_checks_requests_over_short_window(rpm, expected_count):
    models = build_models({"rpm": rpm}, "azure")
    assert count_admitted_calls(build_tasks(40), models) == expected_count


def test_batch_calls_are_not_metered():
    tasks = build_tasks(5, service_tier="batch")
    assert count_admitted_calls(tasks, build_models({"rpm": 1})) == 5


def test_policy_and_baseline_meet_limits_and_recorded_does_not(simulate):
    models = build_models({"rpm": 60, "tpm": 10**6, "algorithm": "fixed_window"})
    report = simulate({"model": "large", "fallback": "backup"}, build_tasks(120, 0.5), models)
    runs = [report["recorded"], report["baseline"], report["policies"][0]]
    assert [run["failed_tasks"] for run in runs] == [0, 60, 0]
    summaries = [run["models"]["large"] for run in runs]
    assert [model["peak_rpm"] for model in summaries] == [120, 120, 120]
    assert [model["peak_tpm"] for model in summaries] == [132_000, 66_000, 66_000]
    assert [model["rate_limit"] for model in summaries] == [
        {"rejected_calls": count, "limit_name": "rpm", "limit": 60, "traffic_multiple": 0.5}
        for count in (0, 60, 60)
    ]
    backup = runs[2]["models"]["backup"]
    assert (backup["peak_rpm"], backup["rate_limit"]) == (60, None)


def test_recorded_policy_meets_limits_only_with_failover():
    tasks = build_tasks(5)
    models = build_models({"rpm": 2})
    assert count_admitted_calls(tasks, models, "recorded") == 5
    ledger = replay_to_ledger(tasks, {"model": "recorded", "fallback": "backup"}, models)
    assert ledger.to_frame().model.value_counts().to_dict() == {"large": 5, "backup": 3}


def test_outage_exceeds_capacity_of_fallback(simulate):
    models = build_models({"tpm": 440_000, "algorithm": "fixed_window"})
    models["backup"]["limits"] = {"rpm": 25, "algorithm": "fixed_window"}
    policy = {"model": "large", "fallback": "backup"}
    tasks = build_tasks(100, 0.5)
    run = simulate(policy, tasks, models)["policies"][0]
    assert run["models"]["large"]["rate_limit"]["traffic_multiple"] == 4
    run = simulate(policy, tasks, models, "--format json --faults down:north")["policies"][0]
    assert run["failed_tasks"] == 75
    assert run["models"]["backup"]["rate_limit"]["traffic_multiple"] == 0.25
    assert "0.25x" in simulate(policy, tasks, models, "--faults down:north")


def test_peaks_are_reported_without_limits(simulate):
    """The two minutes peak separately, and each is split between two branches."""
    tasks = build_tasks(5, 20)
    tasks[4]["input_tokens"] = 9000
    for index, task in enumerate(tasks):
        task["category"] = "hard" if index % 2 else "easy"
    rules = [{"match": {"category": name}, "route": "large"} for name in ("easy", "hard")]
    model = simulate({"rules": rules}, tasks, build_models(None))["policies"][0]["models"]["large"]
    assert (model["peak_rpm"], model["peak_tpm"], model["rate_limit"]) == (3, 10_200, None)


@pytest.mark.parametrize("fields", [{"timestamp": None}, {"requests": 50}])
def test_rows_without_arrival_time_are_not_metered(simulate, fields):
    report = simulate({"model": "large"}, build_tasks(5, 1, **fields), build_models({"rpm": 1}))
    model = report["policies"][0]["models"]["large"]
    assert (model["failed_calls"], model["peak_rpm"], model["peak_tpm"]) == (0, None, None)
    assert model["rate_limit"]["traffic_multiple"] is None
    assert [warning["code"] for warning in report["diagnostics"]].count(
        "rate_limits_not_applied"
    ) == 1


@pytest.mark.parametrize(
    ("provider", "fields", "expected_codes"),
    [
        ("north", {}, []),
        ("azure", {}, ["rate_limit_max_tokens_unknown"]),
        ("north", {"output_tokens": None}, ["rate_limit_tokens_unknown"]),
    ],
)
def test_lower_bound_gives_warning(provider, fields, expected_codes):
    models = build_models({"tpm": 9000}, provider)
    ledger = replay_to_ledger(build_tasks(5, **fields), "large", models)
    assert [warning.code for warning in ledger.warnings] == expected_codes


@pytest.mark.parametrize(
    ("limits", "expected_text"),
    [({}, "rpm"), ({"rpm": 0}, "rpm"), ({"rpm": 5, "algorithm": "leaky"}, "token_bucket")],
)
def test_invalid_limits_are_rejected(simulate, limits, expected_text):
    output = simulate({"model": "large"}, build_tasks(1), build_models(limits), "", exit_code=2)
    assert expected_text in output
