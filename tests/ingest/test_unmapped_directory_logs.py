"""Tables in a directory whose column names no reader recognizes."""

import pytest


@pytest.mark.parametrize(
    ("header", "exit_code"),
    [
        ("model,toks_in,toks_out", 2),
        ("model,calls,dollars_spent", 2),
        ("model,input_price_per_mtok,output_price_per_mtok", 0),
        ("team,seats,dollars_spent", 0),
    ],
)
def test_table_with_model_and_usage_is_not_skipped(cli, write_file, models, header, exit_code):
    write_file("logs/a.jsonl", [{"model": "small", "input_tokens": 1000, "output_tokens": 100}])
    write_file("logs/b.csv", f"{header}\nsmall,1,2\n")

    result = cli(f"report logs --models {models}", exit_code)

    assert ("--map" in result.output) == bool(exit_code)
