"""Statistics, moments and exact p-values against brute force and enumeration."""

import itertools

import numpy as np
import oracles
import pytest
from oracles import all_permutations, all_signs, share_reaching, standardise, u_centre
from pytest import approx
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from sklearn_kertest import KernelAssociationTest, MMDTwoSample
from sklearn_kertest.kernels import Energy, Gaussian, Laplacian, Linear, Polynomial

# Whole matrices, factors, and tiles.
SIZES = [20, 300, 1100]
KERNELS = [Gaussian(1.5), Laplacian(2.0), Linear(), Polynomial(3, 1), Energy()]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_association_against_double_loop(rng, n, kernel):
    X, y = rng.normal(1, 1, size=(n, 3)), rng.lognormal(size=n)
    A, z = u_centre(kernel(X)), standardise(y)
    expected = sum(z[i] * (A[i] @ z) for i in range(n)) / (n * (n - 1))
    test = KernelAssociationTest(kernel, n_resamples=19).fit(X, y)
    assert test.statistic_ == approx(expected, rel=1e-9)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_mmd_against_double_loop(rng, n, kernel):
    X, first = rng.normal(1, 1, size=(n, 3)), np.arange(n) % 3 == 1
    test = MMDTwoSample(kernel, n_resamples=19).fit(X, first)
    assert test.statistic_ == approx(oracles.mmd(kernel(X), first), rel=1e-9)


def test_many_groups_weigh_each_against_the_rest(rng):
    X, sizes = rng.normal(size=(21, 2)), np.array([4, 7, 10])
    y = np.repeat([0, 1, 2], sizes)
    each = [oracles.mmd(Gaussian(1.0)(X), y == group) for group in range(3)]
    expected = np.average(each, weights=(sizes - 1) * (21 - sizes - 1))
    assert MMDTwoSample(Gaussian(1.0)).fit(X, y).statistic_ == approx(expected)


def test_default_kernel_is_the_median_gaussian_on_scaled_columns(rng):
    X, first = rng.normal(size=(30, 3)) * [1, 100, 0.01], np.arange(30) < 12
    scaled = X / X.std(axis=0)
    K = rbf_kernel(scaled, gamma=0.5 / np.median(pdist(scaled)) ** 2)
    assert MMDTwoSample().fit(X, first).statistic_ == approx(oracles.mmd(K, first))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("kernel", [Gaussian(1.5), Linear()], ids=repr)
@pytest.mark.parametrize("gamma", [1e-4, 0.1, 100])
def test_regularization_against_the_inverse(rng, n, kernel, gamma):
    X, y = rng.normal(size=(n, 3)), rng.normal(size=n)
    A, z = u_centre(oracles.regularise(kernel(X), gamma)), standardise(y)
    test = KernelAssociationTest(kernel, regularization=gamma, n_resamples=19).fit(X, y)
    assert test.statistic_ == approx(z @ A @ z / (n * (n - 1)), rel=1e-7)


@pytest.mark.parametrize("n", [4, 5, 6, 8])
@pytest.mark.parametrize("n_columns", [1, 2])
def test_permutation_moments_against_enumeration(rng, n, n_columns):
    X, y = rng.lognormal(size=(n, 2)), rng.lognormal(size=(n, n_columns))
    values = all_permutations(u_centre(Gaussian(1.0)(X)), standardise(y))
    snr = values[0] / values.std()
    test = KernelAssociationTest(Gaussian(1.0), method="pearson3").fit(X, y)
    assert test.snr_ == approx(snr)
    skewness = stats.skew(values)
    guard = stats.norm.sf(max(snr, -2 / skewness)) if skewness < 0 else 0
    assert test.pvalue_ == approx(max(stats.pearson3.sf(snr, skewness), guard))


@pytest.mark.parametrize(
    "y",
    [
        [0.3, 1.2, -0.7, 2.5, 0.1, -1.9, 0.8],
        [1.0, 1.0, 2.0, 5.0, 2.0, 1.0, 5.0],
        [0, 1, 1, 0, 1, 0, 0],
    ],
)
@pytest.mark.parametrize("tied_rows", [False, True])
def test_small_samples_are_enumerated(rng, y, tied_rows):
    X = rng.integers(2, size=(7, 2)) if tied_rows else rng.normal(size=(7, 2))
    values = all_permutations(u_centre(Gaussian(1.0)(X)), standardise(np.array(y)))
    test = KernelAssociationTest(Gaussian(1.0)).fit(X, y)
    assert test.pvalue_method_ == "exact"
    assert test.pvalue_ == approx(share_reaching(values))


def test_mmd_against_scipy_permutation_test(rng):
    X = rng.normal(size=(11, 2)) + (np.arange(11) < 5)[:, None]
    K = Gaussian(1.0)(X)
    expected = stats.permutation_test(
        (np.arange(5), np.arange(5, 11)),
        lambda a, b: oracles.mmd(K, np.isin(np.arange(11), a)),
        alternative="greater",
    )
    test = MMDTwoSample(Gaussian(1.0)).fit(X, np.arange(11) < 5)
    assert test.pvalue_ == approx(expected.pvalue)
    np.testing.assert_allclose(
        np.sort(test.null_distribution_),
        np.sort(expected.null_distribution),
        atol=1e-12,
    )


def test_strata_are_enumerated_within(rng):
    X, y, strata = rng.normal(size=(8, 2)), rng.normal(size=8), np.array([0, 1] * 4)
    A, z = u_centre(Gaussian(1.0)(X)), standardise(y)
    z -= np.array([z[strata == s].mean() for s in strata])
    values = []
    for even, odd in itertools.product(
        *(itertools.permutations(z[s::2]) for s in (0, 1))
    ):
        w = np.column_stack([even, odd]).ravel()
        values.append(w @ A @ w)
    test = KernelAssociationTest(Gaussian(1.0)).fit(X, y, strata=strata)
    assert test.pvalue_ == approx(share_reaching(np.array(values)))


def test_wild_against_all_signs(rng):
    X, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    z = standardise(y)
    values = all_signs(u_centre(Gaussian(1.0)(X)) * np.outer(z, z))
    test = KernelAssociationTest(Gaussian(1.0), method="wild", random_state=0).fit(X, y)
    assert test.snr_ == approx(values[0] / values.std())
    gaps = np.abs(test.null_distribution_[:500, None] * 72 - values).min(axis=1)
    assert gaps.max() < 1e-5 * values.std()
    assert test.pvalue_ == approx(share_reaching(values), abs=0.02)


def adjusted(K, covariates):
    """M(K + D)M, with the diagonal D that makes its diagonal zero."""
    n = len(K)
    Q = np.linalg.qr(np.c_[np.ones(n), covariates])[0]
    M = np.eye(n) - Q @ Q.T
    D = np.linalg.lstsq(M * M, -np.diag(M @ K @ M), rcond=1e-10)[0]
    return M @ (K + np.diag(D)) @ M, M


@pytest.mark.parametrize("sizes", [[10, 14], [1, 2, 3, 18], [2] * 6 + [12]])
def test_small_categories_among_the_covariates(rng, sizes):
    X, y = rng.normal(size=(24, 3)), rng.normal(size=24)
    batch = np.repeat(np.arange(len(sizes)), sizes)
    A, M = adjusted(Gaussian(1.5)(X), np.eye(len(sizes))[batch, 1:])
    r = standardise(M @ y)
    test = KernelAssociationTest(Gaussian(1.5), adjustment="linear")
    test.fit(X, y, covariates=batch.astype(str))
    assert test.statistic_ == approx(r @ A @ r / (24 * 23))


@pytest.mark.parametrize("n", [40, 400, 1000, 1300])
@pytest.mark.parametrize("method", ["auto", "wild", "pearson3", "skat"])
def test_a_covariate_tested_given_itself_shows_nothing(rng, n, method):
    z = (np.arange(n) < n // 5) * 1.0
    y = z + rng.normal(size=n) * (2 - z)
    assert (
        KernelAssociationTest(method=method).fit(z[:, None], y, covariates=z).pvalue_
        == 1
    )


def test_covariates_against_enumerated_freedman_lane(rng):
    X, y, Z = rng.normal(size=(7, 2)), rng.normal(size=7), rng.normal(size=7)
    A, M = adjusted(Gaussian(1.0)(X), Z)
    ratios = all_permutations(A, M @ y) / all_permutations(M, M @ y)
    test = KernelAssociationTest(Gaussian(1.0)).fit(X, y, covariates=Z)
    assert test.pvalue_ == approx(share_reaching(ratios))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("kernel", [Gaussian(1.5), Linear()], ids=repr)
def test_covariate_tail_uses_the_moments_of_the_centred_form(rng, n, kernel):
    X, y, Z = rng.normal(size=(n, 3)), rng.lognormal(size=n), rng.normal(size=(n, 2))
    A, M = adjusted(kernel(X), Z)
    r = standardise(M @ y)
    B, W = u_centre(A), u_centre(np.outer(r, r))
    deviation = np.sqrt(2 * np.sum(B**2) * np.sum(W**2) / (n * (n - 3)))
    test = KernelAssociationTest(kernel, adjustment="linear", method="pearson3")
    test.fit(X, y, covariates=Z)
    assert test.statistic_ == approx(r @ A @ r / (n * (n - 1)))
    assert test.snr_ == approx(r @ A @ r * (n - 3) / (n - 1) / deviation)


@pytest.mark.parametrize("n", [40, 300])
def test_binary_response_with_covariates_against_the_projection(rng, n):
    X, Z = rng.normal(size=(n, 3)), np.c_[np.ones(n), rng.normal(size=(n, 2))]
    y = rng.random(n) < stats.logistic.cdf(Z[:, 1])
    beta = np.zeros(3)
    for _ in range(30):
        mu = stats.logistic.cdf(Z @ beta)
        VZ = (mu * (1 - mu))[:, None] * Z
        beta += np.linalg.solve(Z.T @ VZ, Z.T @ (y - mu))
    P = np.eye(n) - VZ @ np.linalg.solve(Z.T @ VZ, Z.T)
    A, r = oracles.off_diagonal(P.T @ Gaussian(1.5)(X) @ P), y - mu
    u = ((rng.random((20000, n)) < mu) - mu) @ P.T
    null = np.vecdot(u @ A, u) / np.vecdot(u, u)
    test = KernelAssociationTest(Gaussian(1.5), method="permutation", random_state=0)
    test.set_params(adjustment="linear").fit(X, y, covariates=Z[:, 1:])
    assert test.pvalue_method_ == "bootstrap"
    assert test.statistic_ * n == approx(r @ A @ r / (r @ r), rel=1e-6)
    assert stats.ks_2samp(test.null_distribution_ * n, null).pvalue > 1e-3


@pytest.mark.parametrize("n_clusters", [12, 270])
@pytest.mark.parametrize("kernel", [Gaussian(1.5), Linear()], ids=repr)
def test_clusters_average_the_kernel(rng, n_clusters, kernel):
    sizes = np.full(12, 3) if n_clusters == 12 else rng.integers(1, 5, n_clusters)
    clusters = rng.permutation(np.repeat(np.arange(n_clusters), sizes))
    X = rng.normal(size=(len(clusters), 2))
    means = (clusters == np.arange(n_clusters)[:, None]) / sizes[:, None]
    expected = oracles.mmd(means @ kernel(X) @ means.T, np.arange(n_clusters) % 3 == 0)
    test = MMDTwoSample(kernel, n_resamples=19).fit(
        X, clusters % 3 == 0, clusters=clusters
    )
    assert test.statistic_ == approx(expected)


def test_nystroem_converges_to_the_exact_statistic(rng):
    X, y = rng.normal(size=(600, 2)), np.arange(600) % 2
    X[y == 1] *= 1.3
    exact = MMDTwoSample(n_resamples=19).fit(X, y).snr_
    errors = [
        abs(
            MMDTwoSample(n_resamples=19, n_components=r, random_state=0).fit(X, y).snr_
            / exact
            - 1
        )
        for r in (5, 100)
    ]
    assert errors[1] < 1e-3 < errors[0]
