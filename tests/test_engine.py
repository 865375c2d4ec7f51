"""Storages, tables of bins, arrangements and the stopping rule."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from sklearn_kertest import MMDTwoSample
from sklearn_kertest._engine import moments
from sklearn_kertest._engine.arrays import ALL
from sklearn_kertest._engine.bins import Bins
from sklearn_kertest._engine.gram import Block, Clusters, Factor, Gram
from sklearn_kertest._engine.storage import Dense, Factored
from sklearn_kertest._engine.tiled import Tiled
from sklearn_kertest._inference.monte_carlo import Resampler, monte_carlo
from sklearn_kertest._inference.resamplers import Maximum
from sklearn_kertest._inference.result import Request, Result
from sklearn_kertest._inference.statistic import Statistic
from sklearn_kertest._inference.ties import Ties
from sklearn_kertest._nulls.arrangements import Classes, Shuffles, Signs
from sklearn_kertest._nulls.schemes import LogisticNull, PermutationNull, SignNull
from sklearn_kertest.kernels import Gaussian

PLAIN = np.array([np.inf])
KINDS = [
    *("permutation", "strata", "pairs", "covariates", "signs", "wild"),
    *("wild with covariates", "logistic", "multinomial"),
]


def make_null(kind, n, rng):
    basis = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, 2))])[0].T
    z = oracles.standardise(rng.lognormal(size=(n, 2))).T
    residuals = z - z @ basis.T @ basis
    return {
        "permutation": lambda: PermutationNull(z, 0),
        "strata": lambda: PermutationNull(z, 0, strata=np.arange(n) % 3),
        "pairs": lambda: PermutationNull(z, 0, strata=np.arange(n) // 2),
        "covariates": lambda: PermutationNull(residuals, 0, basis),
        "signs": lambda: SignNull(n, 0),
        "wild": lambda: SignNull(n, 0, z),
        "wild with covariates": lambda: SignNull(n, 0, residuals, basis),
        "logistic": lambda: LogisticNull(
            np.arange(n) % 2, rng.dirichlet([5, 5], n).T, 0, basis
        ),
        "multinomial": lambda: LogisticNull(
            np.arange(n) % 3, rng.dirichlet([5] * 3, n).T, 0, basis
        ),
    }[kind]()


def statistic_of(grams, null, **options):
    return Statistic([(g, PLAIN) for g in grams], null, Block(ALL, ALL), 0, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_sets", [1, 45])
@given(
    n=st.integers(8, 40) | st.integers(250, 700),
    rank=st.integers(1, 6),
    seed=st.integers(0, 99),
)
@settings(max_examples=3)
def test_storages_against_the_whole_matrix(kind, n_sets, n, rank, seed):
    rng = np.random.default_rng(seed)
    n = n if n_sets == 1 else n % 40 + 8
    features, null = rng.normal(0.5, 1, (n_sets, n, rank)), make_null(kind, n, rng)
    gram = Gram.from_factor(Factor(features, np.zeros((n_sets, n))))
    storages = [
        Dense([gram], null.probes, null.centres, Block(ALL, ALL)),
        Factored(features, np.ones((n_sets, 1, rank)), null.probes),
    ]
    if n_sets == 1:
        storages.append(
            Tiled([gram], null.probes, null.centres, Bins.without_patterns(n))
        )
    forms = list(map(null.form, storages))
    A = forms[0].submatrix(np.arange(n))[:, 0] * storages[0].magnitude[..., None]
    own = null.arrangements.draw(range(5 * n_sets)).reshape(n_sets, 5, n)
    for form in forms:
        assert form.norm == approx(np.linalg.norm(A, axis=(1, 2))[:, None])
        observed = np.einsum("qi,sij,qj->s", null.weights, A, null.weights)
        assert form.at(null.observed)[:, 0] == approx(observed)
        for draws in (own, own[:1]):
            w = null.weights_at(draws, "float64")
            expected = np.vecdot(w @ A, w).sum(axis=0) / form.storage.magnitude
            for dtype, tolerance in (("float64", 1e-9), ("float32", 1e-4)):
                evaluate = form.evaluator(ALL, dtype, null.sums_to_zero)
                assert evaluate(w.astype(dtype))[:, 0] == approx(
                    expected, abs=tolerance
                )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [1030, 2222])
def test_tables_give_the_form_at_the_weights_of_their_rows(rng, kind, n):
    X, null = rng.normal(size=(n, 3)), make_null(kind, n, rng)
    grams = [
        Gram.from_matrix(Gaussian(1.5)(X)),
        Gram.from_factor(Factor.centring(X[None].copy())),
        Gram.from_matrix(Gaussian(300.0)(X) * 1e40),
    ]
    statistic = statistic_of(grams, null)
    states = statistic.arrangements.draw(range(6))[None].copy()
    states[0, 0] = 0
    found = statistic.snr_at(ALL, "float64")(states)
    assert found[..., 0] == approx(statistic.snr, rel=1e-6, abs=1e-4)
    w = statistic.weights_at(states)[:, 0]
    for part in statistic.parts:
        A = (
            part.form.submatrix(np.arange(n))
            * part.form.storage.magnitude[..., None, None]
        )
        for matrix, c in zip(A[0], part.candidates, strict=True):
            form = np.vecdot(w @ matrix, w).sum(axis=0)
            expected = (form - statistic.mean[0, c]) / statistic.deviation[0, c]
            assert found[0, c] == approx(expected, rel=1e-6, abs=1e-4)


def test_bins_longer_than_a_tile(rng):
    X, y = rng.normal(size=(9001, 2)), rng.lognormal(size=(1, 9001))
    null = PermutationNull(oracles.standardise(y.T).T, 0)
    factored = Gram.from_factor(Factor.centring(X[None]))
    statistic = statistic_of([Gram(9001, factored.block), factored], null)
    snr = statistic.snr_at(ALL, "float64")(statistic.arrangements.draw(range(9))[None])
    assert snr[0, 0] == approx(snr[0, 1], abs=1e-4)


def test_a_rare_class_is_evaluated_among_its_own_rows(rng):
    K, z = Gaussian(1.0)(rng.normal(size=(1100, 2))), (np.arange(1100) < 9) * 1.0
    null = PermutationNull(oracles.standardise(z)[None], 0)
    statistic = statistic_of([Gram.from_matrix(K)], null, prefers_rows=True)
    assert statistic.binned is None
    draws = null.arrangements.draw(range(7))
    w = null.weights[0][draws]
    expected = np.vecdot(w @ oracles.u_centre(K), w) / statistic.deviation[0]
    assert statistic.snr_at(ALL, "float64")(draws[None])[0, 0] == approx(expected)


def tied_data(rng, n, share):
    """Few distinct rows and two labels: ties abound, and rounding errors repeat."""
    X = np.column_stack([rng.random(n) < max(share, 3 / n), rng.random(n) < 0.5]) * 0.7
    y = rng.permutation(n) < max(2, n * share)
    return X, PermutationNull(oracles.standardise(y * 1.0)[None], 0)


@pytest.mark.parametrize("sizes", [[1, 700, 2, 90], [3] * 250])
def test_means_over_clusters_against_brute_force(rng, sizes):
    K, labels = Gaussian(1.0)(rng.normal(size=(sum(sizes), 2))), np.arange(len(sizes))
    means = (labels.repeat(sizes) == labels[:, None]) / np.c_[sizes]
    gram, expected = (
        Clusters(np.array(sizes)).average(Gram.from_matrix(K)),
        means @ K @ means.T,
    )
    np.testing.assert_allclose(gram.block(Block(ALL, ALL))[0], expected)
    some = labels[::-2]
    np.testing.assert_allclose(gram.block(Block(some, ALL))[0], expected[some])


@pytest.mark.parametrize("n", [12, 200, 1000])
@pytest.mark.parametrize("storage", ["matrix", "factor"])
@pytest.mark.parametrize("share", [0.5, 0.01])
def test_float32_screening_never_changes_a_comparison(rng, n, storage, share):
    X, null = tied_data(rng, n, share)
    gram = Gram.from_matrix(Gaussian(0.9)(X))
    if storage == "factor":
        gram = Gram.from_factor(Factor.centring(X[None] + 0.1))
    null.dense_rows = n
    statistic = statistic_of([gram], null)
    draws = null.arrangements.draw(range(400))[None]
    exact, rough = (statistic.snr_at(ALL, t)(draws)[0] for t in ("float64", "float32"))
    assert np.max(np.abs(rough - exact) / statistic.ties("float32").margin(exact)) < 0.5
    gaps = exact - statistic.snr
    screened = Maximum(statistic, statistic.snr[0], 0).excess(
        range(400), np.r_[0], False
    )
    np.testing.assert_array_equal(np.sign(screened), np.sign(gaps.round(9)))


@pytest.mark.parametrize("n", [1100, 4000])
@pytest.mark.parametrize("share", [0.5, 0.05])
def test_the_rounding_of_a_table_is_within_the_margin_of_ties(rng, n, share):
    X, null = tied_data(rng, n, share)
    K = Gaussian(0.9)(X)
    statistic = statistic_of([Gram.from_matrix(K)], null)
    states = statistic.arrangements.draw(range(200))[None]
    w = statistic.weights_at(states)[0]
    exact = np.vecdot(w @ oracles.u_centre(K), w) / statistic.deviation
    margin = statistic.ties("float64").margin(exact)
    assert (
        np.max(np.abs(statistic.snr_at(ALL, "float64")(states)[0] - exact) / margin)
        < 0.5
    )
    assert margin.max() < 0.01


def test_ties_count_in_a_large_sample(rng):
    """With one binary column, the test is Fisher's, two-sided."""
    x, y = np.arange(600) % 2, np.arange(600) < 300
    x[:6] = 1
    count = stats.hypergeom(600, x.sum(), 300)
    expected = 2 * count.sf(x[y].sum() - 1)
    test = MMDTwoSample(method="permutation", random_state=0).fit(x[:, None], y)
    assert count.pmf(x[y].sum()) > 0.05
    assert test.pvalue_ == approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "source",
    [
        Shuffles(np.arange(9)[:, None], 3),
        Shuffles(np.arange(300)[:, None], 3, np.arange(300) % 7),
        Signs(70, 3),
    ],
)
def test_a_draw_depends_on_its_index_alone(source):
    whole = source.draw(range(50))
    np.testing.assert_array_equal(source.draw(range(13, 31)), whole[13:31])
    np.testing.assert_array_equal(source.draw(np.array([2, 3, 40])), whole[[2, 3, 40]])


@pytest.mark.parametrize("strata", [None, np.array([1, 0, 1, 1, 0])])
def test_shuffles_are_uniform_over_their_group(strata):
    source = Shuffles(np.arange(5)[:, None], 0, strata)
    drawn, counts = np.unique(source.draw(range(24000)), axis=0, return_counts=True)
    assert len(drawn) == source.count == (120 if strata is None else 12)
    np.testing.assert_array_equal(drawn, np.unique(source.enumerate(), axis=0))
    assert stats.chisquare(counts).pvalue > 1e-3


STRATA = np.array([0, 1, 0, 0, 1, 2])
LAWS = {
    "shuffles": Shuffles(np.arange(4)[:, None], 0),
    "strata": Shuffles(np.arange(6)[:, None], 0, STRATA),
    "signs": Signs(4, 0),
    "classes": Classes(np.r_[0, 1], np.array([[0.1, 0.5], [0.3, 0.4], [0.6, 0.1]]), 0),
}


def assert_same_law(first, second):
    codes = np.unique(np.r_[first, second], axis=0, return_inverse=True)[1].ravel()
    table = stats.contingency.crosstab(codes, np.arange(len(codes)) < len(first)).count
    assert stats.chi2_contingency(table).pvalue > 1e-3


@pytest.mark.parametrize("name", LAWS)
def test_nudges_keep_the_law_and_reach_all_of_it(rng, name):
    law = LAWS[name]
    drawn = law.draw(range(2000)).astype(law.dtype)

    def walk(state, n_steps):
        for _ in range(n_steps):
            state = law.nudge(state[None, None], np.r_[0.7], rng)[0, 0]
        return state

    assert_same_law(np.array([walk(state, 1) for state in drawn[:1000]]), drawn[1000:])
    assert_same_law(np.array([walk(drawn[0], 20) for _ in range(400)]), drawn)


def test_variants_of_a_permutation_stay_in_their_blocks_and_strata(rng):
    y, strata = rng.normal(size=(500, 1)), rng.integers(5, size=500) ** 2 % 7
    strata = np.unique(strata, return_inverse=True)[1]
    blocks, variants = Shuffles(y, 0, strata).variants(32, rng)
    np.testing.assert_array_equal(variants[0], np.arange(500))
    assert np.all(np.sort(variants, axis=1) == np.arange(500))
    assert np.all(blocks[variants] == blocks) and np.all(strata[variants] == strata)
    # On average over them a row has nearly the mean, so little signal is left fixed.
    assert y[variants, 0].mean(axis=0).var() < 0.02


def test_variants_of_classes_are_exchangeable_with_the_observed(rng):
    chances = np.repeat([[0.1], [0.3], [0.6]], 20000, axis=1)
    observed = rng.choice(3, 20000, p=chances[:, 0])
    variants = Classes(observed, chances, 0).variants(32, rng)[1]
    np.testing.assert_array_equal(variants[0], observed)
    assert_same_law(variants[[0, 1], :10000].T, variants[[7, 3], 10000:].T)


@pytest.mark.parametrize("draw", ["normal", "lognormal"])
def test_third_moments_from_a_subsample_are_close(rng, draw):
    z = oracles.standardise(getattr(rng, draw)(size=(2500, 2)))
    W = oracles.u_centre(z @ z.T)
    expected = np.array([np.sum(W**3), np.sum(W @ W * W)]) / np.sum(W**2) ** 1.5
    found = moments.cubic_sums(moments.response_form(z.T), np.array([0]))
    assert found.ravel() == approx(expected, rel=0.05, abs=1e-4)


class Scripted(Resampler):
    """Every `period`-th draw reaches the statistic."""

    name, observed, ties = "permutation", np.zeros(1), Ties(np.zeros(1), 0.0)

    def __init__(self, period, tail, batch):
        self.period, self.estimate, self.batch = period, tail, batch

    def excess(self, draws, sets, exhaustive):
        return np.where((np.array([draws]) + 1) % self.period == 0, 0.0, -1.0)

    def largest_batch(self, n_sets):
        return self.batch

    def tail(self, sets, rough):
        return None if self.estimate is None else np.array([self.estimate])


@pytest.mark.parametrize("batch", [70, 5000])
@pytest.mark.parametrize(
    ("period", "snr", "tail", "level", "n_draws", "pvalue", "method"),
    [
        (3, 0, 1e-9, 0.05, 300, 100 / 300, "permutation"),
        (500, 99, 1e-9, 0.05, 4999, 10 / 5000, "permutation"),
        (10**6, 5, 1e-6, 0.05, 4999, 1e-6, "splitting"),
        (10**6, 99, 1e-6, 1e-8, 1024, 1e-6, "splitting"),
        (10**6, 99, 1e-12, 0.05, 1024, 1e-12, "bound"),
        (10**6, 99, 0.01, 0.05, 4999, 1 / 5000, "permutation"),
        (2000, 99, 1e-4, 0.05, 4999, 3 / 5000, "permutation"),
        (10**6, 99, None, 0.05, 4999, 1 / 5000, "permutation"),
        (30000, 99, None, 1e-4, 99999, 4 / 100000, "permutation"),
    ],
)
def test_the_stopping_rule(period, snr, tail, level, n_draws, pvalue, method, batch):
    untested = Result.untested(np.r_[0], *np.array([[1.0], [1], [snr], [5]]))
    request = Request("auto", 4999, level, keep=True)
    result = monte_carlo(Scripted(period, tail, batch), untested, request)
    assert result.resamples.excess.shape == (1, n_draws)
    assert (result.pvalue[0], result.method[0]) == (approx(pvalue), method)


def test_the_tail_stops_at_one_over_the_arrangements(rng):
    y = np.arange(20) < 9
    test = MMDTwoSample(n_resamples=199, random_state=0).fit(
        rng.normal(size=(20, 30)) + 9 * y[:, None], y
    )
    assert 1 / 167960 <= test.pvalue_ <= 1 / 200
