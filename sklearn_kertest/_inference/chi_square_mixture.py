"""The upper tail of a weighted sum of chi-squares, to relative accuracy.

The methods of Imhof (1961) and Davies (1980) subtract an integral from one half,
so they lose every digit of a small p-value. Here the Laplace transform is inverted
along a contour through the saddle point, where the integrand has the size of the
result and nothing cancels. With the weights ``w`` scaled to a maximum of one,

    P(Σ w_j χ²_1 > 2x) = 1/(2πi) ∫ exp(−xt) Π (1 − w_j t)^(−1/2) dt/t

on a contour that crosses the real axis between the pole at 0 and the first branch
point at 1. Crossing to the left of the pole gives the same less one.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The contour is the upper half of a hyperbola, in units of the saddle's width; the
# lower half is its conjugate. Leaning to the right makes exp(−xt) decay, but beyond
# 45 degrees the nearly Gaussian factor of many small weights would grow. In between,
# the midpoint rule converges geometrically.
_STEP = 0.1
_ANGLE = 0.45
_SCALE = 1.5
_NODES = _ANGLE + 1j * _STEP * (np.arange(52) + 0.5)
_CONTOUR = _SCALE * (np.sin(_NODES) - np.sin(_ANGLE))
_QUADRATURE = _SCALE * np.cos(_NODES) * _STEP / np.pi

# Elements in a temporary array: few enough to stay in the processor's cache.
_BATCH_ELEMENTS = 2**17


def mixture_tail(statistic: ArrayLike, weights: ArrayLike) -> NDArray[np.float64]:
    """Return P(Σ_j weights[i, j] χ²_1 > statistic[i]) for each row i.

    Weights are non-negative, and padded with zeros. A tail is at least the smallest
    normal float, and 1 where the statistic is not positive or all weights are 0.
    """
    statistic = np.asarray(statistic, dtype=np.float64)
    weights = np.asarray(weights, dtype=np.float64)
    n_weights = weights.shape[1]
    largest = weights.max(axis=1, initial=0.0)

    tail = np.ones(len(statistic))
    # Negated, so that NaN stays NaN and does not pass for a p-value of 1.
    rows = np.flatnonzero(~((statistic <= 0) | (largest == 0)))
    batch_size = 1 + _BATCH_ELEMENTS // (len(_NODES) * max(n_weights, 1))
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            # Outside these limits the tail rounds to 1 or, by Chernoff's bound, to 0.
            x = np.clip(statistic[batch] / largest[batch] / 2, 1e-40, n_weights + 2e3)
            tail[batch] = _invert(x, weights[batch] / largest[batch, None])
    return np.clip(tail, np.finfo(np.float64).tiny, 1.0)


def _saddle_point(x: NDArray, weights: NDArray, upper: NDArray) -> NDArray:
    """Find the integrand's saddle: in (0, 1) where `upper`, elsewhere below 0."""
    # Bisect on log(1 − t). The integral is the same through any point, so a rough
    # root will do, and a fixed number of steps keeps the rows independent.
    step = np.where(upper, 10.0, 60.0)
    log_gap = np.where(upper, -step, step)
    for _ in range(20):
        t = -np.expm1(log_gap)
        slope = (weights / (1 - weights * t[:, None])).sum(axis=1) / 2 - x - 1 / t
        step /= 2
        log_gap += np.copysign(step, slope)
    return -np.expm1(log_gap)


def _invert(x: NDArray, weights: NDArray) -> NDArray:
    """Integrate along the contour, for weights whose largest in each row is 1."""
    # Up to a standard deviation above the mean the tail is large enough to be taken
    # as a complement, whose integrand decays faster.
    upper = 2 * x > weights.sum(axis=1) + np.sqrt(2 * (weights**2).sum(axis=1))
    saddle = _saddle_point(x, weights, upper)
    factors = 1 - weights * saddle[:, None]
    log_peak = -np.log(factors).sum(axis=1) / 2 - x * saddle
    tilted = weights / factors
    width = ((tilted**2).sum(axis=1) / 2 + saddle**-2) ** -0.5
    offset = width[:, None] * _CONTOUR

    # Σ log(1 − tilted·offset) in real arithmetic, which is several times faster.
    real = 1 - offset.real[:, :, None] * tilted[:, None, :]
    imag = -offset.imag[:, :, None] * tilted[:, None, :]
    log_modulus = np.log(real**2 + imag**2).sum(axis=2) / 2
    log_product = log_modulus + 1j * np.arctan2(imag, real).sum(axis=2)

    integrand = np.exp(-log_product / 2 - x[:, None] * offset)
    integrand /= saddle[:, None] + offset
    integral = width * (integrand * _QUADRATURE).real.sum(axis=1)
    return np.where(upper, 0.0, 1.0) + np.exp(log_peak) * integral
