"""The test of independence, alone and given covariates."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

from sklearn_kertest import (
    FeatureSetScan,
    HSICIndependence,
    KernelAssociationTest,
    KernelSearchCV,
)
from sklearn_kertest.kernels import Distance, Energy, Gaussian, Linear, Variants


def hsic(*kernels, **params):
    return HSICIndependence(*kernels, random_state=0, **params)


def unbiased_hsic(K, L):
    """Equation 5 of Song et al. (2012)."""
    n, (K, L) = len(K), (M - np.diag(M.diagonal()) for M in (K, L))
    middle = K.sum() * L.sum() / ((n - 1) * (n - 2))
    return (np.vdot(K, L) + middle - 2 * (K @ L).sum() / (n - 2)) / (n * (n - 3))


def circle(rng, n):
    angle = rng.uniform(0, 2 * np.pi, (n, 1))
    return np.cos(angle), np.sin(angle[:, 0])


@given(st.integers(0, 999), st.sampled_from([6, 40, 300, 600]), st.integers(1, 3))
def test_against_brute_force(seed, n, n_responses):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n, 2)), rng.normal(size=(n, n_responses))
    params = {"method": "permutation", "n_resamples": 9, "serial": False}
    test = hsic(**params).fit(X, y)
    expected = unbiased_hsic(test.kernel_(X), test.response_kernel_(y))
    assert_allclose(test.statistic_, expected, atol=1e-10)
    covariance = unbiased_hsic(cdist(X, X), cdist(y, y))
    test = hsic(Energy(), Energy(), **params).fit(X, y)
    assert_allclose(4 * test.statistic_, covariance, atol=1e-10)


def test_a_linear_kernel_on_y_is_the_association_test(rng):
    X, y = rng.normal(size=(80, 3)), rng.normal(size=80)
    ours, theirs = hsic(None, Linear()), KernelAssociationTest(random_state=0)
    assert_allclose(ours.fit(X, y).snr_, theirs.fit(X, y).snr_)
    assert ours.pvalue_ == theirs.pvalue_


def test_precomputed_on_both_sides(rng):
    X, y = rng.normal(size=(2, 50, 2))
    kernel, expected = (
        Gaussian(1.0),
        hsic(Gaussian(1.0), Distance("cityblock")).fit(X, y),
    )
    found = hsic("precomputed", Distance("precomputed"))
    found.fit(kernel(X), cdist(y, y, "cityblock"))
    assert_allclose(found.statistic_, expected.statistic_)
    with pytest.raises(ValueError, match=r"shape \(50, 50\)"):
        hsic(None, "precomputed").fit(X, y)


@pytest.mark.parametrize("n", [150, 700, 1500])
def test_a_circle(rng, n):
    X, y = circle(rng, n)
    assert hsic().fit(X, y).pvalue_ < 0.01
    search = KernelSearchCV(hsic()).fit(np.c_[X, rng.normal(size=(n, 3))], y)
    assert search.pvalue_ < 1e-3
    assert search.feature_results_["pvalue_adjusted"].argmin() == 0
    assert "where y is extreme" in search.feature_results_["change"][0]


def test_y_of_mixed_columns_and_any_units(rng):
    X = rng.normal(size=(150, 2))
    y = pd.DataFrame(
        {"a": rng.normal(size=150), "b": np.where(X[:, 0] ** 2 > 1, "u", "v")}
    )
    test = hsic().fit(X, y)
    assert test.pvalue_ < 1e-3 and "Kernel on y" in test.summary()
    assert_allclose(test.score(X, y), test.snr_)
    assert_allclose(hsic().fit(X, y.assign(a=1e6 * y["a"])).snr_, test.snr_)
    with pytest.warns(UserWarning, match="y is constant"):
        assert hsic().fit(X, np.ones(150)).pvalue_ == 1
    with pytest.raises(ValueError, match="survival"):
        hsic().fit(X, pd.DataFrame({"time": np.exp(X[:, 0]), "event": X[:, 1] > 0}))


@pytest.mark.parametrize("n", [60, 600])
@pytest.mark.parametrize("has_covariates", [False, True])
def test_each_candidate_scores_as_it_would_alone(rng, n, has_covariates):
    X, y, z = rng.normal(size=(3, n, 2))
    metadata = {"covariates": z} if has_covariates else {}
    test = hsic(adjustment="linear")
    grid = {"kernel__factor": [1, 0.5], "response_kernel__factor": [1, 0.3]}
    search = KernelSearchCV(test, grid).fit(X, y + X**2, **metadata)
    alone = [
        clone(test).set_params(**params).fit(X, y + X**2, **metadata)
        for params in search.cv_results_["params"]
    ]
    scores = search.cv_results_["mean_test_score"]
    # Given covariates, the null's moments come from draws.
    assert_allclose(scores, [own.snr_ for own in alone], rtol=0.3 if metadata else 1e-6)
    assert_allclose(
        search.best_estimator_.statistic_, alone[search.best_index_].statistic_
    )


@pytest.mark.parametrize(
    "params",
    [{"calibration": "split"}, {"scoring": "power"}],
)
def test_other_searches(rng, params):
    grid = {"response_kernel__factor": [1, 0.3], "regularization": [None, 0.1, 0.01]}
    search = KernelSearchCV(hsic(n_resamples=499, method="permutation"), grid, **params)
    assert search.fit(*circle(rng, 160)).pvalue_ < 0.01


def test_stability_needs_one_kernel_on_y(rng):
    X, y = circle(rng, 160)
    search = KernelSearchCV(
        hsic(),
        {"response_kernel__factor": [1, 0.3], "regularization": [0.1, 0.01]},
        selection="stability",
    )
    with pytest.raises(ValueError, match="one response_kernel"):
        search.fit(X, y)
    search.set_params(
        param_grid={"regularization": [0.1, 0.01]}, estimator__method="permutation"
    )
    assert search.fit(X, y).pvalue_ < 0.01


@pytest.mark.parametrize("kernel", [Gaussian(), Energy()], ids=repr)
def test_named_kernels_see_residuals_too(rng, kernel):
    data = (_null_data(rng, "tight covariates", 300) for _ in range(10))
    test = hsic(kernel, kernel, n_resamples=199)
    assert sum(test.fit(x[:, None], y, **z).reject_ for x, y, z in data) <= 3


def test_sparse_columns_given_covariates(rng):
    X = sparse.random_array((300, 400), density=0.06, format="csr", rng=rng)
    y, z = rng.normal(size=(2, 300))
    found = [hsic().fit(a, y, covariates=z).snr_ for a in (X, X.toarray())]
    # The covariates' cosines are in float32.
    assert_allclose(*found, atol=1e-5)


def test_scans(rng):
    X, y = circle(rng, 200)
    X = np.c_[X, rng.normal(size=(200, 2)), np.eye(200, 2)]
    sets = {"circle": [0], "noise": [1, 2]}
    for estimator in hsic(), KernelSearchCV(hsic()):
        results = FeatureSetScan(estimator, sets).fit(X, y).results_
        assert results["pvalue"][0] < 1e-3
        assert results["pvalue"][1] == estimator.fit(X[:, 1:3], y).pvalue_
        assert results["leading"][0] == {0: "narrower where y is extreme"}
    assert_allclose(
        FeatureSetScan(hsic(), sets).fit(X, y).results_["statistic"][1],
        hsic().fit(X[:, 1:3], y).statistic_,
    )
    assert 0 < hsic(Variants()).fit(X[:, 3:], y).pvalue_ <= 1


def _null_data(rng, design, n):
    x, y, z = rng.normal(size=(3, n))
    labels = np.arange(n) // 4
    if design == "rare values":
        return x > 2, y > 2, {}
    if design == "strata":
        return x + np.cos(labels), y * np.exp(np.cos(labels)), {"strata": labels}
    if design == "clusters":
        return x + 2 * x[labels * 4], y + 2 * y[labels * 4], {"clusters": labels}
    if design == "series":
        return *(np.convolve(a, np.ones(6), "same") for a in (x, y)), {}
    if design == "covariates":
        return (
            z * z + np.exp(z / 2) * x,
            np.sin(z) + np.exp(z / 2) * y,
            {"covariates": z},
        )
    if design == "tight covariates":
        z = np.c_[z, rng.normal(size=n)]
        mean = np.sin(2 * z[:, 0]) + z[:, 1] ** 2
        return mean + 0.2 * x, mean + 0.2 * y, {"covariates": z}
    return np.exp(x), y, {}


@pytest.mark.parametrize(
    ("design", "n", "is_search"),
    [
        ("plain", 20, True),
        ("plain", 540, False),
        ("rare values", 200, False),
        ("strata", 60, False),
        ("clusters", 100, False),
        ("series", 400, False),
        ("covariates", 200, False),
        ("tight covariates", 300, False),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_level_and_power(rng, design, n, is_search):
    test = HSICIndependence(n_resamples=199, random_state=rng)
    estimator, pvalues = KernelSearchCV(test) if is_search else test, []
    for _ in range(120):
        x, y, metadata = _null_data(rng, design, n)
        pvalues.append(estimator.fit(1.0 * x[:, None], y, **metadata).pvalue_)
    # A true 0.05 is beyond this in one run of 300.
    assert np.mean(np.array(pvalues) <= 0.05) <= 13 / 120
    assert estimator.fit(1.0 * x[:, None], x + 0.1 * y, **metadata).pvalue_ < 0.02
