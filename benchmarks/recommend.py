"""The time of `recommend`, relative to one `simulate` on the same log."""

from benchmarks.harness import (
    check_agreement,
    generate_json_file,
    measure_routecli,
    print_relative_time,
)
from benchmarks.simulate import JSON_OPTIONS, MILLION
from benchmarks.simulate_inputs import measure_simulate
from benchmarks.traffic import generate_keyword_policy, generate_prompt_log


def main() -> None:
    log = generate_prompt_log(MILLION)
    candidate = measure_routecli("recommend", log, *JSON_OPTIONS)
    baseline = measure_simulate(generate_keyword_policy(), log)

    recommendation = candidate.parse_json()["recommendations"][0]
    policy = generate_json_file(f"recommended-{recommendation['kind']}", recommendation["policy"])
    report = measure_routecli("simulate", policy, log, *JSON_OPTIONS, repeats=0).parse_json()
    expected_usd = report["recorded"]["cost_usd"] - report["policies"][0]["cost_usd"]
    check_agreement("saving_usd", recommendation["saving_usd"], expected_usd)
    print_relative_time("`recommend`, 1M tasks with prompts", candidate, "`simulate`", baseline)
