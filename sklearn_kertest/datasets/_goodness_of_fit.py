"""Curves from the goodness-of-fit experiments of Wynne, Kasprzak and Duncan."""

import numpy as np
from numpy.typing import ArrayLike

from .._validation import Seed, check_rng
from ..distributions import BrownianMotion, ConditionedDiffusion, GaussianMeasure
from ._base import check_count, make_grid


def make_brownian(
    n_samples: int = 50,
    *,
    grid: ArrayLike = 100,
    scale: float = 1.0,
    shift: float = 0.0,
    n_terms: int | None = None,
    random_state: Seed = None,
) -> np.ndarray:
    """Generate scale·B(t) + shift·t(t − 1) for a Brownian motion B on [0, 1].

    The defaults are the null hypothesis in the experiments of Wynne, Kasprzak and
    Duncan. Their alternatives have ``scale=2`` or ``shift=1.5``, with 25 curves.

    Parameters
    ----------
    n_samples : int, default=50
        The number of curves.
    grid : int or array-like of shape (n_points,), default=100
        Times in [0, 1], or the number of even times from 0 to 1.
    scale : float, default=1.0
        The factor on the Brownian motion.
    shift : float, default=0.0
        The factor on t(t − 1).
    n_terms : int, default=None
        Cut the Karhunen–Loève expansion of B after this many terms. With 5, the
        paths differ from B at high frequencies only. None is exact.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, n_points)
        The curves.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_brownian
    >>> make_brownian(25, scale=2, random_state=0).shape
    (25, 100)
    """
    check_count(n_samples, "n_samples")
    t = make_grid(grid)
    if n_terms is None:
        paths = BrownianMotion(t).sample(n_samples, random_state)
    else:
        check_count(n_terms, "n_terms")
        frequencies = (np.arange(n_terms)[:, None] + 0.5) * np.pi
        basis = np.sqrt(2) * np.sin(frequencies * t) / frequencies
        paths = check_rng(random_state).standard_normal((n_samples, n_terms)) @ basis
    return scale * paths + shift * t * (t - 1)


def make_ornstein_uhlenbeck(
    n_samples: int = 25, *, grid: ArrayLike = 100, random_state: Seed = None
) -> np.ndarray:
    """Generate exact paths of dX = 0.5(5 − X)dt + dB on [0, 1], with X(0) = 0.

    Parameters
    ----------
    n_samples : int, default=25
        The number of curves.
    grid : int or array-like of shape (n_points,), default=100
        Times in [0, 1], or the number of even times from 0 to 1.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, n_points)
        The curves.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_ornstein_uhlenbeck
    >>> make_ornstein_uhlenbeck(random_state=0).shape
    (25, 100)
    """
    measure = GaussianMeasure(
        lambda s, t: np.exp(-np.abs(s - t) / 2) - np.exp(-(s + t) / 2),
        make_grid(grid),
        mean=lambda t: 5 * (1 - np.exp(-t / 2)),
    )
    return measure.sample(n_samples, random_state)


def make_sine_diffusion(
    n_samples: int = 50,
    *,
    grid: ArrayLike = 129,
    delta: float = 0.0,
    random_state: Seed = None,
) -> np.ndarray:
    """Generate X(t) + delta·t/30, where dX = 0.7 sin(X)dt + dW and X(0) = X(30) = 0.

    The defaults sample :class:`~sklearn_kertest.distributions.ConditionedDiffusion`
    with its own defaults.

    Parameters
    ----------
    n_samples : int, default=50
        The number of curves.
    grid : int or array-like of shape (n_points,), default=129
        Times in [0, 30], or the number of even times from 0 to 30.
    delta : float, default=0.0
        The height that the added trend reaches at time 30.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, n_points)
        The curves.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_sine_diffusion
    >>> make_sine_diffusion(2, delta=1.5, random_state=0)[:, -1]
    array([1.5, 1.5])
    """
    t = make_grid(grid, 30)
    paths = ConditionedDiffusion(t, end=30).sample(n_samples, random_state)
    return paths + delta * t / 30
