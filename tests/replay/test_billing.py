"""The bill of each token type, fee, tier and charge, from a log to a report."""

import json

import pytest
import yaml

TEXT_RATES = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 50}
MODELS = {
    "text": TEXT_RATES,
    "cached": TEXT_RATES | {"cache_read_usd_per_mtok": 1, "cache_write_usd_per_mtok": 20},
    "voice": TEXT_RATES
    | {
        "cache_read_usd_per_mtok": 1,
        "input_audio_usd_per_mtok": 100,
        "output_audio_usd_per_mtok": 200,
        "cache_read_audio_usd_per_mtok": 5,
        "web_searches_usd_per_1k": 10,
    },
    "voice-copy": {"like": "voice", "assume": {"input_token_ratio": 2, "output_token_ratio": 1}},
    "short": TEXT_RATES | {"max_output_tokens": 40, "context_window": 600},
}
CALL = {"input_tokens": 1000, "output_tokens": 100}  # $0.015 at the text rates.


@pytest.fixture
def run(cli, write_file):
    """Return a function that runs a command on `rows`, and returns its JSON report."""

    def run_command(command, rows, models=MODELS, exit_code=0):
        write_file("m.yaml", {"models": models})
        write_file("w.jsonl", rows)
        line = f"{command} w.jsonl --models m.yaml --format json"
        return json.loads(cli(line, exit_code=exit_code).stdout)

    return run_command


def get_warning_values(report, code):
    return [item["values"] for item in report["diagnostics"] if item["code"] == code]


@pytest.mark.parametrize(
    ("counts", "expected_micro_usd"),
    [
        ({"input_audio_tokens": 400}, 6000 + 40_000 + 5000),
        ({"output_audio_tokens": 60, "reasoning_tokens": 40}, 10_000 + 12_000 + 2000),
        ({"input_image_tokens": 400}, 15_000),
        ({"web_searches": 3}, 15_000 + 30_000),
        (
            {"input_audio_tokens": 400, "cache_read_tokens": 500, "cache_read_audio_tokens": 300},
            4000 + 10_000 + 200 + 1500 + 5000,
        ),
        # At least 700 tokens are both audio and cached.
        ({"input_audio_tokens": 900, "cache_read_tokens": 800}, 20_000 + 100 + 3500 + 5000),
    ],
)
def test_each_token_is_billed_once_at_its_own_rate(run, counts, expected_micro_usd):
    recorded = run("report", [{"model": "voice", **CALL, **counts}])["recorded"]
    assert recorded["cost_usd"] == pytest.approx(expected_micro_usd / 1e6)
    assert sum(recorded["cost_usd_by_token_type"].values()) == pytest.approx(recorded["cost_usd"])


def test_cost_is_split_by_token_type(run):
    rows = [
        {"model": "cached", **CALL, "cache_read_tokens": 500, "cache_write_tokens": 200},
        {"model": "unlisted", "cost_usd": 0.25},
    ]
    expected = {"input": 0.003, "cache_read": 0.0005, "cache_write": 0.004, "output": 0.005}
    actual = run("report", rows)["recorded"]["cost_usd_by_token_type"]
    assert actual == pytest.approx(expected | {"other": 0.25})


@pytest.mark.parametrize(
    ("fields", "code", "expected_usd"),
    [
        ({"output_audio_tokens": 100}, "unknown_unit_rate", 0.0102),
        ({"file_searches": 5}, "unknown_unit_rate", 0.025),
        ({"cache_write_tokens": 1000, "cache_write_12h_tokens": 1000}, "unknown_unit_rate", 0.007),
        ({"service_tier": "reserved"}, "unknown_tier_rate", 0.03),
    ],
)
def test_missing_rate_is_unknown_until_the_suggested_yaml_is_added(run, fields, code, expected_usd):
    rows = [{"model": "cached", **CALL, **fields}]
    report = run("simulate recorded", rows)
    assert report["policies"][0]["cost_usd"] is None
    yaml_text = get_warning_values(report, code)[0]["yaml"]
    entry = yaml.safe_load(yaml_text.replace("PRICE", "2").replace("FACTOR", "2"))["models"]
    report = run("simulate recorded", rows, {"cached": MODELS["cached"] | entry["cached"]})
    assert report["policies"][0]["cost_usd"] == pytest.approx(expected_usd)
    assert not get_warning_values(report, code)


def test_missing_rate_makes_cost_gate_inconclusive(run):
    rows = [{"id": f"t{index}", "model": "text", **CALL} for index in range(50)]
    rows[0]["web_searches"] = 1000
    (gate,) = run("report --max-cost 5", rows, exit_code=1)["gates"]
    assert gate["status"] == "inconclusive"


def test_moved_call_keeps_its_share_of_audio(run):
    rows = [{"model": "voice", **CALL, "input_audio_tokens": 400}]
    (policy,) = run("simulate voice-copy", rows)["policies"]
    assert policy["cost_usd"] == pytest.approx(0.012 + 0.08 + 0.005)


@pytest.mark.parametrize("charge_usd", [0.004, 0])
@pytest.mark.parametrize(("policy", "moved_usd"), [("text", None), ("cached", 0.015)])
def test_charge_applies_only_to_the_recorded_model(run, charge_usd, policy, moved_usd):
    rows = [{"model": "text", **CALL, "cost_usd": charge_usd, "is_charged": True}]
    report = run(f"simulate {policy}", rows)
    assert report["recorded"]["cost_usd"] == charge_usd
    assert report["policies"][0]["cost_usd"] == pytest.approx(moved_usd or charge_usd)
    assert not get_warning_values(report, "logged_cost_mismatch")


def test_charge_needs_no_rate(run):
    charge = {"cost_usd": 0.5, "is_charged": True}
    rows = [
        {"model": "text", **CALL, "web_searches": 2, **charge},
        {"model": "unlisted", **CALL, "cost_usd": 0, "is_charged": True},
    ]
    report = run("report", rows)
    assert report["recorded"]["cost_usd"] == 0.5
    assert not get_warning_values(report, "unknown_unit_rate")


def test_estimated_cost_is_only_reconciled(run):
    report = run("report", [{"model": "text", **CALL, "cost_usd": 0.004}])
    assert report["recorded"]["cost_usd"] == pytest.approx(0.015)
    assert get_warning_values(report, "logged_cost_mismatch")


@pytest.mark.parametrize(
    ("fields", "expected_tokens"),
    [
        ({"total_tokens": 1100}, (1000, 100)),
        ({"total_tokens": 900}, (1000, 100)),
        ({"total_tokens": 1500}, (1000, 500)),
        ({"total_tokens": 1500, "reasoning_tokens": 400}, (1000, 500)),
        ({"total_tokens": 4100, "cache_read_tokens": 3000}, (4000, 100)),
        ({"total_tokens": 4500, "cache_read_tokens": 3000, "reasoning_tokens": 400}, (4000, 500)),
        ({"total_tokens": 1300, "output_tokens": None}, (1000, 300)),
    ],
)
def test_stated_total_supplies_omitted_tokens(run, fields, expected_tokens):
    recorded = run("report", [{"model": "cached", **CALL, **fields}])["recorded"]
    assert (recorded["input_tokens"], recorded["output_tokens"]) == expected_tokens


def test_predicted_output_stops_at_the_limit(run):
    report = run("simulate short", [{"model": "text", "input_tokens": 500, "output_tokens": 100}])
    assert report["policies"][0]["output_tokens"] == 40
    assert get_warning_values(report, "output_limit_reached")[0]["count"] == 1


@pytest.mark.parametrize(("context_tokens", "expected_failures"), [(500, 0), (700, 1)])
def test_context_window_applies_to_the_largest_request(run, context_tokens, expected_failures):
    rows = [{"model": "text", **CALL, "context_tokens": context_tokens}]
    assert run("simulate short", rows)["policies"][0]["failed_tasks"] == expected_failures


@pytest.mark.parametrize(
    ("entry", "expected_ratio"),
    [
        ({}, 1.48 / 1.14),
        ({"tokenizer": "anthropic"}, 1 / 1.14),
        ({"assume": {"input_token_ratio": 2}}, 2),
    ],
)
def test_token_ratio_applies_without_text(run, entry, expected_ratio):
    models = {"claude-sonnet-4-6": TEXT_RATES, "claude-sonnet-5": TEXT_RATES | entry}
    report = run("simulate claude-sonnet-5", [{"model": "claude-sonnet-4-6", **CALL}], models)
    assert report["policies"][0]["input_tokens"] == pytest.approx(1000 * expected_ratio, abs=1)


def test_text_is_counted_with_the_users_tokenizer(run):
    def count_input_tokens(name, entry):
        rows = [{"model": name, "prompt": "为什么这个测试会失败" * 20, "response": "ok"}]
        return run("report", rows, {name: TEXT_RATES | entry})["recorded"]["input_tokens"]

    actual = count_input_tokens("ours", {"tokenizer": "cl100k"})
    assert actual == count_input_tokens("gpt-4", {}) != count_input_tokens("ours", {})


def test_import_keeps_every_billed_field(run, cli):
    rows = [
        {"model": "voice", **CALL, "output_audio_tokens": 50, "inference_geo": "us-east5"},
        {"model": "text", **CALL, "cost_usd": 1, "is_charged": True, "context_tokens": 600},
    ]
    run("report", rows)
    cli("import w.jsonl -o copy.jsonl")
    with open("copy.jsonl") as file:
        copies = {row["model"]: row for row in map(json.loads, file)}
    assert copies["voice"].items() >= (rows[0] | {"inference_geo": "regional"}).items()
    assert copies["text"].items() >= rows[1].items()
