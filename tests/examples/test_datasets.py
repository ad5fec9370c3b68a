"""The bundled synthetic datasets."""

import gzip
import json
from collections import Counter

import pytest

from routecli.examples import AGENT_DATASET_NAME, DATASET_GENERATORS, write_dataset

GZIP_MTIME_BYTES = slice(4, 8)


@pytest.mark.parametrize("name", DATASET_GENERATORS)
def test_bundled_dataset_matches_generator(name, tmp_path, repository):
    generated = write_dataset(name, tmp_path).read_bytes()
    bundled = (repository / "datasets" / name).read_bytes()
    # zlib builds compress differently, so the decompressed content is compared. It is compared
    # outside the assertion, because pytest would otherwise compute a diff of several megabytes.
    is_equal = gzip.decompress(generated) == gzip.decompress(bundled)
    assert is_equal, "run: python -m routecli.examples datasets"
    assert generated[GZIP_MTIME_BYTES] == bytes(4)


def test_agent_dataset_has_documented_dates_and_category_mix(repository):
    content = gzip.decompress((repository / "datasets" / AGENT_DATASET_NAME).read_bytes())
    tasks = [json.loads(line) for line in content.splitlines()]
    counts_by_day = Counter(task["timestamp"][:10] for task in tasks)
    assert min(counts_by_day) == "2026-11-01"
    assert max(counts_by_day) == "2026-12-31"
    assert list(counts_by_day.values()) == [180] * 61
    category_counts = Counter(task["category"] for task in tasks).most_common()
    percentages = [round(100 * count / len(tasks)) for _, count in category_counts]
    assert percentages == [35, 20, 18, 12, 10, 5]
