"""The CPU time of one `route()`, against that of commit d0645f8, with equal decisions.

Each version runs `route_timer.py` in a process of its own. The prompts are synthetic.
"""

import json
import random
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness import (
    DEFAULT_REPEATS,
    REPOSITORY_ROOT,
    generate_input,
    measure_command,
    scale_size,
)

BASELINE_COMMIT = "d0645f8"
LARGE_MODEL = "claude-opus-5-6"
SMALL_MODEL = "deepseek-flash"
RULE_COUNT = 1000
TIMER_PATH = Path(__file__).with_name("route_timer.py")
FILLER_WORDS = ["please", "list", "the", "open", "points", "from", "these", "notes", "for", "us"]
KEYWORDS = ["bug", "Refactor", "why", "报错", "分析", "ticket17x", "ticket950x", "today", "soon"]


def extract_baseline(directory: Path) -> None:
    """Write the files of `BASELINE_COMMIT` to `directory`."""
    command = ["git", "archive", BASELINE_COMMIT]
    archive = subprocess.run(command, cwd=REPOSITORY_ROOT, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar_file:
        tar_file.extractall(directory)


def generate_requests(count: int, word_count: int = 30) -> list[dict[str, Any]]:
    """Generate `count` requests, each with `word_count` filler words and one of `KEYWORDS`."""
    generator = random.Random(0)
    requests = []
    for index in range(scale_size(count)):
        words = [*generator.choices(FILLER_WORDS, k=word_count), generator.choice(KEYWORDS)]
        requests.append({"id": f"t{index}", "prompt": " ".join(words)})
    return requests


def convert_to_chat_request(request: dict[str, Any]) -> dict[str, Any]:
    """Make the prompt of `request` the last of ten messages, and add tools and a conversation."""
    roles = ["system", *["user", "assistant"] * 4, "user"]
    return {
        "messages": [{"role": role, "content": request["prompt"]} for role in roles],
        "tools": [{"name": "search"}],
        "conversation": request["id"],
    }


def build_rules_policy(field: str, template: str) -> dict[str, Any]:
    """Build `RULE_COUNT` rules, each of which matches `field` with its index in `template`."""
    rules = [
        {"match": {field: template.format(index)}, "route": LARGE_MODEL}
        for index in range(RULE_COUNT)
    ]
    return {"rules": [*rules, {"match": {}, "route": SMALL_MODEL}]}


def build_cases() -> dict[str, dict[str, Any]]:
    """Build the input of `route_timer.py` for each row of the table."""
    policies = REPOSITORY_ROOT / "policies"
    keywords = {"policy": str(policies / "keywords.yaml"), "requests": generate_requests(500)}
    chat_requests = list(map(convert_to_chat_request, generate_requests(300)))
    cases = {
        "the keyword policy": keywords,
        "the keyword policy, 10 messages": keywords | {"requests": chat_requests},
        "the keyword policy, 20 kB prompts": keywords | {"requests": generate_requests(200, 4000)},
        "the keyword policy, `route_async` with `call`": keywords | {"mode": "async"},
        f"{RULE_COUNT:,} keyword rules": {
            "policy": build_rules_policy("contains", "ticket{}x"),
            "requests": generate_requests(40),
        },
        f"{RULE_COUNT:,} regex rules": {
            "policy": build_rules_policy("regex", r"\bticket{}x+"),
            "requests": generate_requests(20),
        },
    }
    for name in ("canary", "classifier", "cascade", "preferences"):
        policy = str(policies / f"{name}.yaml")
        cases[f"{name}.yaml"] = {"policy": policy, "requests": chat_requests, "mode": "call"}
    return cases


def measure_cases(source_directory: Path, cases_path: Path) -> Any:
    """Time the cases at `cases_path` with the package in `source_directory`."""
    command = [sys.executable, "-P", TIMER_PATH, cases_path, max(DEFAULT_REPEATS, 1)]
    output = measure_command(command, {"PYTHONPATH": str(source_directory)}, repeats=0).parse_json()
    if Path(output["package"]).parent != source_directory:
        sys.exit(f"Imported {output['package']}, expected the package in {source_directory}.")
    return output["cases"]


def main() -> None:
    baseline_directory = generate_input(f"routecli-{BASELINE_COMMIT}", extract_baseline)
    with TemporaryDirectory() as directory:
        cases_path = Path(directory, "cases.json")
        cases_path.write_text(json.dumps(build_cases()))
        baselines = measure_cases(baseline_directory, cases_path)
        candidates = measure_cases(REPOSITORY_ROOT, cases_path)
    for label, candidate in candidates.items():
        baseline = baselines[label]
        if candidate["decisions"] != baseline["decisions"]:
            sys.exit(f"Mismatch in the decisions of {label}.")
        print(
            f"| One request, {label} | {candidate['cpu_s'] * 1000:.2f} ms of CPU "
            f"| `route` at {BASELINE_COMMIT}: {baseline['cpu_s'] * 1000:.2f} ms "
            f"| {baseline['cpu_s'] / candidate['cpu_s']:.1f} times as fast |",
            flush=True,
        )


if __name__ == "__main__":
    main()
