"""Every rule that chooses the units, the null, and how it is resampled."""

import numpy as np
import pytest
from scipy import signal, special
from sklearn.mixture import GaussianMixture

from sklearn_kertest import (
    FeatureSetScan,
    KernelAssociationTest,
    KernelSearchCV,
    KSDGoodnessOfFit,
    MMDTwoSample,
)
from sklearn_kertest._base import kernel_spec, pose, read_x
from sklearn_kertest._inference.problem import Evaluation
from sklearn_kertest._nulls.responses import Scheme
from sklearn_kertest.kernels import Linear

A, M, K = KernelAssociationTest, MMDTwoSample, KSDGoodnessOfFit
PERMUTE, SIGNS, FITTED = Scheme.PERMUTATION, Scheme.SIGNS, Scheme.FITTED_CLASSES

N = 120
ROWS = np.arange(N)
# Irrational steps spread like random numbers, with no seed to depend on.
Z, NOISE = (special.ndtri((ROWS + 1) ** 2 * step % 1) for step in (2**0.5, 3**0.5))
X = special.ndtri(np.outer((ROWS + 1) ** 2, [5**0.5, 7**0.5]) % 1)
RARE = (ROWS % 17 == 0)[:, None] * 1.0
ONE_OR_THREE = np.repeat(np.arange(60), [1, 3] * 30)
SMALL_FIRST = np.repeat(np.arange(60), [1] * 30 + [3] * 30)
FEW = np.repeat(np.arange(8), [10, 20] * 4)
CHAIN = signal.lfilter([1], [1, -0.5], X, axis=0)


def problem_of(test, X, y=None, **metadata):
    features, spec = read_x(test, X), kernel_spec(test)
    return pose(test, features, y, metadata, 0, [spec]), features, spec


# The test, its data and metadata; then the schemes, units, rows and words of a note.
RULES = {
    "numbers": (A(), X, NOISE, {}, [PERMUTE], N, N, ""),
    "classes": (A(), X, ROWS % 2, {}, [PERMUTE], N, N, ""),
    "wild": (A(method="wild"), X, NOISE, {}, [SIGNS], N, N, ""),
    "strata": (A(), X, NOISE, {"strata": ROWS % 3}, [PERMUTE], N, N, ""),
    "even spread": (A(), X, Z + NOISE, {"covariates": Z}, [PERMUTE], N, N, ""),
    "uneven spread": (
        *(A(), X, NOISE * np.exp(Z), {"covariates": Z}),
        *([PERMUTE, SIGNS], N, N, "spread of y"),
    ),
    "uneven spread, permutation asked for": (
        *(A(method="permutation"), X, NOISE * np.exp(Z), {"covariates": Z}),
        *([PERMUTE], N, N, ""),
    ),
    "uneven spread in strata": (
        *(A(), X, NOISE * np.exp(Z), {"covariates": Z, "strata": ROWS % 2}),
        *([PERMUTE], N, N, ""),
    ),
    "classes with covariates": (
        A(),
        X,
        NOISE > Z,
        {"covariates": Z},
        [FITTED],
        N,
        N,
        "",
    ),
    "classes with constant covariates": (
        *(A(), X, NOISE > Z, {"covariates": np.ones(N)}, [PERMUTE], N, N, ""),
    ),
    "equal clusters": (A(), X, NOISE, {"clusters": ROWS // 3}, [PERMUTE], 40, N, ""),
    "unequal clusters": (
        *(A(), X, NOISE, {"clusters": ONE_OR_THREE}),
        *([SIGNS, PERMUTE], 60, N, "larger of"),
    ),
    "unequal clusters, pearson3": (
        *(A(method="pearson3"), X, NOISE, {"clusters": ONE_OR_THREE}),
        *([SIGNS, PERMUTE], 60, N, "larger of"),
    ),
    "unequal clusters, wild": (
        *(A(method="wild"), X, NOISE, {"clusters": FEW}, [SIGNS], 8, N, ""),
    ),
    "unequal clusters, logistic": (
        *(A(), X, ONE_OR_THREE % 3 == 0, {"clusters": ONE_OR_THREE, "covariates": Z}),
        *([FITTED], 60, N, ""),
    ),
    "few clusters": (A(), X, NOISE, {"clusters": FEW}, [PERMUTE], 8, 80, "too few"),
    "few clusters in a group": (
        *(M(), X, ONE_OR_THREE < 9, {"clusters": ONE_OR_THREE}),
        *([PERMUTE], 60, 60, "too few"),
    ),
    "regularised": (
        *(A(regularization=0.1), X, NOISE, {"clusters": ONE_OR_THREE}),
        *([PERMUTE], 60, 60, "regularised"),
    ),
    "unequal clusters, permutation": (
        *(A(method="permutation"), X, NOISE, {"clusters": ONE_OR_THREE}),
        *([PERMUTE], 60, 60, "needs them equal"),
    ),
    "sizes follow y": (
        *(M(), X, SMALL_FIRST < 30, {"clusters": SMALL_FIRST}),
        *([SIGNS, PERMUTE], 60, N, "larger of"),
    ),
    "rare values": (
        *(M(), RARE, ONE_OR_THREE < 30, {"clusters": ONE_OR_THREE}),
        *([SIGNS, PERMUTE], 60, N, "larger of"),
    ),
    "rare values, and sizes follow y": (
        *(M(), RARE, SMALL_FIRST < 30, {"clusters": SMALL_FIRST}),
        *([PERMUTE], 60, 60, "rare values"),
    ),
    "fit": (K(), X, None, {}, [SIGNS], N, N, ""),
    "fit, clusters": (K(), CHAIN, None, {"clusters": FEW}, [SIGNS], 8, N, ""),
    "fit, no chain": (K(serial=False), CHAIN, None, {}, [SIGNS], N, N, ""),
    "family, clusters": (
        *(K(GaussianMixture()), X, None, {"clusters": FEW}, [SIGNS], 8, 8, "one row"),
    ),
    "frequencies": (
        *(K(n_components=5, serial=False), np.tile(X, (5, 1)), None, {}),
        *([SIGNS], 512, 600, ""),
    ),
    "a small table in groups": (
        *(K(), X + 5 * (ROWS[:, None] // 40), None, {}, [SIGNS], 4, 68, "0.125"),
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_units_and_schemes(rule, recwarn):
    test, X, y, metadata, schemes, n_units, n_rows, words = RULES[rule]
    design = problem_of(test, X, y, **metadata)[0].design
    assert list(design.schemes) == schemes
    assert (design.units.count, design.units.n_rows) == (n_units, n_rows)
    notes = " ".join(note.text for note in design.notes)
    assert words in notes and bool(words) == bool(notes)
    assert len(recwarn) == (n_rows < len(X))
    if not isinstance(getattr(test, "distribution", None), GaussianMixture):
        summary = test.set_params(n_resamples=9).fit(X, y, **metadata).summary()
        assert words in " ".join(summary.split())


@pytest.mark.parametrize("test, rows", [(K(), CHAIN), (K(serial=True), X)])
def test_a_chain_keeps_every_other_block(test, rows, recwarn):
    units = problem_of(test, rows)[0].design.units
    length = units.sizes[0]
    assert units.in_series and units.count >= 6 and not recwarn
    np.testing.assert_array_equal(units.rows, ROWS[ROWS // length % 2 == 0])


@pytest.mark.parametrize(
    "test, X, y, metadata, cause",
    [
        (K(serial=True), X, None, {"clusters": FEW}, "not both"),
        (K(), np.sort(X, axis=0), None, {}, "too few independent"),
        (
            K(lambda X: -X),
            X + 5 * (ROWS[:, None] // 40),
            None,
            {},
            "too few independent",
        ),
        (M(), X, ROWS == 0, {}, "only one row"),
        (M(), X, FEW == 0, {"clusters": FEW}, "only one cluster"),
        (M(), X, ROWS % 2, {"clusters": FEW}, "changes within a cluster"),
        (A(method="skat"), X, np.c_[Z, NOISE], {}, "one continuous or binary"),
        (A(method="pearson3"), X, NOISE, {"strata": ROWS % 2}, "within strata"),
        (A(method="pearson3"), X, NOISE > 0, {"covariates": Z}, "permutation moments"),
    ],
)
def test_refusals(test, X, y, metadata, cause):
    with pytest.raises(ValueError, match=cause):
        problem_of(test, X, y, **metadata)


@pytest.mark.parametrize("wrap", [lambda test: test, lambda t: KernelSearchCV(t, {})])
@pytest.mark.parametrize("column", range(2))
def test_two_nulls_give_the_larger_pvalue(wrap, column):
    def pvalue(method):
        test = wrap(A(method=method, n_resamples=99, random_state=0))
        y = NOISE * np.exp(Z) + 0.8 * X[:, column]
        return test.fit(X[:, [column]] + Z[:, None], y, covariates=Z).pvalue_

    each = [pvalue("permutation"), pvalue("wild")]
    assert min(each) < max(each) == pvalue("auto")


@pytest.mark.parametrize(
    "n, kernel, x_share, y_share, has_covariates, is_binned",
    [
        (1024, None, 1, 0.5, False, False),
        (1025, None, 1, 0.5, False, True),
        (1500, Linear(), 1, 0.5, True, True),
        (1500, None, 1, 0.02, False, False),
        (1500, None, 1, 0.02, True, False),
        (1500, None, 1, 0.1, True, True),
        (6000, None, 1, 0.005, True, True),
        (6000, None, 1, 0.001, True, False),
        (1500, Linear(), 1, 0.02, True, False),
        (1500, None, 0.02, 0.3, True, False),
    ],
)
def test_bins_or_rows(rng, n, kernel, x_share, y_share, has_covariates, is_binned):
    X = rng.normal(size=(n, 2)) * (rng.random((n, 2)) < x_share)
    metadata = {"covariates": rng.normal(size=n)} if has_covariates else {}
    problem, features, spec = problem_of(
        A(kernel), X, np.arange(n) < n * y_share, **metadata
    )
    ((_, problem),) = problem.by_kind(features)
    statistic = Evaluation(problem, [(spec, features)]).statistic
    assert (statistic.binned is not None) == is_binned


@pytest.mark.parametrize(
    "estimator, n, n_classes, metadata, way_out",
    [
        (M(), 10**6, 2, None, "n_components"),
        (K(serial=False), 10**6, 2, None, "n_components"),
        (KernelSearchCV(M()), 10**6, 2, None, "n_components"),
        (M(n_components=10**5), 200_000, 2, None, "n_components to at most"),
        (A(), 20_000, 100, "covariates", "Merge rare classes"),
        (M(method="permutation", n_resamples=10**10), 100, 2, None, "auto"),
        (M(n_components=9), 500_000, 1000, None, "Merge rare classes"),
        (
            FeatureSetScan(sets=dict.fromkeys(range(10**5), (0, 1))),
            400_000,
            2,
            None,
            "hours",
        ),
    ],
)
def test_jobs_beyond_the_limits_are_refused(
    rng, estimator, n, n_classes, metadata, way_out
):
    X, y = rng.random((n, 2)), np.arange(n) % n_classes
    y = y if n_classes == 2 else y.astype("U3")
    with pytest.raises(ValueError, match=way_out):
        estimator.fit(X, y, **({metadata: X[:, 0]} if metadata else {}))
