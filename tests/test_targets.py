"""Targets with bounds, and families of targets."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import stats
from scipy.optimize import approx_fprime

from sklearn_kertest import KernelSearchCV, KSDGoodnessOfFit
from sklearn_kertest.distributions import BrownianMotion

each = pytest.mark.parametrize
OPEN = [-np.inf, np.inf]


def ksd(distribution=None, **params):
    quick = {"method": "pearson3", "serial": False, "random_state": 0}
    return KSDGoodnessOfFit(distribution, **quick | params)


def refitting(family, seed=0):
    return ksd(family, method="wild", n_resamples=19, random_state=seed)


def assert_level(rejected):
    """Fail a test of level 0.05 once in a thousand times."""
    assert sum(rejected) <= stats.binom.ppf(0.999, len(rejected), 0.05)


def exponential(x):
    return x * 0 - 1


def lognormal(x):
    return -(1 + np.log(x)) / x


# The gradient, its law, and another on the same support.
BOUNDED = {
    "lognormal": (lognormal, stats.lognorm(1), stats.lognorm(1, scale=1.6)),
    "exponential": (exponential, stats.expon(-7), stats.expon(-7, 1.6)),
    "gamma": (lambda x: -0.5 / x - 1, stats.gamma(0.5), stats.gamma(0.5, scale=2)),
    "uniform": (np.zeros_like, stats.uniform(), stats.beta(2, 1)),
    "beta": (lambda x: 1 / x - 1 / (1 - x), stats.beta(2, 2), stats.beta(3, 2)),
    "Pareto": (lambda x: -3 / x, stats.pareto(2), stats.pareto(1.2)),
    "negative": (np.ones_like, stats.weibull_max(1), stats.weibull_max(1, scale=1.6)),
}


@each("as_values", [False, True], ids=["function", "values"])
@each("name", BOUNDED)
def test_level_and_power_with_inferred_bounds(rng, name, as_values):
    gradient, right, wrong = BOUNDED[name]

    def rejects(law):
        X = law.rvs((150, 1), random_state=rng)
        if as_values:
            return ksd().fit(X, gradients=gradient(X)).reject_
        return ksd(gradient).fit(X).reject_

    assert_level([rejects(right) for _ in range(60)])
    assert sum(rejects(wrong) for _ in range(10)) >= 8


@each("as_values", [False, True], ids=["function", "values"])
@each("law", [stats.halfnorm(), stats.expon(), stats.truncnorm(-1, 1)])
def test_a_missing_tail_is_not_taken_for_a_bound(rng, law, as_values):
    X = law.rvs((200, 2), random_state=rng)
    test = ksd().fit(X, gradients=-X) if as_values else ksd(np.negative).fit(X)
    assert test.reject_
    assert_array_equal(test.bounds_, [OPEN, OPEN])
    assert "Bounds" not in test.summary()


def test_a_steep_tail_is_not_taken_for_a_pole(rng):
    X = stats.gennorm.rvs(4, scale=2**0.5, size=(200, 3), random_state=rng)
    assert_array_equal(ksd().fit(X, gradients=-(X**3)).bounds_, 3 * [OPEN])


def test_bounds_are_a_change_of_variables(rng):
    X = np.c_[rng.normal(size=30), 2 + rng.gamma(2, size=30), -rng.random((30, 2))]
    bounds = [(None, None), (2, np.inf), (None, 0), (-1, 1)]

    def log_density(Z):
        logistic = stats.logistic.cdf(Z[:, 3])
        x = np.c_[Z[:, 0], 2 + np.exp(Z[:, 1]), -np.exp(-Z[:, 2]), 2 * logistic - 1]
        jacobian = Z[:, 1] - Z[:, 2] + stats.logistic.logpdf(Z[:, 3])
        return jacobian - (x**2).sum(axis=1) / 2

    Z = np.c_[X[:, 0], np.log(X[:, 1] - 2), -np.log(-X[:, 2]), 2 * np.arctanh(X[:, 3])]
    steps = 1e-6 * np.eye(4)
    G = np.transpose([log_density(Z + e) - log_density(Z - e) for e in steps]) / 2e-6
    expected = ksd(bounds=OPEN).fit(Z, gradients=G).statistic_
    X.flags.writeable = False
    for target in (None, np.negative, stats.norm(), stats.multivariate_normal([0] * 4)):
        assert ksd(target, bounds=bounds).fit(X).statistic_ == approx(expected, 1e-5)
    by_ends = ksd(bounds=list(zip(*bounds, strict=True))).fit(X, gradients=-X)
    assert by_ends.statistic_ == approx(expected, 1e-5)


def test_level_and_power_for_a_truncated_law(rng):
    test = ksd(stats.gamma(2), bounds=(-1, 2.5))
    samples = rng.gamma(2, size=(60, 200))
    assert_level([test.fit(x[x < 2.5, None]).reject_ for x in samples])
    assert test.fit(rng.uniform(0, 2.5, (200, 1))).reject_


def raising(x):
    if np.any(x < 0):
        raise RuntimeError("outside")
    return -x


def warning(x):
    if np.any(x < 0):
        warnings.warn("outside", stacklevel=1)
    return -(np.sqrt(x) ** 2)


@each("function", [raising, warning])
def test_a_failure_beyond_the_rows_is_a_bound_and_does_not_leak(rng, function):
    X = abs(rng.normal(size=(200, 2)))
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="raise"):
        warnings.simplefilter("always")
        test = ksd(function).fit(X)
    assert not caught
    assert_array_equal(test.bounds_, np.c_[X.min(axis=0), [np.inf, np.inf]])


def test_a_function_that_takes_only_the_whole_sample_shows_no_bound(rng):
    X = abs(rng.normal(size=(200, 1)))
    assert_array_equal(ksd(lambda _: -X).fit(X).bounds_, [OPEN])


def one_scale(X):
    return np.c_[-X[:, 0], exponential(X[:, 1])]


def test_inferred_bounds_are_reported_and_kept_for_score(rng):
    X = pd.DataFrame({"mu": rng.normal(size=200), "tau": rng.exponential(size=200)})
    test = ksd(one_scale).fit(X)
    assert_array_equal(test.bounds_, [OPEN, [X["tau"].min(), np.inf]])
    assert "inf] for column tau, inferred" in test.summary()
    assert test.score(X) == approx(test.snr_)
    # New rows may lie beyond the old ones, but should not keep away from the bound.
    assert abs(test.score(X.assign(tau=X["tau"] - X["tau"].min()))) < 3
    assert test.score(X.assign(tau=X["tau"] + 1)) > 10


@each("case", ["search", "split", "frequencies", "repeats", "clusters"])
def test_bounds_in_every_design(rng, case):
    def rejects(scale):
        X = np.c_[rng.normal(size=150), rng.exponential(scale, 150)]
        test, metadata = ksd(one_scale, method="wild", n_resamples=99), {}
        if case in ("search", "split"):
            how = "split" if case == "split" else "resampling"
            test = KernelSearchCV(test, {"kernel__factor": [1, 2]}, calibration=how)
        elif case == "frequencies":
            test.set_params(n_components=30)
        else:
            rows = np.repeat(np.arange(150), rng.integers(1, 4, 150))
            X, metadata = X[rows], {"clusters": rows} if case == "clusters" else {}
            test.set_params(serial="auto")
        return test.fit(X, **metadata).reject_

    assert_level([rejects(1) for _ in range(30)])
    assert rejects(3)


def test_rows_outside_the_bounds_are_an_error(rng):
    X = rng.exponential(size=(40, 2))
    test = ksd(exponential, bounds=(0, None)).fit(X)
    X[7, 1] = -0.5
    for method in (test.score, test.fit):
        with pytest.raises(
            ValueError, match=r"-0\.5 at row 7, column 1, outside bounds"
        ):
            method(X)


@each("bounds", ["none", None, 0, (1, 0), (0, np.nan), [(0, 1)] * 2, [(0, 1), (0,)]])
def test_malformed_bounds_are_refused(rng, bounds):
    with pytest.raises(ValueError, match="bounds must be"):
        ksd(bounds=bounds).fit(rng.random((10, 3)))


@each("target", [stats.norm, BrownianMotion([1, 2])])
def test_bounds_need_one_density(rng, target):
    with pytest.raises(ValueError, match="bounds cannot truncate"):
        refitting(target).set_params(bounds=(0, 1)).fit(rng.random((10, 2)))


@each(
    ("family", "member"),
    [
        (stats.norm, stats.norm(3, 2)),
        (stats.expon, stats.expon(-1, 1e-6)),
        (
            stats.multivariate_normal,
            stats.multivariate_normal([1, 2], [[2, 1], [1, 1]]),
        ),
    ],
)
def test_level_and_power_of_a_family(rng, family, member):
    samples = (member.rvs(30, random_state=rng).reshape(30, -1) for _ in range(20))
    assert_level([refitting(family, rng).fit(X).reject_ for X in samples])
    assert refitting(family).fit(rng.beta(0.5, 0.5, (150, 2))).reject_


@each("member", [stats.gamma(3, 5, 2), stats.lognorm(0.5), stats.t(4, 0, 1e-8)])
def test_a_family_with_shapes_gives_its_fitted_member(rng, member):
    X = member.rvs((100, 1), random_state=rng)
    test = refitting(member.dist).set_params(n_resamples=3).fit(X)
    assert test.pvalue_method_ == "bootstrap"
    assert test.distribution_.logpdf(X).sum() >= member.logpdf(X).sum()
    assert test.score(X) == approx(test.snr_)
    assert f"any {member.dist.name} distribution" in test.summary()


def test_each_column_has_its_own_member(rng):
    X = rng.normal([0, 50], [1e-6, 1e6], (40, 2))
    fitted = refitting(stats.norm).fit(X).distribution_
    assert_allclose(fitted.args, [X.mean(axis=0), X.std(axis=0)])
    fitted = refitting(stats.multivariate_normal).fit(X).distribution_
    assert_allclose(fitted.cov, np.cov(X.T, bias=True))


def test_a_histogram_is_one_distribution(rng):
    target, X = stats.rv_histogram(([1, 1], [0, 1, 2])), rng.random((50, 1))
    assert ksd(target).fit(X).snr_ == approx(ksd(stats.uniform(0, 2)).fit(X).snr_)


class Unfittable(stats.rv_continuous):
    def _pdf(self, x, rate):
        return stats.laplace.pdf(x, scale=1 / rate)

    def fit(self, data):
        raise stats.FitError


def test_what_a_family_cannot_fit(rng):
    x = rng.normal(size=20)
    with pytest.raises(ValueError, match="Column 1 of X is constant"):
        refitting(stats.gamma).fit(np.c_[x, np.ones(20)])
    with pytest.raises(ValueError, match="could not fit distribution=hard"):
        refitting(Unfittable(name="hard")).fit(x[:, None])
    with pytest.raises(ValueError, match="fitted to X is singular"):
        refitting(stats.multivariate_normal).fit(np.c_[x, 0.3 * x])
    with pytest.raises(ValueError, match="ignores that the family is fitted"):
        ksd(stats.norm).fit(x[:, None])


@each("kind", [stats.multivariate_normal, stats.multivariate_t])
def test_a_singular_matrix_is_refused_however_it_rounds(rng, kind):
    for root in rng.normal(size=(10, 3, 2)):
        target = kind(np.zeros(3), root @ root.T, allow_singular=True)
        with pytest.raises(ValueError, match="singular"):
            ksd(target).fit(rng.normal(size=(10, 2)) @ root.T)


@each("kind", [stats.multivariate_normal, stats.multivariate_t])
def test_the_lower_triangle_counts_as_in_scipy(rng, kind):
    X = rng.normal(size=(20, 2))
    lower, whole = (kind([0, 0], [[1, corner], [0.6, 1]]) for corner in (0, 0.6))
    assert_allclose(lower.logpdf(X), whole.logpdf(X))
    assert ksd(lower).fit(X).statistic_ == approx(ksd(whole).fit(X).statistic_)


@each("member", [stats.gamma(0.4), stats.weibull_max(0.5), stats.beta(2, 0.4)])
def test_a_pole_does_not_derail_the_fit(rng, member):
    X = member.rvs((1000, 1), random_state=rng)
    fitted = refitting(member.dist).set_params(n_resamples=1).fit(X).distribution_
    assert min(fitted.args[:-2]) == approx(min(member.args), rel=0.15)
    assert stats.kstest(X[:, 0], fitted.cdf).pvalue > 0.05


def _by_entries(x):
    gradient, size = np.zeros_like(x), 10 + x[0] ** 2 + x[1] ** 2 + x[2] ** 2
    for j in range(3):
        gradient[j] = -13 * x[j] / size
    return gradient


def test_a_log_density_is_no_gradient(rng):
    with pytest.raises(ValueError, match="not the log density"):
        ksd(stats.multivariate_normal().logpdf).fit(rng.normal(size=(50, 1)))


@each(
    "of_one_point",
    [
        lambda x: -13 * x / (10 + np.sum(x**2)),
        lambda x: -13 * np.eye(3) @ x / (10 + x @ x),
        lambda x: -13 * np.array([x[0], x[1], x[2]]) / (10 + np.sum(x**2)),
        _by_entries,
        lambda x: approx_fprime(x, lambda x: -6.5 * np.log(10 + x @ x)),
    ],
)
def test_a_gradient_of_one_point(of_one_point):
    target = stats.multivariate_t(np.zeros(3), df=10)
    X = target.rvs(100, random_state=0)
    expected = ksd(target).fit(X).statistic_
    assert ksd(of_one_point).fit(X).statistic_ == approx(expected, rel=1e-3)


def test_a_gradient_that_mixes_rows_is_refused_and_a_noisy_one_is_not(rng):
    X = rng.normal(size=(100, 2))
    with pytest.raises(ValueError, match="among other rows"):
        ksd(lambda X: -X / np.mean(X[:, 0] ** 2)).fit(X)
    assert ksd(lambda X: rng.normal(-X[:, :], 0.1)).fit(X).pvalue_ > 0.001
