from importlib import import_module

import pytest

from benchmarks.__main__ import BENCHMARK_NAMES


@pytest.mark.parametrize("name", BENCHMARK_NAMES)
def test_listed_benchmark_has_a_main_function(name):
    assert callable(import_module(f"benchmarks.{name}").main)
