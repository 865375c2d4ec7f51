import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process.kernels import RBF
from sklearn.pipeline import make_pipeline

from sklearn_kertest import MMDTwoSample
from sklearn_kertest._data.grid import check_grid, grid_from_names, quadrature_weights
from sklearn_kertest.functional import FPCA, L2, Derivative, GPReconstruction
from sklearn_kertest.kernels import Gaussian

DATES = pd.to_datetime(["2020-02-28", "2020-02-29", "2020-03-09"])
product = pd.MultiIndex.from_product


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["-18", "0.5", "1e2"], [-18, 0.5, 100]),
        (["0", "1", "2"], [0, 1, 2]),
        (pd.Index([0.0, 1.0]), [0, 1]),
        (pd.RangeIndex(1, 4), [1, 2, 3]),
        ([0, 1, 0, 1], [0, 1, 0, 1]),
        (DATES, [0, 1, 10]),
        (DATES[::-1].tz_localize("Asia/Tokyo"), [10, 1, 0]),
        (DATES.date, [0, 1, 10]),
        (DATES.to_period("D"), [0, 1, 10]),
        (DATES.astype(str), [0, 1, 10]),
        (pd.to_timedelta([12, 24, 96], unit="h"), [0.5, 1, 4]),
        (product([["x", "y"], [0, 1, 5]]), [0, 1, 5, 0, 1, 5]),
        (product([["x", "y"], [0, 1, 5]]).swaplevel(), [0, 1, 5, 0, 1, 5]),
        (product([[0, 1, 5], [1, 2]]), [0, 0, 1, 1, 5, 5]),
        (product([DATES[:2], [1, 2, 3]]), [0, 0, 0, 1, 1, 1]),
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
        [("a", "x"), ("a", "y")],
        [DATES[0], 1.5],
        [1.5, DATES[0]],
        [DATES[0], pd.NaT],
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


@pytest.mark.parametrize("alternate", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        L2,
        Derivative,
        FPCA,
        lambda grid=None: make_pipeline(
            GPReconstruction(grid, kernel=RBF(2, "fixed"), noise=0.1), Derivative(grid)
        ),
    ],
)
def test_channels_and_dates_as_column_names(make, alternate, rng):
    X, y, days = rng.normal(size=(20, 8)), np.arange(20) % 2, [0, 1, 3, 10]
    dates = DATES[0] + pd.to_timedelta(days, unit="D")
    frame = pd.DataFrame(X, columns=product([["x", "y"], dates]))
    if alternate:
        frame = frame.swaplevel(axis=1).sort_index(axis=1)
    found, expected = (
        MMDTwoSample(Gaussian(transform=step), method="pearson3").fit(rows, y).snr_
        for step, rows in [(make(), frame), (make(days), X)]
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("kind", [Derivative, GPReconstruction])
def test_alternating_channels_come_back_in_their_columns(kind, rng):
    X, order = rng.normal(size=(9, 6)), [0, 3, 1, 4, 2, 5]
    frame = pd.DataFrame(X[:, order], columns=product([[0, 1, 5], ["x", "y"]]))
    expected = kind([0, 1, 5]).fit_transform(X)[:, order]
    assert_allclose(kind().fit_transform(frame), expected)
