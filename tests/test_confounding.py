"""Covariates that act non-linearly, or on the spread of the response."""

import numpy as np
import oracles
import pytest
from scipy import special, stats

from sklearn_kertest import FeatureSetScan, KernelAssociationTest, KernelSearchCV
from sklearn_kertest._base import kernel_spec, pose, read_x
from sklearn_kertest.kernels import Gaussian, Linear

A, each = KernelAssociationTest, pytest.mark.parametrize
QUICK = {"method": "permutation", "n_resamples": 39, "random_state": 0}
TERMS = {
    "square": lambda Z: Z[:, 0] ** 2,
    "product": lambda Z: 1.5 * Z[:, 0] * Z[:, 1],
    "log-linear": lambda Z: np.exp((Z[:, 0] + Z[:, 1]) / 1.5),
    "sine": lambda Z: 2 * np.sin(3 * Z[:, 0]),
    "site": lambda Z: 2 * np.cos(2.5 * Z[:, 2]),
}


def confounded(rng, term, kind="numbers", effect=0.0, n=200):
    Z = np.c_[rng.normal(size=(n, 2)), rng.integers(8, size=n)]
    own, mean = rng.normal(size=(n, 2)), TERMS[term](Z)
    X, mean = own + mean[:, None], mean - mean.mean() + effect * own[:, 0]
    y = {
        "numbers": mean + rng.normal(size=n),
        "binary": rng.random(n) < special.expit(mean),
        "classes": np.digitize(mean + rng.logistic(size=n), [-1, 1]).astype(str),
        "counts": rng.poisson(np.exp(mean.clip(max=4) / 2)),
    }[kind]
    return X, y, Z


def assert_level(pvalues):
    count = np.count_nonzero(np.array(pvalues) <= 0.1)
    assert count <= stats.binom.isf(1e-3, len(pvalues), 0.1)


def test_a_product_that_x_follows_is_taken_though_y_hardly_shows_it(rng):
    Z = rng.normal(size=(200, 10))
    X, y = rng.normal(size=(200, 3)) + Z[:, :1] * Z[:, 1:2], rng.normal(size=200)
    test = A(**QUICK)
    specs = [kernel_spec(test)]
    design = pose(test, read_x(test, X, specs), y, {"covariates": Z}, 0, specs).design
    assert abs(design.nulls[0].weights[0] @ (Z[:, 0] * Z[:, 1])) < 1e-8


@each(
    "term, kind",
    [
        *((term, "numbers") for term in TERMS),
        ("square", "binary"),
        ("product", "classes"),
        ("site", "counts"),
    ],
)
def test_level_and_power(rng, term, kind):
    def pvalues(count, effect=0.0, **params):
        data = (confounded(rng, term, kind, effect) for _ in range(count))
        return [
            A(**QUICK, **params).fit(X, y, covariates=Z).pvalue_ for X, y, Z in data
        ]

    assert_level(pvalues(40))
    assert np.median(pvalues(5, adjustment="linear")) <= 0.05
    assert np.median(pvalues(5, effect=1.2)) <= 0.05


@each("adjustment", ["auto", "linear"])
@each("n_strata", [1, 5])
def test_level_under_uneven_spread(rng, adjustment, n_strata):
    def pvalue():
        z, strata = rng.normal(size=200), np.arange(200) % n_strata
        X, y = rng.normal(size=(200, 2)) * np.exp(z[:, None]), rng.normal(size=200)
        test = A(Linear(), adjustment=adjustment, **QUICK)
        return test.fit(X, y * np.exp(z), covariates=z, strata=strata).pvalue_

    assert_level([pvalue() for _ in range(80)])


@each("adjustment", ["auto", "linear"])
def test_uneven_spread_does_not_erase_rare_carriers(rng, adjustment):
    sex, carrier = rng.integers(2, size=2000), rng.permutation(2000) < 8
    y = rng.normal(size=2000) * (1 + 0.2 * sex) + 5 * carrier
    test = A(adjustment=adjustment, random_state=0)
    assert test.fit(carrier[:, None], y, covariates=sex).pvalue_ < 1e-10
    assert "spread of y" in test.summary()


@each(
    "n, kernel", [(300, Gaussian(1.5)), (300, Linear()), (1100, Gaussian(1.5))], ids=str
)
def test_the_weighted_statistic_against_brute_force(rng, n, kernel):
    X, z = rng.normal(size=(n, 2)), rng.normal(size=n)
    y, test = z + rng.normal(size=n) * np.exp(z / 2), A(kernel, n_resamples=9)
    posed = pose(
        test,
        read_x(test, X, [kernel_spec(test)]),
        y,
        {"covariates": z},
        0,
        [kernel_spec(test)],
    )
    spread, terms = posed.design.response.spread, posed.design.response.terms
    assert np.corrcoef(np.log(spread), z)[0, 1] > 0.9
    d = 1 / spread / np.sqrt(np.mean(spread**-2))
    B = np.c_[np.ones(n), d, (terms * d).T]
    M = np.eye(n) - B @ np.linalg.pinv(B)
    K, r = kernel(X) * np.outer(d, d), oracles.standardise(M @ (y * d))
    K -= np.diag(np.linalg.solve(M * M + 1e-12 * np.eye(n), np.diag(M @ K @ M)))
    expected = r @ K @ r / (n * (n - 1))
    assert test.fit(X, y, covariates=z).statistic_ == pytest.approx(expected, rel=1e-5)


def test_units_and_redundant_covariates_change_nothing(rng):
    X, y, Z = confounded(rng, "sine", effect=0.2)
    expected = A(**QUICK).fit(X, y, covariates=Z)
    other = np.c_[1e6 * Z + 3, Z[:, 0] - Z[:, 1], np.ones(len(Z))]
    found = A(**QUICK).fit(X, 1e-6 * y, covariates=other)
    assert found.statistic_ == pytest.approx(expected.statistic_, rel=1e-6)


def test_a_scan_and_a_search_adjust_as_the_test_does(rng):
    X, y, Z = confounded(rng, "square", effect=0.2)
    y += rng.normal(size=len(y)) * np.exp(Z[:, 1])
    expected = A(**QUICK).fit(X, y, covariates=Z)
    scan = FeatureSetScan(A(**QUICK), {"all": [0, 1], "one": [0]}).fit(
        X, y, covariates=Z
    )
    assert scan.results_["statistic"][0] == pytest.approx(expected.statistic_)
    search = KernelSearchCV(A(**QUICK), {}).fit(X, y, covariates=Z)
    assert search.pvalue_ == scan.results_["pvalue"][0] == expected.pvalue_


@each("method", ["skat", "satterthwaite", "normal"])
def test_published_methods_stay_linear(rng, method):
    X, y, Z = confounded(rng, "square")
    fits = [
        A(method=method, adjustment=a).fit(X, y, covariates=Z)
        for a in ("auto", "linear")
    ]
    assert fits[0].pvalue_ == fits[1].pvalue_ < 1e-6
    search = KernelSearchCV(A(method=method, n_resamples=39), {}).fit(
        X, y, covariates=Z
    )
    assert search.best_estimator_.adjustment == "linear" and search.reject_


@each("n, n_covariates, n_cases", [(6, 2, 0), (12, 9, 0), (30, 6, 8), (300, 5, 6)])
def test_more_terms_break_no_fit(rng, n, n_covariates, n_cases):
    for _ in range(15):
        X, Z = rng.normal(size=(n, 2)), rng.lognormal(size=(n, n_covariates))
        y = rng.permutation(n) < n_cases if n_cases else rng.lognormal(size=n)
        tests = (A(adjustment=a, **QUICK) for a in ("linear", "auto"))
        linear, flexible = (test.fit(X, y, covariates=Z).snr_ for test in tests)
        assert (linear == 0) == (flexible == 0)


@each("function", [np.square, lambda z: np.abs(z) > 1])
def test_a_function_of_the_covariates_shows_nothing(rng, function):
    z = rng.normal(size=200)
    with pytest.warns(UserWarning, match="function of the covariates"):
        assert A().fit(np.c_[z, z**2], function(z), covariates=z).pvalue_ == 1


@each(
    "method, metadata, null",
    [
        ("auto", {}, "y is independent of X\n"),
        ("auto", {"covariates": np.arange(40) % 3}, "of X, given the covariates"),
        ("auto", {"strata": np.arange(40) % 3}, "of X, within each stratum"),
        ("wild", {}, "the mean of y does not depend on X"),
    ],
)
def test_the_summary_states_the_null_that_was_tested(rng, method, metadata, null):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)
    assert null in A(method=method).fit(X, y, **metadata).summary()


def test_level_where_a_square_varies_within_clusters(rng):
    pvalues, clusters = [], np.arange(200) // 4
    for _ in range(60):
        z = rng.normal(size=200)
        X, y = rng.normal(size=(200, 2)) + 2 * z[:, None] ** 2, 2 * z**2
        y = y + rng.normal(size=200) + rng.normal(size=50)[clusters] / 2
        pvalues.append(A(**QUICK).fit(X, y, covariates=z, clusters=clusters).pvalue_)
    assert_level(pvalues)


def test_level_with_thirty_sites_as_integers_and_two_classes(rng):
    pvalues = []
    for _ in range(60):
        site, effects = rng.integers(30, size=200), rng.normal(size=30)
        X = rng.normal(size=(200, 2)) + effects[site, None]
        y = rng.random(200) < special.expit(1.5 * effects[site])
        pvalues.append(A(**QUICK).fit(X, y, covariates=site).pvalue_)
    assert_level(pvalues)
