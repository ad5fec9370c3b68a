"""Whether memory depends on the amount of text, and the speed of `import` and of small files."""

from pathlib import Path

from benchmarks import logs
from benchmarks.harness import (
    generate_input,
    measure_routecli,
    print_relative_time,
    scale_size,
    write_jsonl,
)
from benchmarks.logs import Call, write_log
from benchmarks.processes import Measurement
from benchmarks.readers import (
    READER_INPUTS,
    REQUEST_CHARS,
    ReaderInput,
    check_input_tokens,
    delete_log,
)
from benchmarks.simulate import JSON_OPTIONS

SMALL_FILE_COUNT = scale_size(20_000)
CALLS_PER_SMALL_FILE = 5
SMALL_FILE_REQUEST_CHARS = 500


def measure_simulate(log: Path, call_count: int, repeats: int = 1) -> Measurement:
    """Measure `routecli simulate` on `log`, and check that it read `call_count` calls."""
    measurement = measure_routecli("simulate", logs.MODEL, log, *JSON_OPTIONS, repeats=repeats)
    check_input_tokens(measurement, call_count * logs.INPUT_TOKENS)
    return measurement


def benchmark_memory(reader_input: ReaderInput) -> None:
    """Print the peak memory on `reader_input`, and on the same calls with a tenth of the text."""
    peaks = []
    for request_chars in (REQUEST_CHARS, REQUEST_CHARS // 10):
        log = reader_input.generate_log(request_chars)
        measurement = measure_routecli("simulate", logs.MODEL, log, *JSON_OPTIONS, repeats=0)
        peaks.append(f"{measurement.peak_mb:,.0f} MB")
        delete_log(log)
    print(
        f"| {reader_input.file_name} | {peaks[0]} | a tenth of the text: {peaks[1]} |", flush=True
    )


def benchmark_import(reader_input: ReaderInput) -> None:
    """Measure `routecli import` to each output format, and a replay from Parquet."""
    log = reader_input.generate_log()
    call_count = reader_input.call_count
    jsonl_replay = measure_simulate(log, call_count)
    for suffix in (".jsonl", ".parquet"):
        output_path = log.with_name(f"imported{suffix}")
        conversion = measure_routecli("import", log, "-o", output_path, repeats=0)
        label = f"`import` of {log.name} to {suffix}"
        print_relative_time(label, conversion, "`simulate`", jsonl_replay)
        if suffix == ".parquet":
            parquet_replay = measure_simulate(output_path, call_count)
            print_relative_time("The same calls as Parquet", parquet_replay, log.name, jsonl_replay)
        output_path.unlink()
    delete_log(log)


def write_small_files(directory: Path) -> None:
    directory.mkdir()
    for file_index in range(SMALL_FILE_COUNT):
        first_index = file_index * CALLS_PER_SMALL_FILE
        rows = (
            row
            for index in range(first_index, first_index + CALLS_PER_SMALL_FILE)
            for row in logs.iter_native_rows(Call(index, SMALL_FILE_REQUEST_CHARS))
        )
        write_jsonl(directory / f"{file_index}.jsonl", rows)


def benchmark_small_files() -> None:
    call_count = SMALL_FILE_COUNT * CALLS_PER_SMALL_FILE
    log = generate_input(
        "one-file.jsonl",
        lambda path: write_log(path, logs.iter_native_rows, call_count, SMALL_FILE_REQUEST_CHARS),
    )
    many_files = measure_simulate(generate_input("small-files", write_small_files), call_count)
    one_file = measure_simulate(log, call_count)
    print_relative_time(f"{SMALL_FILE_COUNT:,} small files", many_files, "one file", one_file)


def main() -> None:
    for reader_input in READER_INPUTS.values():
        if reader_input.has_scalable_text:
            benchmark_memory(reader_input)
    benchmark_import(READER_INPUTS["routecli.jsonl"])
    benchmark_small_files()


if __name__ == "__main__":
    main()
