"""Atomic writes: a reader sees the previous file or the new one, never a partial file."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from routecli.base.errors import InputError

SETTINGS_FILE_NAME = "routecli.yaml"
_OWNER_ONLY_MODE = 0o600


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds.

    A device or pipe, such as /dev/stdout, cannot be replaced, so its own path is yielded. An
    existing file keeps its permissions.
    """
    reject_settings_overwrite(path)
    if path.exists() and not path.is_file() and not path.is_dir():
        yield path
        return
    resolved_path = path.resolve()
    temporary_path = _get_temporary_path(resolved_path)
    with _convert_os_errors(path):
        resolved_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if resolved_path.is_file():
                temporary_path.touch(_OWNER_ONLY_MODE)
            yield temporary_path
            _copy_mode(resolved_path, temporary_path)
            temporary_path.replace(resolved_path)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_directory_atomically(directory: Path, files: Mapping[str, bytes | None]) -> None:
    """Write `files`, a mapping from file name to content, into `directory`.

    All the files are written to a temporary directory first, so a failed write leaves `directory`
    unchanged. A content of None deletes the existing file of that name.
    """
    temporary_directory = _get_temporary_path(directory)
    with _convert_os_errors(directory):
        try:
            temporary_directory.mkdir(parents=True)
            for name, content in files.items():
                if content is not None:
                    (temporary_directory / name).write_bytes(content)
            if directory.exists():
                _update_directory(directory, temporary_directory, files)
            else:
                temporary_directory.rename(directory)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)


def _update_directory(
    directory: Path, temporary_directory: Path, files: Mapping[str, bytes | None]
) -> None:
    """Move `files` into `directory` one at a time, which preserves its other files."""
    for name, content in files.items():
        if content is None:
            (directory / name).unlink(missing_ok=True)
        else:
            _copy_mode(directory / name, temporary_directory / name)
            (temporary_directory / name).replace(directory / name)


def reject_settings_overwrite(path: Path) -> None:
    """Raise `InputError` if `path` is an existing settings file."""
    if path.is_file() and SETTINGS_FILE_NAME in (path.name.lower(), path.resolve().name.lower()):
        raise InputError(
            f"{path} is the settings file, and its content would be lost. Use a different output "
            "path."
        )


def _copy_mode(existing_path: Path, replacement_path: Path) -> None:
    if existing_path.is_file():
        shutil.copymode(existing_path, replacement_path)


def _get_temporary_path(path: Path) -> Path:
    """Return a hidden sibling of `path`. A rename is atomic only within one file system."""
    return path.with_name(f".{os.getpid()}.{path.name}")


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` as an `InputError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}.") from None
