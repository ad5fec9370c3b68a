"""Each serialization of one workload gives the same tasks, or an error that names the cause."""

import gzip
import json
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from routecli import InputError

ROWS = [
    {
        "timestamp": "2026-12-01T09:30:00Z",
        "model": "large",
        "input_tokens": 59200,
        "output_tokens": 300,
        "latency_ms": 1250.5,
        "score": 0.5,
        "team": "café",
    },
    {
        "timestamp": "2026-12-14T18:00:00Z",
        "model": "small",
        "input_tokens": 1200,
        "output_tokens": 7,
        "latency_ms": 15000,
        "score": 1,
        "team": "ads",
    },
]
BOM = "\ufeff"
CSV_HEADER = "timestamp,model,input_tokens,output_tokens,latency_ms,score,team\n"
CSV = CSV_HEADER + "".join(",".join(map(str, row.values())) + "\n" for row in ROWS)
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
DAILY_TOTALS_CSV = (
    "date,model,input_tokens,output_tokens\n2026-12-01,large,9000,1\n2026-12-02,large,8000,1\n"
)


def replace_timestamps(first, second):
    return CSV.replace(ROWS[0]["timestamp"], first).replace(ROWS[1]["timestamp"], second)


def replace_substrings(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def encode_parquet(rows):
    output_stream = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), output_stream)
    return output_stream.getvalue().to_pybytes()


VALID_FILES = {
    "csv": CSV,
    "bom and crlf": BOM + CSV.replace("\n", "\r\n"),
    "cr line endings": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "decimal commas": replace_substrings(
        CSV, {",": ";", ".5": ",5", "59200": "59.200", "15000": "15.000"}
    ),
    "thousands separators": replace_substrings(CSV, {"59200": '"59,200"', "15000": '"15,000"'}),
    "counts as floats": replace_substrings(CSV, {"59200": "59200.0", ",7,": ",7.0,"}),
    "percentage": CSV.replace(",0.5,", ",50%,"),
    "header synonyms": CSV.replace(
        CSV_HEADER, " Time Stamp ,MODEL,Prompt Tokens,outputTokens,Latency (ms),Score,Team\n"
    ),
    "title and blank rows": "Usage by model\n\n" + CSV.replace("\n", "\n,,,,,,\n\n"),
    "total row": CSV + "Total,,60400,307,,,\n",
    "decomposed accents": CSV.replace("é", "e\u0301"),
    "us dates": replace_timestamps("12/1/2026 9:30 AM", "12/14/2026 6:00 PM"),
    "german dates": replace_timestamps("01.12.2026 09:30", "14.12.2026 18:00"),
    "utc offsets": replace_timestamps("2026-12-01T10:30:00+01:00", "2026-12-14 18:00:00"),
    "epoch ms": replace_timestamps("1796117400000", "1797271200000"),
    "date and time columns": replace_timestamps("2026-12-01,09:30", "2026-12-14,18:00").replace(
        "timestamp", "Date,Time"
    ),
    "json lines with bom, crlf and blank lines": BOM + JSON_LINES.replace("\n", "\r\n\r\n"),
    "concatenated files": BOM + JSON_LINES.replace("\n", f"\n{BOM}", 1),
    "keys that differ by row": JSON_LINES.replace("input_tokens", "prompt_tokens", 1).replace(
        "model", "Model", 1
    ),
    "numbers as strings": JSON_LINES.replace("59200", '"59200"'),
    "nan": JSON_LINES.replace('"team"', '"confidence": NaN, "team"'),
    "array": json.dumps(ROWS, indent=2),
    "indented documents": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "envelope": json.dumps({"tasks": ROWS}),
    "gzip": gzip.compress(JSON_LINES.encode()),
    "zstd": zstd.compress(JSON_LINES.encode()),
    "gzip csv": gzip.compress(CSV.encode()),
    "zstd csv": zstd.compress(CSV.encode()),
    "parquet": encode_parquet(ROWS),
}

# Each item is the content of a file named `log`, and a substring of its error message.
INVALID_FILES = {
    "ambiguous date": (
        replace_timestamps("01/02/2026", "03/04/2026"),
        "log:2: timestamp '01/02/2026'",
    ),
    "serial date": (replace_timestamps("46357.4", "46370.75"), "log:2: timestamp '46357.4'"),
    "ambiguous separator": (CSV.replace("1200", "1.000"), "log:3: input_tokens '1.000'"),
    "non-numeric count": (CSV.replace("59200", "lots"), "log:2: input_tokens 'lots'"),
    "negative count": ("\n" + JSON_LINES.replace(": 7,", ": -7,"), "log:3: output_tokens -7"),
    "infinity": (JSON_LINES.replace("1250.5", "Infinity"), "log:1: latency_ms 'Infinity'"),
    "score above 1": (CSV.replace(",0.5,", ",85,"), "log:2: score '85'"),
    "ragged row": (CSV.replace("1200", "1,200"), "log:3: the row has 8 cells, expected 7"),
    "duplicate header": (CSV.replace("team", "model"), "log:1: two columns are named 'model'"),
    "conflicting headers": (CSV.replace("team", "Model"), "log:2: 'model' and 'Model'"),
    "comment line": ("# December\n" + JSON_LINES, "log:1: not valid JSON"),
    "trailing comma": (JSON_LINES.replace('"ads"}', '"ads",}'), "log:2: not valid JSON"),
    "utf-16": (CSV.encode("utf-16"), "UTF-16"),
    "latin-1 cell": (CSV.encode("latin-1"), "log: not UTF-8"),
    "latin-1 header": (
        replace_substrings(CSV, {"é": "e", "team": "équipe"}).encode("latin-1"),
        "log: not UTF-8",
    ),
    "latin-1 ragged row": (CSV.encode() + b"caf\xe9,1\n", "log: not UTF-8"),
    "latin-1 json": (JSON_LINES.replace("large", "é").encode("latin-1"), "log:1: not UTF-8"),
    "latin-1 json document": (
        json.dumps(ROWS, indent=2, ensure_ascii=False).encode("latin-1"),
        "not UTF-8",
    ),
    "workbook": (b"PK\x03\x04rest", "workbook"),
    "truncated gzip": (VALID_FILES["gzip"][:-20], "log: the compressed data is truncated"),
    "truncated zstd": (VALID_FILES["zstd"][:-20], "log: the compressed data is truncated"),
    "truncated parquet": (VALID_FILES["parquet"][:-20], "log: truncated or corrupt Parquet"),
    "header only": (CSV_HEADER, "log: no tasks found"),
    "cache tokens above input": (
        '{"input_tokens": 5, "cache_read_tokens": 9, "output_tokens": 1}\n',
        "log:1: cache_read_tokens is 9, above input_tokens (5)",
    ),
    "deep nesting": ('{"prompt": ' + "[" * 5000 + "]" * 5000 + "}\n", "JSON nesting"),
}


@pytest.mark.parametrize("variant", VALID_FILES)
def test_variant_gives_same_tasks(write_file, import_tasks, variant):
    assert import_tasks(write_file("log", VALID_FILES[variant])) == import_tasks(JSON_LINES)


# Arrow prints an unraisable exception if an undecodable row reaches its ragged-row handler.
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("variant", INVALID_FILES)
def test_invalid_file_error_names_cause(write_file, get_input_error, variant):
    content, expected_text = INVALID_FILES[variant]
    assert expected_text in get_input_error(write_file("log", content))


def test_decimal_separator_is_inferred_from_column(import_tasks):
    tasks = import_tasks("output_tokens\tcost_usd\n5\t1,250\n5\t0,5\n")
    assert [task["cost_usd"] for task in tasks] == [1.25, 0.5]


def test_total_row_produces_warning(write_file, import_tasks):
    tasks = import_tasks(write_file("log.csv", VALID_FILES["total row"]))
    expected_values = {"file": "log.csv", "label": "Total"}
    assert tasks.warning_values == {"csv_total_row_skipped": expected_values}


@pytest.mark.parametrize(
    ("content", "line_number"), [(JSON_LINES + '{"model": "lar', 3), (CSV + "2026-12-15,lar", 4)]
)
def test_truncated_last_line_is_skipped_with_warning(
    write_file, import_tasks, content, line_number
):
    tasks = import_tasks(write_file("log", content))
    assert len(tasks) == 2
    assert tasks.result.skipped_rows == 1
    (error,) = tasks.warning_values["invalid_rows_skipped"]["errors"]
    assert error.startswith(f"log:{line_number}:")


def test_last_line_truncated_inside_character_is_skipped(import_tasks):
    tasks = import_tasks((JSON_LINES + '{"model": "é').encode()[:-1])
    assert len(tasks) == 2
    assert tasks.result.skipped_rows == 1


def test_skip_bad_rows_reports_line_numbers(import_tasks, small_splits):
    content = JSON_LINES * 3 + "oops\n" + JSON_LINES.replace("59200", "-1")
    tasks = import_tasks(content, skip_bad_rows=True)
    assert len(tasks) == 7
    assert tasks.result.skipped_rows == 2
    errors = tasks.warning_values["invalid_rows_skipped"]["errors"]
    assert [error.split()[0] for error in errors] == ["log.jsonl:7:", "log.jsonl:8:"]


def test_ragged_row_in_later_csv_block_keeps_each_row_once(write_file, import_tasks, monkeypatch):
    monkeypatch.setattr("routecli.ingest.containers.csv_reader.MAX_ROW_BYTES", 100)
    lines = [f"large,{input_tokens},1\n" for input_tokens in range(200)]
    lines.insert(150, "large,1\n")
    path = write_file("log.csv", f"{BOM}model,input_tokens,output_tokens\n" + "".join(lines))
    tasks = import_tasks(path, skip_bad_rows=True)
    assert [task["input_tokens"] for task in tasks] == list(range(200))
    assert tasks.result.skipped_rows == 1


def test_line_above_size_limit_is_rejected(get_input_error, small_splits, monkeypatch):
    monkeypatch.setattr("routecli.ingest.containers.json_reader.MIN_CHECKED_BYTES", 500)
    monkeypatch.setattr("routecli.ingest.containers.json_reader.MAX_LINE_BYTES", 1000)
    assert "log.jsonl:3: the line exceeds" in get_input_error([*ROWS, {"prompt": "x" * 2000}])


def test_repeated_csv_header_is_skipped(import_tasks, get_input_error):
    assert len(import_tasks(CSV + BOM + CSV)) == 4
    assert ":5: input_tokens" in get_input_error(CSV + CSV.replace("59200", "lots"))


def test_column_map_reads_unrecognized_keys(import_tasks, get_input_error):
    rows = [{"llm": "large", "stats": {"In": 1000, "Out": 100}}]
    assert "'llm', 'stats.In', 'stats.Out'" in get_input_error(rows)

    column_map = {"model": "llm", "input_tokens": "stats.in", "output_tokens": "stats.out"}
    (task,) = import_tasks(rows, column_map=column_map)
    assert (task["model"], task["input_tokens"], task["output_tokens"]) == ("large", 1000, 100)

    message = get_input_error(rows, column_map=column_map | {"model": "lllm"})
    assert "--map model=lllm" in message
    assert "'llm'" in message


def test_anthropic_cache_columns_are_added_to_input_tokens(import_tasks):
    (task,) = import_tasks(
        "model,input_tokens,cache_read_input_tokens,output_tokens\nlarge,400,300,1\n"
    )
    assert (task["input_tokens"], task["cache_read_tokens"]) == (700, 300)


def test_unmapped_cache_column_produces_warning(import_tasks):
    (warning,) = import_tasks("input_tokens,Tokens From Cache\n400,300\n").result.diagnostics
    assert "'Tokens From Cache'" in warning.message
    assert "--map cache_read_tokens" in warning.message


@pytest.mark.parametrize(
    "content",
    [DAILY_TOTALS_CSV, "model,input_tokens,output_tokens,num_model_requests\nlarge,9000,1,40\n"],
)
def test_totals_are_billed_but_not_routed_by_size(write_file, simulate_report, content):
    path = write_file("totals.csv", content)
    assert simulate_report(path)["recorded"]["cost_usd"] > 0.18
    size_policy = {"rules": [{"match": {"input_tokens": {"gt": 8500}}, "route": "small"}]}
    with pytest.raises(InputError, match=r"total|aggregate"):
        simulate_report(path, size_policy)


def test_daily_totals_produce_warning(write_file, import_tasks):
    tasks = import_tasks(write_file("totals.csv", DAILY_TOTALS_CSV))
    assert tasks.warning_values["daily_totals_detected"] == {"file": "totals.csv"}


def test_rows_with_repeated_date_and_model_are_not_totals(import_tasks):
    tasks = import_tasks(DAILY_TOTALS_CSV + "2026-12-02,large,70,1\n")
    assert [task.get("is_total") for task in tasks] == [None] * 3
