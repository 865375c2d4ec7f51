"""Correlated targets: whitening, the Stein identities, and naming the columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import linalg, stats
from sklearn import config_context
from sklearn.base import clone
from sklearn.preprocessing import StandardScaler

from sklearn_kertest import KernelSearchCV, KSDGoodnessOfFit
from sklearn_kertest._nulls.units import Units
from sklearn_kertest._stein import identities
from sklearn_kertest.distributions import BrownianBridge
from sklearn_kertest.kernels import IMQ

each = pytest.mark.parametrize


def ksd(distribution=None, seed=0, **params):
    quick = {"method": "wild", "n_resamples": 99, "serial": False}
    return KSDGoodnessOfFit(distribution, random_state=seed, **quick | params)


def correlations(d):
    return linalg.toeplitz(0.9 ** np.arange(d))


def normal(d):
    return stats.multivariate_normal(cov=correlations(d))


def logistic(d):
    """How to draw correlated logistic rows, and their gradient."""
    root = linalg.sqrtm(correlations(d))
    inverse = np.linalg.inv(root)
    return (
        lambda rng, n: rng.logistic(size=(n, d)) @ root,
        lambda X: -np.tanh(X @ inverse / 2) @ inverse,
    )


def assert_level(rejected):
    """Fail a test of level 0.05 once in a thousand times."""
    assert sum(rejected) <= stats.binom.ppf(0.999, len(rejected), 0.05)


@each("form", ["SciPy", "function", "gradients"])
def test_a_normal_target_is_whitened_exactly(rng, form):
    X, inverse = rng.exponential(size=(30, 5)), np.linalg.inv(correlations(5))
    target = {"SciPy": normal(5), "function": lambda X: -X @ inverse}.get(form)
    metadata = {"gradients": -X @ inverse} if target is None else {}
    found = ksd(target, bounds=(None, None)).fit(X, **metadata)
    expected = ksd(kernel=IMQ()).fit(X @ np.linalg.cholesky(inverse))
    assert found.statistic_ == approx(expected.statistic_)


@each(
    "target",
    [None, stats.multivariate_t(shape=np.eye(4), df=5), lambda X: -np.tanh(X / 2)],
    ids=["normal", "t", "logistic"],
)
def test_uncorrelated_targets_are_only_scaled(rng, target):
    # Where its columns are independent, those of the sample need not be.
    X = (target if hasattr(target, "rvs") else normal(4)).rvs(100, random_state=rng)
    expected = ksd(target, kernel=IMQ(transform=StandardScaler())).fit(X)
    assert ksd(target).fit(X).statistic_ == approx(expected.statistic_)


@each("estimator", [ksd(), KernelSearchCV(ksd())], ids=["test", "search"])
def test_units_and_order_of_correlated_columns(rng, estimator):
    draw, gradient = logistic(4)
    X, units = draw(rng, 150) * 1.1, np.array([1e-5, 1, 30, 1e6])
    G = gradient(X)
    first = clone(estimator).fit(X, gradients=G)
    second = clone(estimator).fit(
        ((X + 7) * units)[:, ::-1], gradients=(G / units)[:, ::-1]
    )
    a, b = (getattr(e, "best_estimator_", e) for e in (first, second))
    assert (a.statistic_, a.pvalue_) == approx((b.statistic_, b.pvalue_))


@each("n_components", [None, 30])
def test_the_whitened_kernel_reproduces_the_statistic(rng, n_components):
    draw, gradient = logistic(4)
    X = pd.DataFrame(draw(rng, 120) + 0.5, columns=list("abcd"))
    test = ksd(gradient, n_components=n_components).fit(X)
    again = clone(test).set_params(kernel=test.kernel_).fit(X)
    assert "Whitener" in test.summary()
    assert again.statistic_ == approx(test.statistic_)
    assert test.score(X) == approx(test.snr_)
    for subsets in (False, True):
        best = KernelSearchCV(clone(test), subsets=subsets).fit(X).best_estimator_
        assert clone(best).fit(X).statistic_ == approx(best.statistic_)


def test_a_chain_that_mostly_stays_is_whitened(rng):
    X = normal(4).rvs(200, random_state=rng).repeat(4, axis=0)
    assert "Whitener" in ksd(normal(4), serial=True).fit(X).summary()


@each("case", ["constant", "twice", "wide", "few"])
def test_rows_that_cannot_show_the_correlations(rng, case):
    X = normal(6).rvs({"wide": 5, "few": 8}.get(case, 40), random_state=rng)
    X[:, 0] = {"constant": 1.0, "twice": X[:, 1]}.get(case, X[:, 0])
    given, test = X.copy(), ksd(normal(6), alpha=0.2)
    expected = clone(test).set_params(kernel=IMQ(transform=StandardScaler())).fit(X)
    assert test.fit(X).statistic_ == approx(expected.statistic_)
    assert_array_equal(KernelSearchCV(test).fit(X).feature_results_["change"], "")
    assert_array_equal(X, given)


def test_whitening_on_another_device(rng):
    xp = pytest.importorskip("array_api_strict")
    X = normal(3).rvs(60, random_state=rng) + 0.2
    G = -np.linalg.solve(correlations(3), X.T).T
    for estimator in ksd(), KernelSearchCV(ksd()):
        expected = clone(estimator).fit(X, gradients=G)
        with config_context(array_api_dispatch=True):
            rows, given = (xp.asarray(a, device=xp.Device("device1")) for a in (X, G))
            found = clone(estimator).fit(rows, gradients=given)
        a, b = (getattr(e, "best_estimator_", e) for e in (found, expected))
        assert (a.statistic_, a.pvalue_) == approx((b.statistic_, b.pvalue_))


@each(
    ("law", "pull"),
    [
        (stats.norm(1, 2), lambda x: (x - 1) / 4),
        (stats.t(5), lambda x: 6 * x / (5 + x * x)),
        (stats.loggamma(2), lambda x: np.exp(x) - 2),
    ],
    ids=["normal", "t", "skewed"],
)
def test_identities_against_quadrature(law, pull):
    x = np.linspace(*law.ppf([1e-12, 1 - 1e-12]), 200_001)[:, None]
    shapes = identities._shapes((x - 0.4) * 0.7, 0.7)
    values = identities._identities(shapes, pull(x), 1.0)
    means = np.trapezoid(values * law.pdf(x), x[:, 0], axis=1)
    assert_allclose(means, 0, atol=1e-8)


def test_a_stretched_normal_has_neither_skewness_nor_other_tails():
    z, weights = np.polynomial.hermite_e.hermegauss(100)
    shapes = identities._shapes(z, 1 / 2)
    means = identities._identities(shapes, 2 * z + 1, 1.0) @ weights / weights.sum()
    assert np.all(means[:2] > 0.5)
    assert_allclose(means[2:], 0, atol=1e-3)


@each("labels", [np.arange(9), np.array([0, 0, 0, 1, 2, 2, 3, 3, 3])])
def test_rows_are_standardised_by_the_other_units(rng, labels):
    x = rng.normal(5, 3, (9, 2))
    z, slope = identities._standardised_by_others(x, Units.labelled(labels))
    for row, label in enumerate(labels):
        others = x[labels != label]
        assert_allclose(1 / slope[row], others.std(axis=0))
        assert_allclose(z[row], (x[row] - others.mean(axis=0)) / others.std(axis=0))


@each("search", [False, True], ids=["test", "search"])
@each("name", ["t", "logistic"])
def test_level_at_twice_as_many_rows_as_columns(rng, name, search):
    draw, target = logistic(20)
    if name == "t":
        target = stats.multivariate_t(shape=correlations(20), df=5)

    def rejects():
        X = target.rvs(40, random_state=rng) if name == "t" else draw(rng, 40)
        test = ksd(target, rng, n_resamples=19)
        return (KernelSearchCV(test) if search else test).fit(X).reject_

    assert_level([rejects() for _ in range(150)])


def test_power_with_fifty_correlated_parameters(rng):
    target = stats.multivariate_normal(cov=0.9 + 0.1 * np.eye(50))
    X = target.rvs(500, random_state=rng)
    assert ksd(target).fit(2 * X).reject_
    for wrong in 1.15 * X, 0.85 * X, X + 0.3:
        assert KernelSearchCV(ksd(target)).fit(wrong).reject_


def test_only_the_wrong_parameters_are_named(rng):
    target, off, others = normal(12), [0, 3, 6, 9], []
    for _ in range(60):
        X = target.rvs(300, random_state=rng)
        X[:, off] = X[:, off] * [1, 1, 1.6, 0.6] + [0.6, -0.6, 0, 0]
        found = KernelSearchCV(ksd(target, rng, n_resamples=19)).fit(X).feature_results_
        named = found["pvalue_adjusted"] <= 0.05
        assert named[off].all()
        assert list(found["change"][off]) == ["higher", "lower", "wider", "narrower"]
        assert_array_equal(np.sign(found["effect"][off]), [1, -1, 1, -1])
        others.append(np.delete(named, off).any())
    assert_level(others)


def test_a_shift_is_not_blamed_on_neighbours_in_a_logistic_target(rng):
    (draw, gradient), named = logistic(10), []
    for _ in range(40):
        X = draw(rng, 500) + 0.3 * stats.logistic.std() * np.eye(10)[4]
        search = KernelSearchCV(ksd(gradient, rng, n_resamples=19)).fit(X)
        named.append(search.feature_results_["pvalue_adjusted"] <= 0.05)
    assert np.mean(named, axis=0)[4] > 0.8
    assert_level(np.delete(named, 4, axis=1).any(axis=1))


def test_skewness_and_tails_are_named(rng):
    X = rng.normal(size=(1500, 4))
    X[:, 1] = (rng.gamma(3, size=1500) - 3) / 3**0.5
    X[:, 2] = rng.laplace(0, 0.5**0.5, 1500)
    found = KernelSearchCV(ksd()).fit(X).feature_results_
    assert list(found["change"][1:3]) == ["more skewed to the right", "heavier tails"]
    assert np.all(found["pvalue_adjusted"][1:3] <= 0.05)


def test_curves_are_named_where_they_differ_and_not_where_pinned(rng):
    bridge = BrownianBridge(np.linspace(0, 1, 21))
    X = bridge.sample(200, rng) + 0.3 * (abs(np.arange(21) - 10) < 2)
    found = KernelSearchCV(ksd(bridge)).fit(X).feature_results_
    assert_array_equal(found["change"][9:12], "higher")
    assert np.all(found["pvalue_adjusted"][9:12] <= 0.05)
    assert_array_equal(found["pvalue_adjusted"][[0, -1]], 1)
