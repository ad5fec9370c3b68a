import pytest

from routecli.ingest.extract.extraction_plan import ExtractionPlan
from routecli.ingest.read_context import ReadOptions
from routecli.ingest.scan_job import ScanJob, run_scan_job
from routecli.ingest.sources import FileSplit, SourceFile
from routecli.workload.features import ScanRequirements


@pytest.mark.parametrize(("stamp", "is_hashed"), [(1, True), (None, False)])
def test_only_a_split_that_can_be_cached_is_hashed(write_file, stamp, is_hashed):
    path = write_file("log.jsonl", [{"model": "small", "input_tokens": 5, "output_tokens": 1}] * 2)
    size_bytes = path.stat().st_size
    source = SourceFile(path.name, str(path.resolve()), size_bytes, True, stamp)
    job = ScanJob(0, [FileSplit(source, 0, size_bytes)])
    plan = ExtractionPlan.from_requirements(ScanRequirements())
    (summary,) = run_scan_job(ReadOptions(), plan, job).scanned.summaries
    assert summary.row_count == 2
    assert (summary.content_hash is not None) == is_hashed
