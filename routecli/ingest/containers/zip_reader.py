"""Read the members of a zip archive, with limits on the decompressed size."""

import copy
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager

from routecli.base.errors import InputError
from routecli.ingest.sources import SourceFile

MAX_MEMBER_BYTES = 2**30
# An archive may expand to the larger of these two limits.
MAX_EXPANSION_RATIO = 2000
MIN_EXPANSION_LIMIT_BYTES = 256 * 2**20

# `zipfile` raises the last three for an unknown feature, encryption and an invalid offset or name.
_ARCHIVE_ERRORS = (zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError)


class ZipArchive:
    """An open archive. Of several members with one name, `members` has the last."""

    def __init__(self, source: SourceFile, file: zipfile.ZipFile) -> None:
        self._source = source
        self._file = file
        self._limit_bytes = max(source.size_bytes * MAX_EXPANSION_RATIO, MIN_EXPANSION_LIMIT_BYTES)
        self.members = {member.filename: member for member in file.infolist()}

    def validate_sizes(self) -> None:
        """Raise `InputError` if the members' declared sizes exceed a limit."""
        for name, member in self.members.items():
            if member.file_size > MAX_MEMBER_BYTES:
                raise InputError(
                    f"{self._source.name}: member {name!r} has {member.file_size:,} bytes, which "
                    f"exceeds the limit of {MAX_MEMBER_BYTES:,}. Remove it from the archive."
                )
        total_bytes = sum(member.file_size for member in self.members.values())
        if total_bytes > self._limit_bytes:
            raise InputError(
                f"{self._source.name}: the archive expands to {total_bytes:,} bytes, which exceeds "
                f"the limit of {MAX_EXPANSION_RATIO:,} times its size. Repack it uncompressed."
            )

    def read_member(self, name: str) -> bytes:
        """Return the member `name`. No more than its declared size is decompressed."""
        member = self.members[name]
        with _convert_archive_errors(self._source):
            if member.compress_type == zipfile.ZIP_ZSTANDARD:
                return self._read_zstd_member(member)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise NotImplementedError(f"{name!r} is compressed with neither deflate nor zstd")
            with self._file.open(member) as file:
                return file.read(member.file_size)

    def _read_zstd_member(self, member: zipfile.ZipInfo) -> bytes:
        """Decompress `member` as a stream, which bounds the output and reads every frame."""
        stored_member = copy.copy(member)
        stored_member.compress_type = zipfile.ZIP_STORED
        stored_member.file_size = member.compress_size
        del stored_member.CRC  # It is the checksum of the decompressed bytes.
        with self._file.open(stored_member) as compressed, zstd.ZstdFile(compressed) as file:
            data = file.read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile(f"bad CRC-32 for {member.filename!r}")
        return data


@contextmanager
def open_zip_archive(source: SourceFile) -> Iterator[ZipArchive]:
    """Open `source`. Raise `InputError` if it is not a complete zip archive."""
    with source.open() as stream:
        with _convert_archive_errors(source):
            file = zipfile.ZipFile(stream.file)
        with file:
            yield ZipArchive(source, file)


@contextmanager
def _convert_archive_errors(source: SourceFile) -> Iterator[None]:
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        raise InputError(f"{source.name}: unreadable zip archive: {error}.") from None
