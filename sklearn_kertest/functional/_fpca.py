"""Functional principal components."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import eigsh
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from .._engine.cores import serial_blas
from ._base import CurveTransformer


class FPCA(ClassNamePrefixFeaturesOutMixin, CurveTransformer):
    """Principal component scores of curves, each times its standard deviation.

    The map applies the square root of the pooled covariance operator, cut to its
    leading components, to the centred curves.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column, as in :class:`L2`.
    n_components : int or float, default=0.95
        The number of components, or the share of the variance, between 0 and 1,
        that they must reach.

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.
    mean_ : ndarray of shape (n_features,)
        The mean curve.
    components_ : ndarray of shape (n_components, n_features)
        The eigenfunctions on the grid, orthonormal in L².
    explained_variance_ : ndarray of shape (n_components,)
        Their eigenvalues, largest first.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_mean_shift
    >>> from sklearn_kertest.functional import FPCA
    >>> X, _ = make_mean_shift(random_state=0)
    >>> FPCA().fit_transform(X).shape
    (200, 2)
    """

    def __init__(
        self, grid: ArrayLike | None = None, *, n_components: float = 0.95
    ) -> None:
        self.grid = grid
        self.n_components = n_components

    def _fit(self, X: np.ndarray) -> None:
        wanted: object = self.n_components
        is_count = isinstance(wanted, Integral) and 1 <= int(wanted) <= min(X.shape)
        if not (is_count or (isinstance(wanted, Real) and 0 < float(wanted) < 1)):
            raise ValueError(
                "n_components must be a share of the variance between 0 and 1, or a "
                f"count from 1 to min(n_samples, n_features) = {min(X.shape)}; got "
                f"{wanted!r}."
            )
        self.mean_ = X.mean(axis=0)
        curves = X - self.mean_
        curves *= self._root_weights
        # The two products share their eigenvalues, so decompose the smaller.
        if len(X) >= X.shape[1]:
            values, vectors = _leading_eigenpairs(curves.T @ curves, self.n_components)
        else:
            values, vectors = _leading_eigenpairs(curves @ curves.T, self.n_components)
            vectors = np.linalg.qr(curves.T @ vectors).Q
        vectors *= np.sign(vectors[np.abs(vectors).argmax(axis=0), range(values.size)])
        self.components_ = vectors.T / self._root_weights
        self.explained_variance_ = values.clip(min=0) / max(len(X) - 1, 1)
        self._n_features_out = values.size

    def _transform(self, X: np.ndarray) -> np.ndarray:
        scores = (X - self.mean_) @ (self.components_ * self._root_weights**2).T
        return scores * np.sqrt(self.explained_variance_)


def _leading_eigenpairs(
    matrix: np.ndarray, wanted: float
) -> tuple[np.ndarray, np.ndarray]:
    """Find `wanted` eigenpairs, or the fewest that hold that share of the trace."""
    order, trace = len(matrix), matrix.trace()
    size = int(wanted) if wanted >= 1 else 8
    if wanted < 1 and trace > 0:
        # By Cauchy–Schwarz, no fewer pairs can do. It detects a flat spectrum early.
        size = max(size, int(wanted**2 / np.sum((matrix / trace) ** 2)))
    while True:
        # Lanczos iteration pays only while few pairs are needed.
        if 16 * size <= order and trace > 0:
            start = np.random.default_rng(0).standard_normal(order)
            # NumPy and SciPy may each bring a BLAS, whose idle threads would fight.
            with serial_blas():
                values, vectors = eigsh(matrix / trace, k=size, which="LA", v0=start)
            values *= trace
        else:
            values, vectors = np.linalg.eigh(matrix)
        values, vectors = values[::-1], vectors[:, ::-1]
        if wanted >= 1:
            return values[:size], vectors[:, :size]
        missing = wanted * trace - values.cumsum()
        if missing[-1] <= 0 or values.size == order:
            size = int(np.count_nonzero(missing > 0)) + 1
            return values[:size], vectors[:, :size]
        if values[-1] * order <= missing[-1]:
            size = order
        else:
            # No later eigenvalue exceeds the last, which bounds the number needed.
            size = 2 * (size + int(missing[-1] / values[-1]))
