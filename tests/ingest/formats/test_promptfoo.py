"""The `promptfoo` format."""

import json

import pytest

from routecli.catalog.sources.lookup import find_builtin_model


def build_result(provider_id, test_index=0, **overrides):
    return {
        "provider": {"id": provider_id},
        "testIdx": test_index,
        "prompt": {"raw": "2+2?", "label": "v1"},
        "response": {"output": "4", "tokenUsage": {"prompt": 10, "completion": 70, "total": 80}},
        "score": 1,
        "latencyMs": 900,
        **overrides,
    }


def format_document(results):
    return json.dumps({"results": {"version": 3, "results": results}}, indent=2)


def test_each_test_case_is_a_task_with_one_outcome_per_provider(import_tasks):
    passed = build_result("openai:chat:large")
    assertion_failure = build_result(
        "anthropic:messages:small", score=0, error="No", failureReason=1
    )
    provider_error = build_result(
        "openai:large", test_index=1, score=0, response={"error": "503"}, failureReason=2
    )
    first, second = import_tasks(format_document([passed, assertion_failure, provider_error]))
    outcomes = [(call["model"], call["score"], call.get("error")) for call in first["outcomes"]]
    assert outcomes == [("large", 1, None), ("small", 0, None)]
    assert second["outcomes"][0]["error"] == "503"


def test_cached_response_token_counts_are_solved_from_cost(import_tasks):
    rate_card = find_builtin_model("gpt-4o").get_rate_card()
    input_cost_usd = 10 * rate_card.get_base_rate("input") / 1e6
    output_cost_usd = 70 * rate_card.get_base_rate("output") / 1e6
    cost_usd = input_cost_usd + output_cost_usd
    response = {"output": "4", "cached": True, "tokenUsage": {"cached": 80, "total": 80}}
    results = [
        build_result(provider_id, response=response, cost=cost_usd)
        for provider_id in ("openai:gpt-4o", "acme:unpriced")
    ]
    (task,) = import_tasks(format_document(results))
    priced, unpriced = task["outcomes"]
    assert (priced["input_tokens"], priced["output_tokens"]) == (10, 70)
    assert "cache_read_tokens" not in priced
    assert "output_tokens" not in unpriced
    assert unpriced["cost_usd"] == pytest.approx(cost_usd)


def test_result_without_assertions_has_no_score(import_tasks):
    result = build_result("openai:large", gradingResult={"pass": True, "reason": "No assertions"})
    (task,) = import_tasks(format_document([result]))
    assert "score" not in task["outcomes"][0]


@pytest.mark.parametrize("serialize", [list, format_document])
@pytest.mark.parametrize(
    ("labels", "expected_name"),
    [(("cold", "hot"), "hot"), (("", ""), "large#2"), (("same", "same"), "large#2")],
)
def test_variant_names_are_independent_of_completion_order(
    import_tasks, small_splits, serialize, labels, expected_name
):
    # Pairs of (testIdx, promptIdx), for two configurations with two prompts each.
    completion_order = [(0, 2), (0, 1), (1, 3), (0, 0), (1, 0), (0, 3), (1, 1), (1, 2)]
    results = []
    for test_index, prompt_index in completion_order:
        configuration_index, prompt_version = divmod(prompt_index, 2)
        result = build_result(
            "openai:large",
            test_index,
            promptIdx=prompt_index,
            score=configuration_index,
            prompt={"raw": "2+2?", "label": f"v{prompt_version}"},
        )
        result["provider"]["label"] = labels[configuration_index]
        results.append(result)

    tasks = import_tasks(serialize(results))
    scores = [{call["model"]: call["score"] for call in task["outcomes"]} for task in tasks]
    assert scores == [{"large": 0, expected_name: 1}] * 4
    expected_values = {"model": "large", "variant": expected_name}
    assert tasks.warning_values["promptfoo_variant_renamed"] == expected_values
