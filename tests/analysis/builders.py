"""Builders for the small workloads of the analysis tests."""

TOKEN_COUNTS = {"input_tokens": 1000, "output_tokens": 100}


def build_call(model, **fields):
    return {"model": model, **TOKEN_COUNTS, **fields}


def build_task(number, model="large", **fields):
    return build_call(model, **{"id": f"t{number}", **fields})


def build_dated_tasks(month, task_count, model="large", day=15, **fields):
    """Build `task_count` identical tasks at noon UTC on `day` of `month` in 2026."""
    timestamp = f"2026-{month:02}-{day:02}T12:00:00Z"
    return [build_call(model, **{"timestamp": timestamp, **fields})] * task_count


def get_diagnostic_values(result, code):
    """Return the `values` of the only diagnostic in `result` that has `code`."""
    (diagnostic,) = [diagnostic for diagnostic in result.diagnostics if diagnostic.code == code]
    return diagnostic.values


# Recorded on middle for $0.07. small costs $0.014 and fails one answer, and large costs $0.28.
MEASURED_TASKS = [
    build_task(
        number,
        "middle",
        score=1,
        latency_ms=900,
        outcomes=[
            build_call("large", score=1, latency_ms=2000),
            build_call("small", score=int(number > 0), latency_ms=500),
        ],
    )
    for number in range(10)
]
