"""Rows that lie on a line, or on a few points, need no matrix of all their pairs."""

from collections.abc import Callable

import numpy as np

#: From this many rows on, one column is quicker to handle than its pairs are.
LINE_ROWS = 257
#: On one column a Gaussian kernel has a rank near 20. Beyond this, its matrix is used.
LINE_RANK = 96
# What a factor may leave of any entry of a kernel that is 1 on its diagonal.
_LEFT_OVER = 1e-11


def median_gap(values: np.ndarray, zero: float) -> float | None:
    """The median of the distances above `zero`; None where a sample misplaces it."""
    x = np.sort(values)
    some = x[np.linspace(0, len(x) - 1, 129).astype(int)[1::2]]
    gaps = np.sort(some - some[:, None], axis=None)
    if not len(gaps := gaps[gaps > zero]):
        return None
    low, high = gaps[[int(0.48 * len(gaps)), int(0.52 * len(gaps))]]
    # For each value, where those that lie further above it begin.
    equal, starts, ends = (
        np.searchsorted(x, x + gap, "right")
        for gap in (zero, low * (1 - 1e-6), high * (1 + 1e-6))
    )
    n_gaps, counts = len(x) ** 2 - equal.sum(), ends - starts
    middle = (n_gaps - np.array([1, 0])) // 2 - (starts - equal).sum()
    if middle[0] < 0 or middle[1] >= counts.sum():
        return None
    upper = np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)
    return float(np.sort(x[upper] - np.repeat(x, counts))[middle].mean())


def exact_factor(
    values: np.ndarray, of_squares: Callable[[np.ndarray], np.ndarray], most: int
) -> np.ndarray | None:
    """Features of a radial kernel by pivoted Cholesky; None if they exceed `most`.

    `values` has shape (n_sets, n_rows, width), and `of_squares` maps squared distances
    of shape (n_sets, n_rows) to the kernel.
    """
    (n_sets, n, _), columns = values.shape, np.ascontiguousarray(values.mT)
    features, left = np.empty((n_sets, most, n)), np.ones((n_sets, n))
    each = np.arange(n_sets)
    for rank in range(most):
        pivots = left.argmax(axis=1)
        if (size := left[each, pivots]).max() <= _LEFT_OVER:
            return features[:, :rank].mT.copy()
        steps = columns - columns[each, :, pivots, None]
        found = of_squares(np.einsum("swn,swn->sn", steps, steps))
        found -= (features[each, None, :rank, pivots] @ features[:, :rank])[:, 0]
        found /= np.sqrt(np.where(size > _LEFT_OVER, size, np.inf))[:, None]
        features[:, rank] = found
        left -= found * found
    return None
