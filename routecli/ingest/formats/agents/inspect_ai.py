"""Reader for Inspect AI logs: a `.eval` archive with one member per sample, or a JSON document."""

from collections.abc import Iterator
from functools import partial

import msgspec

from routecli.base.errors import InputError
from routecli.ingest.containers.detection import ContainerFormat
from routecli.ingest.containers.dispatch import read_json_objects
from routecli.ingest.containers.zip_reader import ZipArchive, open_zip_archive
from routecli.ingest.file_preview import FilePreview
from routecli.ingest.formats.agents.common import decode_documents
from routecli.ingest.formats.agents.inspect_sample import EvalSpec, Sample, parse_sample
from routecli.ingest.formats.base import LogFormat, build_raw_batch
from routecli.ingest.raw_batch import RawBatch
from routecli.ingest.read_context import ReadContext
from routecli.ingest.sources import FileSplit, SourceFile
from routecli.workload.schema import LogRecord

# An evaluation that has not ended has only the second.
_HEADER_NAMES = ("header.json", "_journal/start.json")
_SAMPLE_PREFIX = "samples/"
_CHUNKED_SAMPLE_SUFFIX = "/skeleton.json"


class _EvalLog(msgspec.Struct, gc=False):
    """A JSON log, or the header of an archive, which has no `samples`."""

    eval: EvalSpec
    samples: list[Sample] | None = None


def _matches_format(preview: FilePreview) -> bool:
    if preview.container is not ContainerFormat.ZIP:
        return "version" in preview.headers and preview.get_nested_keys("eval") >= {"task", "model"}
    if preview.source.name.endswith(".eval"):
        return True  # A corrupt log is then an error, even in a directory.
    try:
        with open_zip_archive(preview.source) as archive:
            has_samples = any(name.startswith(_SAMPLE_PREFIX) for name in archive.members)
            return has_samples and _find_header_name(archive) is not None
    except InputError:
        return False


def _find_header_name(archive: ZipArchive) -> str | None:
    return next((name for name in _HEADER_NAMES if name in archive.members), None)


def _read_eval_spec(source: SourceFile, archive: ZipArchive, read_context: ReadContext) -> EvalSpec:
    """Read the header of `archive`. With `--skip-bad-rows`, an invalid one gives the defaults."""
    name = _find_header_name(archive)
    if name is None:
        raise InputError(f"{source.name}: not an Inspect AI log, because it has no header.json.")
    document = (f"{source.name}, {name}", archive.read_member(name))
    blocks = decode_documents([document], _EvalLog, read_context)
    return next((log.eval for decoded in blocks for log in decoded.rows), EvalSpec())


def _read_archive(source: SourceFile, read_context: ReadContext) -> Iterator[RawBatch]:
    """Read the samples of the archive `source`, holding one block of them in memory at a time."""
    with open_zip_archive(source) as archive:
        archive.validate_sizes()
        names = [
            name
            for name in archive.members
            if name.startswith(_SAMPLE_PREFIX) and name.endswith(".json")
        ]
        if any(name.endswith(_CHUNKED_SAMPLE_SUFFIX) for name in names):
            raise InputError(
                f"{source.name}: chunked samples are not supported. Pass the log that this one "
                "was converted from."
            )
        parse_row = partial(parse_sample, _read_eval_spec(source, archive, read_context))
        documents = ((f"{source.name}, {name!r}", archive.read_member(name)) for name in names)
        for decoded in decode_documents(documents, Sample, read_context):
            yield build_raw_batch(decoded, partial(parse_row, read_context), read_context)


def _parse_document(read_context: ReadContext, log: _EvalLog) -> Iterator[LogRecord]:
    for sample in log.samples or ():
        yield from parse_sample(log.eval, read_context, sample)


def _read_batches(
    split: FileSplit, preview: FilePreview, read_context: ReadContext
) -> Iterator[RawBatch]:
    if preview.container is ContainerFormat.ZIP:
        yield from _read_archive(split.source, read_context)
    else:
        for decoded in read_json_objects(split, preview, read_context, _EvalLog):
            yield build_raw_batch(decoded, partial(_parse_document, read_context), read_context)


FORMAT = LogFormat("inspect-ai", _matches_format, _read_batches)
