import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import stats
from scipy.special import eval_hermitenorm

from sklearn_kertest import datasets
from sklearn_kertest.distributions import ConditionedDiffusion

N = 10_000
T = np.array([0.1, 0.35, 0.8, 1.0])


def assert_mean(values, expected):
    """The columns' means are within four standard errors of `expected`."""
    error = np.abs(values.mean(axis=0) - expected)
    assert np.all(error <= 4 * stats.sem(values) + 1e-12)


def assert_moments(X, mean, variance):
    assert_mean(X, mean)
    assert_mean((X - mean) ** 2, variance)


@pytest.mark.parametrize("name", datasets.__all__)
@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
def test_random_state(name, seed):
    options = {"n_sets": 5, "n_large": 1} if name == "make_gene_sets" else {}
    first, again, other = (
        getattr(datasets, name)(4, random_state=seed(i), **options) for i in (0, 0, 1)
    )
    assert_equal(first, again)
    assert not np.array_equal(first[0], other[0], equal_nan=True)


def test_brownian():
    X = datasets.make_brownian(N, grid=T, scale=2, shift=1.5, random_state=0)
    assert_moments(X, 1.5 * T * (T - 1), 4 * T)
    assert_moments(datasets.make_brownian(N, grid=T, n_terms=500, random_state=0), 0, T)
    assert np.linalg.matrix_rank(datasets.make_brownian(n_terms=5, random_state=0)) == 5


def test_ornstein_uhlenbeck_increments_solve_the_equation():
    X = datasets.make_ornstein_uhlenbeck(200, grid=201, random_state=0)
    assert not X[:, 0].any()
    noise = (np.diff(X) - 0.5 * (5 - X[:, :-1]) / 200) * np.sqrt(200)
    assert_moments(noise.ravel(), 0, 1)


def test_sine_diffusion_is_the_default_measure_plus_a_trend():
    measure = ConditionedDiffusion()
    X = datasets.make_sine_diffusion(3, delta=2, random_state=0)
    assert_allclose(X, measure.sample(3, random_state=0) + measure.grid / 15)


def test_mean_shift():
    X, y = datasets.make_mean_shift(N, grid=T, delta=2, random_state=0)
    variance = 10 + 10 * np.sin(2 * np.pi * T) ** 2 + 0.25
    assert_moments(X[y == 0], T, variance)
    assert_moments(X[y == 1], T + 2 * T**3, variance)


@pytest.mark.parametrize(
    ("formula", "rank", "at_zero"),
    [("figures", 2, sum(k**-0.5 for k in range(1, 11)) ** 2), ("printed", 20, 20)],
)
def test_variance_shift(formula, rank, at_zero):
    X, y = datasets.make_variance_shift(
        N, grid=30, delta=2, formula=formula, random_state=0
    )
    assert np.linalg.matrix_rank(X) == rank
    assert_moments(X[:, 0] / (1 + y), 0, at_zero * 5 / 3)


def test_higher_order_moments():
    X, y = datasets.make_higher_order(N, grid=T, delta=2, n_observed=4, random_state=0)
    first, extra = np.exp(-1), 1
    for j in range(2, 16):
        first = first + 2 * np.exp(-j) * np.sin((j - 1) * np.pi * T) ** 2
        wave = np.sin if j % 2 else np.cos
        extra = extra + 2 * wave((j - 1) * np.pi * (2 * T - 1)) ** 2 / j**4
    assert_moments(X[y == 0], 0, first + 0.01)
    assert_moments(X[y == 1], 0, first + 4 * extra + 0.09)


def test_higher_order_observation():
    X, y = datasets.make_higher_order(N, grid=T, n_observed=(3, 1), random_state=0)
    seen = np.isfinite(X).astype(float)
    assert_array_equal(seen.sum(axis=1), np.where(y, 1, 3))
    assert_mean(seen[y == 0], 0.75)
    assert_mean(seen[y == 1], (2 + T) / (2 + T).sum())


@pytest.mark.parametrize("alternating", [True, False])
@pytest.mark.parametrize(
    ("scenario", "c"),
    [("S3", [0.1, 100, 0.1]), ("S4", 0.015 * np.array([100, 0.1, 0.1]))],
)
def test_he_regression_function(scenario, c, alternating):
    options = {"design": "uniform", "alternating": alternating, "random_state": 0}
    X, y = datasets.make_he_regression(9, 200, scenario=scenario, **options)
    _, errors = datasets.make_he_regression(9, 200, scenario="null", **options)
    h = c[2] * (X[:, 0] * X[:, 2] + np.cos(X[:, 2] ** 2))
    for k, x in enumerate(X.T[:100], start=1):
        h += c[0] * (-1 if alternating and k % 2 else 1) * x
        h += c[1] * np.exp(-(x**2) / 200) * eval_hermitenorm(2, x / 200)
    assert_allclose(y - errors, h - h.mean(), atol=1e-9)


@pytest.mark.parametrize(
    ("errors", "law"),
    [("normal", stats.norm()), ("laplace", stats.laplace(0, 0.5**0.5))],
)
def test_he_dependent_design_and_errors(errors, law):
    X, y = datasets.make_he_regression(
        N, 3, scenario="null", errors=errors, random_state=0
    )
    assert stats.kstest(y, law.cdf).pvalue > 1e-3
    assert_allclose(np.sort(X[:, 1]), np.arange(1, N + 1) / N)
    spearman = 6 / np.pi * np.arcsin(0.6 ** np.arange(3) / 2)
    assert_mean(12 * (X - 0.5) * (X[:, :1] - 0.5), spearman)


def test_he_functional_design():
    X, _ = datasets.make_he_regression(2000, 1000, design="functional", random_state=0)
    values = np.linalg.eigvalsh(X.T @ X / X.size)[::-1]
    assert_allclose(values[:3], 20 / (np.arange(1, 4) + 1.5) ** 3, rtol=0.15)


def test_gene_sets_have_the_published_shape():
    X, y, sets = datasets.make_gene_sets(random_state=0)
    assert (X.shape, y.shape, len(sets)) == ((24, 24_123), (24,), 6176)
    sizes = np.array([np.unique(genes).size for genes in sets.values()])
    large = sizes[sizes > 24]
    assert (large.size, large.max(), sizes.min()) == (560, 5158, 2)
    assert_allclose(np.percentile(large, [25, 50, 75]), [37, 60, 125], atol=0.5)


def test_planted_effect():
    X, y, sets = datasets.make_gene_sets(
        N, 40, n_sets=5, n_large=0, n_informative=1, effect=0.75, random_state=0
    )
    assert_mean(X * y[:, None], 0.6 * np.isin(np.arange(40), sets["set_0"]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("make_brownian", {"grid": [0, 2]}, r"grid must lie in \[0, 1\]"),
        ("make_mean_shift", {"n_per_group": 0}, "n_per_group"),
        ("make_higher_order", {"grid": 10}, "n_observed"),
        ("make_higher_order", {"noise": (1, 2, 3)}, "pair"),
        ("make_he_regression", {"scenario": "S1"}, "scenario must be one of"),
        ("make_gene_sets", {"n_sets": 10}, "n_large"),
    ],
)
def test_bad_input(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(datasets, name)(**options)
