"""An `outcomes` DataFrame, which is read through a temporary Parquet file."""

import weakref
from pathlib import Path

from routecli.api.options import RunOptions, is_dataframe
from routecli.base.errors import InputError
from routecli.ingest.sources import SourceFile
lazy from routecli.ingest.native_writer.file_writers import write_dataframe
lazy from routecli.ingest.spool_file import SpoolFile


def spool_outcomes(options: RunOptions) -> RunOptions:
    """Return `options` with a file in place of an `outcomes` DataFrame.

    The file is deleted when the returned options are garbage-collected.
    """
    frame: object = options.get("outcomes")
    if not is_dataframe(frame):
        return options
    if frame.empty:
        raise InputError(f"the outcomes DataFrame is empty: its shape is {frame.shape}.")
    spool_file = SpoolFile()
    path = Path(spool_file.path)
    try:
        write_dataframe(frame, path)
    except BaseException:
        spool_file.delete()
        raise
    source = SourceFile("outcomes DataFrame", spool_file.path, path.stat().st_size, True)
    weakref.finalize(source, spool_file.delete)
    return options | {"outcomes": [source]}
