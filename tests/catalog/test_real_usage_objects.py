"""Bill real usage objects with routecli and with each library's own parser and calculator."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import genai_prices
import pytest

import routecli
from routecli.catalog.model import PRICE_DATA_TIME_S, ModelInfo
from routecli.catalog.rates import get_standard_rate_card
from routecli.catalog.sources.litellm_source import find_litellm_prices
from routecli.catalog.sources.lookup import find_builtin_model

REQUEST_TIME = datetime.fromtimestamp(PRICE_DATA_TIME_S, UTC)
# The provider and API flavor of genai-prices, by a key that identifies the usage object's shape.
SHAPES_BY_KEY = {
    "promptTokenCount": ("google", "default"),
    "cache_read_input_tokens": ("anthropic", "default"),
    "completion_tokens": ("openai", "chat"),
    "output_tokens": ("openai", "responses"),
}


@dataclass
class BilledCall:
    model: ModelInfo
    usage: dict
    counts: dict  # routecli's token counts.
    routecli_usd: float
    genai_usd: float | None
    litellm_usd: float | None


def get_shape(usage):
    return next((shape for key, shape in SHAPES_BY_KEY.items() if key in usage), None)


def compute_genai_cost_usd(model, usage):
    """Return the cost by genai-prices, or None if it has no price."""
    shape_provider, flavor = get_shape(usage)
    body = {"usage": usage, "usageMetadata": usage}
    provider = model.provider
    name = model.name.removeprefix("models/").removeprefix(f"{provider}/")
    counts = genai_prices.extract_usage(body, provider_id=shape_provider, api_flavor=flavor).usage
    try:
        price = genai_prices.calc_price(
            counts, name, provider_id=provider, genai_request_timestamp=REQUEST_TIME
        )
    except LookupError:
        return None
    return float(price.total_price)


def find_model_in_litellm(model):
    return find_litellm_prices(model.litellm_model.lower()) or find_litellm_prices(model.name)


def compute_litellm_cost_usd(litellm, model, usage):
    """Return the cost of the tokens by litellm, or None if it has no price."""
    from litellm.responses.utils import ResponseAPILoggingUtils

    prices = find_model_in_litellm(model)
    if prices is None:
        return None
    match get_shape(usage):
        case "google", _:
            counts = litellm.VertexGeminiConfig._calculate_usage({"usageMetadata": usage})
        case "anthropic", _:
            counts = litellm.AnthropicConfig().calculate_usage(usage, None)
        case _, "chat":
            counts = litellm.Usage(**usage)
        case _:
            counts = ResponseAPILoggingUtils._transform_response_api_usage_to_chat_usage(usage)
    provider = prices.provider.partition("-")[0]
    return sum(
        litellm.cost_per_token(prices.name, usage_object=counts, custom_llm_provider=provider)
    )


@pytest.fixture
def billed_calls(shared, write_file, litellm):
    lines = (shared / "logs/provider-usage-objects/usages.jsonl").read_text().splitlines()
    rows = []
    for index, body in enumerate(map(json.loads, lines)):
        name = body.get("model") or body.get("modelVersion")
        usage = body.get("usage") or body.get("usageMetadata")
        if name and usage and get_shape(usage) and find_builtin_model(name):
            rows.append({"id": f"t{index}", "model": name, "usage": usage})
    ledger = routecli.simulate("recorded", write_file("usage.jsonl", rows)).ledger()
    costs_usd = ledger.groupby("task")["cost_usd"].sum(skipna=False)
    counts = ledger.groupby("task").sum(numeric_only=True).to_dict("index")
    calls = []
    for row in rows:
        model = find_builtin_model(row["model"])
        genai_usd = compute_genai_cost_usd(model, row["usage"])
        litellm_usd = compute_litellm_cost_usd(litellm, model, row["usage"])
        task = row["id"]
        calls.append(
            BilledCall(model, row["usage"], counts[task], costs_usd[task], genai_usd, litellm_usd)
        )
    return calls


def is_same_cost(first_usd, second_usd):
    return second_usd is not None and math.isclose(
        first_usd, second_usd, rel_tol=1e-6, abs_tol=1e-12
    )


def find_common_reason(call):
    """Return a fact in the usage object that routecli bills and the calculators ignore."""
    usage = call.usage
    stated_tokens = usage.get("prompt_tokens", 0) + usage.get("completion_tokens", 0)
    reasons = {
        "the biller's own charge is the cost": usage.get("cost") == call.routecli_usd,
        "each iteration is billed at its own model": len(usage.get("iterations") or []) > 1,
        "the tier is stated in the usage object": usage.get("trafficType") == "ON_DEMAND_FLEX",
        "Mistral's num_cached_tokens are cache reads": usage.get("num_cached_tokens"),
        "the total shows reasoning outside the output": (
            0 < stated_tokens < usage.get("total_tokens", 0)
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def find_genai_reason(call):
    if is_same_cost(call.routecli_usd, call.litellm_usd):
        return "only litellm lists a rate that the call needs"
    return None


def find_litellm_reason(call):
    if not is_same_cost(call.routecli_usd, call.genai_usd):
        return None
    card = call.model.get_rate_card()
    litellm_card = get_standard_rate_card(find_model_in_litellm(call.model), PRICE_DATA_TIME_S)
    used_units = [name for name in card.usd_per_mtok if call.counts[f"{name}_tokens"]]
    rate_pairs = [
        (card.get_rate_tiers(name), litellm_card.get_rate_tiers(name)) for name in used_units
    ]
    prompt_details = call.usage.get("promptTokensDetails", [])
    itemized_tokens = sum(detail.get("tokenCount", 0) for detail in prompt_details)
    reasons = {
        "litellm bills only the prompt tokens that Gemini itemizes": (
            0 < itemized_tokens < call.usage.get("promptTokenCount", 0)
        ),
        "cost_per_token omits tool fees": any((call.usage.get("server_tool_use") or {}).values()),
        "litellm omits Gemini's tool-use prompt": call.usage.get("toolUsePromptTokenCount"),
        "the libraries list different rates, and genai-prices has precedence": any(
            not is_same_cost(first[0][1], second[0][1]) for first, second in rate_pairs
        ),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def test_each_difference_has_a_reason(billed_calls):
    outcomes = Counter()
    unexplained_calls = []
    for call in billed_calls:
        comparisons = {
            "genai-prices": (call.genai_usd, find_genai_reason),
            "litellm": (call.litellm_usd, find_litellm_reason),
        }
        for library, (expected_usd, find_reason) in comparisons.items():
            if expected_usd is None:
                continue
            if is_same_cost(call.routecli_usd, expected_usd):
                outcomes[library, "equal"] += 1
            elif reason := find_common_reason(call) or find_reason(call):
                outcomes[library, reason] += 1
            else:
                unexplained_calls.append((library, call.model.name, expected_usd, call.usage))
    print(len(billed_calls), *sorted(outcomes.items()), *unexplained_calls, sep="\n")
    assert not unexplained_calls
    for library in ("genai-prices", "litellm"):
        assert outcomes[library, "equal"] > len(billed_calls) / 2
