"""Every rule that chooses the units, the null, and how it is resampled."""

import numpy as np
import pytest
from scipy import signal, special
from sklearn.base import clone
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
TWO_OR_THREE = np.repeat(np.arange(48), [2, 3] * 24)
LONE = np.repeat(np.arange(12), [1] + [10] * 11)
COPIED = X[np.where(ROWS % 25 == 9, ROWS - 7, ROWS)]
LINEAR = A(adjustment="linear")
CHAIN = signal.lfilter([1], [1, -0.5], X, axis=0)


def problem_of(test, X, y=None, **metadata):
    spec = kernel_spec(test)
    features = read_x(test, X, [spec])
    return pose(test, features, y, metadata, 0, [spec]), features, spec


# The test, its data and metadata; then the schemes, units, rows and words of a note.
RULES = {
    "numbers": (A(), X, NOISE, {}, [PERMUTE], N, N, ""),
    "classes": (A(), X, ROWS % 2, {}, [PERMUTE], N, N, ""),
    "wild": (A(method="wild"), X, NOISE, {}, [SIGNS], N, N, ""),
    "strata": (A(), X, NOISE, {"strata": ROWS % 3}, [PERMUTE], N, N, ""),
    "covariates": (A(), X, Z + NOISE, {"covariates": Z}, [PERMUTE], N, N, "non-linear"),
    "linear covariates": (
        LINEAR,
        X,
        Z + NOISE,
        {"covariates": Z},
        [PERMUTE],
        N,
        N,
        "",
    ),
    "uneven spread": (
        *(A(), X, NOISE * np.exp(Z), {"covariates": Z}),
        *([PERMUTE], N, N, "spread of y"),
    ),
    "uneven spread, linear": (
        *(LINEAR, X, NOISE * np.exp(Z), {"covariates": Z}),
        *([Scheme.STUDENTISED], N, N, "spread of y"),
    ),
    "uneven spread in strata": (
        *(A(), X, NOISE * np.exp(Z), {"covariates": Z, "strata": ROWS % 2}),
        *([PERMUTE], N, N, "spread of y"),
    ),
    "uneven spread in pairs": (
        *(LINEAR, X, NOISE * np.exp(Z), {"covariates": Z, "strata": ROWS // 2}),
        *([PERMUTE], N, N, ""),
    ),
    "a published method": (
        *(A(method="skat"), COPIED, NOISE * np.exp(Z), {"covariates": Z}),
        *([PERMUTE], N, N, ""),
    ),
    "classes with covariates": (
        *(LINEAR, X, NOISE > Z, {"covariates": Z}, [FITTED], N, N, ""),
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
        *(LINEAR, X, ONE_OR_THREE % 3 == 0),
        {"clusters": ONE_OR_THREE, "covariates": Z},
        *([FITTED], 60, N, ""),
    ),
    "few clusters": (M(), X, FEW < 4, {"clusters": FEW}, [PERMUTE], 8, N, ""),
    "few clusters, whose sizes follow y": (
        *(M(), X, FEW % 2, {"clusters": FEW}, [PERMUTE], 8, 80, "80 of 120 rows"),
    ),
    "a cluster of one row": (
        *(M(), X[:111], LONE % 2, {"clusters": LONE}, [PERMUTE], 11, 110, "11 of 12"),
    ),
    "regularised": (
        *(M(regularization=0.1), X, SMALL_FIRST < 30, {"clusters": SMALL_FIRST}),
        *([PERMUTE], 60, 60, "60 of 120 rows"),
    ),
    "unequal clusters, permutation": (
        *(M(method="permutation"), X, ONE_OR_THREE < 30, {"clusters": ONE_OR_THREE}),
        *([PERMUTE], 60, N, ""),
    ),
    "too few clusters to reject": (
        *(
            M(),
            X,
            ROWS < 60,
            {"clusters": ROWS // 20},
            [PERMUTE],
            6,
            N,
            "cannot reject",
        ),
    ),
    "copies": (M(), COPIED, ROWS < 60, {}, [PERMUTE], N - 5, N - 5, "5 row(s) repeat"),
    "copies in X alone": (A(), COPIED, NOISE, {}, [PERMUTE], N, N, ""),
    "copies, fit": (K(), COPIED, None, {}, [SIGNS], N - 5, N, "5 row(s) repeat"),
    "a series, shuffled labels": (M(), CHAIN, NOISE > 0, {}, [PERMUTE], N, N, ""),
    "a series, independent errors": (A(), CHAIN, NOISE, {}, [PERMUTE], N, N, ""),
    "a series, denied": (M(serial=False), CHAIN, ROWS < 60, {}, [PERMUTE], N, N, ""),
    "sorted": (K(), X[np.argsort(X[:, 0])], None, {}, [SIGNS], N, N, ""),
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
        *([PERMUTE], 60, 60, "60 of 120 rows"),
    ),
    "fit": (K(), X, None, {}, [SIGNS], N, N, ""),
    "fit, clusters": (K(), X, None, {"clusters": FEW}, [SIGNS], 8, N, ""),
    "fit, no chain": (K(serial=False), CHAIN, None, {}, [SIGNS], N, N, ""),
    "family, clusters": (
        *(K(GaussianMixture()), X, None, {"clusters": FEW}, [SIGNS], 8, 8, "one row"),
    ),
    "frequencies": (
        *(K(n_components=5, serial=False), np.tile(X, (5, 1)), None, {}),
        *([SIGNS], 512, 600, ""),
    ),
    "a small table in groups": (
        *(K(), X + 5 * (ROWS[:, None] // 40), None, {}, [SIGNS], N, N, "too few"),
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
    assert len(recwarn) == any(w in notes for w in ("tested", "cannot", "too few"))
    if not isinstance(getattr(test, "distribution", None), GaussianMixture):
        summary = clone(test).set_params(n_resamples=9).fit(X, y, **metadata).summary()
        assert words in " ".join(summary.split())


@pytest.mark.parametrize(
    "test, rows, y, scheme",
    [
        (K(), CHAIN, None, SIGNS),
        (K(serial=True), X, None, SIGNS),
        (M(), CHAIN, ROWS < 60, PERMUTE),
        (M(serial=True), X, ROWS < 60, PERMUTE),
        (M(), CHAIN, ROWS // 10 % 2, SIGNS),
        (A(), CHAIN[:, :1], CHAIN[:, 1], SIGNS),
        (A(method="pearson3"), CHAIN[:, :1], CHAIN[:, 1], PERMUTE),
    ],
)
def test_a_series_is_cut_into_separated_blocks(test, rows, y, scheme, recwarn):
    design = problem_of(test, rows, y)[0].design
    blocks = design.response.blocks
    blocks = design.units.labels() if blocks is None else blocks
    assert design.units.in_series and design.schemes == (scheme,) and not recwarn
    assert blocks.max() >= 9 and np.ptp(np.bincount(blocks)) == 0
    steps, starts = np.diff(design.units.rows), np.diff(blocks) > 0
    assert np.all(steps[~starts] == 1) and np.all(steps[starts] > (rows is CHAIN))


@pytest.mark.parametrize(
    "test, X, y, metadata, cause",
    [
        (K(serial=True), X.cumsum(axis=0), None, {}, "too few independent"),
        (M(serial=True), X.cumsum(axis=0), ROWS < 60, {}, "too few independent"),
        (M(serial="yes"), X, ROWS < 60, {}, "serial must be"),
        (A(adjustment="spline"), X, NOISE, {}, "adjustment must be"),
        (M(method="pearson3"), CHAIN, ROWS // 10 % 2, {}, "in a series"),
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
        y = NOISE + 0.2 * X[:, column]
        return test.fit(X[:, [column]], y, clusters=TWO_OR_THREE).pvalue_

    each = [pvalue("permutation"), pvalue("wild")]
    assert min(each) < max(each) == pvalue("auto")


@pytest.mark.parametrize(
    "n, kernel, x_share, y_share, has_covariates, is_binned",
    [
        (640, None, 1, 0.5, False, False),
        (641, None, 1, 0.5, False, True),
        (1000, None, 1, 0.02, False, False),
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
