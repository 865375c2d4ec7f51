from decimal import Decimal, localcontext
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_kertest._inference.chi_square_mixture import mixture_tail

TINY = np.finfo(np.float64).tiny
weight_lists = st.lists(st.floats(-12, 0).map(np.exp), min_size=1, max_size=30)


def tail(statistics, weights):
    return mixture_tail(statistics, np.tile(weights, (len(statistics), 1)))


@pytest.mark.parametrize("df", [1, 2, 3, 24, 500, 10_000])
def test_against_chi2(df):
    levels = [1 - 1e-12, 0.999, 0.7, 0.5, 0.17, 0.1, 1e-3, 1e-10, 1e-100, 1e-300]
    x = stats.chi2.isf(levels, df)
    assert_allclose(tail(x, np.ones(df)), stats.chi2.sf(x, df), rtol=1e-9)


@pytest.mark.parametrize(
    "weights", [[1, 0.999], [1, 1e-3, 1e-6, 1e-12], 1 / np.arange(1, 25)]
)
def test_against_sum_of_exponentials(weights):
    # Two chi-squares of one weight are an exponential. The closed form alternates in
    # sign, so it needs more digits than a float has.
    x = np.geomspace(1e-6, 1350, 40)
    with localcontext() as context:
        context.prec = 60
        exact = [Decimal(float(w)) for w in weights]
        coefs = {w: prod(w / (w - v) for v in exact if v != w) for w in exact}
        expected = [
            float(sum(c * (-Decimal(value) / (2 * w)).exp() for w, c in coefs.items()))
            for value in x
        ]
    assert_allclose(tail(x, np.repeat(weights, 2)), expected, rtol=1e-9)


@pytest.mark.parametrize(
    "n_large, n_small, ratio", [(1, 1, 30), (1, 9999, 50), (3, 500, 10), (51, 7, 2)]
)
def test_against_negative_binomial_series(n_large, n_small, ratio):
    # Robbins and Pitman (1949): a mixture of chi-squares with positive coefficients.
    weights = np.repeat([ratio, 1.0], [n_large, n_small])
    z = np.array([-0.7, 0, 0.99, 1.01, 3, 10, 30, 100])
    x = weights.sum() + z * np.sqrt(2 * weights @ weights)
    k = np.arange(20_000)
    terms = stats.chi2.sf(x[:, None], len(weights) + 2 * k)
    expected = terms @ stats.nbinom.pmf(k, n_large / 2, 1 / ratio)
    assert_allclose(tail(x, weights), expected, rtol=1e-9)


@given(weight_lists, st.floats(0.01, 100), st.integers(-290, 290))
def test_scale_order_and_padding_do_not_matter(weights, x, exponent):
    scale = 10.0**exponent
    changed = scale * np.array([0, *weights[::-1], 0, 0])
    assert_allclose(tail([scale * x], changed), tail([x], weights), rtol=1e-9)


@given(weight_lists)
def test_tail_decreases_between_chi2_bounds(weights):
    x = np.geomspace(1e-3, 1e3, 50)
    p = tail(max(weights) * x, weights)
    assert np.all(np.diff(p) <= 1e-9 * p[1:])
    assert np.all(p >= stats.chi2.sf(x, 1) * (1 - 1e-9))
    assert np.all(p <= stats.chi2.sf(x, len(weights)) * (1 + 1e-9))


def test_rows_are_independent_and_unchanged(rng):
    weights = rng.exponential(size=(250, 24)) * (rng.random((250, 24)) < 0.5)
    x = rng.uniform(-5, 100, size=250)
    weights.flags.writeable = x.flags.writeable = False
    alone = [mixture_tail(x[[i]], weights[[i]])[0] for i in range(0, 250, 5)]
    assert_array_equal(mixture_tail(x, weights)[::5], alone)


def test_limits():
    x = [-np.inf, -1, 0, 1e-320, 1e4, 1e308, np.inf, np.nan]
    assert_array_equal(tail(x, [0.1, 0.02]), [1, 1, 1, 1, TINY, TINY, TINY, np.nan])
    assert_array_equal(tail([0, 3], [0, 0]), 1)
    assert_array_equal(mixture_tail([3], np.empty((1, 0))), [1])
    assert mixture_tail([], np.empty((0, 4))).shape == (0,)
