"""Kernels that fall with distance over a length scale."""

from abc import abstractmethod

import numpy as np

from .._data.frames import Labels
from .._engine.arrays import (
    Array,
    decay,
    overwrite,
)
from .._engine.points import Pairs, Points
from ._base import _ScaledKernel, _Typical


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
