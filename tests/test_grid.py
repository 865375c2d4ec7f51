import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_kertest._data.grid import check_grid, grid_from_names, quadrature_weights


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["-18", "0.5", "1e2"], [-18, 0.5, 100]),
        (["0", "1", "2"], [0, 1, 2]),
        (pd.Index([0.0, 1.0]), [0, 1]),
        (pd.RangeIndex(1, 4), [1, 2, 3]),
        ([0, 1, 0, 1], [0, 1, 0, 1]),
    ],
)
def test_numeric_names_are_a_grid(names, expected):
    assert_array_equal(grid_from_names(names), expected)


@pytest.mark.parametrize(
    "names",
    [
        None,
        [],
        pd.RangeIndex(3),
        np.arange(3),
        ["1", "age"],
        ["1", "nan"],
        ["1", "inf"],
        ["10_1", "10_2"],
        [True, False],
        [("a", 1), ("a", 2)],
        pd.date_range("2020", periods=2),
    ],
)
def test_other_names_are_no_grid(names):
    assert grid_from_names(names) is None


def test_reading_names_stops_at_the_first_word():
    names = iter(["TP53", "BRCA1"])
    assert grid_from_names(names) is None
    assert next(names) == "BRCA1"


@given(
    st.lists(st.integers(-1000, 1000), min_size=2, max_size=20, unique=True),
    st.integers(1, 3),
    st.booleans(),
)
def test_weights_against_trapezoid(points, n_channels, repeat):
    grid = np.array(points) / 7
    x = np.random.default_rng(0).normal(size=(n_channels, grid.size))
    order = np.argsort(grid)
    weights = quadrature_weights(np.tile(grid, n_channels) if repeat else grid, x.size)
    expected = np.trapezoid(x[:, order], grid[order]).sum()
    assert_allclose(x.ravel() @ weights, expected)


def test_default_grid():
    assert_array_equal(check_grid(None, 3), [0, 0.5, 1])
    assert_array_equal(quadrature_weights(None, 1), [1])


@pytest.mark.parametrize(
    ("grid", "n_columns", "message"),
    [
        ([0, 1, 1, 2], 4, "repeats the point 1"),
        ([0, 1, 1, 0], 4, "repeats the point 0"),
        ([3, 3], 2, "repeats the point 3"),
        ([0, 1, 2], 4, "3 points, but X has 4 columns"),
        ([0.5], 4, "1 points, but X has 4 columns"),
        ([0, np.nan], 2, "NaN or infinity at position 1"),
        (10, 10, "1-D array"),
        (["a", "b"], 2, "must hold numbers"),
    ],
)
def test_bad_grid(grid, n_columns, message):
    with pytest.raises(ValueError, match=message):
        check_grid(grid, n_columns)
