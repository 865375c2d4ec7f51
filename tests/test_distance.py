"""Kernels from distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    MMDTwoSample,
)
from sklearn_kertest.kernels import Distance, Linear


@pytest.mark.parametrize(
    "metric", ["braycurtis", "cosine", "seuclidean", "mahalanobis"]
)
@pytest.mark.parametrize("n_rows", [40, 400])
def test_against_the_unbiased_mmd_of_gowers_matrix(rng, metric, n_rows):
    X, y = rng.lognormal(size=(n_rows, 5)), np.arange(n_rows) % 2
    scales = {
        "seuclidean": {"V": X.var(axis=0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))},
    }
    D, half = cdist(X, X, metric, **scales.get(metric, {})), n_rows // 2
    within = ((D**2) * (y == y[:, None])).sum() / (half * (half - 1))
    expected = np.mean(D[::2, 1::2] ** 2) - within / 2
    test = MMDTwoSample(Distance(metric), random_state=0).fit(X, y)
    given = MMDTwoSample(Distance("precomputed"), random_state=0).fit(D, y)
    assert_allclose([test.statistic_, given.statistic_], expected, atol=1e-12)
    assert test.pvalue_ == given.pvalue_
    if metric not in scales:
        assert_allclose(test.witness(X[:3]), given.witness(D[:3]), atol=1e-12)


@pytest.mark.parametrize("params", [{}, {"n_components": 12}, {"regularization": 0.1}])
def test_euclidean_distance_is_the_linear_kernel(rng, params):
    X, y, z = 50 * rng.normal(size=(60, 3)), *rng.normal(size=(2, 60))
    ours, linear = (
        KernelAssociationTest(kernel, random_state=0, **params).fit(X, y, covariates=z)
        for kernel in (Distance("euclidean"), Linear())
    )
    assert_allclose(ours.snr_, linear.snr_, rtol=1e-6)


def test_search_and_scan(rng):
    y = np.arange(60) % 2
    X = rng.dirichlet(np.ones(6), 60) * np.exp(np.outer(y, [2, 0, 0, 0, 0, 0]))
    D, test = cdist(X, X, "braycurtis"), MMDTwoSample(Distance(), random_state=0)
    found = KernelSearchCV(test).fit(X, y).pvalue_
    given = MMDTwoSample(Distance("precomputed"), random_state=0)
    assert found < 1e-3 and KernelSearchCV(given).fit(D, y).pvalue_ < 1e-3
    scan = FeatureSetScan(test, {"a": [1, 2, 3], "b": [2, 3, 4, 5]}).fit(X, y)
    assert_allclose(scan.results_["snr"][0], test.fit(X[:, 1:4], y).snr_)


def test_empty_rows_and_refusals(rng):
    X, y = rng.poisson(2, (20, 4)) * (np.arange(20) > 1)[:, None], np.arange(20) % 2
    assert_allclose(Distance()(X)[0, :3], [1, 1, 0.5])
    for message, metric, given in (
        ("negative", "braycurtis", X - 1),
        ("not defined", "cosine", X),
        ("0 on the diagonal", "precomputed", X @ X.T),
        ("square", "precomputed", X),
    ):
        with pytest.raises(ValueError, match=message):
            MMDTwoSample(Distance(metric)).fit(given, y)
