"""The engine's storages, draws and stopping rule."""

import _thread
import signal
import threading

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import config_context
from threadpoolctl import threadpool_info

from sklearn_kertest import KernelAssociationTest, MMDTwoSample
from sklearn_kertest._engine import moments
from sklearn_kertest._engine.arrays import ALL
from sklearn_kertest._engine.bins import N_BINS, BinnedPermutationNull
from sklearn_kertest._engine.candidates import Candidates
from sklearn_kertest._engine.draws import Shuffles, Signs
from sklearn_kertest._engine.gram import Block, Factor, Gram
from sklearn_kertest._engine.nulls import LogisticNull, PermutationNull, SignNull
from sklearn_kertest._engine.resamplers import Maximum
from sklearn_kertest._engine.resampling import Resampler, resample
from sklearn_kertest._engine.storage import Dense, Factored, Tiled
from sklearn_kertest._engine.tasks import for_each
from sklearn_kertest.kernels import Gaussian

PLAIN = np.array([np.inf])


def make_null(kind, n, rng):
    basis = np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, 2))])[0].T
    z = oracles.standardise(rng.lognormal(size=(n, 2))).T
    residuals = z - z @ basis.T @ basis
    return {
        "permutation": lambda: PermutationNull(z, 0),
        "strata": lambda: PermutationNull(z, 0, strata=np.arange(n) % 3),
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


@pytest.mark.parametrize(
    "kind",
    [
        "permutation",
        "strata",
        "covariates",
        "signs",
        "wild",
        "wild with covariates",
        "logistic",
        "multinomial",
    ],
)
@pytest.mark.parametrize("n_sets", [1, 45])
@given(
    n=st.integers(8, 40) | st.integers(250, 280),
    rank=st.integers(1, 6),
    seed=st.integers(0, 99),
)
@settings(max_examples=3)
def test_dense_tiled_and_factored_forms_agree(kind, n_sets, n, rank, seed):
    rng = np.random.default_rng(seed)
    n = n if n_sets == 1 else n % 40 + 8
    features, null = rng.normal(0.5, 1, (n_sets, n, rank)), make_null(kind, n, rng)
    gram = Gram.from_factor(Factor(features, np.zeros((n_sets, n))))
    with config_context(working_memory=0.3):  # some tiles are kept and some are not
        tiled = Tiled([gram], null.probes, null.centres)
    storages = [
        Dense([gram], null.probes, null.centres, Block(ALL, ALL)),
        tiled,
        Factored(features, np.ones((n_sets, 1, rank)), null.probes),
    ]
    dense, *others = map(null.statistic, storages)
    expected = dense.resampled_snr(null.draw(range(5), "float64"), ALL)
    at_observed = dense.resampled_snr(null.weights[:, None], ALL)[..., 0]
    assert at_observed == approx(dense.snr, abs=1e-9)
    for statistic in (dense, *others):
        assert statistic.snr == approx(dense.snr, abs=1e-9)
        for dtype, tolerance in (("float64", 1e-9), ("float32", 1e-4)):
            found = statistic.resampled_snr(null.draw(range(5), dtype), ALL)
            assert found == approx(expected, abs=tolerance)
        if dense.skewness is not None:
            assert statistic.skewness(np.array([0])) == approx(
                dense.skewness(np.array([0]))
            )


@pytest.mark.parametrize("n", [12, 200, 3000])
@pytest.mark.parametrize("storage", ["matrix", "factor"])
@pytest.mark.parametrize("share", [0.5, 0.01])
def test_float32_screening_never_changes_a_comparison(rng, n, storage, share):
    """Few distinct rows and two labels: ties abound, and rounding errors repeat."""
    X = np.column_stack([rng.random(n) < max(share, 3 / n), rng.random(n) < 0.5]) * 0.7
    y = rng.permutation(n) < max(2, n * share)
    gram = Gram.from_matrix(Gaussian(0.9)(X))
    if storage == "factor":
        gram = Gram.from_factor(Factor.centring(X[None] + 0.1))
    null = PermutationNull(oracles.standardise(y * 1.0)[None], 0)
    resampler = Maximum(Candidates([(gram, PLAIN)], null, Block(ALL, ALL)))
    draws, sets = range(400), np.array([0])
    exact = resampler._exact(draws, sets, False)
    rough = resampler._evaluate(draws, sets, False, "float32")
    allowed = resampler.candidates.tolerance(exact[0] + resampler.observed, single=True)
    assert np.max(np.abs(rough - exact) / allowed) < 0.5
    screened = resampler.excess(draws, sets, False)
    np.testing.assert_array_equal(np.sign(screened), np.sign(exact))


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


@pytest.mark.parametrize("strata", [None, np.arange(500) % 2])
def test_bins_evaluate_a_real_permutation(rng, strata):
    features, z = (
        rng.normal(size=(1, 500, 4)),
        oracles.standardise(rng.normal(size=(500, 2))),
    )
    null = BinnedPermutationNull(z.T, 0, strata)
    statistic = null.statistic(Factored(features, np.ones((1, 1, 4)), null.probes))
    order = null.source.draw(range(1))[0]
    assert sorted(order) == list(range(N_BINS))
    permuted = z.copy()
    permuted[null.positions] = z[null.positions[:, order]]
    expected = np.trace(
        permuted.T @ oracles.u_centre(features[0] @ features[0].T) @ permuted
    )
    found = statistic.evaluate(null.draw(range(1), "float64"), ALL)
    assert found.item() * statistic.form.storage.magnitude.item() == approx(expected)
    if strata is not None:
        assert np.ptp(strata[null.positions], axis=1).max() == 0


@pytest.mark.parametrize("draw", ["normal", "lognormal"])
def test_third_moments_from_a_subsample_are_close(rng, draw):
    z = oracles.standardise(getattr(rng, draw)(size=(2500, 2)))
    W = oracles.u_centre(z @ z.T)
    expected = np.array([np.sum(W**3), np.sum(W @ W * W)]) / np.sum(W**2) ** 1.5
    found = moments.cubic_sums(moments.response_form(z.T), np.array([0]))
    assert found.ravel() == approx(expected, rel=0.05, abs=1e-4)


class Scripted(Resampler):
    """Every `period`-th draw reaches the statistic."""

    name, observed = "permutation", np.zeros(1)

    def __init__(self, period, tail=None, batch=64):
        self.period, self.analytic, self.batch = period, tail, batch

    def excess(self, draws, sets, exhaustive):
        return np.where((np.array([draws]) + 1) % self.period == 0, 0.0, -1.0)

    def largest_batch(self, n_sets):
        return self.batch

    def tail(self, sets):
        return None if self.analytic is None else np.array([self.analytic])


@pytest.mark.parametrize("batch", [7, 1000])
@pytest.mark.parametrize(
    ("period", "tail", "level", "n_draws", "pvalue", "method"),
    [
        (3, None, 0.05, 300, 100 / 300, "permutation"),
        (50, None, 0.05, 999, 20 / 1000, "permutation"),
        (5000, 1e-6, 0.05, 999, 1e-6, "pearson3"),
        (5000, 0.01, 0.05, 999, 1e-3, "permutation"),
        (5000, None, 0.05, 999, 1e-3, "permutation"),
        (5000, 1e-6, 0.001, 99900, 20 / 99901, "permutation"),
        (10**6, 1e-6, 0.001, 99900, 1e-6, "pearson3"),
        (5000, 1e-13, 0.001, 999, 1e-13, "pearson3"),
    ],
)
def test_the_stopping_rule(period, tail, level, n_draws, pvalue, method, batch):
    batch = batch if n_draws < 1000 else 100 * batch
    result = resample(
        Scripted(period, tail, batch), 999, adaptive=True, level=level, keep=True
    )
    assert result.excess.shape == (1, n_draws)
    assert (result.pvalue[0], result.method[0]) == (approx(pvalue), method)


def test_the_tail_stops_at_one_over_the_arrangements(rng):
    y = np.arange(20) < 9
    test = MMDTwoSample(n_resamples=199, random_state=0).fit(
        rng.normal(size=(20, 30)) + 9 * y[:, None], y
    )
    assert 1 / 167960 <= test.pvalue_ <= 1 / 200


@pytest.fixture
def interrupts():
    """A process that was started in the background ignores Ctrl-C."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


def test_an_interrupt_drops_the_queued_work_and_restores_blas(interrupts):
    before, started = threadpool_info(), []

    def work(item):
        started.append(item)
        if item == 3:
            _thread.interrupt_main()
        threading.Event().wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        for_each(work, range(2000))
    assert len(started) < 1000
    KernelAssociationTest().fit(np.eye(300), np.arange(300))
    assert threadpool_info() == before


def test_a_failure_stops_the_task_beside_it():
    steps, stopped = [], threading.Event()

    def step(number):
        steps.append(number)
        threading.Event().wait(0.01)

    def work(item):
        if item == 0:
            threading.Event().wait(0.1)
            raise ValueError("first task")
        try:
            for_each(step, range(500))
        finally:
            stopped.set()

    with pytest.raises(ValueError, match="first task"):
        for_each(work, [0, 1])
    if steps:  # With one thread, the second task never starts.
        assert stopped.wait(10)
    assert len(steps) < 500
