"""Kernels without a length scale."""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from scipy.spatial.distance import cdist

from .._data.frames import Frame, Labels
from .._engine.arrays import (
    Array,
    decay,
    to_device,
    to_host,
)
from .._engine.points import Pairs, Points
from .._engine.spectral import eigh
from .._validation import check_number, weights_by_column
from ._base import _BaseKernel, _Transform

_STANDARDISING = "seuclidean", "mahalanobis"


class Linear(_BaseKernel):
    """The linear kernel, ``Σ w_j² x_j y_j / p``.

    With fewer columns than rows, a test never forms its matrix. For columns that are
    one value in over 95% of the rows, the diagonal enters the p-value, so that a value
    in a single row counts.

    Parameters
    ----------
    weights : array-like of shape (n_features,), mapping or Series, default=None
        A weight for each column of X, by position or by name. In a
        :class:`~sklearn_kertest.FeatureSetScan`, weights follow their columns into
        each set.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Linear
    >>> Linear(weights=[1, 2])([[1.0, 1.0]])
    array([[2.5]])
    """

    def __init__(self, weights: Frame = None, transform: _Transform = None) -> None:
        self.weights = weights
        self.transform = transform

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        if self.weights is None:
            return points
        width = points.values.shape[-1]
        return points.scaled(weights_by_column(self.weights, width, labels, columns))

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        return pairs.products / pairs.n_features

    def _own(self, points: Points) -> np.ndarray | None:
        return points.rare_parts(power=2)


class Polynomial(_BaseKernel):
    """The polynomial kernel, ``(x·y / p + coef0)^degree``.

    Parameters
    ----------
    degree : int, default=2
        The power.
    coef0 : float, default=0
        A non-negative constant, which brings in the lower powers.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Polynomial
    >>> Polynomial(coef0=1)([[1.0, 3.0]])
    array([[36.]])
    """

    def __init__(
        self, degree: int = 2, coef0: float = 0, transform: _Transform = None
    ) -> None:
        self.degree = degree
        self.coef0 = coef0
        self.transform = transform

    def _check(self) -> None:
        check_number(self.degree, "degree", kind=Integral)
        if self.coef0 != 0:
            check_number(self.coef0, "coef0", "0 or ")

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        base = pairs.products / pairs.n_features
        base += float(self.coef0)
        values = base
        # Repeated products are many times faster than a general power.
        for _ in range(self.degree - 1):
            values = values * base
        return values


class HeExponential(_BaseKernel):
    """The kernel ``exp(−(‖x‖² + 3‖x − y‖² + ‖y‖²) / p)`` of He et al. (2023).

    It fades away from the origin, so it suits standardised columns.

    Parameters
    ----------
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import HeExponential
    >>> HeExponential()([[0.0]], [[0.5]]).round(3)
    array([[0.368]])
    """

    def __init__(self, transform: _Transform = None) -> None:
        self.transform = transform

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        exponents = pairs.half_squares * 6.0
        exponents -= pairs.norm_sums(2)
        exponents /= pairs.n_features
        return decay(exponents)


class Energy(_BaseKernel):
    """The kernel ``(‖x‖ + ‖y‖ − ‖x − y‖) / 2``, whose MMD² is half the energy distance.

    Parameters
    ----------
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Energy
    >>> Energy()([[1.0]], [[3.0]])
    array([[1.]])
    """

    def __init__(self, transform: _Transform = None) -> None:
        self.transform = transform

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        values = pairs.norm_sums(1)
        values -= pairs.distances
        values *= 0.5
        return values


class Distance(_BaseKernel):
    """The kernel ``1 − d(x, y)² / 2`` of a distance, as in PERMANOVA and MiRKAT.

    Normalise counts first, say to proportions: Bray–Curtis on raw counts mostly
    compares the depths of sequencing.

    Parameters
    ----------
    metric : str or callable, default="braycurtis"
        Any metric of :func:`scipy.spatial.distance.cdist`, or "precomputed" if X is a
        square matrix of distances, such as UniFrac.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Distance
    >>> Distance()([[0.5, 0.5]], [[1.0, 0.0]])
    array([[0.875]])
    """

    def __init__(self, metric: str | Callable[..., float] = "braycurtis") -> None:
        self.metric = metric

    def _check(self) -> None:
        if self.metric == "precomputed":
            raise ValueError(
                f"{self!r} can only be the kernel of a test, by itself. Elsewhere, "
                "turn distances D into a kernel with 1 - D**2 / 2."
            )

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        if self.metric == "braycurtis" and float(points.values.min()) < 0:
            raise ValueError(
                "Bray–Curtis needs abundances, but X has negative values. For "
                'log-ratios, use Distance("euclidean").'
            )
        if self.metric not in _STANDARDISING:
            return points
        # SciPy would estimate the scales anew from each block of rows.
        rows = to_host(points.dense())
        rows = rows - rows.mean(axis=1, keepdims=True)
        spreads = rows.std(axis=1, ddof=1, keepdims=True)
        rows = rows / np.where(np.ptp(rows, axis=1, keepdims=True), spreads, np.inf)
        if self.metric == "mahalanobis":
            values, vectors = eigh(rows.mT @ rows / (points.n_rows - 1))
            roots = np.where(values > 0, values, np.inf)[:, None] ** 0.5
            rows = (rows @ (vectors / roots))[..., ::-1]
        return Points(to_device(rows, points.values), points.n_features)

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        points = pairs.points
        metric = "euclidean" if self.metric in _STANDARDISING else self.metric
        left, right = (to_host(points.dense(i)) for i in (pairs.rows, pairs.columns))
        sides = zip(left, right, points.n_features, strict=True)
        found = np.stack([cdist(a[:, :p], b[:, :p], metric) for a, b, p in sides])
        if np.isnan(found).any():
            # A metric that divides by the rows' sizes leaves two empty ones undefined.
            sizes = abs(left).sum(axis=2)[..., None] + abs(right).sum(axis=2)[:, None]
            found[sizes == 0] = 0
        if not np.isfinite(found).all():
            raise ValueError(
                f"The distance {self.metric!r} is not defined for some rows of X, such "
                "as those that are all zero or constant. Drop them."
            )
        return to_device(1 - found**2 / 2, points.values)
