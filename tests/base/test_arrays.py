"""Operations on regular and constant columns."""

import numpy as np
import pytest

from routecli.base.arrays import (
    equals_scalar,
    has_all,
    intersect_masks,
    is_constant,
    iter_groups,
    make_constant_column,
    unite_masks,
)


def test_equals_scalar_compares_each_element():
    assert equals_scalar(np.array([1, 2, 1]), 1).tolist() == [True, False, True]


@pytest.mark.parametrize(("value", "expected"), [(1, True), (2, False)])
def test_equals_scalar_preserves_constant_column(value, expected):
    mask = equals_scalar(make_constant_column(1, 3, np.int8), value)
    assert is_constant(mask)
    assert mask.tolist() == [expected] * 3


@pytest.mark.parametrize("group_count", [1, 3, 50])  # Each uses a different algorithm.
def test_iter_groups_matches_definition(group_count):
    codes = np.random.default_rng(0).integers(-1, group_count - 1, size=200)
    groups = [(code, rows.tolist()) for code, rows in iter_groups(codes)]
    assert groups == [(code, np.flatnonzero(codes == code).tolist()) for code in np.unique(codes)]


def test_constant_column_is_read_only_and_keeps_the_elements_of_an_array():
    column = make_constant_column(2.5, 3)
    assert column.tolist() == [2.5, 2.5, 2.5]
    assert not column.flags.writeable
    assert make_constant_column(np.array([1, 2, 3]), 3).tolist() == [1, 2, 3]


@pytest.mark.parametrize("first", [True, False, [True, True, False, False]])
@pytest.mark.parametrize("second", [True, False, [True, False, True, False]])
def test_mask_operations_equal_numpy_on_constant_and_full_columns(first, second):
    first_mask = make_constant_column(first, 4, bool)
    second_mask = make_constant_column(second, 4, bool)
    assert intersect_masks(first_mask, second_mask).tolist() == (first_mask & second_mask).tolist()
    assert unite_masks(first_mask, second_mask).tolist() == (first_mask | second_mask).tolist()
    assert has_all(first_mask) == first_mask.all()
