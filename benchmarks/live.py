"""The throughput of `routecli record` against a loopback server with 200 ms of latency."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROUTECLI_EXECUTABLE, generate_jsonl_file, scale_size
from benchmarks.processes import isolate_scan_cache
from tests.loopback import Loopback, Reply

CALL_COUNT = max(scale_size(3200), 320)
CONCURRENCY = 32
LATENCY_S = 0.2
MAX_CALLS_PER_S = CONCURRENCY / LATENCY_S


def generate_tasks() -> Path:
    rows = (
        {"id": number, "prompt": f"What is {number} doubled?", "reference": 2 * number}
        for number in range(CALL_COUNT)
    )
    return generate_jsonl_file("live-tasks", rows)


def measure_calls_per_s(protocol: str, tasks_path: Path) -> float:
    """Measure throughput at the server, excluding the first call, which validates the API key."""
    reply = Reply("It is 42.", delay_s=LATENCY_S)
    with Loopback(lambda request: reply) as server, tempfile.TemporaryDirectory() as directory:
        model = {
            "input_usd_per_mtok": 1,
            "output_usd_per_mtok": 1,
            "base_url": server.url,
            "litellm_model": f"{protocol}/m",
        }
        Path(directory, "models.json").write_text(json.dumps({"models": {"m": model}}))
        options = f"--model m --models models.json --budget 100 --concurrency {CONCURRENCY} --yes"
        # The harness is not used, because its memory sampler would delay the server's threads.
        command = [ROUTECLI_EXECUTABLE, "record", tasks_path, *options.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        outcome_count = len(Path(directory, "outcomes.jsonl").read_bytes().splitlines())
        if not outcome_count == len(server.requests) == CALL_COUNT:
            sys.exit(
                f"Expected {CALL_COUNT} requests and outcomes, got {len(server.requests)} "
                f"requests and {outcome_count} outcomes."
            )
        duration_s = server.requests[-1].arrived_s + LATENCY_S - server.requests[1].arrived_s
    return (CALL_COUNT - 1) / duration_s


@isolate_scan_cache()
def main() -> None:
    tasks_path = generate_tasks()
    for protocol in ("openai", "anthropic"):
        calls_per_s = measure_calls_per_s(protocol, tasks_path)
        print(
            f"| record, {CALL_COUNT:,} calls on the {protocol} protocol "
            f"| {calls_per_s:.0f} calls per second | theoretical maximum: {MAX_CALLS_PER_S:.0f} "
            f"| {calls_per_s / MAX_CALLS_PER_S:.0%} |"
        )


if __name__ == "__main__":
    main()
