"""The Stein kernel, and the gradients of each kind of target."""

import numpy as np
import oracles
import pytest
from pytest import approx
from scipy import stats
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic
from sklearn.mixture import GaussianMixture

from sklearn_kertest import KSDGoodnessOfFit
from sklearn_kertest.kernels import IMQ, Gaussian, Laplacian

KERNELS = [
    Gaussian(1.3),
    IMQ(0.7),
    IMQ(transform=PCA(2, whiten=True)),
    RBF(0.9),
    RBF([0.5, 1.0, 2.0]),
    RationalQuadratic(1.1, alpha=2.5),
]


def quartic(x):
    return -(x**3)


def stein_matrix(kernel, gradient, X):
    A = np.zeros((len(X), len(X)))
    for i, j in zip(*np.triu_indices(len(X), 1), strict=True):
        A[i, j] = A[j, i] = oracles.stein_by_differences(kernel, gradient, X[i], X[j])
    return A


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_against_finite_differences_and_all_signs(rng, kernel):
    X = rng.normal(size=(6, 3))
    test = KSDGoodnessOfFit(quartic, kernel).fit(X)
    values = oracles.all_signs(stein_matrix(test.kernel_, quartic, X))
    assert test.statistic_ == approx(values[0] / 30, rel=1e-5)
    assert test.snr_ == approx(values[0] / values.std(), rel=1e-5)
    assert test.pvalue_ == approx(oracles.share_reaching(values))


def test_pearson3_has_the_moments_of_all_signs(rng):
    X = rng.normal(size=(9, 2))
    values = oracles.all_signs(stein_matrix(IMQ(1.0), quartic, X))
    expected = stats.pearson3.sf(values[0] / values.std(), stats.skew(values))
    test = KSDGoodnessOfFit(quartic, IMQ(1.0), method="pearson3").fit(X)
    assert test.pvalue_ == approx(expected, rel=1e-5)


def test_clusters_share_a_sign(rng):
    clusters = np.array([0, 1, 2, 3, 4, 0, 0, 2, 4])
    X, members = rng.normal(size=(9, 2)), clusters == np.arange(5)[:, None]
    A = oracles.off_diagonal(members @ stein_matrix(IMQ(1.0), quartic, X) @ members.T)
    test = KSDGoodnessOfFit(quartic, IMQ(1.0)).fit(X, clusters=clusters)
    assert test.statistic_ == approx(A.sum() / np.sum(clusters != clusters[:, None]))
    assert test.pvalue_ == approx(oracles.share_reaching(oracles.all_signs(A)))


@pytest.mark.parametrize("kernel", [None, *KERNELS], ids=repr)
def test_mean_is_zero_under_the_target(rng, kernel):
    target = stats.multivariate_t([1, 0, -2], np.diag([1, 2, 0.5]) + 0.3, df=6)
    test = KSDGoodnessOfFit(target, kernel, serial=False, method="pearson3")
    test.fit(target.rvs(50, random_state=rng))
    test.set_params(kernel=test.kernel_)
    found = [test.fit(target.rvs(300, random_state=rng)).statistic_ for _ in range(40)]
    assert abs(np.mean(found)) < 3.5 * stats.sem(found)


def test_default_kernel_rescales_the_gradients(rng):
    X = rng.normal(size=(30, 2)) * [0.01, 50]
    gradients, scale = rng.normal(size=(30, 2)) / [0.01, 50], X.std(axis=0)
    test = KSDGoodnessOfFit(bounds=(None, None))
    found = clone(test).fit(X, gradients=gradients)
    expected = test.set_params(kernel=IMQ()).fit(X / scale, gradients=gradients * scale)
    assert found.statistic_ == approx(expected.statistic_)


def targets():
    X, cov = np.random.default_rng(1).normal(size=(80, 2)) ** 3, [[2, 0.5], [0.5, 1]]
    yield stats.multivariate_normal([1, -1], cov), "logpdf"
    yield stats.multivariate_t([1, -1], cov, df=3), "logpdf"
    for kind in ("full", "tied", "diag", "spherical"):
        mixture = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
        yield FrozenEstimator(mixture), "score_samples"


@pytest.mark.parametrize(("target", "log_density"), list(targets()))
def test_gradients_against_the_log_density(rng, target, log_density):
    X, f = rng.normal(size=(20, 2)), getattr(target, log_density)
    gradients = np.column_stack(
        [(f(X + e) - f(X - e)) / 2e-6 for e in 1e-6 * np.eye(2)]
    )
    test = KSDGoodnessOfFit(bounds=(None, None))
    expected = test.fit(X, gradients=gradients).statistic_
    assert KSDGoodnessOfFit(target).fit(X).statistic_ == approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "target", [stats.gamma(3), stats.uniform(2, 5), stats.cauchy()]
)
def test_univariate_targets_test_the_normal_scores(rng, target):
    X = target.rvs((40, 1), random_state=rng)
    expected = KSDGoodnessOfFit().fit(stats.norm.ppf(target.cdf(X))).statistic_
    assert KSDGoodnessOfFit(target).fit(X).statistic_ == approx(expected)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_random_frequencies_converge_to_the_exact_statistic(rng, kernel):
    X = rng.normal(0.7, 1, size=(60, 3))
    exact = KSDGoodnessOfFit(kernel=kernel).fit(X).statistic_
    test = KSDGoodnessOfFit(kernel=kernel, n_components=20000, random_state=0).fit(X)
    assert test.statistic_ == approx(exact, rel=0.05)


@pytest.mark.parametrize(
    "target", [stats.poisson(3), stats.multivariate_t, stats.dirichlet([1, 1]), "norm"]
)
def test_unsupported_targets_are_refused(rng, target):
    with pytest.raises(ValueError, match="not supported"):
        KSDGoodnessOfFit(target).fit(rng.random((10, 1)))


@pytest.mark.parametrize("kernel", [Laplacian(), Matern(), "precomputed"], ids=repr)
def test_kernels_without_derivatives_are_refused(rng, kernel):
    with pytest.raises(ValueError, match="smooth kernel"):
        KSDGoodnessOfFit(kernel=kernel).fit(rng.random((10, 1)))
