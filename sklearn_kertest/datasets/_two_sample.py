"""Curves from the two-sample experiments of Wynne and Duncan."""

import numpy as np
from numpy.typing import ArrayLike

from .._validation import Seed, check_option, check_rng
from ._base import check_count, make_grid


def _two_groups(n_per_group: int) -> np.ndarray:
    check_count(n_per_group, "n_per_group")
    return np.repeat([0, 1], n_per_group)


def make_mean_shift(
    n_per_group: int = 100,
    *,
    grid: ArrayLike = 100,
    delta: float = 1.0,
    noise: float = 0.5,
    random_state: Seed = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate two groups of curves whose means differ by delta·t³.

    The first is t + √2 ξ sin(2πt) + √2 η cos(2πt), with normal ξ and η of variances
    10 and 5, as in Wynne and Duncan.

    Parameters
    ----------
    n_per_group : int, default=100
        The number of curves in each group.
    grid : int or array-like of shape (n_points,), default=100
        Times in [0, 1], or the number of even times from 0 to 1.
    delta : float, default=1.0
        The size of the difference; 0 is the null hypothesis.
    noise : float, default=0.5
        The standard deviation of the normal error at each point.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (2 * n_per_group, n_points)
        The curves.
    y : ndarray of shape (2 * n_per_group,)
        The group of each curve: zeros, then ones.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_mean_shift
    >>> X, y = make_mean_shift(delta=2, random_state=0)
    >>> X.shape
    (200, 100)
    """
    y, t, rng = _two_groups(n_per_group), make_grid(grid), check_rng(random_state)
    waves = [np.sqrt(20) * np.sin(2 * np.pi * t), np.sqrt(10) * np.cos(2 * np.pi * t)]
    X = t + rng.standard_normal((y.size, 2)) @ waves + delta * np.outer(y, t**3)
    return X + noise * rng.standard_normal(X.shape), y


def make_variance_shift(
    n_per_group: int = 25,
    *,
    grid: ArrayLike = 500,
    delta: float = 1.6,
    formula: str = "figures",
    random_state: Seed = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate two groups of heavy-tailed curves, the second scaled by delta.

    Parameters
    ----------
    n_per_group : int, default=25
        The number of curves in each group.
    grid : int or array-like of shape (n_points,), default=500
        Times in [0, 1], or the number of even times from 0 to 1.
    delta : float, default=1.6
        The ratio of the scales; 1 is the null hypothesis.
    formula : {"figures", "printed"}, default="figures"
        Wynne and Duncan print Σ √2 (ξₖ sin πkt + ηₖ cos πkt) over k = 1, ..., 10,
        with Student t₅ coefficients. Their figures come from
        Σ (√2 ξ sin πkt + η cos πkt) / √k, with one pair ξ, η for each curve.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (2 * n_per_group, n_points)
        The curves.
    y : ndarray of shape (2 * n_per_group,)
        The group of each curve: zeros, then ones.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_variance_shift
    >>> X, y = make_variance_shift(delta=2, random_state=0)
    >>> X.shape
    (50, 500)
    """
    check_option(formula, "formula", ["figures", "printed"])
    y, t, rng = _two_groups(n_per_group), make_grid(grid), check_rng(random_state)
    k = np.arange(1, 11)
    sines, cosines = np.sin(np.pi * np.outer(k, t)), np.cos(np.pi * np.outer(k, t))
    if formula == "figures":
        basis = np.vstack([np.sqrt(2 / k) @ sines, np.sqrt(1 / k) @ cosines])
    else:
        basis = np.sqrt(2) * np.vstack([sines, cosines])
    X = rng.standard_t(5, (y.size, len(basis))) @ basis
    X[y == 1] *= delta
    return X, y


def make_higher_order(
    n_per_group: int = 15,
    *,
    grid: ArrayLike = 100,
    delta: float = 1.0,
    n_observed: int | tuple[int, int] = 20,
    noise: float | tuple[float, float] = (0.1, 0.3),
    random_state: Seed = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate two groups of sparsely observed curves that differ in covariance.

    As in Wynne and Duncan, the first group is Σ exp(−j/2) ξⱼ ψⱼ(t) over
    j = 1, ..., 15, and the second adds delta·Σ ηⱼ φⱼ(t) / j², with standard normal
    coefficients. Here ψ₁ = φ₁ = 1, ψⱼ = √2 sin((j − 1)πt), and φⱼ is
    √2 cos((j − 1)π(2t − 1)) for even j and the sine for odd j.

    Each curve is observed at its own points of the grid, drawn without replacement:
    uniformly in the first group, and with weight 0.8 + 0.4t in the second. The
    other points are NaN.

    Parameters
    ----------
    n_per_group : int, default=15
        The number of curves in each group.
    grid : int or array-like of shape (n_points,), default=100
        Times in [0, 1], or the number of even times from 0 to 1.
    delta : float, default=1.0
        The size of the difference. At 0 the curves have one law, though their
        errors do not unless `noise` is a single number.
    n_observed : int or pair of int, default=20
        The number of points observed on a curve, in both groups or in each.
    noise : float or pair of float, default=(0.1, 0.3)
        The standard deviation of the normal errors, in both groups or in each.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (2 * n_per_group, n_points)
        The curves.
    y : ndarray of shape (2 * n_per_group,)
        The group of each curve: zeros, then ones.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest.datasets import make_higher_order
    >>> X, y = make_higher_order(random_state=0)
    >>> X.shape, int(np.isfinite(X[0]).sum())
    ((30, 100), 20)
    """
    y, t, rng = _two_groups(n_per_group), make_grid(grid), check_rng(random_state)
    if not {np.shape(n_observed), np.shape(noise)} <= {(), (2,)}:
        raise ValueError("n_observed and noise must each be one number or a pair.")
    counts, spreads = np.broadcast_to(n_observed, 2), np.broadcast_to(noise, 2)
    if counts.min() < 1 or counts.max() > t.size:
        raise ValueError(
            f"n_observed must be from 1 to the {t.size} points of grid; got "
            f"{n_observed!r}."
        )
    j = np.arange(1, 16)[:, None]
    psi = np.sqrt(2) * np.sin((j - 1) * np.pi * t)
    angles = (j - 1) * np.pi * (2 * t - 1)
    phi = np.sqrt(2) * np.where(j % 2 == 0, np.cos(angles), np.sin(angles))
    psi[0] = phi[0] = 1
    X = rng.standard_normal((y.size, 15)) @ (np.exp(-j / 2) * psi)
    X[y == 1] += delta * rng.standard_normal((n_per_group, 15)) @ (phi / j**2)
    X += spreads[y, None] * rng.standard_normal(X.shape)

    # The first arrivals of exponential clocks are a weighted draw without replacement.
    rates = np.where(y[:, None] == 1, 0.8 + 0.4 * t, 1)
    ranks = (rng.standard_exponential(X.shape) / rates).argsort().argsort()
    X[ranks >= counts[y, None]] = np.nan
    return X, y
