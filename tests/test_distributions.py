import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF

from sklearn_kertest.distributions import (
    BrownianBridge,
    BrownianMotion,
    ConditionedDiffusion,
    GaussianMeasure,
    GibbsMeasure,
)
from sklearn_kertest.functional import InverseCovariance

UNEVEN = np.array([0.1, 0.9, 0.15, 0.4, 0.45, 1.0])
EVEN = np.linspace(0, 1, 6)
MEASURES = [
    BrownianMotion(EVEN),
    BrownianMotion(UNEVEN),
    BrownianBridge(EVEN),
    BrownianBridge(UNEVEN, end=1.5),
    GaussianMeasure(RBF(0.3), UNEVEN, mean=np.cos),
    ConditionedDiffusion(np.linspace(0, 30, 16)),
]


def covariance_of(measure):
    return measure.operator / np.outer(measure.root_weights, measure.root_weights)


def assert_mean_zero(terms):
    """Each column's mean is zero, within a Bonferroni bound at level 0.001."""
    terms = terms.reshape(len(terms), -1)
    bound = norm.isf(0.0005 / terms.shape[1]) * terms.std(axis=0) / np.sqrt(len(terms))
    assert np.all(np.abs(terms.mean(axis=0)) <= bound + 1e-12)


def stein_terms(measure, X):
    """C∇f(x) − s(x)f(x) for f(x) = sin⟨a, x⟩ and cos⟨a, x⟩, with several a."""
    x = X * measure.root_weights
    s = measure.drift(X) * measure.root_weights
    a = np.random.default_rng(1).normal(size=(3, x.shape[1]))
    a /= np.sqrt(measure.operator.trace())
    f = np.exp(1j * x @ a.T)[:, :, None]
    terms = (1j * a @ measure.operator - s[:, None, :]) * f
    return np.hstack([terms.real, terms.imag])


@pytest.mark.parametrize("measure", MEASURES, ids=repr)
def test_stein_identity(measure):
    assert_mean_zero(stein_terms(measure, measure.sample(3000, random_state=0)))


def test_stein_identity_fails_for_the_base_measure():
    measure = MEASURES[-1]
    with pytest.raises(AssertionError):
        assert_mean_zero(stein_terms(measure, measure.base.sample(3000, 0)))


def test_quadratic_potential_against_gaussian_conjugacy():
    base = GaussianMeasure(min, UNEVEN, mean=1.0)
    weights = base.root_weights**2
    gibbs = GibbsMeasure(base, lambda X: 4 * X, lambda X: 2 * X**2 @ weights)
    prior = np.minimum.outer(UNEVEN, UNEVEN)
    covariance = np.linalg.inv(np.linalg.inv(prior) + 4 * np.diag(weights))
    mean = covariance @ np.linalg.solve(prior, np.ones(6))

    X = gibbs.sample(3000, random_state=0)
    centred = X - mean
    assert_mean_zero(centred)
    assert_mean_zero(centred[:, :, None] * centred[:, None, :] - covariance)
    # The drift is −Σ∇log p.
    assert_allclose(gibbs.drift(X), centred @ np.linalg.solve(covariance, prior))


def test_diffusion_gradient_against_finite_differences(rng):
    measure = ConditionedDiffusion(30 * UNEVEN)
    x, steps = rng.normal(size=6), 1e-6 * np.eye(6)
    slopes = (measure.potential(x + steps) - measure.potential(x - steps)) / 2e-6
    gradient = measure.potential_gradient(x[None])[0]
    assert_allclose(gradient * measure.root_weights**2, slopes, atol=1e-7)


def test_linear_coefficient_gives_an_ornstein_uhlenbeck_bridge():
    t = np.linspace(0, 1, 41)
    measure = ConditionedDiffusion(t, coefficient=lambda x: (-3 * x, -3, 0))
    X = measure.sample(1000, random_state=0)
    assert_mean_zero(X[:, 20] ** 2 - np.sinh(1.5) ** 2 / (3 * np.sinh(3)))


@pytest.mark.parametrize(
    ("kind", "offset"), [(BrownianMotion, 0.5), (BrownianBridge, 0)]
)
@pytest.mark.parametrize("start", [0, 1])
def test_eigenvalues_against_karhunen_loeve(kind, offset, start):
    values, _ = kind(np.linspace(0, 1, 301)[start:]).eigensystem
    assert_allclose(values[:5], ((np.arange(1, 6) - offset) * np.pi) ** -2, rtol=1e-3)


def test_pins():
    assert not BrownianMotion(EVEN).sample(5, 0)[:, 0].any()
    assert BrownianMotion(UNEVEN).sample(5, 0).all()
    assert not BrownianBridge(0.3 * EVEN).sample(5, 0)[:, [0, -1]].any()
    assert not MEASURES[-1].sample(5, 0)[:, [0, -1]].any()
    assert_allclose(
        covariance_of(BrownianBridge(UNEVEN, end=2)),
        np.minimum.outer(UNEVEN, UNEVEN) - np.outer(UNEVEN, UNEVEN) / 2,
    )


def test_forms_of_covariance_agree():
    def function(s, t):
        return np.exp(-((s - t) ** 2) / 2)

    matrix = function(UNEVEN[:, None], UNEVEN)
    for covariance in [matrix, function, RBF(1.0)]:
        assert_allclose(covariance_of(GaussianMeasure(covariance, UNEVEN)), matrix)


def test_channels_are_independent():
    one, two = BrownianMotion(UNEVEN), BrownianMotion(np.tile(UNEVEN, 2))
    assert_allclose(two.operator, np.kron(np.eye(2), one.operator))


@pytest.mark.parametrize("measure", MEASURES, ids=repr)
def test_pickle_clone_and_repr(measure):
    copy = pickle.loads(pickle.dumps(measure))
    before = joblib.hash(copy)
    assert_array_equal(copy.sample(3, 0), measure.sample(3, 0))
    assert joblib.hash(copy) == before
    assert clone(InverseCovariance(measure)).measure.eigensystem is measure.eigensystem
    assert len(repr(measure)) < 50


def test_inputs_stay_the_callers():
    grid, mean = EVEN.copy(), np.zeros(6)
    measure = GaussianMeasure(np.eye(6), grid, mean)
    grid += 1
    mean += 1
    assert_array_equal(measure.grid, EVEN)
    assert not measure.mean.any()


def test_short_chains_warn():
    with pytest.warns(ConvergenceWarning, match="n_steps"):
        MEASURES[-1].sample(5, 0, n_steps=10)


def gibbs(gradient, potential=None):
    return GibbsMeasure(BrownianMotion(EVEN), gradient, potential)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianMeasure(np.eye(3), EVEN), r"covariance.*\(6, 6\).*\(3, 3\)"),
        (lambda: GaussianMeasure(np.tri(6), EVEN), "not symmetric"),
        (lambda: GaussianMeasure(lambda s, t: abs(s - t), EVEN), "semi-definite"),
        (lambda: GaussianMeasure(min, EVEN, [0, 1]), r"mean.*\(6,\).*\(2,\)"),
        (lambda: BrownianMotion(EVEN - 1), "starts at time 0"),
        (lambda: BrownianBridge(EVEN, end=0.5), "end must"),
        (lambda: BrownianMotion(EVEN).drift(np.eye(3)), "3 columns.*6 points"),
        (lambda: gibbs(lambda X: X[:, 0]).drift(np.eye(6)), r"\(6, 6\).*\(6,\)"),
        (
            lambda: gibbs(lambda X: np.where(X, np.nan, 0)).drift(np.eye(6)[2:]),
            r"potential_gradient.*NaN.*\[0, 2\]",
        ),
        (lambda: gibbs(np.sin).sample(2), "needs the potential"),
        (lambda: gibbs(np.sin, np.cos).sample(2), r"potential\(X\).*\(2,\).*\(2, 6\)"),
        (lambda: ConditionedDiffusion(coefficient=np.sin).sample(3), "three arrays"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
