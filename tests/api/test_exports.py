"""The names that the `routecli` package exports."""

import inspect
import pkgutil
import re

import pytest

import routecli


@pytest.mark.parametrize("name", routecli.__all__)
def test_exported_name_is_function_or_class(name):
    value = getattr(routecli, name)
    assert inspect.isfunction(value) or inspect.isclass(value)
    assert value.__name__ == name


def test_no_submodule_shadows_an_exported_name():
    submodule_names = {module.name for module in pkgutil.iter_modules(routecli.__path__)}
    assert not submodule_names & set(routecli.__all__)


@pytest.mark.parametrize("page", ["python.md", "live.md", "export.md", "runtime.md"])
def test_documented_names_are_exported(repository, page):
    text = (repository / "docs" / page).read_text("utf-8")
    documented_names = set(re.findall(r"\broutecli\.(\w+)", text)) - {"yaml"}
    assert documented_names <= set(routecli.__all__)


def test_exported_names_are_documented(repository):
    text = (repository / "docs" / "python.md").read_text("utf-8")
    assert [name for name in routecli.__all__ if not re.search(rf"`{name}\b", text)] == []
