"""Fixtures shared by the rendering tests."""

import pytest

import routecli
from tests.render.helpers import SPECIAL_LABELS, build_task


@pytest.fixture
def special_labels_result(write_file):
    """A report in which each special label names a model, category, conversation and policy."""
    model = {"input_usd_per_mtok": 10, "output_usd_per_mtok": 10, "assume": {"quality": 0.5}}
    tasks = [
        build_task(label, day, category=label, conversation=label)
        for label in SPECIAL_LABELS
        for day in ("2026-11-01", "2026-12-01", "2026-12-31")
    ]
    return routecli.report(
        write_file("log.jsonl", tasks),
        policies=[{"name": label, "model": label} for label in SPECIAL_LABELS],
        models=dict.fromkeys(SPECIAL_LABELS, model),
        by="category",
        gates={"max_cost": 1},
    )


@pytest.fixture
def two_month_log(write_file, models):
    """A log of November and December 2026, which routecli.yaml makes the default workload."""
    tasks = [build_task("large", "2026-11-01", category="a", input_tokens=333_333)] * 2
    tasks += [
        build_task("middle", f"2026-12-{day:02}", category="b" if day % 2 else "a")
        for day in range(1, 32)
    ]
    write_file("routecli.yaml", {"workloads": "log.jsonl", "models": "models.yaml"})
    return write_file("log.jsonl", tasks)
