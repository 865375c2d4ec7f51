"""Subsets of the columns as candidates of a search, and `feature_results_`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    MMDTwoSample,
)
from sklearn_kertest._base import kernel_spec, pose, read_x
from sklearn_kertest._engine.arrays import ALL
from sklearn_kertest._inference.tables import BinnedNull
from sklearn_kertest._subsets.evidence import Evidence, log_tail
from sklearn_kertest._subsets.scores import table_scores
from sklearn_kertest.kernels import Gaussian, Linear

each = pytest.mark.parametrize


def search(kind=MMDTwoSample, n_resamples=999, **params):
    test = kind(n_resamples=n_resamples)
    test.set_params(method="permutation") if n_resamples < 200 else None
    return KernelSearchCV(test, random_state=0, **params)


def table(rng, n, width=12):
    X = pd.DataFrame(rng.normal(size=(n, width))).add_prefix("x")
    days = pd.to_timedelta(rng.integers(100, size=n), "D")
    return X.assign(
        kind=rng.choice(list("abcde"), n), day=pd.Timestamp("2024-01-01") + days
    )


def overwrite(column, value):
    return lambda X, rng: X[column].mask(rng.random(len(X)) < 0.3, value)


CHANGES = {
    "higher": ("x0", lambda X, rng: X["x0"] + 0.8),
    "lower": ("x0", lambda X, rng: X["x0"] - 0.8),
    "wider": ("x1", lambda X, rng: X["x1"] * 2),
    "narrower": ("x1", lambda X, rng: X["x1"] / 2),
    "more missing": ("x2", overwrite("x2", np.nan)),
    "more of 0.25": ("x2", overwrite("x2", 0.25)),
    "more of 'e'": ("kind", overwrite("kind", "e")),
    "later": ("day", lambda X, rng: X["day"] + pd.Timedelta(days=25)),
    "higher correlation with 'x4'": (
        "x3",
        lambda X, rng: 0.6 * X["x3"] + 0.8 * X["x4"],
    ),
}


@each("words", CHANGES)
def test_the_column_and_its_change_are_named(words, rng):
    (column, change), X = CHANGES[words], table(rng, 400)
    y = np.where(np.arange(400) % 2, "old", "young")
    X[column] = X[column].mask(y == "young", change(X, rng))
    fitted = search().fit(X, y)
    results = pd.DataFrame(fitted.feature_results_).set_index("name")
    assert list(results.index) == list(X)
    found = results[results["pvalue_adjusted"] < 0.01]
    assert set(found.index) == ({column, "x4"} if "x4" in words else {column})
    assert found.loc[column, "change"] == words
    assert (found.loc[column, "effect"] < 0) == (words in ("lower", "narrower"))
    assert f"{column}: {words}" in fitted.summary()
    assert "in 'young' than in 'old'" in fitted.summary()
    best = fitted.best_estimator_
    assert clone(best).fit(X, y).statistic_ == pytest.approx(best.statistic_)
    assert fitted.cv_results_["params"][fitted.best_index_] == fitted.best_params_


def test_numbers_as_column_names_are_not_positions(rng):
    X, y = rng.normal(size=(100, 12)), np.arange(100) % 2
    X[:, 3] += 1.5 * y
    named, plain = (
        search().fit(x, y) for x in (pd.DataFrame(X, columns=rng.permutation(12)), X)
    )
    assert plain.best_params_["kernel"].transform.columns == [3]
    assert named.best_estimator_.statistic_ == pytest.approx(
        plain.best_estimator_.statistic_
    )


def test_effects_are_cohens_d_or_a_correlation(rng):
    X, y = rng.normal(size=(4000, 2)), np.arange(4000) % 4 == 0
    X[y, 0] -= 0.5
    grid = {"param_grid": {"kernel": [Linear()]}}
    found = search(**grid).fit(X, y).feature_results_["effect"][0]
    t = stats.ttest_ind(X[y, 0], X[~y, 0]).statistic
    assert found == pytest.approx(t * np.sqrt(1 / 1000 + 1 / 3000), rel=0.05)
    trait = X[:, 1] + rng.normal(size=4000)
    found = search(KernelAssociationTest, **grid).fit(X, trait).feature_results_
    assert found["effect"][1] == pytest.approx(np.corrcoef(X[:, 1], trait)[0, 1], 0.03)


def test_effects_are_those_of_the_rows_under_clusters(rng):
    X, clusters = rng.normal(size=(2000, 2)), np.arange(2000) // 5
    X[:, 0] += 0.6 * (y := clusters % 2)
    alone, within = (
        search(n_resamples=99).fit(X, y, clusters=c).feature_results_["effect"][0]
        for c in (np.arange(2000), clusters)
    )
    assert within == pytest.approx(alone, rel=0.03)


def test_a_cast_to_float32_splits_no_ties(rng):
    x, y = rng.integers(1, 4, (200, 1)) / 10, np.arange(200) >= 100
    cast = np.where(y[:, None], x, x.astype(np.float32))
    found, expected = (search().fit(X, y).feature_results_["effect"] for X in (cast, x))
    assert_allclose(found, expected, atol=1e-5)


def test_of_several_groups_the_one_that_stands_out_is_named(rng):
    X, y = rng.normal(size=(300, 4)), np.array(["c", "a", "b"])[np.arange(300) % 3]
    X[y == "b", 2] += 1.5
    assert search().fit(X, y).feature_results_["change"][2] == "higher in 'b'"


def test_a_pipeline_reports_the_users_own_columns(rng):
    X, y = table(rng, 200, 4).drop(columns=["kind", "day"]), np.arange(200) % 2
    X["x2"] += 2 * y
    pipeline = make_pipeline(PCA(2), MMDTwoSample(n_resamples=999))
    results = KernelSearchCV(pipeline, random_state=0).fit(X, y).feature_results_
    assert results["name"][results["pvalue_adjusted"] < 0.01].tolist() == ["x2"]


def test_when_subsets_are_tried(rng):
    X, y = rng.normal(size=(40, 3)), np.arange(40) % 2

    def adds(kernel, grid, subsets="auto"):
        sizes = [
            len(
                KernelSearchCV(MMDTwoSample(kernel), grid, subsets=s)
                .fit(X, y)
                .cv_results_["params"]
            )
            for s in (subsets, False)
        ]
        return sizes[0] - sizes[1]

    assert adds(None, None) == adds(Gaussian(), None) == adds(None, {}, True) == 1
    assert adds(None, {}) == adds(Linear(weights=[1, 1, 0]), None) == 0
    assert adds(Gaussian(transform=PCA(1)), None) == 0
    with pytest.raises(ValueError, match="subsets must be"):
        adds(None, None, "yes")
    with pytest.raises(ValueError, match="subsets=True needs the columns"):
        KernelSearchCV(MMDTwoSample("precomputed"), subsets=True).fit(X @ X.T, y)


@each(
    "params",
    [
        {"calibration": "split"},
        {"calibration": "multisplit", "n_splits": 3},
        {"selection": "stability"},
        {"scoring": "power"},
    ],
    ids=str,
)
def test_every_way_of_choosing_finds_one_column_of_many(params, rng):
    X = rng.normal(size=(200, 60))
    y = X[:, 7] ** 2 + rng.normal(size=200)
    fitted = search(KernelAssociationTest, **params).fit(X, y)
    assert fitted.pvalue_ < 0.01
    assert fitted.best_params_["kernel"].transform.columns == [7]
    scan = FeatureSetScan(search(KernelAssociationTest, **params), {"s": range(60)})
    assert scan.fit(X, y).results_["pvalue"][0] == pytest.approx(fitted.pvalue_)
    assert scan.results_["param_kernel"][0] == fitted.best_params_["kernel"]


def test_sparse_is_the_same_as_dense(rng):
    X, y = rng.poisson(0.05, (100, 800)).astype(float), np.arange(100) % 2
    X[:, 5] *= 1 - y
    dense, thin = (search().fit(x, y) for x in (X, sparse.csr_array(X)))
    assert thin.pvalue_ == dense.pvalue_
    assert_allclose(*(s.feature_results_["effect"] for s in (thin, dense)), atol=1e-5)


@each("df", [1, 4, 30])
def test_log_tail_against_scipy(df):
    values = stats.chi2.isf(10.0 ** -np.arange(2, 13), df)
    assert_allclose(log_tail(values, df), -stats.chi2.logsf(values, df), atol=0.25)


def designs(rng, n):
    z, noise, rows = rng.normal(size=n), rng.normal(size=n), np.arange(n)
    binary = rng.random(n) < special.expit(z - 1)
    return {
        "plain": (noise, {}),
        "a rare class": (noise > 1.3, {}),
        "three classes": ((rows % 3).astype(str), {}),
        "strata": (noise * (1 + rows % 3), {"strata": rows % 3}),
        "pairs": (rows % 2, {"strata": rows // 2}),
        "covariates": (z + noise * np.exp(z / 2), {"covariates": z}),
        "logistic": (binary, {"covariates": z}),
        "multinomial": (np.digitize(z + noise, [-1, 1]).astype(str), {"covariates": z}),
        "clusters": (noise, {"clusters": np.sort(rng.integers(n // 2, size=n))}),
    }


DESIGNS = list(designs(np.random.default_rng(0), 8))


def evidence_of(rng, name, n):
    X, (y, metadata) = table(rng, n, 3), designs(rng, n)[name]
    test = KernelAssociationTest()
    features = read_x(test, X, specs := [kernel_spec(test)])
    design = pose(test, features, y, metadata, 0, specs).design
    scores = table_scores(features.take_rows(design.units.rows))
    return Evidence(scores, design.units, design.nulls[0], 1)


@each("name", DESIGNS)
def test_evidence_is_on_the_scale_of_its_tail(name, rng):
    evidence = evidence_of(rng, name, 300)
    draws = evidence.null.arrangements.draw(range(4000))[None]
    sums = evidence.sums_at(None)(ALL, "float64")(draws)
    bar = np.log(evidence.named_share / 0.05)
    assert 0.004 < np.mean(evidence.largest(ALL, "float64")(sums) > bar) < 0.1


@each("name", DESIGNS)
def test_sums_from_bins_are_those_of_the_rows(name, rng):
    evidence = evidence_of(rng, name, 300)
    binned = BinnedNull(evidence.null, 0)
    states = binned.arrangements.draw(range(5))[None]
    expected = evidence.sums_at(None)(ALL, "float64")(binned.by_row(states))
    assert_allclose(
        evidence.sums_at(binned)(ALL, "float64")(states), expected, atol=1e-4
    )


def test_rare_categories_do_not_drown_a_shift():
    """Twenty categories of two rows each, for 300 rows against 15."""
    found = []
    for rng in map(np.random.default_rng, range(20)):
        X, y = table(rng, 315, 5), np.arange(315) >= 300
        X["kind"] = rng.permutation(np.minimum(np.arange(315) // 2, 20)).astype(str)
        X["kind"], X["x0"] = "k" + X["kind"], X["x0"] + 1.2 * y
        found.append(search(n_resamples=99).fit(X, y).reject_)
    assert np.mean(found) >= 0.75


def test_narrow_kernels_do_not_cost_a_small_group_its_power(rng):
    """Carried by the closest pair of rows, they would have a far heavier tail."""
    X, y = rng.normal(size=(200, 30)), np.arange(200) % 8 == 0
    test = MMDTwoSample(method="permutation", n_resamples=2000)
    fitted = KernelSearchCV(test, subsets=False, random_state=0).fit(X, y)
    best = fitted.best_estimator_
    largest = best.null_distribution_ * best.snr_ / best.statistic_
    assert np.quantile(largest, 0.98) < 3.2


def test_a_small_pvalue_against_the_hypergeometric(rng):
    """A point mass has a hundredth of the level, and its tail is overstated."""
    X, y = rng.normal(size=(200, 8)), np.arange(200) % 2
    X[1:50:2, 0] = 0
    truth = 2 * stats.hypergeom.sf(24, 200, 25, 100)
    assert (
        truth
        < KernelSearchCV(MMDTwoSample(), random_state=0).fit(X, y).pvalue_
        < 3000 * truth
    )


def test_a_small_pvalue_among_many_columns_against_plain_resampling(rng):
    X, y = rng.normal(size=(60, 150)), np.arange(60) % 2
    X[:, 77] = X[:, 77] / 2 + 0.9 * y
    found = search(n_resamples=299).fit(X, y)
    long_run = MMDTwoSample(method="permutation", n_resamples=300_000)
    expected = KernelSearchCV(long_run, random_state=0).fit(X, y).pvalue_
    assert found.pvalue_method_ == "splitting" and expected > 1e-5
    assert 0.4 < found.pvalue_ / expected < 5


@each("name", ["a rare class", "covariates", "logistic", "clusters"])
def test_level(name):
    found = []
    for rng in map(np.random.default_rng, range(150)):
        X, (y, metadata) = table(rng, 80, 4), designs(rng, 80)[name]
        X["x0"] += metadata.get("covariates", 0)
        fitted = KernelSearchCV(KernelAssociationTest(n_resamples=99), {}, subsets=True)
        found.append(fitted.set_params(random_state=0).fit(X, y, **metadata).reject_)
    assert stats.binomtest(sum(found), 150, 0.05, "greater").pvalue > 0.005


def test_family_wise_error_when_some_columns_change():
    errors = 0
    for rng in map(np.random.default_rng, range(150)):
        y, X = np.arange(120) % 2, rng.normal(size=(120, 8)) + rng.normal(size=(120, 1))
        X[:, 0] += 2 * y
        X[:, 1] *= 1 + 2 * y
        pvalues = (
            search(n_resamples=99, param_grid={})
            .fit(X, y)
            .feature_results_["pvalue_adjusted"]
        )
        errors += pvalues[2:].min() <= 0.05
    assert stats.binomtest(int(errors), 150, 0.05, "greater").pvalue > 0.005
