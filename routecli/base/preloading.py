"""A queue of start-up work that this process runs while it waits for its scan workers.

Each task only does early what its first use would do, so running the queue is optional.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module

_pending_tasks: dict[str, Callable[[], object]] = {}


def schedule_imports(*module_names: str) -> None:
    """Queue the import of each of `module_names`."""
    for module_name in module_names:
        schedule_preload(module_name, partial(import_module, module_name))


def schedule_preload(module_name: str, task: Callable[[], object]) -> None:
    """Queue `task`, which imports `module_name`. It is skipped once that module is imported."""
    _pending_tasks[module_name] = task


def has_pending_preloads() -> bool:
    """Return whether `run_pending_preloads` has any work."""
    return any(module_name not in sys.modules for module_name in list(_pending_tasks))


def run_pending_preloads() -> None:
    """Run the queued tasks, in order."""
    for module_name, task in list(_pending_tasks.items()):
        if module_name not in sys.modules:
            task()


def import_package_lazily(package_name: str) -> None:
    """Import `package_name`, treating the imports in its `__init__.py` as lazy."""

    def is_lazy_import(importer: str | None, _imported: str, _names: object) -> bool:
        # A filter also applies to the `lazy import` statements of the standard library.
        is_standard_module = str(importer).partition(".")[0] in sys.stdlib_module_names
        return importer == package_name or is_standard_module

    previous_mode = sys.get_lazy_imports()
    previous_filter = sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(is_lazy_import)
    sys.set_lazy_imports("all")
    try:
        import_module(package_name)
    finally:
        sys.set_lazy_imports(previous_mode)
        sys.set_lazy_imports_filter(previous_filter)
