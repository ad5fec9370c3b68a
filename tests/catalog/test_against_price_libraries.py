"""A differential test of pricing against the calculators of both price libraries."""

from datetime import UTC, datetime
from random import Random

import genai_prices
import numpy as np
import pytest

from routecli.catalog.billable_usage import BillableUsage
from routecli.catalog.catalog import ModelCatalog
from routecli.catalog.model import PRICE_DATA_TIME_S
from routecli.catalog.pricing import compute_model_cost_usd
from routecli.catalog.sources.genai_prices_source import list_genai_model_names
from routecli.catalog.sources.litellm_source import find_litellm_prices

REQUEST_TIME = datetime.fromtimestamp(PRICE_DATA_TIME_S, UTC)
LONG_CONTEXT_THRESHOLDS = [128_000, 200_000, 272_000, 100_000]
CALLS_PER_MODEL = 10


def draw_token_counts(rng):
    threshold = rng.choice(LONG_CONTEXT_THRESHOLDS)
    input_tokens = rng.choice([rng.randint(1, 50_000), threshold, 400_000]) + rng.randint(0, 1)
    read_tokens = rng.choice([0, rng.randint(0, input_tokens)])
    write_tokens = rng.choice([0, rng.randint(0, input_tokens - read_tokens)])
    return {
        "input_tokens": input_tokens,
        "output_tokens": rng.randint(0, 5000),
        "cache_read_tokens": read_tokens,
        "cache_write_tokens": write_tokens,
    }


def compute_routecli_cost_usd(model, counts):
    columns = {name: np.array([count], float) for name, count in counts.items()}
    usage = BillableUsage.create(np.array([PRICE_DATA_TIME_S]), **columns)
    return compute_model_cost_usd(model, usage)[0]


def compute_genai_prices_cost_usd(name, counts):
    usage = genai_prices.Usage(**counts)
    price = genai_prices.calc_price(usage, name, genai_request_timestamp=REQUEST_TIME)
    return float(price.total_price)


def compute_litellm_cost_usd(litellm, name, counts):
    usage = litellm.Usage(
        prompt_tokens=counts["input_tokens"],
        completion_tokens=counts["output_tokens"],
        prompt_tokens_details={
            "cached_tokens": counts["cache_read_tokens"],
            "cache_creation_tokens": counts["cache_write_tokens"],
        },
    )
    provider = find_litellm_prices(name).provider
    return sum(litellm.cost_per_token(name, usage_object=usage, custom_llm_provider=provider))


def test_cost_matches_libraries_where_they_agree(litellm):
    rng = Random(0)
    catalog = ModelCatalog()
    names = [
        name for name in list_genai_model_names() if "/" not in name and find_litellm_prices(name)
    ]
    compared_count = 0
    mismatches = []
    for name in names:
        model = catalog.resolve_model(name)
        for _ in range(CALLS_PER_MODEL):
            counts = draw_token_counts(rng)
            expected_usd = pytest.approx(compute_genai_prices_cost_usd(name, counts))
            if compute_litellm_cost_usd(litellm, name, counts) != expected_usd:
                continue
            compared_count += 1
            if compute_routecli_cost_usd(model, counts) != expected_usd:
                mismatches.append((name, counts))
    assert not mismatches
    assert compared_count > len(names), "the libraries agree on too few calls to test anything"
