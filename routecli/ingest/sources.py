"""Resolve paths, globs and URLs to source files, and open them with decompression."""

import atexit
import errno
import glob
import gzip
import os
import stat
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from contextlib import ExitStack, contextmanager, suppress
from heapq import heappop, heappush
from io import BufferedReader
from typing import Any, cast

import msgspec

from routecli.base.cache_directory import CACHE_FILE_SUFFIX
from routecli.base.errors import InputError
from routecli.ingest.file_stamps import compute_file_stamp
from routecli.ingest.remote_files import is_url, list_remote_files, open_url, redact_url
from routecli.ingest.spool_file import SpoolFile

_BUFFER_BYTES = 16 * 2**10  # A larger read bypasses the buffer, which saves a copy.
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class SourceFile(msgspec.Struct, frozen=True, weakref=True):
    """One local or remote input file.

    Attributes:
        name: The name shown in messages, without URL credentials.
        path: An absolute path or an fsspec URL.
        size_bytes: The size when the file was listed, or 0 if a remote store reports none.
        is_explicit: False if the file was only found by listing a directory.
        stamp: The result of `compute_file_stamp` when the file was listed. None if it is remote or
            temporary, and so must not be cached.
    """

    name: str
    path: str
    size_bytes: int
    is_explicit: bool
    stamp: int | None = None

    def __fspath__(self) -> str:
        return self.path

    def is_unchanged(self) -> bool:
        """Return whether the file is certain to have the content that it had when it was listed."""
        with suppress(OSError):
            return self.stamp == compute_file_stamp(os.stat(self.path), time.time_ns())
        return False

    def read_if_uncompressed(self) -> bytes | None:
        """Read all of this small file, or return None if it is remote or compressed.

        A directory may hold 100,000 small logs, and this takes a third of the time of `open`.
        """
        if self.stamp is None:
            return None
        try:
            with open(self.path, "rb", buffering=0) as file:
                content = file.read(self.size_bytes)
        except OSError:
            return None  # `open` reports the error.
        is_complete = len(content) == self.size_bytes > 0
        return (
            content if is_complete and not content.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)) else None
        )

    @contextmanager
    def open(self) -> Iterator[DecompressedStream]:
        """Open the file as decompressed bytes. Convert I/O errors to `InputError`."""
        try:
            with ExitStack() as stack:
                raw_file: Any
                if is_url(self.path):
                    raw_file = stack.enter_context(open_url(self.path))
                else:
                    raw_file = stack.enter_context(open(self.path, "rb", _BUFFER_BYTES))
                file = raw_file
                magic = raw_file.peek(len(_ZSTD_MAGIC))
                if magic.startswith(_GZIP_MAGIC):
                    file = stack.enter_context(gzip.GzipFile(fileobj=raw_file))
                elif magic.startswith(_ZSTD_MAGIC):
                    file = stack.enter_context(zstd.ZstdFile(raw_file))
                yield DecompressedStream(file, is_compressed=file is not raw_file)
        except EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError:
            raise InputError(f"{self.name}: the compressed data is truncated or corrupt.") from None
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror or error}.") from None


class DecompressedStream(msgspec.Struct, frozen=True):
    """An open source file. `file` yields decompressed bytes."""

    file: BufferedReader
    is_compressed: bool


class FileSplit(msgspec.Struct, frozen=True, gc=False):
    """The lines or Parquet row groups of `source` that start in a half-open range of bytes.

    `end_offset=None` means the end of the file.
    """

    source: SourceFile
    start_offset: int = 0
    end_offset: int | None = None

    @property
    def size_bytes(self) -> int:
        return (self.end_offset or self.source.size_bytes) - self.start_offset


type _IdentifiedSource = tuple[object, SourceFile]  # With the result of `get_file_identity`.


def find_sources(
    names: Iterable[str | os.PathLike[str]], excluded: Sequence[SourceFile] = ()
) -> list[SourceFile]:
    """Expand `names` (files, directories, globs, URLs or `-` for stdin) to distinct files.

    A `SourceFile` is kept as it is.
    The files in `excluded`, which are those of `--outcomes`, are omitted.
    """
    sources_by_identity: dict[object, SourceFile] = {}
    for entry in dict.fromkeys(names):
        if isinstance(entry, SourceFile):
            sources_by_identity.setdefault(get_file_identity(entry.path), entry)
            continue
        name = str(entry)
        display_name = redact_url(name) if is_url(name) else name
        try:
            found = _find_remote_sources(name) if is_url(name) else _find_local_sources(name)
        except OSError as error:
            location = error.filename or display_name
            raise InputError(f"{location}: {error.strerror or error}.") from None
        if not found:
            raise InputError(f"{display_name}: no such file, or the directory is empty.")
        for identity, source in found:
            sources_by_identity.setdefault(identity, source)
    for source in excluded:
        was_found = sources_by_identity.pop(get_file_identity(source.path), None)
        if was_found and not sources_by_identity:
            raise InputError(
                f"{source.name} is both the workload and --outcomes. Pass the logs that it was "
                "recorded from as the workload."
            )
    return list(sources_by_identity.values())


def get_file_identity(path: str) -> object:
    """Return a hashable value that is equal for every path and link to the file at `path`."""
    return path if is_url(path) else _get_status_identity(path, os.stat(path))


def _get_status_identity(path: str, status: os.stat_result) -> object:
    # Some file systems have no inode numbers.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _find_local_sources(name: str) -> list[_IdentifiedSource]:
    """Expand `name`, which is `-`, a file, a directory, a named pipe or a glob pattern."""
    if name == "-":
        return [_spool_stream("stdin", cast(BufferedReader, sys.stdin.buffer))]
    path = os.path.expanduser(name)
    if os.path.isfile(path):
        if path.endswith(CACHE_FILE_SUFFIX):  # A pattern may match the cache directory.
            return []
        now_ns = time.time_ns()
        status = os.stat(path)
        stamp = compute_file_stamp(status, now_ns)
        source = SourceFile(name, os.path.abspath(path), status.st_size, True, stamp)
        return [(_get_status_identity(path, status), source)]
    if os.path.isdir(path):
        return _list_directory_sources(path)
    if os.path.exists(path):
        with open(path, "rb") as pipe:
            return [_spool_stream(name, pipe)]
    # A pattern may match a broken symbolic link.
    matches = sorted(filter(os.path.exists, glob.glob(path, recursive=True)))
    return [source for match in matches for source in _find_local_sources(match)]


def _list_directory_sources(root: str) -> list[_IdentifiedSource]:
    """List the files under `root` by name, except `.git` and the cache.

    An unreadable directory raises `OSError`: ignoring it would silently understate the cost.
    """
    found = []
    root = os.path.join(root, "")
    absolute_root = os.path.join(os.path.abspath(root), "")
    now_ns = time.time_ns()
    for path, status in _walk_files(root):
        stamp = compute_file_stamp(status, now_ns)
        absolute_path = absolute_root + path.removeprefix(root)
        source = SourceFile(path, absolute_path, status.st_size, False, stamp)
        found.append((_get_status_identity(path, status), source))
    return sorted(found, key=lambda identified: identified[1].name)


def _walk_files(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each file under `root`. Visit each directory only once."""
    # In this heap, links come last, so that a file has its own path if possible.
    directories = [(False, root, get_file_identity(root))]
    visited_identities = set()
    while directories:
        _, directory, identity = heappop(directories)
        if identity in visited_identities:
            continue
        visited_identities.add(identity)
        with os.scandir(directory) as entries:
            for entry in entries:
                if entry.name.endswith(CACHE_FILE_SUFFIX) or not (status := _read_status(entry)):
                    continue
                if stat.S_ISREG(status.st_mode):
                    yield entry.path, status
                elif stat.S_ISDIR(status.st_mode) and entry.name != ".git":
                    identity = _get_status_identity(entry.path, status)
                    heappush(directories, (entry.is_symlink(), entry.path, identity))


def _read_status(entry: os.DirEntry[str]) -> os.stat_result | None:
    """Return the status of `entry`, or None if it is a broken link or was just deleted."""
    try:
        return os.stat(entry.path)  # On Windows, `entry.stat()` has no inode number.
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def _spool_stream(name: str, stream: BufferedReader) -> _IdentifiedSource:
    """Copy `stream` to a temporary file, because `explain` and live calls reread the logs."""
    spool_file = SpoolFile()
    path = spool_file.path
    with open(path, "wb") as file:
        # `read` would block until its buffer is full, which delays signal handlers. So would
        # `writelines`, whose loop is in C.
        while chunk := stream.read1():
            file.write(chunk)
    atexit.register(spool_file.delete)
    return get_file_identity(path), SourceFile(name, path, os.path.getsize(path), is_explicit=True)


def _find_remote_sources(url: str) -> list[_IdentifiedSource]:
    sizes_by_url, is_explicit = list_remote_files(url)
    return [
        (file_url, SourceFile(redact_url(file_url), file_url, size_bytes, is_explicit))
        for file_url, size_bytes in sizes_by_url.items()
    ]
