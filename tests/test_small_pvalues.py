"""P-values beyond the resamples, against exact and reference values."""

from pathlib import Path

import numpy as np
import oracles
import pytest
from scipy import special, stats

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest._nulls.arrangements import Classes, Shuffles
from sklearn_kertest.kernels import IMQ, Gaussian, Linear

each = pytest.mark.parametrize
CASES = np.load(Path(__file__).parent / "data" / "tail_cases.npz")


def assert_near(estimator, truth, *data, **metadata):
    fits = (
        estimator.set_params(random_state=s).fit(*data, **metadata) for s in range(5)
    )
    assert truth / 3 <= np.median([fit.pvalue_ for fit in fits]) <= 10 * truth
    assert estimator.pvalue_method_ == "splitting"


def overlapping(n, n_carriers, n_cases, overlap):
    x = np.zeros((n, 1))
    x[:overlap] = x[n_cases : n_cases + n_carriers - overlap] = 1
    return (
        stats.hypergeom(n, n_carriers, n_cases).sf(overlap - 1),
        x,
        np.arange(n) < n_cases,
    )


@each("k", range(9))
def test_against_reference_cases(k):
    test = KernelAssociationTest(Gaussian(CASES["length_scale"][k]))
    assert_near(test, CASES["pvalue"][k], CASES[f"X{k}"], CASES[f"y{k}"])


@each("shape", [(100, 10, 20, 9), (1000, 20, 20, 8), (3000, 30, 150, 13)], ids=str)
def test_against_hypergeometric(shape):
    assert_near(KernelAssociationTest(), *overlapping(*shape))


@each("shape", [(600, 2, 2, 2), (700, 5, 5, 3), (1100, 3, 6, 3)], ids=str)
def test_a_lattice_whose_steps_are_too_rare_for_the_chains(shape):
    assert_near(KernelAssociationTest(), *overlapping(*shape))


@each("n, kernel", [(300, None), (1100, Linear())], ids=str)
def test_two_outliers_meet_no_more_rarely_than_by_chance(rng, n, kernel):
    X, y = rng.normal(size=(n, 3)), rng.normal(size=n)
    X[:2], y[:2] = X[:2] + 100, 100
    K, z = KernelAssociationTest(kernel).fit(X, y).kernel_(X), oracles.standardise(y)
    w = np.c_[np.tile(z[:2], (500, 1)), rng.permuted(np.tile(z[2:], (500, 1)), axis=1)]
    A = oracles.u_centre(K)
    truth = np.mean(np.vecdot(w @ A, w) >= z @ A @ z) / special.comb(n, 2)
    assert_near(KernelAssociationTest(kernel), truth, X, y)


@each("kind", ["permutation", "strata", "classes"])
def test_tilted_draws_reweight_to_the_null(rng, kind):
    rows, heavy = np.arange(12) < 3, np.arange(12) % 4 == 0
    law = {
        "permutation": Shuffles(np.arange(12)[:, None], 0),
        "strata": Shuffles(np.arange(12)[:, None], 0, np.arange(12) % 3 // 2),
        "classes": Classes(heavy * 1, np.repeat([[0.92], [0.08]], 12, axis=1), 0),
    }[kind]
    draws, landed, log_mean = law.tilted(rows, heavy, 1.0, 40_000, rng)
    weights, plain = np.exp(log_mean - landed), law.draw(range(40_000))
    for value in range(2):
        expected = np.mean(plain == value, axis=0)
        assert weights @ (draws == value) / 40_000 == pytest.approx(expected, abs=0.025)


@each("case", ["rare class", "one stratum", "sentinel"])
def test_no_cliff_where_bins_begin(rng, case):
    """With a few rows carrying y, 1,025 rows give about what 1,024 do."""
    X, z, rows = rng.normal(size=(1025, 2)), rng.normal(size=1025), np.arange(1025)
    # A flag has no curves, whose number would change at this size too.
    few = {"covariates": z > 0, "strata": rows // 16}
    y, metadata = {
        "rare class": (X[:, 0] > 2.7, {"covariates": z}),
        "one stratum": (X[:, 0] * (rows < 16), few),
        "sentinel": (np.where(rows == 5, 9999, X[:, 0]), {}),
    }[case]
    test = KernelAssociationTest(random_state=0)
    below, above = (
        test.fit(X[:n], y[:n], **{k: v[:n] for k, v in metadata.items()}).pvalue_
        for n in (1024, 1025)
    )
    assert below > 1e-12
    assert 0.1 < above / below < (2 if case == "sentinel" else 10)


def test_bins_against_hypergeometric():
    one_sided, x, y = overlapping(2000, 800, 1000, 465)
    assert_near(MMDTwoSample(), 2 * one_sided, x, y)


def test_pairs_against_the_sign_test():
    """A binary column that differs in each of 60 pairs, the same way in 52."""
    x = np.column_stack([np.arange(60) < 52, np.arange(60) >= 52]).reshape(-1, 1)
    truth, rows = stats.binomtest(52, 60).pvalue, np.arange(120)
    assert_near(MMDTwoSample(), truth, x, rows % 2, strata=rows // 2)


@each("n, n_above", [(80, 65), (2000, 1128)])
def test_signs_against_the_sign_test(n, n_above):
    """At equal rows the Stein form is the square of the gradients' sum."""
    X, gradients = np.arange(n)[:, None] * 1e-9, np.where(np.arange(n) < n_above, 1, -1)
    test = KSDGoodnessOfFit(kernel=IMQ(1e3), serial=False)
    assert_near(test, stats.binomtest(n_above, n).pvalue, X, gradients=gradients)


def test_a_maximum_is_as_likely_as_its_sparse_candidate():
    """Five carriers who were all cases would beat the smooth column, at 8e-6."""
    _, smooth, y = overlapping(400, 200, 40, 38)
    flag = np.isin(np.arange(400), np.arange(395, 400))
    grid = {"kernel": [Linear([1, 0]), Linear([0, 1])]}
    search = KernelSearchCV(KernelAssociationTest(), grid)
    assert_near(search, stats.hypergeom(400, 5, 40).sf(4), np.c_[smooth, flag], y)


@each("n", [200, 1500])
def test_a_binary_trait_with_covariates_has_no_floor(rng, n):
    z = rng.normal(size=n)
    y = rng.random(n) < special.expit(z)
    test = KernelAssociationTest(random_state=0)
    test.fit(rng.normal(size=(n, 1)) + 10 * y[:, None], y, covariates=z)
    assert (test.pvalue_, test.pvalue_method_) == (1e-12, "bound")
    assert "< 1e-12" in test.summary()


@pytest.fixture
def graded(rng):
    """Null columns, then one near a threshold of 5e-4, one far below, two beyond."""
    y = np.arange(100) < 50
    X = np.column_stack([rng.permutation(y) for _ in range(96)])
    moved = [np.roll(y, shift) for shift in (14, 9, 1, 0)]
    return np.column_stack([X, *moved]) * 1.0, y


def test_a_scan_refines_the_sets_near_its_threshold(graded):
    X, y = graded
    results = FeatureSetScan(correction="holm", random_state=0).fit(X, y).results_
    alone = [KernelAssociationTest(random_state=0).fit(X[:, [j]], y) for j in (96, 97)]
    assert results["pvalue_method"][96:].tolist() == ["splitting"] * 2 + ["bound"] * 2
    assert results["pvalue"][96] == pytest.approx(alone[0].pvalue_)
    assert results["pvalue"][97] != pytest.approx(alone[1].pvalue_, rel=1e-3, abs=0)
    truth = 2 * stats.hypergeom(100, 50, 50).sf(40)
    assert truth / 3 < results["pvalue"][97] < 30 * truth


def test_a_summary_ranks_bounds_by_snr(graded):
    scan = FeatureSetScan(random_state=0).fit(*graded)
    lines = [line.split() for line in scan.summary().splitlines()[-10:]]
    assert [line[0] for line in lines[:4]] == ["99", "98", "97", "96"]
    assert lines[0][3:5] == ["<", "1e-12"]
    assert scan.results_["name"].tolist() == list(range(100))
