"""List and open files at fsspec URLs, such as s3://bucket/logs."""

import glob
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

lazy import fsspec

_BUFFER_BYTES = 2**16


def is_url(name: str) -> bool:
    return "://" in name


def redact_url(url: str) -> str:
    """Remove `user:password@` and the query string, which may hold a signature, from `url`."""
    return re.sub(r"(?<=://)[^/@\s]*:[^/@\s]*@|\?[^\s'\"]*=[^\s'\"]*", "", url)


def list_remote_files(url: str) -> tuple[dict[str, int], bool]:
    """List the files at `url`, which is a file, a directory or a glob pattern.

    Returns:
        The size in bytes of each file by its URL, and whether `url` names the files explicitly,
        which is false for a directory.
    """
    with _convert_to_os_error():
        file_system, path = fsspec.url_to_fs(url)
        if file_system.isfile(path):
            return {url: file_system.info(path)["size"] or 0}, True
        is_pattern = glob.has_magic(path)
        list_entries = file_system.glob if is_pattern else file_system.find
        entries = list_entries(path, detail=True)
    # In a chained URL such as zip://logs::s3://bucket/all.zip, only the first part is listed.
    _, separator, outer_url = url.partition("::")
    sizes_by_url = {
        file_system.unstrip_protocol(entry_path) + separator + outer_url: entry["size"] or 0
        for entry_path, entry in sorted(entries.items())
        if entry["type"] == "file"
    }
    return sizes_by_url, is_pattern


@contextmanager
def open_url(url: str) -> Iterator[io.BufferedReader]:
    """Open `url` as a buffered binary stream that raises only `OSError`."""
    with _convert_to_os_error():
        open_file = fsspec.open(url, "rb", expand=False)
        file = open_file.__enter__()
    try:
        yield io.BufferedReader(_RemoteFile(file), _BUFFER_BYTES)
    finally:
        open_file.close()


class _RemoteFile(io.RawIOBase):
    """Adapts an fsspec file to the raw stream interface that `io.BufferedReader` requires."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._file.tell())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _convert_to_os_error():
            self._file.seek(offset, whence)
        return self.tell()

    def readinto(self, buffer: Any) -> int:
        with _convert_to_os_error():
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _convert_to_os_error() -> Iterator[None]:
    """Re-raise any exception as a redacted `OSError`. Each fsspec backend has its own classes."""
    try:
        yield
    except Exception as error:
        raise OSError(redact_url(f"{type(error).__name__}: {error}")) from None
