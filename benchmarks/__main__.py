"""`python -m benchmarks [NAME...]` runs the named benchmarks, or all of them, sequentially."""

import sys
from importlib import import_module

from benchmarks.processes import isolate_scan_cache

BENCHMARK_NAMES = (
    "simulate",
    "transcripts",
    "readers",
    "runtime",
    "growth",
    "commands",
    "simulate_inputs",
    "reader_scaling",
    "engine",
    "agent_runs",
    "rate_limits",
    "recommend",
    "page",
    "optimize",
    "live",
    "backtest",
    "search_backtest",
    "stopping_backtest",
)


@isolate_scan_cache()
def main() -> None:
    for name in sys.argv[1:] or BENCHMARK_NAMES:
        if name not in BENCHMARK_NAMES:
            sys.exit(f"Unknown benchmark {name!r}. Use one of {', '.join(BENCHMARK_NAMES)}.")
        print(f"\n## {name}\n", flush=True)
        import_module(f"benchmarks.{name}").main()


if __name__ == "__main__":
    main()
