"""Seeded generators of the synthetic example workloads. None of their values is a measurement.

The output depends on the order of the random draws, so reordering them changes the datasets.
"""

import gzip
import json
from collections.abc import Callable, Iterable
from pathlib import Path

from routecli.base.atomic_write import write_atomically
from routecli.examples.agent_workload import generate_agent_tasks
from routecli.examples.pipeline_workload import generate_pipeline_tasks
from routecli.examples.synthetic_models import JsonObject

AGENT_DATASET_NAME = "agent-synthetic.jsonl.gz"
PIPELINE_DATASET_NAME = "pipeline-synthetic.jsonl.gz"
DATASET_GENERATORS: dict[str, Callable[[], Iterable[JsonObject]]] = {
    AGENT_DATASET_NAME: generate_agent_tasks,
    PIPELINE_DATASET_NAME: generate_pipeline_tasks,
}


def write_dataset(name: str, output_directory: Path) -> Path:
    """Write the dataset `name` into `output_directory` reproducibly, and return its path."""
    tasks = DATASET_GENERATORS[name]()
    lines = (json.dumps(task, ensure_ascii=False, separators=(",", ":")) + "\n" for task in tasks)
    path = output_directory / name
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
    return path
