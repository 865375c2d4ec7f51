"""Maps of curves into L², written in orthonormal coordinates."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import factorial
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin
from sklearn.utils import check_scalar

from .._data.grid import check_grid, quadrature_weights
from .._engine.points import make_points
from ..distributions import Measure
from ._base import CurveTransformer


class L2(OneToOneFeatureMixin, CurveTransformer):
    """The identity map: weight the columns so that distances are those of L².

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column, in any order. If X has a multiple of `n_points`
        columns, they are channels side by side. None is the column names of X where
        all are numbers or times, else even points on [0, 1].

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.

    Examples
    --------
    >>> from sklearn_kertest.functional import L2
    >>> L2(grid=[0, 2, 18]).fit_transform([[1, 1, 0]])
    array([[1., 3., 0.]])
    """

    def __init__(self, grid: ArrayLike | None = None) -> None:
        self.grid = grid

    def _transform(self, X: np.ndarray) -> np.ndarray:
        return X * self._root_weights


class CosineExponential(ClassNamePrefixFeaturesOutMixin, CurveTransformer):
    """Smooth curves with the cosine-exponential operator of Wynne and Duncan.

    With time scaled to [0, 1], the map is Tx(t) = ∫x(s)k(s, t)ds, where
    k(s, t) = exp(−(s − t)²/20) Σ cos(2πj(s − t)) over j = 0, ..., 19. It damps
    higher frequencies so strongly that about 50 columns a channel hold the result.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column, as in :class:`L2`.

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.
    components_ : ndarray of shape (n_components, n_points)
        The matrix that maps one channel to its coordinates.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest.functional import CosineExponential
    >>> CosineExponential().fit_transform(np.ones((2, 1000))).shape[1] < 60
    True
    """

    def __init__(self, grid: ArrayLike | None = None) -> None:
        self.grid = grid

    def _fit(self, X: np.ndarray) -> None:
        t = (self.grid_ - self.grid_.min()) / (np.ptp(self.grid_) or 1) - 0.5
        root_weights = np.sqrt(quadrature_weights(t))[:, None]
        t = t[:, None]
        # Factorise k = FF' rather than form it. Six terms of the series of
        # exp(st/10) are exact to 1e-12, since |st| <= 1/4.
        powers = np.arange(6)
        envelope = np.exp(-(t**2) / 20) * t**powers
        envelope /= np.sqrt(10.0**powers * factorial(powers))
        angles = 2 * np.pi * np.arange(20) * t
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        factor = (envelope[:, :, None] * waves[:, None, :]).reshape(len(t), -1)
        factor *= root_weights

        values, vectors = np.linalg.eigh(factor.T @ factor)
        keep = np.flatnonzero(values > 1e-10 * values[-1])[::-1]
        scaled = factor @ vectors[:, keep] * np.sqrt(values[keep])
        self.components_ = (scaled * root_weights).T
        self._n_features_out = keep.size * self.n_channels_

    def _transform(self, X: np.ndarray) -> np.ndarray:
        channels = X.reshape(-1, self.grid_.size)
        return (channels @ self.components_.T).reshape(len(X), -1)


class Square(ClassNamePrefixFeaturesOutMixin, CurveTransformer):
    """Map x to the pair (x, x²), each part over its own median distance.

    The squares turn a difference in spread into a difference in mean. The map is
    not linear, so the goodness-of-fit test cannot use it.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column, as in :class:`L2`.

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.
    scales_ : ndarray of shape (2,)
        The medians of the non-zero L² distances between the curves and between
        their squares (between 500 of them, beyond 1,000 curves); 1 where all
        distances are zero.

    Examples
    --------
    >>> from sklearn_kertest.functional import Square
    >>> Square().fit([[0, 0], [3, 3]]).scales_
    array([3., 9.])
    """

    def __init__(self, grid: ArrayLike | None = None) -> None:
        self.grid = grid

    def _fit(self, X: np.ndarray) -> None:
        parts = (make_points(part * self._root_weights) for part in (X, X**2))
        self.scales_ = np.hstack([part.median_distance("euclidean") for part in parts])
        self._n_features_out = 2 * X.shape[1]

    def _transform(self, X: np.ndarray) -> np.ndarray:
        parts = np.hstack([X, X**2])
        parts *= (self._root_weights / self.scales_[:, None]).ravel()
        return parts


class Derivative(OneToOneFeatureMixin, CurveTransformer):
    """Differentiate curves, to compare their shapes and not their levels.

    Finite differences amplify noise: put :class:`GPReconstruction` first where the
    curves are noisy.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column, as in :class:`L2`.
    order : int, default=1
        The order of the derivative.

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.

    Examples
    --------
    >>> from sklearn_kertest.functional import Derivative
    >>> Derivative(grid=[0, 2]).fit_transform([[1, 7], [11, 17]])
    array([[3., 3.],
           [3., 3.]])
    """

    def __init__(self, grid: ArrayLike | None = None, *, order: int = 1) -> None:
        self.grid = grid
        self.order = order

    def _fit(self, X: np.ndarray) -> None:
        check_scalar(self.order, "order", Integral, min_val=1)
        if self.grid_.size <= self.order:
            raise ValueError(
                f"order={self.order} needs at least {self.order + 1} grid points, but "
                f"X has {self.grid_.size} feature(s) in each channel."
            )

    def _transform(self, X: np.ndarray) -> np.ndarray:
        order = np.argsort(self.grid_)
        curves = self._by_channel(X).take(order, axis=2)
        for _ in range(self.order):
            curves = np.gradient(
                curves, self.grid_[order], axis=2, edge_order=2 if order.size > 2 else 1
            )
        slopes = curves.take(np.argsort(order), axis=2).reshape(X.shape)
        slopes *= self._root_weights
        return slopes


class InverseCovariance(OneToOneFeatureMixin, CurveTransformer):
    """Magnify the leading eigen-directions of a measure by their inverse variances.

    This is the map T₂ of Wynne, Kasprzak and Duncan. It multiplies direction i by
    1/λᵢ and leaves the later directions as they are, so that a goodness-of-fit test
    sees departures at high frequencies.

    Parameters
    ----------
    measure : Measure
        A measure from :mod:`sklearn_kertest.distributions`. It gives the grid and
        the covariance operator; for a Gibbs measure, that of its base.
    n_components : int, default=50
        The number of directions to magnify; fewer if the operator's rank is lower.

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.
    eigenvalues_ : ndarray of shape (n_directions,)
        The variances λᵢ of the magnified directions.
    components_ : ndarray of shape (n_directions, n_features)
        Those directions in orthonormal coordinates.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest.distributions import BrownianMotion
    >>> from sklearn_kertest.functional import InverseCovariance
    >>> measure = BrownianMotion(np.linspace(0, 1, 100))
    >>> X = measure.sample(5, random_state=0)
    >>> InverseCovariance(measure, n_components=2).fit(X).eigenvalues_.round(3)
    array([0.405, 0.045])
    """

    def __init__(self, measure: Measure, n_components: int = 50) -> None:
        self.measure = measure
        self.n_components = n_components

    def _resolve_grid(self, n_columns: int) -> np.ndarray:
        if not isinstance(self.measure, Measure):
            raise TypeError(
                "measure must come from sklearn_kertest.distributions, such as "
                f"BrownianMotion(grid); got {self.measure!r}."
            )
        self.measure._check_columns(n_columns)
        return check_grid(self.measure.grid)

    def _fit(self, X: np.ndarray) -> None:
        check_scalar(self.n_components, "n_components", Integral, min_val=1)
        values, vectors = self.measure.eigensystem
        self.eigenvalues_ = values[: self.n_components].copy()
        self.components_ = vectors[:, : self.n_components].T.copy()

    def _transform(self, X: np.ndarray) -> np.ndarray:
        curves = X * self._root_weights
        scores = curves @ self.components_.T
        curves += (scores * (1 / self.eigenvalues_ - 1)) @ self.components_
        return curves
