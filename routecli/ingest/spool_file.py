"""A temporary copy of a log that has no file of its own, such as stdin or a DataFrame."""

import os
import tempfile
from pathlib import Path


class SpoolFile:
    """An empty temporary file that this process and its workers can open at `path`.

    Where /proc exists the file has no directory entry, so the kernel frees it however the process
    ends, SIGKILL included. Elsewhere it remains until `delete` is called.
    """

    def __init__(self) -> None:
        self._descriptor, self._directory_entry = tempfile.mkstemp(prefix="routecli-")
        self.path = self._directory_entry
        descriptor_path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        if os.path.exists(descriptor_path):
            os.unlink(self._directory_entry)
            self.path = descriptor_path

    def delete(self) -> None:
        os.close(self._descriptor)
        Path(self._directory_entry).unlink(missing_ok=True)
