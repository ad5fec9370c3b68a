"""A size-bounded store of checksummed files in the user's cache directory.

Every failure is a cache miss: a corrupt entry reads as absent, and a failed write is ignored.
"""

import os
import sys
from collections.abc import Buffer, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec
import platformdirs
from xxhash import xxh3_64, xxh3_128

CACHE_DIRECTORY_VARIABLE = "ROUTECLI_CACHE_DIR"
# Only files with this suffix are ever deleted, so the directory may also hold the user's files.
CACHE_FILE_SUFFIX = ".routecli-cache"
MAX_CACHE_BYTES = 2 * 2**30

_CHECKSUM_BYTES = 16
_BLOCK_BYTES = 4096  # The minimum disk usage of a file.
_OTHER_USERS_WRITE_MODE = 0o022
# The libraries that parse logs or count tokens, whose upgrade may change a cached value.
_LIBRARY_NAMES = (
    *("ahocorasick_rs", "dateutil", "litellm", "msgspec", "numpy", "pyarrow", "pydantic_core"),
    *("tiktoken", "tokenizers"),
)


class CacheDirectory(msgspec.Struct, frozen=True):
    """The entries in `path`, which only the current user can read."""

    path: Path

    @classmethod
    def open_default(cls) -> CacheDirectory | None:
        """Create and open the user's cache, or return None if it is unusable or not private."""
        root = os.environ.get(CACHE_DIRECTORY_VARIABLE)
        try:
            root_path = Path(root).expanduser() if root else _get_platform_directory()
            root_path.mkdir(0o700, parents=True, exist_ok=True)
            path = root_path.absolute() / "scan"
            path.mkdir(0o700, exist_ok=True)
            status = path.stat()
        except OSError, RuntimeError:  # `expanduser` raises RuntimeError without a home directory.
            return None
        if sys.platform != "win32" and (
            status.st_uid != os.geteuid() or status.st_mode & _OTHER_USERS_WRITE_MODE
        ):
            return None
        return cls(path)

    def read_entry(self, key: str) -> memoryview | None:
        """Return the data stored under `key`, or None if it is absent or corrupt."""
        path = self._get_entry_path(key)
        try:
            content = memoryview(path.read_bytes())
        except OSError:
            return None
        data = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != _compute_checksum(key, [data]):
            return None
        with suppress(OSError):
            os.utime(path)  # Eviction is by modification time.
        return data

    def write_entry(self, key: str, chunks: Sequence[Buffer]) -> bool:
        """Atomically store the concatenated `chunks` under `key`. Return whether that succeeded."""
        temporary_path = self._get_entry_path(f"temporary-{create_unique_id():016x}")
        try:
            with open(temporary_path, "xb", opener=_open_private_file) as file:
                file.writelines([_compute_checksum(key, chunks), *chunks])
            temporary_path.replace(self._get_entry_path(key))
        except OSError:
            return False
        finally:
            with suppress(OSError):
                temporary_path.unlink()
        return True

    def delete_entry(self, key: str) -> None:
        with suppress(OSError):
            self._get_entry_path(key).unlink()

    def evict_entries(self, reserved_bytes: int = 0) -> set[str]:
        """Delete the least recently used entries, and return the keys of the others.

        Those and `reserved_bytes` fit in `MAX_CACHE_BYTES`.
        """
        remaining_keys = set()
        total_bytes = reserved_bytes
        for _, size_bytes, key in sorted(self._iter_entries(), reverse=True):
            total_bytes += max(size_bytes, _BLOCK_BYTES)
            if total_bytes > MAX_CACHE_BYTES:
                self.delete_entry(key)
            else:
                remaining_keys.add(key)
        return remaining_keys

    def _iter_entries(self) -> Iterator[tuple[int, int, str]]:
        """Yield the modification time, size and key of each entry."""
        for path in self.path.glob(f"*{CACHE_FILE_SUFFIX}"):
            with suppress(OSError):  # A concurrent run may have deleted it.
                status = path.stat()
                yield status.st_mtime_ns, status.st_size, path.stem

    def _get_entry_path(self, key: str) -> Path:
        return self.path / f"{key}{CACHE_FILE_SUFFIX}"


def create_unique_id() -> int:
    """Return 64 random bits that do not depend on any seed."""
    return int.from_bytes(os.urandom(8))


@cache
def compute_code_fingerprint() -> str:
    """Hash the size and times of each module and data file of routecli, and of `_LIBRARY_NAMES`.

    Unlike a version number, this also changes when an editable install is edited. The change time
    is included because a reproducible build gives all its files a fixed modification time.
    """
    paths = []
    for directory, subdirectory_names, names in os.walk(Path(__file__).parent.parent):
        subdirectory_names[:] = [name for name in subdirectory_names if name != "__pycache__"]
        paths += [os.path.join(directory, name) for name in names]
    paths += [spec.origin for spec in map(find_spec, _LIBRARY_NAMES) if spec and spec.origin]
    fingerprint = xxh3_64(sys.version.encode())
    for path in sorted(paths):
        with suppress(OSError):  # An editor's lock file is a broken symbolic link.
            status = os.stat(path)
            attributes = (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            fingerprint.update(ascii(attributes).encode())
    return fingerprint.hexdigest()


def _get_platform_directory() -> Path:
    return platformdirs.user_cache_path("routecli", appauthor=False)


def _compute_checksum(key: str, chunks: Sequence[Buffer]) -> bytes:
    """Hash `key` with `chunks`, so that an entry is also invalid under another name."""
    checksum = xxh3_128(key.encode())
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.digest()


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
