"""Times the router of whichever routecli is importable, for `benchmarks.runtime`.

Usage: route_timer.py CASES_FILE REPEATS
"""

import asyncio
import json
import sys
import time
from pathlib import Path
from typing import Any

import routecli

RESPONSE = "simple"


async def send_call(_: object) -> str:
    await asyncio.sleep(0)
    return RESPONSE


async def route_concurrently(router: Any, requests: list[dict[str, Any]]) -> list[Any]:
    tasks = (router.route_async(call=send_call, **request) for request in requests)
    return await asyncio.gather(*tasks)


def route_requests(router: Any, requests: list[dict[str, Any]], mode: str | None) -> list[Any]:
    """Route `requests`, with a `call` if `mode` is set. A version without `route_async` blocks."""
    if mode == "async" and hasattr(router, "route_async"):
        return asyncio.run(route_concurrently(router, requests))
    call = (lambda _: RESPONSE) if mode else None
    return [router.route(call=call, **request) for request in requests]


def measure_case(case: dict[str, Any], repeats: int) -> dict[str, Any]:
    """Return the decisions of `case`, and its least CPU time per request in `repeats` runs."""
    router = routecli.load_policy(case["policy"])
    requests = case["requests"]
    route_requests(router, requests[:1], case.get("mode"))  # Loads the lazy imports.
    cpu_times_s = []
    for _ in range(repeats):
        start_s = time.process_time()
        decisions = route_requests(router, requests, case.get("mode"))
        cpu_times_s.append(time.process_time() - start_s)
    return {
        "cpu_s": min(cpu_times_s) / len(requests),
        "decisions": [(decision.model, decision.fallbacks) for decision in decisions],
    }


def main() -> None:
    cases = json.loads(Path(sys.argv[1]).read_text())
    results = {label: measure_case(case, int(sys.argv[2])) for label, case in cases.items()}
    print(json.dumps({"package": str(Path(routecli.__file__).parent), "cases": results}))


if __name__ == "__main__":
    main()
