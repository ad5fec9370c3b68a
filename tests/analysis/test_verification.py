import csv
import json
from pathlib import Path

import pytest

import routecli

CALL = {"input_tokens": 1000, "output_tokens": 100}
SMALL_USD = 0.0014
LARGE_USD = 0.028
TEAM_POLICY = {"rules": [{"match": {"metadata.team": "search"}, "route": "small"}]}


def build_tasks(count, model, team="search", **fields):
    return [{**CALL, "model": model, "metadata": {"team": team, "user": "a"}, **fields}] * count


@pytest.fixture
def forecast_path(write_file, models):
    """A measured forecast that moves the search team, which is half of the traffic, to `small`."""
    search_tasks = build_tasks(50, "large", outcomes=[CALL | {"model": "small"}])
    log_path = write_file("before.jsonl", search_tasks + build_tasks(50, "large", "legal"))
    result = routecli.simulate(TEAM_POLICY, log_path, models=models)
    return write_file("forecast.json", result.render("json"))


@pytest.fixture
def verify_tasks(forecast_path, write_file, models):
    def run(tasks, **options):
        log_path = write_file("after.jsonl", tasks)
        return routecli.verify(forecast_path, log_path, models=models, **options).verification

    return run


def test_change_in_volume_and_traffic_mix_is_not_an_error(verify_tasks):
    verification = verify_tasks(build_tasks(100, "small") + build_tasks(300, "large", "legal"))
    expected_usd = 0.25 * SMALL_USD + 0.75 * LARGE_USD
    assert (verification.status, verification.main_cause) == ("pass", None)
    assert verification.forecast_cost_per_task_usd == pytest.approx(expected_usd)
    assert verification.unadjusted_cost_per_task_usd == pytest.approx((SMALL_USD + LARGE_USD) / 2)


def test_forecast_stores_only_metadata_that_its_policy_reads(forecast_path):
    (policy,) = json.loads(forecast_path.read_bytes())["policies"]
    assert [segment["labels"] for segment in policy["traffic"]] == [
        {"metadata.team": "legal"},
        {"metadata.team": "search"},
    ]


@pytest.mark.parametrize(
    ("tasks", "expected_cause", "expected_error_usd"),
    [
        (build_tasks(40, "large"), "model_mix", LARGE_USD - SMALL_USD),
        (build_tasks(40, "small", output_tokens=1100), "tokens", 0.004),
        (build_tasks(40, "small", cache_read_tokens=1000), "prompt_cache", -0.0009),
    ],
)
def test_miss_is_attributed_to_its_cause(verify_tasks, tasks, expected_cause, expected_error_usd):
    verification = verify_tasks(tasks)
    errors_usd = verification.error_usd_by_cause
    assert (verification.status, verification.main_cause) == ("fail", expected_cause)
    assert errors_usd[expected_cause] == pytest.approx(expected_error_usd)
    assert sum(errors_usd.values()) == pytest.approx(expected_error_usd)


def test_tolerance_widens_the_accepted_range(verify_tasks):
    tasks = build_tasks(40, "small", output_tokens=150)  # 14% above the forecast.
    assert verify_tasks(tasks).status == "fail"
    assert verify_tasks(tasks, tolerance="15%").status == "pass"


def test_failures_cannot_hide_an_excess_cost(verify_tasks):
    failures = build_tasks(50, "small", error=503, input_tokens=0, output_tokens=0)
    verification = verify_tasks(
        failures + build_tasks(50, "small", input_tokens=2000, output_tokens=200)
    )
    assert verification.actual_cost_per_task_usd == pytest.approx(SMALL_USD)
    assert (verification.status, verification.actual.failure_rate) == ("fail", 0.5)


def test_total_that_omits_tasks_is_inconclusive(verify_tasks):
    tasks = build_tasks(40, "small") + build_tasks(40, "unlisted-model")
    assert verify_tasks(tasks, skip_unpriced=True).status == "inconclusive"


def test_new_segment_is_reported(verify_tasks):
    verification = verify_tasks(build_tasks(30, "small") + build_tasks(10, "small", "growth"))
    assert verification.unmatched_task_share == 0.25


def test_released_report_can_be_verified(repository, write_file):
    directory = repository / "tests" / "compatibility" / "version_1"
    policy_name = json.loads((directory / "report.json").read_bytes())["policies"][0]["name"]
    log_path = write_file("after.jsonl", build_tasks(10, "large", output_tokens=100_000))
    report = routecli.verify(
        directory / "report.json", log_path, policy=policy_name, models=directory / "models.yaml"
    )
    assert not report.passed


def test_every_format_is_written_and_a_miss_exits_with_1(forecast_path, write_file, cli):
    write_file("after.jsonl", build_tasks(40, "large"))
    command = "verify forecast.json after.jsonl --models models.yaml -o"
    for name in ("out.txt", "out.md", "out.html"):
        cli(f"{command} {name}", exit_code=1)
        assert "0.028" in Path(name).read_text("utf-8")
    cli(f"{command} out.csv", exit_code=1)
    rows = {row["metric"]: row for row in csv.DictReader(Path("out.csv").read_text().splitlines())}
    assert float(rows["cost per task"]["actual"]) == pytest.approx(LARGE_USD)
    assert "forecast.json" in cli(f"{command} forecast.json", exit_code=2).stderr


def test_dated_name_in_the_logs_is_the_forecast_model(write_file):
    before_path = write_file("before.jsonl", build_tasks(10, "gpt-4o-mini"))
    forecast = routecli.simulate("gpt-4o-mini", before_path)
    after_path = write_file("after.jsonl", build_tasks(10, "gpt-4o-mini-2024-07-18"))
    report = routecli.verify(write_file("forecast.json", forecast.render("json")), after_path)
    assert report.verification.actual.call_shares == {"gpt-4o-mini": 1}
