"""Every kind of p-value holds its level under its null, and rejects an alternative.

Each case makes a p-value from a generator and an effect, which is 0 or 1. These runs
are short and would show only a gross fault; benchmarks/ has the precise ones.
"""

import numpy as np
import pytest
from scipy import signal, special, stats
from sklearn.feature_selection import SelectKBest
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)

FEW = {"n_resamples": 199}


def association(n=40, search=None, **params):
    def pvalue(rng, effect):
        X = rng.normal(size=(n, 2))
        y = effect * 1.5 * X[:, 0] + rng.normal(size=n)
        test = KernelAssociationTest(random_state=rng, **FEW | params)
        if search is not None:
            grid = {"kernel__factor": [0.3, 1.5], "regularization": [0.01, 1]}
            test = KernelSearchCV(test, grid, **search)
        return test.fit(X, y).pvalue_

    return pvalue


def two_sample(sizes, **params):
    def pvalue(rng, effect):
        y = np.repeat(np.arange(len(sizes)), sizes)
        X = rng.normal(size=(len(y), 2)) + effect * 2.5 * (y == 0)[:, None]
        return MMDTwoSample(random_state=rng, **FEW | params).fit(X, y).pvalue_

    return pvalue


def confounded(response, n=80, **params):
    def pvalue(rng, effect):
        z, own = rng.normal(size=(2, n))
        X, latent = np.c_[z + own, z + rng.normal(size=n)], z + effect * 2 * own
        y = {
            "continuous": latent + rng.normal(size=n),
            "binary": rng.random(n) < special.expit(latent),
            "classes": np.digitize(latent + rng.logistic(size=n), [-1, 1]).astype(str),
        }[response]
        test = KernelAssociationTest(random_state=rng, **FEW | params)
        return test.fit(X, y, covariates=z).pvalue_

    return pvalue


def uneven_spread(rng, effect):
    X = rng.normal(size=(80, 1))
    y = effect * X[:, 0] + rng.normal(size=80) * np.exp(X[:, 0] / 2)
    return (
        KernelAssociationTest(method="wild", random_state=rng, **FEW).fit(X, y).pvalue_
    )


def strata(rng, effect):
    batch = np.arange(80) % 4
    y = rng.random(80) < 0.2 + 0.2 * batch
    # The effect runs against the confounding.
    X = rng.normal(size=(80, 2)) + (batch - effect * 1.5 * y)[:, None]
    return MMDTwoSample(random_state=rng, **FEW).fit(X, y, strata=batch).pvalue_


def clusters(first, second, search=False):
    def pvalue(rng, effect):
        codes = np.repeat(np.arange(len(first + second)), first + second)
        y = codes < len(first)
        X = rng.normal(size=(codes.max() + 1, 2))[codes] + rng.normal(size=(len(y), 2))
        test = MMDTwoSample(random_state=rng, **FEW)
        test = KernelSearchCV(test) if search else test
        return test.fit(X + effect * 2.5 * y[:, None], y, clusters=codes).pvalue_

    return pvalue


def rare_value_in_small_clusters(rng, effect):
    codes = np.repeat(np.arange(60), np.r_[[1] * 15, rng.integers(2, 9, 45)])
    carriers = rng.random(len(codes)) < 0.07 + 0.7 * effect * (codes < 15)
    test = MMDTwoSample(random_state=rng, **FEW)
    return test.fit(carriers[:, None], codes < 15, clusters=codes).pvalue_


def spread_with_a_covariate(rng, effect):
    z, own = rng.normal(size=(2, 100))
    y = z + 2 * effect * own + rng.normal(size=100) * np.exp(z)
    test = KernelAssociationTest(random_state=rng, **FEW)
    return test.fit((z + own)[:, None], y, covariates=z).pvalue_


def rare_value_in_clusters(rng, effect):
    codes = np.repeat(np.arange(100), rng.integers(1, 4, 100))
    carriers = rng.random(100) < np.where(np.arange(100) < 12, 0.1 + 0.7 * effect, 0.1)
    test = MMDTwoSample(random_state=rng, **FEW)
    return test.fit(carriers[codes, None], codes < 12, clusters=codes).pvalue_


def spread_with_the_batch(rng, effect):
    batch, X = np.arange(100) < 20, rng.normal(size=(100, 10))
    y = batch + effect * X.sum(axis=1) + rng.normal(size=100) * (2 - batch)
    test = KernelAssociationTest(random_state=rng, **FEW)
    return test.fit(X + 10 * batch[:, None], y, covariates=batch).pvalue_


def pairs_with_a_covariate(rng, effect):
    pair, (z, own) = np.arange(80) // 2, rng.normal(size=(2, 80))
    level = rng.normal(size=40)[pair]
    y = level + z + effect * 2 * own + rng.normal(size=80)
    test = KernelAssociationTest(random_state=rng, **FEW)
    return test.fit(np.c_[level + z + own], y, covariates=z, strata=pair).pvalue_


def goodness_of_fit(n=60, search=False, **params):
    def pvalue(rng, effect):
        test = KSDGoodnessOfFit(random_state=rng, **FEW | params)
        test = KernelSearchCV(test) if search else test
        return test.fit(rng.normal(0.6 * effect, 1, (n, 2))).pvalue_

    return pvalue


def ar1(rng, n, d):
    steps = rng.normal(size=(n, d))
    steps[1:] *= (1 - 0.9**2) ** 0.5
    return signal.lfilter([1], [1, -0.9], steps, axis=0)


def chain(rng, effect):
    return (
        KSDGoodnessOfFit(random_state=rng, **FEW)
        .fit(ar1(rng, 1200, 2) + effect)
        .pvalue_
    )


def mixture_family(rng, effect):
    X = rng.exponential(size=(80, 1)) if effect else rng.normal(3, 2, (80, 1))
    family = GaussianMixture(init_params="random_from_data")
    return (
        KSDGoodnessOfFit(family, method="wild", n_resamples=9, random_state=rng)
        .fit(X)
        .pvalue_
    )


def supervised(calibration):
    def pvalue(rng, effect):
        X, y = rng.normal(size=(30, 40)), np.arange(30) % 2
        X[:, 0] += 4 * effect * y
        test = MMDTwoSample(method="permutation", n_resamples=9)
        pipeline = make_pipeline(SelectKBest(k=2), test)
        return (
            KernelSearchCV(pipeline, {}, calibration=calibration, random_state=rng)
            .fit(X, y)
            .pvalue_
        )

    return pvalue


def scan(correction):
    def pvalue(rng, effect):
        X = rng.normal(size=(30, 20))
        y = effect * 3 * X[:, 0] + rng.normal(size=30)
        test = KernelAssociationTest(n_resamples=999)
        fitted = FeatureSetScan(
            test, correction=correction, alpha=0.5, random_state=rng
        ).fit(X, y)
        return fitted.results_["pvalue_adjusted"].min()

    return pvalue


METHODS = ["auto", "permutation", "wild", "pearson3", "satterthwaite", "normal", "skat"]
CASES = {
    **{method: (association(method=method), 200) for method in METHODS},
    "regularised": (association(regularization=0.01), 200),
    "Nystroem": (association(n_components=8), 200),
    "uneven spread": (uneven_spread, 200),
    "enumerated": (two_sample([4, 5]), 200),
    "three groups": (two_sample([8, 15, 20]), 200),
    "tables of a factor": (two_sample([1200, 3000], n_components=6), 100),
    "tables": (two_sample([400, 700]), 150),
    "tables, rare class": (two_sample([6, 1100]), 100),
    "tables, covariates": (confounded("continuous", 1100), 100),
    "tables, logistic": (confounded("binary", 1100), 100),
    "tables, multinomial": (confounded("classes", 1100), 100),
    "tables, KSD": (goodness_of_fit(1100), 100),
    "splitting": (association(n_resamples=1), 200),
    "splitting, signs": (goodness_of_fit(n_resamples=1), 200),
    "splitting, logistic": (confounded("binary", n_resamples=1), 150),
    "covariates": (confounded("continuous"), 200),
    "covariates, wild": (confounded("continuous", method="wild"), 200),
    "covariates, pearson3": (confounded("continuous", method="pearson3"), 200),
    "logistic": (confounded("binary"), 150),
    "logistic, skat": (confounded("binary", method="skat"), 150),
    "multinomial": (confounded("classes"), 150),
    "strata": (strata, 200),
    "equal clusters": (clusters([3] * 8, [3] * 12), 150),
    "unequal clusters": (clusters([1] * 15, [2, 5, 8] * 10), 150),
    "few clusters": (clusters([6, 9] * 3, [1, 2] * 15), 150),
    "clusters, search": (clusters([1] * 15, [2, 5] * 10, search=True), 100),
    "rare value in clusters": (rare_value_in_clusters, 200),
    "spread with the batch": (spread_with_the_batch, 200),
    "pairs with a covariate": (pairs_with_a_covariate, 200),
    "rare value in small clusters": (rare_value_in_small_clusters, 200),
    "spread with a covariate": (spread_with_a_covariate, 200),
    "KSD": (goodness_of_fit(), 200),
    "KSD, pearson3": (goodness_of_fit(method="pearson3"), 200),
    "KSD, frequencies": (goodness_of_fit(n=40, n_components=10), 100),
    "KSD, search": (goodness_of_fit(search=True), 150),
    "chain": (chain, 100),
    "mixture family": (mixture_family, 60),
    "search": (association(search={}), 150),
    "search by power": (association(search={"scoring": "power"}), 100),
    "stability": (association(search={"selection": "stability", "cv": 3}), 80),
    "split": (association(search={"calibration": "split"}), 100),
    "multisplit": (association(60, {"calibration": "multisplit", "n_splits": 3}), 60),
    "supervised": (supervised("resampling"), 60),
    "supervised, split": (supervised("split"), 100),
    "Holm": (scan("holm"), 100),
    "Westfall-Young": (scan("westfall_young"), 100),
}
LEVEL = 0.1


@pytest.mark.parametrize("name", CASES)
def test_level(rng, name):
    pvalue, count = CASES[name]
    rejections = sum(pvalue(rng, 0) <= LEVEL for _ in range(count))
    assert rejections <= stats.binom.isf(1e-3, count, LEVEL)


@pytest.mark.parametrize("name", CASES)
def test_power(rng, name):
    assert sum(CASES[name][0](rng, 1) <= LEVEL for _ in range(10)) >= 8


def test_a_correct_chain_in_many_dimensions_is_never_refused(rng):
    test = KSDGoodnessOfFit(n_resamples=9, n_components=1)
    assert all(test.fit(ar1(rng, 2000, 50)).serial_ for _ in range(40))


def test_few_independent_rows_are_never_refused_as_a_chain(rng):
    samples = stats.zscore(rng.normal(size=(100_000, 40)), axis=1)
    most_alike = np.argsort(np.vecdot(samples[:, 1:], samples[:, :-1]))[-20:]
    test = KSDGoodnessOfFit(stats.norm(), n_resamples=9)
    assert sum(test.fit(x[:, None]).serial_ for x in samples[most_alike]) > 0


def test_a_half_that_the_covariates_separate_shows_nothing(rng):
    X, Z = rng.normal(size=(40, 2)), rng.normal(size=(40, 3))
    y = np.argsort(np.argsort(Z[:, 0] + 0.7 * rng.normal(size=40))) >= 28
    search = KernelSearchCV(
        KernelAssociationTest(), {}, calibration="multisplit", random_state=0
    )
    assert search.fit(X, y, covariates=Z).pvalue_ > 0.05
