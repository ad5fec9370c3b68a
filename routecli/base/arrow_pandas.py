"""Control over when pyarrow imports pandas, which takes a quarter of a short command's time.

The first call of `pa.array` or `pa.scalar` imports pandas, only to test whether its argument is a
pandas object. If that import fails, pyarrow tries again only when it must convert to pandas.
"""

import sys

lazy import pyarrow as pa


class _PandasBlocker:
    """An import finder that makes `import pandas` fail."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is hidden from pyarrow.", name=name)


def disable_pandas_support() -> None:
    """Make pyarrow act as if pandas were not installed, unless pandas is already imported.

    This affects the whole process, so only the command line calls it.
    """
    if "pandas" in sys.modules:
        return
    blocker = _PandasBlocker()
    sys.meta_path.insert(0, blocker)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(blocker)


def enable_pandas_support() -> None:
    """Undo `disable_pandas_support`.

    pyarrow needs pandas to read a DataFrame, and to convert nanosecond times to Python objects.
    """
    pa.array([], pa.int8()).to_pandas()
