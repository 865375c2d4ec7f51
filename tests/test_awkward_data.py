"""Data as they come from databases, instruments and hurried hands."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest.datasets import make_higher_order
from sklearn_kertest.functional import Derivative, GPReconstruction
from sklearn_kertest.kernels import Gaussian, Linear


@pytest.mark.parametrize(
    "convert",
    [
        Decimal,
        lambda days: date(2000, 1, 1) + timedelta(days),
        lambda days: pd.Timestamp("2000-01-01", tz="UTC") + timedelta(days),
        timedelta,
    ],
)
def test_decimals_and_dates_are_numbers(rng, convert):
    X, y, days = (
        rng.normal(size=(30, 2)),
        rng.normal(size=30),
        rng.integers(99, size=30),
    )
    test = KernelAssociationTest(method="pearson3")
    expected = test.fit(X, y, covariates=days).pvalue_
    given = list(map(convert, days.tolist()))
    for covariates in (given, pd.Series(given)):
        assert test.fit(X, y, covariates=covariates).pvalue_ == approx(expected)


@pytest.mark.parametrize("rows", [[0, 9, 19], [0, 1, 2], [19, 29, 39]])
def test_sentinel_values_do_not_hide_the_other_rows(rng, rows):
    y = np.arange(40) % 2
    X = rng.normal(size=(40, 1)) + 3 * y[:, None]
    X[rows] = -99999999
    assert MMDTwoSample(random_state=0).fit(X, y).pvalue_ < 1e-3


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_family_of_mixtures_is_free_of_units(rng, unit):
    X = rng.normal(size=(40, 2))
    test = KSDGoodnessOfFit(
        GaussianMixture(), method="wild", n_resamples=9, random_state=0
    )
    expected = test.fit(X).snr_, test.pvalue_
    assert (test.fit(X * unit).snr_, test.pvalue_) == approx(expected)


def test_many_pairs_with_a_covariate_need_no_matrix_of_strata(rng):
    n = 100_000
    X, y, z = rng.normal(size=(n, 2)), rng.normal(size=n), rng.normal(size=n)
    test = KernelAssociationTest(Linear(), n_resamples=9, random_state=0)
    assert test.fit(X, y + X[:, 0], covariates=z, strata=np.arange(n) // 2).snr_ > 100
    with pytest.raises(ValueError, match="strata"):
        test.fit(X, y > 0, covariates=z, strata=np.arange(n) // 2)


def test_identifiers_given_as_groups_are_refused(rng):
    with pytest.raises(ValueError, match="50,000 classes"):
        MMDTwoSample().fit(rng.normal(size=(100_000, 1)), np.arange(100_000) // 2)


def test_a_text_column_is_named():
    X = pd.DataFrame({"age": range(8), "city": list("abababab")})
    with pytest.raises(ValueError, match=r"city.*ColumnTransformer"):
        MMDTwoSample(Gaussian()).fit(X, [0, 1] * 4)


def test_gradients_of_one_column_may_be_a_list(rng):
    X = rng.normal(size=(20, 1))
    found = KSDGoodnessOfFit().fit(X, gradients=(-X[:, 0]).tolist())
    assert found.statistic_ == approx(KSDGoodnessOfFit().fit(X).statistic_)


def test_reconstruction_in_a_plain_pipeline_evens_out_the_gaps():
    test = MMDTwoSample(
        Gaussian(transform=Derivative()), n_resamples=99, random_state=0
    )
    pipeline, rejections = make_pipeline(GPReconstruction(), test), 0
    for seed in range(20):
        X, y = make_higher_order(
            30, delta=0, n_observed=(4, 30), noise=0.1, grid=40, random_state=seed
        )
        rejections += pipeline.fit(X, y)[-1].reject_
    assert rejections <= 5


def test_a_kernel_has_no_diagonal_until_its_transform_is_fitted(rng):
    with pytest.raises(ValueError, match="FrozenEstimator"):
        Linear(transform=StandardScaler()).diag(rng.normal(size=(5, 2)))


def test_the_default_search_takes_a_wide_sparse_matrix(rng):
    X = sparse.csr_array(rng.normal(size=(40, 3000)) * (rng.random((40, 3000)) < 0.02))
    search, y = KernelSearchCV(MMDTwoSample(n_resamples=19)), np.arange(40) % 2
    expected = search.fit(X.toarray(), y).cv_results_["mean_test_score"]
    assert search.fit(X, y).cv_results_["mean_test_score"] == approx(expected, abs=1e-6)


def test_a_length_scale_far_too_small_is_named(rng):
    with pytest.warns(UserWarning, match="length scale"):
        test = MMDTwoSample(Gaussian(1.0)).fit(
            rng.normal(0, 5, (30, 50)), np.arange(30) % 2
        )
    assert test.pvalue_ == 1


def test_a_scan_evens_out_the_gaps_as_the_test_does():
    X, y = make_higher_order(
        15, delta=0, n_observed=(8, 30), noise=0.1, grid=40, random_state=0
    )
    test = MMDTwoSample(
        Gaussian(transform=GPReconstruction()), n_resamples=99, random_state=0
    )
    scan = FeatureSetScan(test, {"all": np.arange(40)}).fit(X, y)
    assert scan.results_["snr"][0] == approx(test.fit(X, y).snr_)


@pytest.mark.parametrize("width", [1, 5, 50])
def test_a_kernel_without_its_diagonal_is_no_distance(width, rng):
    X, y = rng.normal(size=(40, width)), np.arange(40) % 2
    test, K = MMDTwoSample("precomputed", random_state=0), Gaussian(width**0.5)(X)
    assert test.fit(K, y).pvalue_ == test.fit(K - np.diag(K.diagonal()), y).pvalue_


@pytest.mark.parametrize("shape", [(6, 1), (10, 500), (60, 3)])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "braycurtis"])
def test_distances_are_no_kernel(metric, shape, rng):
    for X in rng.lognormal(size=(20, *shape)):
        with pytest.raises(ValueError, match="distance"):
            MMDTwoSample("precomputed").fit(cdist(X, X, metric), np.arange(len(X)) % 2)
