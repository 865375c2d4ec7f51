"""Rare variants: the kernel, single carriers, small p-values, the search and scans."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.base import clone

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    MMDTwoSample,
)
from sklearn_kertest.io import read_plink
from sklearn_kertest.kernels import IBS, Linear, Variants


def genotypes(rng, n_rows, n_variants, missing=0.01, most=0.05):
    frequency = np.exp(rng.uniform(np.log(0.5 / n_rows), np.log(most), n_variants))
    calls = rng.binomial(2, frequency, (n_rows, n_variants)).astype(float)
    return np.where(rng.random(calls.shape) < missing, np.nan, calls)


def weighted_counts(calls, max_maf=1.0, beta=(1, 25), max_missing=0.15):
    columns = []
    for column in calls.T:
        column = 2 - column if np.nanmean(column) > 1 else column
        frequency = np.nanmean(column) / 2
        if 0 < frequency <= max_maf and np.isnan(column).mean() <= max_missing:
            filled = np.where(np.isnan(column), 2 * frequency, column)
            columns.append(filled * stats.beta.pdf(frequency, *beta))
    return np.reshape(columns, (-1, len(calls))).T


def association(kernel=None, **params):
    return KernelAssociationTest(kernel or Variants(), random_state=0, **params)


@given(st.integers(0, 999), st.floats(0, 1), st.sampled_from([None, 0.1]))
def test_kernel_against_its_formula(seed, rho, max_maf):
    rng = np.random.default_rng(seed)
    calls = genotypes(rng, 40, 8, missing=0.1, most=0.45)
    calls[:, ::3] = 2 - calls[:, ::3]
    G = weighted_counts(calls, max_maf or 1.0, (2, 9))
    expected = (1 - rho) * G @ G.T + rho * np.outer(G.sum(axis=1), G.sum(axis=1))
    kernel = Variants(max_maf, (2, 9), rho)
    for given_as in calls, sparse.csr_array(calls):
        assert_allclose(kernel(given_as), expected, atol=1e-10)


@pytest.mark.parametrize("n_rows", [300, 1500])
def test_every_form_of_the_calls_gives_one_result(rng, n_rows):
    calls, y = genotypes(rng, n_rows, 60), rng.normal(size=n_rows)
    expected, original = association().fit(calls, y), calls.copy()
    z = (y - y.mean()) / y.std(ddof=1)
    form = np.sum((z @ weighted_counts(calls)) ** 2)
    assert_allclose(expected.statistic_, form / (n_rows * (n_rows - 1)))
    assert expected.n_variants_ == np.count_nonzero(np.nansum(calls, axis=0))
    assert expected.n_carriers_ == np.count_nonzero(np.nansum(calls, axis=1))
    for form in (
        2 - calls,
        sparse.csc_array(calls),
        pd.DataFrame(calls),
        np.asfortranarray(calls, dtype=np.float32),
    ):
        assert association().fit(form, y).pvalue_ == expected.pvalue_
    assert_array_equal(calls, original)


@pytest.mark.parametrize("kernel", [Variants(), IBS()])
@pytest.mark.parametrize("code", [-9, -127, 9])
def test_codes_for_missing_calls_are_refused(rng, kernel, code):
    calls = genotypes(rng, 50, 4, missing=0, most=0.4).astype(np.int8)
    calls[3, 2] = code
    for estimator in association(kernel), FeatureSetScan(association(kernel)):
        with pytest.raises(ValueError, match=f"value {code}.*missing calls"):
            estimator.fit(calls, rng.normal(size=50))


def test_codes_for_missing_traits_are_refused(rng):
    calls, height = genotypes(rng, 60, 4), rng.normal(170, 9, 60)
    coded = np.r_[-9, height[1:]]
    for y, covariates in (
        (np.tile([1, 2, -9], 20), None),
        (coded, None),
        (height, coded),
    ):
        with pytest.raises(ValueError, match=r"-9.*missing"):
            association().fit(calls, y, covariates=covariates)
    with pytest.warns(UserWarning, match="0 is missing"):
        association().fit(calls, np.tile([0, 1, 2], 20))


@pytest.mark.parametrize(
    "params", [{"rho": 2}, {"max_maf": -1}, {"beta": 3}, {"beta": (0, 1)}]
)
def test_bad_parameters(rng, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        association(Variants(**params)).fit(genotypes(rng, 50, 4), np.arange(50))


@pytest.mark.parametrize("kernel", [Variants(), IBS(), Linear()])
@pytest.mark.parametrize("n_rows", [600, 1500])
@pytest.mark.parametrize(("n_carriers", "n_shared"), [(10, 3), (8, 6)])
def test_single_carriers_against_the_hypergeometric(
    kernel, n_rows, n_carriers, n_shared
):
    y = np.roll(np.arange(n_rows) < n_rows // 12, n_carriers - n_shared)
    exact = stats.hypergeom.sf(n_shared - 1, n_rows, y.sum(), n_carriers)
    found = association(kernel).fit(np.eye(n_rows, n_carriers), y).pvalue_
    assert (
        exact / (1.4 if exact > 0.01 else 3)
        < found
        < exact * (1.4 if exact > 0.01 else 5)
    )


@pytest.mark.parametrize("kernel", [IBS(), Linear()])
def test_the_diagonal_is_not_in_the_statistic(kernel):
    X, y = np.eye(600, 40), np.arange(600) < 100
    test = association(kernel).fit(X, y)
    assert test.pvalue_ < 1e-10 and abs(test.statistic_) < 1e-12
    with pytest.warns(UserWarning, match="single carriers"):
        assert association(kernel, method="wild").fit(X, y).pvalue_ == 1


def test_against_enumeration():
    calls, y = (
        np.c_[[1, 0, 0, 0, 0, 0, 0], [0, 1, 2, 0, 0, 0, 0]],
        np.arange(7.0) ** 0.5,
    )
    G = weighted_counts(calls.astype(float))
    forms = np.sum((np.array([*itertools.permutations(y - y.mean())]) @ G) ** 2, axis=1)
    test = association().fit(calls, y)
    assert test.pvalue_method_ == "exact"
    assert_allclose(test.pvalue_, np.mean(forms >= forms[0] * (1 - 1e-9)))


@pytest.mark.parametrize("n_rows", [800, 3000])
def test_far_tail_against_the_t_test(rng, n_rows):
    z, noise = rng.normal(size=(n_rows, 2)), rng.normal(size=n_rows)
    calls = rng.binomial(2, special.expit(z[:, :1] - 2), (n_rows, 1))
    basis = np.linalg.qr(np.c_[np.ones(n_rows), z, calls, noise])[0]
    y = z[:, 0] + 5.2 * basis[:, 3] + (n_rows - 4) ** 0.5 * basis[:, 4]
    exact = 2 * stats.t.sf(5.2, n_rows - 4)
    test = association(adjustment="linear").fit(calls, y, covariates=z)
    assert exact / 3 < test.pvalue_ < exact * 4
    # All candidates are this one variant, so the search has nothing to pay for.
    assert (
        exact / 3 < KernelSearchCV(test).fit(calls, y, covariates=z).pvalue_ < exact * 5
    )


def test_far_tail_of_the_search_against_independent_candidates(rng):
    """The burden of many variants and their sum of squares seldom meet in the tail."""
    n = 4000
    calls, noise = rng.binomial(2, 0.3, (n, 40)), rng.normal(size=n)
    basis = np.linalg.qr(np.c_[np.ones(n), calls.sum(axis=1), calls[:, 1:], noise])[0]
    y = 5 * basis[:, 1] + n**0.5 * basis[:, -1]
    search = KernelSearchCV(association(Variants(beta=(1, 1))), {"kernel__rho": [0, 1]})
    exact = 2 * 2 * stats.norm.sf(5)
    assert exact / 3 < search.fit(calls, y).pvalue_ < exact * 3
    assert search.best_params_ == {"kernel__rho": 1}


def _trait(rng, kind, z):
    if kind == "rare class":
        return rng.random(len(z)) < special.expit(z - 4)
    if kind == "three classes":
        return np.digitize(z + rng.logistic(size=len(z)), [0, 2]).astype(str)
    noise = rng.normal(size=len(z))
    return z + (np.exp(noise) if kind == "skewed" else noise * np.exp(0.6 * z))


@pytest.mark.parametrize("kind", ["rare class", "three classes", "skewed", "uneven"])
@pytest.mark.parametrize(
    ("estimator", "n_rows"),
    [
        (association(n_resamples=511), 1200),
        (KernelSearchCV(association(n_resamples=511)), 1200),
        (association(n_resamples=511), 500),
        (association(Linear(), n_resamples=511), 300),
    ],
)
def test_level_where_carriers_follow_a_covariate(rng, kind, estimator, n_rows):
    pvalues = []
    for _ in range(4):
        z = rng.normal(size=n_rows)
        calls = rng.random((n_rows, 1000)) < np.exp(0.7 * z[:, None]) * 1.5 / n_rows
        scan = FeatureSetScan(
            estimator, dict(enumerate(np.arange(1000).reshape(-1, 10)))
        )
        scan.fit(calls.astype(np.int8), _trait(rng, kind, z), covariates=z)
        pvalues += scan.results_["pvalue"].tolist()
    assert 0.005 < np.mean(np.array(pvalues) <= 0.05) < 0.085


@pytest.mark.parametrize("size", [2, 40, 600])
def test_level_within_strata(rng, size):
    strata = np.arange(1200) // size
    shift = rng.normal(size=1200 // size)[strata]
    calls = rng.binomial(2, special.expit(shift - 3)[:, None], (1200, 900))
    scan = FeatureSetScan(association(), dict(enumerate(np.arange(900).reshape(-1, 3))))
    y = 3 * shift + rng.normal(size=1200)
    pvalues = scan.fit(calls, y, strata=strata).results_["pvalue"]
    assert stats.kstest(pvalues, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("n_rows", [700, 2000])
def test_search_finds_a_burden_both_signs_and_one_variant(rng, n_rows):
    calls = rng.binomial(2, 8 / n_rows, (n_rows, 30))
    noise, search = rng.normal(size=n_rows), KernelSearchCV(association())
    search.fit(calls, noise + 0.35 * calls.sum(axis=1))
    assert search.pvalue_ < 1e-4 and search.best_params_["kernel__rho"] >= 0.04
    search.fit(calls, noise + 0.5 * calls @ np.tile([1, -1], 15))
    assert search.pvalue_ < 1e-4 and search.best_params_["kernel__rho"] <= 0.04
    search.fit(calls, y := noise - 7.5 * calls[:, 7] / np.linalg.norm(calls[:, 7]))
    assert search.pvalue_ < 1e-4 and "7" in repr(search.best_params_["kernel"])
    found = search.feature_results_
    assert np.flatnonzero(found["pvalue_adjusted"] < 0.01).tolist() == [7]
    assert found["effect"][7] < 0 and "rarer" in found["change"][7]
    assert_allclose(
        clone(search.best_estimator_).fit(calls, y).snr_, search.best_estimator_.snr_
    )


def test_variants_beside_other_kernels(rng):
    X, y = np.eye(200, 30), np.arange(200) < 40
    grid = {"kernel": [Variants(), IBS(), Linear()]}
    assert KernelSearchCV(association(), grid).fit(X, y).pvalue_ < 1e-8
    assert MMDTwoSample(Variants(), random_state=0).fit(X, y).pvalue_ < 1e-8


@pytest.mark.parametrize("estimator", [association(), KernelSearchCV(association())])
def test_a_scan_gives_each_set_its_own_test(rng, estimator):
    calls, z = genotypes(rng, 1300, 60), rng.normal(size=1300)
    y = z + np.nansum(calls[:, :20], axis=1) * 0.4 + rng.normal(size=1300)
    sets = {"a": np.arange(20), "b": np.arange(15, 31), "c": np.arange(40, 60)}
    alone = [clone(estimator).fit(calls[:, s], y, covariates=z) for s in sets.values()]
    for X, n_jobs in (calls, 1), (sparse.csr_array(calls), 1), (calls, 2):
        scan = FeatureSetScan(estimator, sets, n_jobs=n_jobs).fit(X, y, covariates=z)
        assert_allclose(scan.results_["pvalue"], [own.pvalue_ for own in alone])
    carriers = [np.count_nonzero(np.nansum(calls[:, s], axis=1)) for s in sets.values()]
    assert scan.results_["n_carriers"].tolist() == carriers


def test_sets_are_judged_by_the_variants_that_pass(rng):
    calls = np.c_[np.eye(200, 4), rng.binomial(2, 0.4, (200, 4))]
    sets = {
        "common": [4, 5, 6],
        "one": [0, 4],
        "two": [0, 1, 5, 6],
        "many": [0, 1, 2, 3],
    }
    scan = FeatureSetScan(
        association(Variants(max_maf=0.01)), sets, min_size=2, max_size=3
    ).fit(calls, rng.normal(size=200))
    assert scan.results_["n_variants"].tolist() == [0, 1, 2, 4]
    reasons = [reason[:8] for reason in scan.results_["skipped"]]
    assert reasons == ["no varia", "fewer th", "", "more tha"]
    assert scan.results_["pvalue_adjusted"][2] == scan.results_["pvalue"][2]
    with pytest.warns(UserWarning, match="No variant passes"):
        test = association(Variants(max_maf=0.01)).fit(calls[:, 4:], np.arange(200))
    assert test.pvalue_ == 1


@pytest.mark.parametrize("kernel", [Variants(), IBS()])
def test_leading_variants_are_in_terms_of_the_minor_allele(rng, kernel):
    calls = rng.binomial(2, 0.02, (900, 12))
    is_case = rng.random(900) < special.expit(4 * calls[:, 3] - 4 * calls[:, 8])
    calls[:, 3] = 2 - calls[:, 3]
    for y, words in (
        (is_case, ("higher", "lower")),
        (
            np.where(is_case, "case", "control"),
            ("lower in 'control'", "higher in 'control'"),
        ),
    ):
        scan = FeatureSetScan(association(kernel), {"gene": range(12)}).fit(calls, y)
        assert scan.results_["leading"][0] == dict(zip((3, 8), words, strict=True))


def test_leading_columns_of_a_table(rng):
    X = pd.DataFrame(rng.normal(size=(400, 6)), columns=list("abcdef"))
    X["g"] = rng.choice(["x", "y", "z"], 400)
    y = 1.5 * X["a"] - X["b"] + X["c"] ** 2 + 2 * (X["g"] == "y")
    X.loc[::9, "a"] = np.nan
    sets = {"linear": list("abd"), "bent": list("cde"), "levels": list("fg"), "no": []}
    leading = FeatureSetScan(sets=sets, random_state=0).fit(X, y).results_["leading"]
    assert [list(own.items()) for own in leading] == [
        [("a", "higher"), ("b", "lower")],
        [("c", "wider")],
        [("g", "more of 'y'")],
        [],
    ]


def test_skat_warns_of_few_cases_and_skew(rng):
    calls, test = genotypes(rng, 800, 20), association(method="skat")
    with pytest.warns(UserWarning, match="too few cases"):
        test.fit(calls, np.arange(800) % 40 == 0)
    with pytest.warns(UserWarning, match="skewed"):
        test.fit(calls, rng.lognormal(size=800))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        test.fit(calls, np.arange(800) % 3 == 0).fit(calls, rng.normal(size=800))


@pytest.mark.filterwarnings("ignore:method=.skat. is unreliable")
@pytest.mark.parametrize(("rho", "column"), [(0, "p_skat"), (1, "p_burden")])
def test_against_r_skat(shared, rho, column):
    folder = shared / "data" / "genotypes"
    traits = pd.read_csv(folder / "lct_traits.tsv", sep="\t", index_col="IID")
    members = pd.read_csv(folder / "lct_windows.SetID", sep="\t", header=None)
    windows, covariates = members.groupby(0)[1].agg(list), traits.loc[:, "age":"PC4"]
    for name, own in pd.read_csv(shared / "reference/skat_lct.csv").groupby("trait"):
        test = association(Variants(rho=rho), method="skat")
        scan = FeatureSetScan(test, windows[own["set"]].to_dict())
        scan.fit(read_plink(folder / "lct"), traits[name], covariates=covariates)
        assert_allclose(scan.results_["pvalue"], own[column], atol=1e-6)
        assert_array_equal(scan.results_["n_variants"], own["n_tested"])
