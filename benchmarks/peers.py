"""The baseline programs for the `simulate` benchmarks: `python peers.py FUNCTION ARGUMENT...`.

Imports are lazy, so that the time of each program includes only the libraries that it uses.
"""

import json
import os
import re
import sys
import time
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

lazy import duckdb
lazy import litellm
lazy import msgspec
lazy import tiktoken


def price_with_litellm(
    path: str, pattern: str, large_model: str, small_model: str, row_count: str
) -> dict[str, float]:
    """Price a keyword policy and its baseline row by row. `loop_s` excludes the import time."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    cost_per_token = litellm.cost_per_token  # Resolves the import before the timer starts.
    keyword_pattern = re.compile(pattern, re.IGNORECASE)
    policy_usd = 0.0
    baseline_usd = 0.0
    start_s = time.perf_counter()
    with open(path, encoding="utf-8") as file:
        for task in map(json.loads, islice(file, int(row_count))):
            model = large_model if keyword_pattern.search(task["prompt"]) else small_model
            token_counts = (task["input_tokens"], task["output_tokens"])
            policy_usd += sum(cost_per_token(model, *token_counts))
            baseline_usd += sum(cost_per_token(large_model, *token_counts))
    return {"loop_s": time.perf_counter() - start_s, "cost_usd": policy_usd}


def scan_with_duckdb(path: str, pattern: str) -> dict[str, float]:
    """Sum the tokens of the rows in `path` whose prompt matches `pattern`."""
    query = """select sum(input_tokens), sum(output_tokens) from read_ndjson(?)
               where regexp_matches(prompt, ?, 'i')"""
    input_tokens, output_tokens = duckdb.execute(query, [path, pattern]).fetchone()
    return {"input_tokens": input_tokens, "output_tokens": output_tokens}


def count_with_tiktoken(path: str) -> dict[str, float]:
    """Count the prompt and response tokens in `path`, with the vocabulary that litellm bundles."""
    litellm_directory = Path(find_spec("litellm").origin).parent
    os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm_directory / "litellm_core_utils" / "tokenizers")
    encode_text = tiktoken.get_encoding("o200k_base").encode_ordinary
    input_tokens = 0
    output_tokens = 0
    with open(path, "rb") as file:
        for task in map(msgspec.json.decode, file):
            input_tokens += len(encode_text(task["prompt"]))
            output_tokens += len(encode_text(task["response"]))
    return {"input_tokens": input_tokens, "output_tokens": output_tokens}


if __name__ == "__main__":
    function_name, *arguments = sys.argv[1:]
    print(json.dumps(globals()[function_name](*arguments)))
