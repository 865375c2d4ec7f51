"""Gaussian process regression for many curves at once, on one channel."""

import numpy as np
from scipy.optimize import minimize
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern
from sklearn.utils import gen_batches

from .._engine.points import evenly_spaced

# The likelihood is evaluated dozens of times, so it sees a bounded part of the data:
# this many points of a curve, and this many entries of covariance matrices in all.
_MAX_POINTS = 32
_MAX_ENTRIES = 100_000


def pooled_mean(X: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Smooth the column means, trusting each by its number of observations."""
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    seen = counts > 0
    level, variance = np.nanmean(X), np.nanvar(X)
    if variance == 0:
        return np.full(grid.size, level)
    means = np.nanmean(X[:, seen], axis=0)
    # One pseudo-observation keeps this positive where no column has two values.
    within = np.nansum((X[:, seen] - means) ** 2) / variance + 1
    within /= counts.sum() - seen.sum() + 1
    prior = Matern((np.ptp(grid) or 1) / 4, nu=1.5)(grid[:, None])[:, seen]
    system = prior[seen] + np.diag(within / counts[seen] + 1e-8)
    return level + prior @ np.linalg.solve(system, means - level)


def fit_hyperparameters(
    X: np.ndarray, grid: np.ndarray, kernel: Kernel | None, noise: float | None
) -> tuple[Kernel, float]:
    """Choose whichever of kernel and noise is None by pooled maximum likelihood."""
    if kernel is not None and noise is not None:
        return kernel, noise
    variance, span = np.nanmean(X**2) or 1.0, np.ptp(grid) or 1.0
    columns, values = _likelihood_sample(X)
    present = ~np.isnan(values)
    values = np.nan_to_num(values) / np.sqrt(variance)
    pairs = present[:, :, None] & present[:, None, :]
    used, positions = np.unique(columns, return_inverse=True)
    entries = positions[:, :, None] * used.size + positions[:, None, :]
    diagonal = np.arange(values.shape[1])

    # Logarithms of amplitude, length scale and noise, relative to the data's own.
    start = np.log([1.0, 0.3, 0.1])
    bounds = np.log([[1e-4, 1e3], [1e-3, 1e2], [1e-6, 1e1]])
    free = np.array([kernel is None, kernel is None, noise is None])

    def unpack(theta: np.ndarray) -> tuple[Kernel, float]:
        logs = start.copy()
        logs[free] = theta
        amplitude, length, nugget = np.exp(logs) * [variance, span, variance]
        matern = ConstantKernel(amplitude) * Matern(length, nu=1.5)
        return matern if kernel is None else kernel, nugget if noise is None else noise

    def loss(theta: np.ndarray) -> float:
        prior, nugget = unpack(theta)
        systems = (prior(grid[used, None]) / variance).take(entries) * pairs
        # Padding gets unit variance and value 0, so it adds nothing to the loss.
        systems[:, diagonal, diagonal] += np.where(present, nugget / variance, 1)
        solved = np.linalg.solve(systems, values[:, :, None])[:, :, 0]
        log_det = np.linalg.slogdet(systems).logabsdet
        return (log_det.sum() + np.vdot(values, solved)) / present.sum()

    # A wide step keeps rounding in ill-conditioned systems out of the gradient.
    options = {"eps": 1e-5, "ftol": 1e-7}
    return unpack(minimize(loss, start[free], bounds=bounds[free], options=options).x)


def _likelihood_sample(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return columns and values of some points of some curves, padded with NaN."""
    counts = np.count_nonzero(~np.isnan(X), axis=1)
    width = min(counts.max(), _MAX_POINTS)
    rows, size = X[counts > 0], _MAX_ENTRIES // width**2
    if len(rows) > size:
        # Ranks along a fixed direction do not depend on the order of the curves.
        rows = rows[
            evenly_spaced(np.nan_to_num(rows) @ np.cos(np.arange(X.shape[1])), size)
        ]
    # Irregular thinning keeps close pairs of points, which tell noise from signal.
    priority = np.random.default_rng(0).random(X.shape[1])
    columns = np.argsort(priority + np.isnan(rows), axis=1)[:, :width]
    return columns, np.take_along_axis(rows, columns, axis=1)


def posterior_mean(X: np.ndarray, covariance: np.ndarray, noise: float) -> np.ndarray:
    """Predict every point of every zero-mean curve from its points that are not NaN."""
    observed = ~np.isnan(X)
    curves = np.where(observed, X, 0)
    noisy = covariance + noise * np.eye(len(covariance))
    dense = 2 * observed.sum(axis=1) > X.shape[1]
    curves[~dense] = (
        _solve_subsets(noisy, curves[~dense], observed[~dense]) @ covariance
    )
    if dense.any():
        # Solve for the few missing points, not the many observed ones. Once they
        # hold their conditional means, one smoother serves all the curves.
        precision = np.linalg.inv(noisy)
        filled = curves[dense]
        filled -= _solve_subsets(precision, filled @ precision, ~observed[dense])
        curves[dense] = filled - noise * (filled @ precision)
    return curves


def _solve_subsets(matrix: np.ndarray, rhs: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Solve ``matrix[m][:, m] @ x[m] = b[m]`` for each row b, m; the rest is 0."""
    solutions = np.zeros_like(rhs)
    counts = mask.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        group = np.flatnonzero(counts == count)
        for batch in gen_batches(group.size, max(2**22 // count**2, 1)):
            rows = group[batch, None]
            columns = np.nonzero(mask[group[batch]])[1].reshape(-1, count)
            systems = matrix[columns[:, :, None], columns[:, None, :]]
            solved = np.linalg.solve(systems, rhs[rows, columns][:, :, None])
            solutions[rows, columns] = solved[:, :, 0]
    return solutions
