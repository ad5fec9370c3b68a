"""Detects train-test overlap from a bottom-k sketch of task hashes stored in the policy file."""

from typing import Annotated

import numpy as np
from pydantic import Field

from routecli.base.arrays import HashKeys
from routecli.base.diagnostics import Diagnostic
from routecli.base.hashing import combine_hashes
from routecli.workload.tables import TaskTable

_PREFIX = "tasks:"
_SKETCH_SIZE = 48
_HEX_DIGITS_PER_HASH = 12

TrainingFingerprint = Annotated[
    str, Field(pattern=rf"^{_PREFIX}([0-9a-f]{{{_HEX_DIGITS_PER_HASH}}})+$")
]


def compute_training_fingerprint(tasks: TaskTable) -> str:
    """Encode the smallest hashes of `tasks`, which are a uniform random sample of them."""
    smallest_hashes = np.unique(_hash_tasks(tasks))[:_SKETCH_SIZE]
    return _PREFIX + "".join(f"{value:0{_HEX_DIGITS_PER_HASH}x}" for value in smallest_hashes)


def build_training_overlap_warnings(
    policy_name: str, fingerprint: str, tasks: TaskTable
) -> list[Diagnostic]:
    """Return a warning if `tasks` includes training tasks recorded in `fingerprint`."""
    training_hashes = _parse_fingerprint(fingerprint)
    task_hashes = _hash_tasks(tasks)
    candidate_hashes = task_hashes[task_hashes <= training_hashes.max()]
    overlap_share = float(np.isin(training_hashes, candidate_hashes).mean())
    if not overlap_share:
        return []
    amount = "all" if overlap_share == 1 else f"about {overlap_share:.0%}"
    message = (
        f"Policy {policy_name!r} was fitted to these tasks: the workload contains {amount} of its "
        "training tasks, so the results are optimistically biased. Use the held-out results from "
        "`routecli optimize`, or replay newer traffic."
    )
    values = {"policy": policy_name, "overlap_share": overlap_share}
    return [Diagnostic("training_overlap", message, values)]


def _parse_fingerprint(fingerprint: str) -> HashKeys:
    digits = fingerprint.removeprefix(_PREFIX)
    offsets = range(0, len(digits), _HEX_DIGITS_PER_HASH)
    hashes = [int(digits[offset : offset + _HEX_DIGITS_PER_HASH], 16) for offset in offsets]
    return np.array(hashes, np.uint64)


def _hash_tasks(tasks: TaskTable) -> HashKeys:
    """Hash each task's id with its request size, because unrelated logs reuse ids such as 1."""
    request_sizes = np.where(np.isnan(tasks.prompt_chars), tasks.input_tokens, tasks.prompt_chars)
    hashes = combine_hashes(tasks.key, np.nan_to_num(request_sizes))
    return hashes >> np.uint64(64 - 4 * _HEX_DIGITS_PER_HASH)
