"""Kernels for the tests, which are also scikit-learn kernels.

With x and y the rows after the kernel's `transform`, ``d = x − y`` and p columns:

=================  =====================================
`Gaussian`         ``exp(−‖d‖² / (2ℓ²))``
`NormGaussian`     `Gaussian` of ``(x, 2‖x‖)``
`IMQ`              ``(1 + ‖d‖² / ℓ²)^(−1/2)``
`Laplacian`        ``exp(−‖d‖₁ / ℓ)``
`Linear`           ``Σ w_j² x_j y_j / p``
`Polynomial`       ``(x·y / p + coef0)^degree``
`HeExponential`    ``exp(−(‖x‖² + 3‖d‖² + ‖y‖²) / p)``
`Energy`           ``(‖x‖ + ‖y‖ − ‖d‖) / 2``
`IBS`              ``1 − ‖d‖₁ / (2p)``
=================  =====================================
"""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel
from sklearn.metrics.pairwise import check_pairwise_arrays

from ._data.features import as_matrix
from ._data.frames import Frame, Labels, column_labels
from ._engine.arrays import (
    ALL,
    Array,
    concat_rows,
    decay,
    is_on_device,
    namespace,
    on_host,
    overwrite,
    spans,
    to_device,
    to_host,
)
from ._engine.points import Pairs, Points, make_points
from ._validation import check_number, same_value, weights_by_column

__all__ = [
    "IBS",
    "IMQ",
    "Energy",
    "Gaussian",
    "HeExponential",
    "Laplacian",
    "Linear",
    "NormGaussian",
    "Polynomial",
    "RadialKernel",
]

_Transform: TypeAlias = BaseEstimator | None
#: For a metric, each set's median distance and its first percentile.
_Typical = Callable[[str], np.ndarray] | None
_NOT_FROZEN = (
    "depends on the rows that its transform is fitted to: fit the transform to the "
    "training rows and wrap it in FrozenEstimator, or move it into a Pipeline."
)


class _BaseKernel(Kernel):
    """A kernel is a formula in the quantities of `Pairs`, and holds no state."""

    transform: _Transform = None

    @abstractmethod
    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        """The kernel's values, as a new array."""

    def _check(self) -> None:
        """Raise if a parameter is invalid."""

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        """Check or weight the rows; `columns` says where in X each set came from."""
        return points

    def _length_scale(self, points: Points, typical: _Typical = None) -> np.ndarray:
        return np.ones(1)

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Array:
        """Return the kernel matrix ``k(X, Y)``, and optionally its gradient.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
            The left argument.
        Y : array-like of shape (n_samples_Y, n_features), default=None
            The right argument; X if None. A `transform` that learns from the rows must
            then be frozen, since either side may hold an estimator's training rows.
        eval_gradient : bool, default=False
            Whether to return the gradient in the log length scale. Needs ``Y=None``.

        Returns
        -------
        K : ndarray of shape (n_samples_X, n_samples_Y)
            The kernel matrix.
        K_gradient : ndarray of shape (n_samples_X, n_samples_X, n_dims)
            Only if `eval_gradient` is True.
        """
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        points, n_left = self._points(X, Y)
        right = ALL if Y is None else slice(n_left, None)
        pairs = Pairs(points, slice(0, n_left), right)
        length_scale = points.per_set(self._length_scale(points))
        values = self._evaluate(pairs, length_scale)
        if not eval_gradient:
            return values[0, ...]
        if not self.n_dims:
            return values[0], np.empty((n_left, n_left, 0))
        return values[0], self._gradient(pairs, length_scale, values)[0, ..., None]

    def _gradient(self, pairs: Pairs, length_scale: Array, values: Array) -> Array:
        raise NotImplementedError

    def _points(self, X: Frame, Y: Frame) -> tuple[Points, int]:
        self._check()
        labels, like = column_labels(X), next(filter(is_on_device, (X, Y)), None)
        X, Y = (to_host(side) if is_on_device(side) else side for side in (X, Y))
        with on_host():
            if self.transform is not None:
                # Copies, since a transform may work in place.
                X, Y = deepcopy(X), deepcopy(Y)
                if Y is not None and not isinstance(self.transform, FrozenEstimator):
                    self._check_same_fit(X, Y)
                fitted = clone(self.transform).fit(X, None)
                X, Y = fitted.transform(X), None if Y is None else fitted.transform(Y)
            left, right = check_pairwise_arrays(X, Y, dtype=np.float64)
        rows = left if Y is None else concat_rows([left, right])
        rows = rows if like is None else to_device(rows, like)
        return self._prepare(make_points(rows), labels), left.shape[0]

    def _check_same_fit(self, X: Frame, Y: Frame) -> None:
        """Refuse a transform that maps Y in another way when it is fitted to X."""
        try:
            fits = (clone(self.transform).fit(deepcopy(rows), None) for rows in (X, Y))
            a, b = (as_matrix(fitted.transform(deepcopy(Y))) for fitted in fits)
        except ValueError as error:  # One side may have too few rows to learn from.
            raise ValueError(f"{error}\nIf {self!r} {_NOT_FROZEN}") from error
        if a.shape != b.shape or abs(a - b).max() > 1e-9 * abs(a).max():
            raise ValueError(f"{self!r} {_NOT_FROZEN}")

    def diag(self, X: ArrayLike) -> np.ndarray:
        """Return the diagonal of ``k(X, X)``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        K_diag : ndarray of shape (n_samples,)
            The kernel of each row with itself.
        """
        if is_on_device(X):
            return to_device(self.diag(to_host(X)), X)
        points, n = self._points(X, None)
        if self.transform is not None and not isinstance(self, _ScaledKernel):
            other = self._points(X, np.multiply(X, 2))[0]
            if not np.allclose(other.norms[:, :n], points.norms):
                raise ValueError(f"The diagonal of {self!r} {_NOT_FROZEN}")
        scale = points.per_set(self._length_scale(points))
        blocks = (self._evaluate(Pairs(points, s, s), scale) for s in spans(0, n, 64))
        return np.concatenate([block[0].diagonal() for block in blocks])

    def is_stationary(self) -> bool:
        """Return whether the kernel depends on differences of rows alone."""
        return False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with those of `transform` if `deep`."""
        params = super().get_params()
        if (
            deep
            and self.transform is not None
            and hasattr(self.transform, "get_params")
        ):
            nested = self.transform.get_params().items()
            params.update((f"transform__{name}", value) for name, value in nested)
        return params

    def set_params(self, **params: Any) -> "_BaseKernel":
        """Set parameters; nested ones apply to a `transform` set in the same call."""
        nested = {name: params.pop(name) for name in list(params) if "__" in name}
        super().set_params(**params)
        if nested and self.transform is None:
            raise ValueError(
                f"Cannot set {[*nested]} on {self!r}: it has no transform."
            )
        return super().set_params(**nested)

    def __eq__(self, other: object) -> bool:
        return same_value(self, other)

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if not same_value(value, defaults[name].default)
        )
        return f"{type(self).__name__.lstrip('_')}({', '.join(shown)})"


class _ScaledKernel(_BaseKernel):
    """A function of distance over a length scale."""

    _metric = "euclidean"

    def __init__(
        self,
        length_scale: float | str = "median",
        factor: float = 1.0,
        transform: _Transform = None,
    ) -> None:
        self.length_scale = length_scale
        self.factor = factor
        self.transform = transform

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        bounds = "fixed" if isinstance(self.length_scale, str) else (1e-5, 1e5)
        return Hyperparameter("length_scale", "numeric", bounds)

    def is_stationary(self) -> bool:
        """Return whether the kernel depends on differences of rows alone."""
        return self.transform is None

    def _check(self) -> None:
        check_number(self.factor, "factor")
        rules = ("median", "dimension")
        if not (isinstance(self.length_scale, str) and self.length_scale in rules):
            check_number(self.length_scale, "length_scale", '"median", "dimension" or ')

    def _length_scale(self, points: Points, typical: _Typical = None) -> np.ndarray:
        if self.length_scale == "dimension":
            return self.factor * np.sqrt(points.n_features / 2)
        if self.length_scale != "median":
            return self.factor * np.array([self.length_scale], dtype=float)
        if typical is None:
            raise ValueError(
                f'{self!r} has length_scale="median", which a test resolves when it '
                "is fitted. To call the kernel, give length_scale a number, or use "
                "the fitted test's kernel_."
            )
        return self.factor * typical(self._metric)[0]


class RadialKernel(_ScaledKernel):
    """Base class of the kernels ``f(ρ)``, where ``ρ = ‖x − y‖² / ℓ²``.

    A subclass defines :meth:`profile`, and then works in the association and two-sample
    tests, the search and the scan. With :meth:`derivatives` it works in the
    goodness-of-fit test, and with :meth:`frequencies` under its `n_components` too.

    Parameters
    ----------
    length_scale : float, "median" or "dimension", default="median"
        As in :class:`Gaussian`.
    factor : float, default=1.0
        ℓ is `factor` times `length_scale`.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.
    """

    @abstractmethod
    def profile(self, rho: Array) -> Array:
        """Return f at an array of ρ, which may be overwritten."""

    def derivatives(self, values: Array, rho: Array) -> tuple[Array, Array]:
        """Return f′ and f″ as new arrays, given the `values` of f at ρ."""
        raise NotImplementedError(f"{type(self).__name__} defines no derivatives.")

    def frequencies(
        self, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        """Draw rows ω such that ``f(‖d‖²)`` is the mean of ``cos⟨ω, d⟩``."""
        raise NotImplementedError(f"{type(self).__name__} defines no frequencies.")

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        return self.profile(pairs.half_squares * (-2 * length_scale**-2))

    def _gradient(self, pairs: Pairs, length_scale: Array, values: Array) -> Array:
        rho = pairs.half_squares * (-2 * length_scale**-2)
        return -2 * rho * self.derivatives(values, rho)[0]


class Gaussian(RadialKernel):
    """The Gaussian kernel, ``exp(−‖x − y‖² / (2ℓ²))``.

    Parameters
    ----------
    length_scale : float, "median" or "dimension", default="median"
        "median" is the median of the non-zero distances between the rows that a test
        is fitted to (between 500 of them, beyond 1,000 rows). "dimension" means
        ``2ℓ² = n_features``.
    factor : float, default=1.0
        ℓ is `factor` times `length_scale`.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Gaussian
    >>> Gaussian(length_scale=1.0)([[0.0], [1.0]]).round(3)
    array([[1.   , 0.607],
           [0.607, 1.   ]])
    """

    def profile(self, rho: Array) -> Array:
        rho *= -0.5
        return decay(rho)

    def derivatives(self, values: Array, rho: Array) -> tuple[Array, Array]:
        return values * -0.5, values * 0.25

    def frequencies(
        self, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        return rng.standard_normal(shape)


class _NarrowGaussian(Gaussian):
    """A `Gaussian` that is never so narrow that a few close pairs carry it.

    In many columns that would give it a heavy tail, for which a whole search would pay.
    """

    def _length_scale(self, points: Points, typical: _Typical = None) -> np.ndarray:
        length_scale = super()._length_scale(points, typical)
        if self.length_scale != "median" or typical is None:
            return length_scale
        return np.maximum(length_scale, 0.45 * typical(self._metric)[1])


class NormGaussian(Gaussian):
    """A Gaussian kernel that also compares how far rows lie from the origin.

    It is ``exp(−(‖x − y‖² + 4(‖x‖ − ‖y‖)²) / (2ℓ²))``. On centred columns it finds a
    small change of spread in many columns at once, to which distances alone are weak.

    Parameters
    ----------
    length_scale : float, "median" or "dimension", default="median"
        As in :class:`Gaussian`, with the median taken of this kernel's distance.
    factor : float, default=1.0
        ℓ is `factor` times `length_scale`.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import NormGaussian
    >>> NormGaussian(length_scale=2.0)([[1.0]], [[-1.0], [3.0]]).round(3)
    array([[0.607, 0.082]])
    """

    def is_stationary(self) -> bool:
        """Return False: the kernel depends on the origin."""
        return False

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        return points.with_columns(2 * points.norms[..., None] ** 0.5)


class IMQ(RadialKernel):
    """The inverse multiquadric kernel, ``(1 + ‖x − y‖² / ℓ²)^(−1/2)``.

    Its slow decay lets a Stein test see rows that have strayed far from the target.

    Parameters
    ----------
    length_scale : float, "median" or "dimension", default="median"
        As in :class:`Gaussian`.
    factor : float, default=1.0
        ℓ is `factor` times `length_scale`.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import IMQ
    >>> IMQ(length_scale=1.0)([[0.0]], [[1.0]]).round(3)
    array([[0.707]])
    """

    def profile(self, rho: Array) -> Array:
        rho += 1.0
        return 1 / overwrite("sqrt", rho)

    def derivatives(self, values: Array, rho: Array) -> tuple[Array, Array]:
        second = values * values
        first = second * values
        first *= -0.5
        second *= first
        second *= -1.5
        return first, second

    def frequencies(
        self, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        return rng.standard_normal(shape) * np.sqrt(rng.gamma(0.5, 2, (shape[0], 1)))


class _RationalQuadratic(RadialKernel):
    """The formula of scikit-learn's kernel of that name."""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def profile(self, rho: Array) -> Array:
        return (1 + rho / (2 * self.alpha)) ** -self.alpha

    def derivatives(self, values: Array, rho: Array) -> tuple[Array, Array]:
        inverse = -1 / (2 + rho / self.alpha)
        return values * inverse, values * inverse**2 * (1 + 1 / self.alpha)

    def frequencies(
        self, shape: tuple[int, int], rng: np.random.Generator
    ) -> np.ndarray:
        normal = rng.standard_normal(shape)
        return normal * np.sqrt(rng.gamma(self.alpha, 1 / self.alpha, (shape[0], 1)))


class Laplacian(_ScaledKernel):
    """The Laplacian kernel, ``exp(−‖x − y‖₁ / ℓ)``.

    Parameters
    ----------
    length_scale : float, "median" or "dimension", default="median"
        As in :class:`Gaussian`, with the median taken of L1 distances.
    factor : float, default=1.0
        ℓ is `factor` times `length_scale`.
    transform : transformer, default=None
        Applied to the rows first. It is fitted without the response.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Laplacian
    >>> Laplacian(length_scale=2.0)([[0.0, 0.0]], [[1.0, 1.0]]).round(3)
    array([[0.368]])
    """

    _metric = "manhattan"

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        return decay(pairs.manhattan * (-1 / length_scale))

    def _gradient(self, pairs: Pairs, length_scale: Array, values: Array) -> Array:
        return pairs.manhattan / length_scale * values


class Linear(_BaseKernel):
    """The linear kernel, ``Σ w_j² x_j y_j / p``.

    With fewer columns than rows, a test never forms its matrix.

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


class IBS(_BaseKernel):
    """Identity by state, ``1 − ‖x − y‖₁ / (2p)``, for genotypes or dosages in [0, 2].

    Examples
    --------
    >>> from sklearn_kertest.kernels import IBS
    >>> IBS()([[0, 1]], [[2, 1]])
    array([[0.5]])
    """

    def __init__(self) -> None:
        pass

    def is_stationary(self) -> bool:
        """Return True: the kernel depends on differences of rows alone."""
        return True

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        xp = namespace(points.values)
        low, high = float(xp.min(points.values)), float(xp.max(points.values))
        if low < 0 or high > 2:
            raise ValueError(
                f"IBS needs genotypes between 0 and 2, but X has values from {low:g} "
                f"to {high:g}. Impute missing genotypes, or use Laplacian."
            )
        return points

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        values = pairs.manhattan * (-0.5 / pairs.n_features)
        values += 1.0
        return values
