"""The columns of X by which the design judges the rows."""

import numpy as np

from .._data.features import Features
from .._engine.arrays import take, to_host

_MOST_ADDED = 8


def some_columns(features: Features) -> np.ndarray:
    """Enough of X, dense and finite, with indicators of its gaps."""
    matrix, n_rows = features.matrix(), features.n_rows
    if matrix.shape[1] > (count := max(2**16 // n_rows, min(64, 2**24 // n_rows))):
        columns = np.linspace(0, matrix.shape[1] - 1, count).astype(int)
        if not features.is_sparse and features.kernel_rows is None:
            columns = np.union1d(columns, _slow_columns(features))
        matrix = matrix[:, columns] if features.is_sparse else take(matrix, columns, 1)
    X = (matrix.toarray() if features.is_sparse else to_host(matrix)).astype(float)
    largest = np.abs(X).max()
    if np.isfinite(largest):
        # By a power of two, which rounds nothing and keeps fourth powers in range.
        return np.ldexp(X, -np.frexp(largest)[1], out=X)
    known = np.isfinite(X)
    X = np.ldexp(X, -np.frexp(np.abs(X).max(where=known, initial=0))[1])
    X = np.where(known, X, X.sum(axis=0, where=known) / known.sum(axis=0).clip(1))
    # Rows of which nothing is known are no copies of each other.
    blank = np.flatnonzero(~known.any(axis=1))
    X[blank] += 1e-6 * X.std(axis=0) * np.cos(blank**2)[:, None]
    most = np.argsort(known.sum(axis=0), kind="stable")[: 2 * _MOST_ADDED]
    return np.c_[X, known[:, most[~known[:, most].all(axis=0)]]]


def _slow_columns(features: Features) -> np.ndarray:
    """A few whose first rows are plainly like their neighbours, if there are such."""
    width = features.values.shape[-1]
    if (n := min(features.n_rows, 256, 2**22 // width)) < 50:
        return np.empty(0, int)
    X = to_host(features.matrix()[:n, :]).astype(float, copy=False)
    with np.errstate(all="ignore"):
        level = (np.ones(n) @ X) ** 2 / n
        lagged = np.einsum("ij,ij->j", X[1:], X[:-1]) + X[0] * X[-1] - level
        z = lagged / (np.einsum("ij,ij->j", X, X) - level) * n**0.5
    slow = np.flatnonzero(np.isfinite(z) & (z > np.sqrt(2 * np.log(width)) + 1.3))
    return slow[np.argsort(-z[slow])[:_MOST_ADDED]]
