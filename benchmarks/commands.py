"""Every command, through the CLI and Python: `python -m benchmarks.commands [NAME...]`.

Each time is also given relative to `simulate` on the same input, interface and cache state.
"""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import (
    build_python_command,
    build_routecli_command,
    generate_input,
    generate_json_file,
    measure_routecli,
    scale_size,
)
from benchmarks.processes import DEFAULT_REPEATS, Command, measure_alternately, warm_cache
from benchmarks.traffic import (
    LARGE_MODEL,
    SMALL_MODEL,
    generate_keyword_policy,
    generate_scored_log,
)
from tests.loopback import Loopback, Reply

SMALL_TASK_COUNT = 1000
LARGE_TASK_COUNT = max(scale_size(500_000), SMALL_TASK_COUNT)


@dataclass(frozen=True)
class Invocation:
    """One command, as CLI `arguments` and as a Python `expression`, if it has a function.

    In both, the upper-case names stand for the paths that `generate_paths` returns.
    """

    arguments: str
    expression: str | None

    @property
    def reads_log(self) -> bool:
        return "LOG" in self.arguments.split()

    def build_commands(self, paths: dict[str, Path]) -> dict[str, Command]:
        """Return the command of each interface, with `paths` substituted by name."""
        arguments = [paths.get(word, word) for word in self.arguments.split()]
        commands = {"CLI": build_routecli_command(*arguments)}
        if self.expression:
            script = f"import sys, routecli\n{', '.join(paths)} = sys.argv[1:]\n{self.expression}"
            commands["Python"] = build_python_command("-c", script, *paths.values())
        return commands


INVOCATIONS = {
    "simulate": Invocation("simulate POLICY LOG", "routecli.simulate(POLICY, LOG).summary"),
    "compare": Invocation(
        f"compare POLICY LABEL_POLICY {SMALL_MODEL} -w LOG",
        f"routecli.compare([POLICY, LABEL_POLICY, {SMALL_MODEL!r}], LOG).summary",
    ),
    "report": Invocation("report LOG", "routecli.report(LOG).summary"),
    "report-html": Invocation("report LOG --format html", "routecli.report(LOG).render('html')"),
    "inspect": Invocation("inspect LOG", None),
    "recommend": Invocation("recommend LOG", "routecli.recommend(LOG)"),
    "optimize": Invocation("optimize LOG", "routecli.find_policy(LOG).summary"),
    "explain": Invocation(
        "explain POLICY -w LOG --task task-500", "routecli.explain(POLICY, LOG, 'task-500')"
    ),
    "regressions": Invocation("regressions POLICY LOG", "routecli.regressions(POLICY, LOG)"),
    "check": Invocation("check POLICY LOG", "routecli.check(POLICY, LOG)"),
    "verify": Invocation("verify FORECAST LOG", "routecli.verify(FORECAST, LOG)"),
    "import": Invocation("import LOG -o log.parquet", "routecli.import_logs(LOG, 'log.parquet')"),
    "record": Invocation(
        "record LOG --model local --models MODELS --sample 200 --budget 5 --dry-run",
        "routecli.record('local', LOG, routecli.Live(5, sample=200, dry_run=True), models=MODELS)",
    ),
    "export": Invocation(
        "export LABEL_POLICY --to litellm", "routecli.export(LABEL_POLICY, 'litellm')"
    ),
    "models": Invocation(f"models {LARGE_MODEL}", None),
    "init": Invocation("init project", "routecli.init('project')"),
}


def generate_paths(task_count: int, models_path: Path) -> dict[str, Path]:
    """Generate the inputs of `INVOCATIONS` for a log of `task_count` tasks."""
    log = generate_scored_log(task_count)
    rules = [
        {"match": {"category": "code"}, "route": LARGE_MODEL},
        {"match": {}, "route": SMALL_MODEL},
    ]
    forecast = generate_input(
        f"forecast-{task_count}.json",
        lambda path: measure_routecli("simulate", LARGE_MODEL, log, "-o", path, repeats=0),
    )
    return {
        "LOG": log,
        "POLICY": generate_keyword_policy(),
        "LABEL_POLICY": generate_json_file("code-category", {"rules": rules}),
        "FORECAST": forecast,
        "MODELS": models_path,
    }


@contextmanager
def serve_local_model() -> Iterator[Path]:
    """Yield a models file whose model `local` is on loopback, so `record` needs no API key."""
    with Loopback(lambda request: Reply("")) as server, tempfile.TemporaryDirectory() as directory:
        model = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1, "base_url": server.url}
        path = Path(directory, "models.json")
        path.write_text(json.dumps({"models": {"local": model}}))
        yield path


def measure_first_and_repeated(command: Command, repeats: int) -> list[float]:
    """Return the seconds that `command` takes with an empty scan cache, and with a warm one."""
    with warm_cache(command) as repeated_command:
        first_command = replace(command, has_warm_up=False)
        runs = measure_alternately(first_command, repeated_command, repeats=repeats)
    return [run.wall_s for run in runs]


def benchmark_commands(
    names: Sequence[str], task_count: int, models_path: Path, repeats: int
) -> None:
    """Print a row per interface for `simulate` and each of `names`, on `task_count` tasks."""
    paths = generate_paths(task_count, models_path)
    simulate_times_s: dict[str, list[float]] = {}
    for name in dict.fromkeys(("simulate", *names)):
        for interface, command in INVOCATIONS[name].build_commands(paths).items():
            times_s = measure_first_and_repeated(command, repeats)
            baseline_times_s = simulate_times_s.setdefault(interface, times_s)
            cells = [
                f"{time_s:.2f} s ({time_s / baseline_s:.1f})"
                for time_s, baseline_s in zip(times_s, baseline_times_s, strict=True)
            ]
            print(f"| {name} | {interface} | {task_count:,} | {' | '.join(cells)} |", flush=True)


def main(names: Sequence[str] = ()) -> None:
    for name in names:
        if name not in INVOCATIONS:
            sys.exit(f"Unknown command {name!r}. Use one of {', '.join(INVOCATIONS)}.")
    names = names or list(INVOCATIONS)
    print("| Command | Interface | Tasks | First run (relative to `simulate`) | Repeated |")
    print("|---|---|--:|--:|--:|")
    log_commands = [name for name in names if INVOCATIONS[name].reads_log]
    with serve_local_model() as models_path:
        benchmark_commands(names, SMALL_TASK_COUNT, models_path, DEFAULT_REPEATS)
        benchmark_commands(log_commands, LARGE_TASK_COUNT, models_path, repeats=1)


if __name__ == "__main__":
    main(sys.argv[1:])
