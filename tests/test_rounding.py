"""Differences that are only rounding count for nothing, and small real ones in full."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_kertest import FeatureSetScan, KernelSearchCV, MMDTwoSample
from sklearn_kertest._data.rounding import without_rounding
from sklearn_kertest.kernels import Gaussian, Laplacian, Linear

each = pytest.mark.parametrize
N = 100
Y = np.arange(N) // 50
QUICK = {"n_resamples": 99, "random_state": 0}
ROUNDED = [
    (0.1, np.float32(0.1)),
    (-1e6 / 3, np.float32(-1e6 / 3)),
    (np.float32(0.7), np.nextafter(np.float32(0.7), np.float32(1))),
    (0.3, 0.1 + 0.2),
    (0.0, 0.1 + 0.2 - 0.3),
]


def results(estimator, X):
    fitted = estimator.fit(X, Y)
    if isinstance(fitted, FeatureSetScan):
        return [fitted.results_["snr"], fitted.results_["pvalue"]]
    return getattr(fitted, "best_estimator_", fitted).snr_, fitted.pvalue_


@pytest.mark.filterwarnings("ignore:X is constant", "ignore:Every set was skipped")
@each("n_others", [0, 10])
@each("exact, rounded", ROUNDED)
@each(
    "estimator",
    [
        *(MMDTwoSample(k, **QUICK) for k in (None, Gaussian(), Laplacian(), Linear())),
        KernelSearchCV(MMDTwoSample(**QUICK)),
        FeatureSetScan(MMDTwoSample(**QUICK)),
    ],
)
def test_rounding_in_one_sample_is_no_difference(estimator, exact, rounded, n_others):
    clean = np.full((N, 1), float(exact))
    X = np.where(Y[:, None], float(rounded), clean)
    others = [0, 1, 2, 3, 4, 5, 6, 97, 98, 99][:n_others]
    X[others] = clean[others] = exact + 1
    given = X.copy()
    assert_allclose(results(estimator, X), results(estimator, clean), atol=1e-5)
    assert_array_equal(X, given)


@each("exact, rounded", ROUNDED)
def test_rounding_in_a_sparse_matrix(exact, rounded, rng):
    clean = rng.normal(size=(N, 1000)) * (rng.random((N, 1000)) < 0.01)
    clean[:, 7] = exact
    X, test = clean.copy(), MMDTwoSample(**QUICK)
    X[Y == 1, 7] = rounded
    assert_allclose(results(test, sparse.csr_array(X)), results(test, clean), atol=1e-3)


def test_one_rounded_row_among_missing_values():
    X = np.full((N, 1), 0.1)
    X[::3], X[1] = np.nan, np.float32(0.1)
    assert_array_equal(without_rounding(X), np.where(np.isnan(X), np.nan, 0.1))


@each("kind", ["continuous", "whole", "binary", "rare"])
@each(
    "convert",
    [
        lambda x: x * 1e-8,
        lambda x: x * 1e-20,
        lambda x: x * 1e8,
        lambda x: (x + 1e4).astype(np.float32),
        lambda x: (x + 1e6).astype(np.float32),
        lambda x: x + 1.7e9,
        lambda x: x / 1000 + 1.7e9 + 0.25,
    ],
)
def test_small_real_differences_survive(convert, kind, rng):
    x = rng.normal(size=(N, 20))
    forms = {"whole": np.rint(x), "binary": x > 0, "rare": x > 1.5}
    X = convert(forms.get(kind, x).astype(float))
    assert_array_equal(without_rounding(X), X)


@each("container", [np.array, sparse.csr_array])
def test_times_in_seconds_are_tested_as_if_from_zero(container, rng):
    X, test = np.zeros((N, 1000)), MMDTwoSample(**QUICK)
    X[:, 0] = rng.normal(size=N) + Y
    expected = results(test, X)
    X[:, 0] += 1.7e9
    assert_allclose(results(test, container(X)), expected, rtol=1e-5)
