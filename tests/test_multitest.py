from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_kertest.multitest import (
    adjust_pvalues,
    aggregate_split_pvalues,
    storey_qvalues,
)

CORRECTIONS = ["fdr_bh", "fdr_by", "storey", "holm"]
FUNCTIONS = [
    aggregate_split_pvalues,
    storey_qvalues,
    *(partial(adjust_pvalues, correction=name) for name in CORRECTIONS),
]
families = st.lists(
    st.floats(1e-300, 1) | st.sampled_from([0.0, 0.01, 0.5]), min_size=1, max_size=30
)


def by_definition(p, correction):
    m = len(p)
    if correction == "holm":
        return [min(1, max(u * sum(v >= u for v in p) for u in p if u <= x)) for x in p]
    bh = np.array([min(m * u / sum(v <= u for v in p) for u in p if u >= x) for x in p])
    factor = {
        "fdr_bh": 1,
        "fdr_by": sum(1 / k for k in range(1, m + 1)),
        "storey": min(1, 2 * (1 + sum(v > 0.5 for v in p)) / m),
    }
    return np.minimum(1, factor[correction] * bh)


@pytest.mark.parametrize("correction", CORRECTIONS)
@given(families)
def test_against_definition(correction, p):
    assert_allclose(
        adjust_pvalues(p, correction), by_definition(p, correction), rtol=1e-12
    )


def test_storey_estimates_the_share_of_nulls(rng):
    p = np.concatenate([rng.random(6000), rng.random(4000) * 1e-3])
    assert_allclose(storey_qvalues(p) / adjust_pvalues(p, "fdr_bh"), 0.6, atol=0.03)


@pytest.mark.parametrize("correction", CORRECTIONS)
@pytest.mark.parametrize("p", [[], [0.2]])
def test_nothing_to_adjust(correction, p):
    assert_array_equal(adjust_pvalues(p, correction), np.array(p), strict=True)


@pytest.mark.parametrize("n_splits", [1, 2, 19, 20, 21, 50, 60])
def test_aggregate_against_numpy_quantiles(rng, n_splits):
    p = rng.random((n_splits, 40)) ** np.linspace(0.2, 6, 40)
    q = np.linspace(0.05, 1, 20_000)
    ratios = np.quantile(p, q, axis=0, method="inverted_cdf") / q[:, None]
    on_grid = np.minimum(1, (1 - np.log(0.05)) * ratios.min(axis=0))
    exact = aggregate_split_pvalues(p)
    # A grid can only overshoot the infimum, and by less than its spacing over 0.05.
    assert np.all(exact <= on_grid * (1 + 1e-12))
    assert_allclose(exact, on_grid, rtol=1e-3)


def test_aggregate_along_an_axis(rng):
    p = rng.random((3, 10, 4)) ** 4
    expected = np.apply_along_axis(aggregate_split_pvalues, 1, p)
    assert_array_equal(aggregate_split_pvalues(p, axis=-2), expected, strict=True)
    assert isinstance(aggregate_split_pvalues(p[0, :, 0]), float)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_input_is_unchanged_and_taken_by_position(rng, function):
    p = rng.random(8) ** 4
    p.flags.writeable = False
    assert_array_equal(function(pd.Series(p, index=range(8, 0, -1))), function(p))


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    "p, message",
    [
        ([0.1, np.nan], r"pvalues\[1\] is nan"),
        ([0.1, None], r"pvalues\[1\] is nan"),
        ([-0.1, 0.2], r"pvalues\[0\] is -0.1"),
        ([0.1, 5], r"pvalues\[1\] is 5"),
        (["<0.001"], "pvalues must be an array of numbers"),
        ({"a": 0.1}, "pvalues must be an array of numbers"),
    ],
)
def test_invalid_pvalues(function, p, message):
    with pytest.raises(ValueError, match=message):
        function(p)


def test_invalid_arguments():
    with pytest.raises(ValueError, match=r"correction must be one of .*'BH'"):
        adjust_pvalues([0.1], "BH")
    with pytest.raises(ValueError, match=r"one-dimensional, got shape \(1, 2\)"):
        storey_qvalues([[0.1, 0.2]])
    with pytest.raises(ValueError, match="pvalues is empty along axis 0"):
        aggregate_split_pvalues([])
    with pytest.raises(ValueError, match="pvalues: axis 1 is out of bounds"):
        aggregate_split_pvalues([0.1], axis=1)
