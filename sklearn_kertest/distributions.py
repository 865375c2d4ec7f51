"""Probability measures on curves, as targets of the goodness-of-fit test.

Each is a Gaussian measure N(m, C) on L², or has a density proportional to
exp(−U) with respect to one. Curves are rows of values on the measure's grid, and
inner products use the trapezoid rule on that grid.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import check_array, check_scalar

from ._data.grid import check_grid, quadrature_weights
from ._validation import Seed, check_rng

__all__ = [
    "BrownianBridge",
    "BrownianMotion",
    "ConditionedDiffusion",
    "GaussianMeasure",
    "GibbsMeasure",
    "Measure",
]


_OnCurves = Callable[[np.ndarray], ArrayLike]


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _check_values(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Check the shape and finiteness of what the user, or their function, gave."""
    array = np.asarray(values, dtype=np.float64)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got shape {array.shape}.")
    finite = np.isfinite(array)
    if not finite.all():
        place = ", ".join(map(str, np.argwhere(~finite)[0]))
        raise ValueError(
            f"{name} contains NaN or infinity, first at [{place}]. It must be finite "
            "at every point of the grid."
        )
    return array


class Measure(ABC):
    """Base class of the measures on curves.

    A measure does not change once built, so clones of an estimator share it, and
    with it the eigensystem, which is computed at most once.

    Attributes
    ----------
    grid : ndarray of shape (n_points,)
        The time of each column.
    root_weights : ndarray of shape (n_points,)
        Square roots of the quadrature weights W. ``root_weights * x`` holds the
        coordinates of the curve x in an orthonormal basis.
    operator : ndarray of shape (n_points, n_points)
        The covariance operator C of the Gaussian measure in that basis, W^½ Σ W^½.
        It is singular where the paths are pinned.
    """

    grid: np.ndarray
    root_weights: np.ndarray
    operator: np.ndarray

    @abstractmethod
    def drift(self, X: ArrayLike) -> np.ndarray:
        """Compute x − m + C DU(x), the drift term of the Stein operator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_points)
            Curves on the grid.

        Returns
        -------
        drift : ndarray of shape (n_samples, n_points)
            Its values on the grid, for each curve.
        """

    @abstractmethod
    def sample(self, n_samples: int, random_state: Seed = None) -> np.ndarray:
        """Draw independent curves.

        Parameters
        ----------
        n_samples : int
            The number of curves.
        random_state : int, RandomState, Generator or None, default=None
            The source of randomness.

        Returns
        -------
        X : ndarray of shape (n_samples, n_points)
            The curves on the grid.
        """

    @cached_property
    def eigensystem(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues of `operator`, largest first, and eigenvectors as columns.

        Directions below 1e-12 times the largest eigenvalue are left out.
        """
        values, vectors = np.linalg.eigh(self.operator)
        keep = np.flatnonzero(values > 1e-12 * values[-1])[::-1]
        return _read_only(values[keep]), _read_only(vectors[:, keep])

    def _check_columns(self, n_columns: int) -> None:
        if n_columns != self.grid.size:
            raise ValueError(
                f"X has {n_columns} columns, but the measure's grid has "
                f"{self.grid.size} points. Build the measure on the grid of X."
            )

    def __sklearn_clone__(self) -> "Measure":
        return self

    def __getstate__(self) -> dict[str, Any]:
        # Without the cache, a measure hashes the same before and after its use.
        return {key: item for key, item in vars(self).items() if key != "eigensystem"}

    def __repr__(self) -> str:
        span = f"[{self.grid.min():g}, {self.grid.max():g}]"
        return f"{type(self).__name__}(<{self.grid.size} points on {span}>)"


class GaussianMeasure(Measure):
    """The law of a Gaussian process on a grid.

    Parameters
    ----------
    covariance : array-like of shape (n_points, n_points), callable or Kernel
        The covariance of the values: a matrix, a function of two times, or a
        kernel from :mod:`sklearn.gaussian_process.kernels`.
    grid : array-like of shape (n_points,)
        The time of each column. Several copies of one grid are channels side by
        side, which are independent unless `covariance` is a matrix.
    mean : float, array-like of shape (n_points,) or callable, default=None
        The mean curve, or a function that gives it from `grid`. None is zero.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import Matern
    >>> from sklearn_kertest.distributions import GaussianMeasure
    >>> measure = GaussianMeasure(Matern(0.2), np.linspace(0, 1, 50), mean=np.sin)
    >>> measure.sample(3, random_state=0).shape
    (3, 50)
    """

    def __init__(
        self,
        covariance: ArrayLike | Callable[..., Any],
        grid: ArrayLike,
        mean: ArrayLike | _OnCurves | None = None,
    ) -> None:
        points = check_grid(grid)
        self.grid = _read_only(np.array(grid, dtype=np.float64))
        self.root_weights = _read_only(np.sqrt(quadrature_weights(grid)))
        size = self.grid.size

        values = mean(self.grid) if callable(mean) else 0.0 if mean is None else mean
        values = np.full(size, values) if np.ndim(values) == 0 else np.array(values)
        self.mean = _read_only(_check_values(values, "mean", (size,)))

        if callable(covariance):
            block = _tabulate(covariance, points)
            covariance = np.kron(np.eye(size // points.size), block)
        matrix = _check_values(covariance, "covariance", (size, size))
        operator = matrix * np.outer(self.root_weights, self.root_weights)
        self.operator = _read_only(_check_operator(operator))

    def drift(self, X: ArrayLike) -> np.ndarray:
        curves = check_array(X, dtype=np.float64, input_name="X")
        self._check_columns(curves.shape[1])
        return curves - self.mean

    def sample(self, n_samples: int, random_state: Seed = None) -> np.ndarray:
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        factor = self._factor()
        normal = check_rng(random_state).standard_normal((n_samples, len(factor)))
        return self.mean + normal @ factor

    def _factor(self) -> np.ndarray:
        """Return F with F'F = Σ: the rows of the Karhunen–Loève expansion."""
        values, vectors = self.eigensystem
        factor = (vectors * np.sqrt(values)).T / self.root_weights
        # Rounding in the eigenvectors must not move a pinned point.
        factor[:, self.operator.diagonal() == 0] = 0
        return factor


def _tabulate(covariance: Callable[..., Any], points: np.ndarray) -> np.ndarray:
    if isinstance(covariance, Kernel):
        return covariance(points[:, None])
    s, t = np.meshgrid(points, points, indexing="ij")
    try:
        return np.broadcast_to(covariance(s, t), s.shape)
    except (TypeError, ValueError):
        # A function written for scalars, such as the built-in min.
        return np.vectorize(covariance, otypes=[float])(s, t)


def _check_operator(operator: np.ndarray) -> np.ndarray:
    # The tolerance lets through a matrix that was rounded to single precision.
    tolerance = 1e-6 * np.abs(operator.diagonal()).sum()
    if np.abs(operator - operator.T).max() > tolerance:
        raise ValueError(
            "covariance is not symmetric. Entry (i, j) must be the covariance of "
            "the values at grid[i] and grid[j]."
        )
    operator = (operator + operator.T) / 2
    try:
        np.linalg.cholesky(operator + tolerance * np.eye(len(operator)))
    except np.linalg.LinAlgError:
        raise ValueError(
            "covariance is zero or not positive semi-definite on this grid. Pass the "
            "covariance of a process, not a matrix of distances."
        ) from None
    return operator


def _check_times(grid: ArrayLike) -> np.ndarray:
    points = check_grid(grid)
    if points.min() < 0:
        raise ValueError(
            f"grid holds the time {points.min():g}, but the process starts at time 0. "
            "Subtract the starting time from grid."
        )
    return points


class BrownianMotion(GaussianMeasure):
    """Standard Brownian motion, with covariance min(s, t).

    Parameters
    ----------
    grid : array-like of shape (n_points,)
        Times, none negative. Paths start from 0 at time 0, whether or not the grid
        holds that time.

    Examples
    --------
    >>> from sklearn_kertest.distributions import BrownianMotion
    >>> BrownianMotion([0, 0.5, 1]).sample(2, random_state=0)[:, 0]
    array([0., 0.])
    """

    def __init__(self, grid: ArrayLike) -> None:
        _check_times(grid)
        super().__init__(np.minimum, grid)


class BrownianBridge(GaussianMeasure):
    """Brownian motion pinned to 0 at the times 0 and `end`.

    The covariance is min(s, t) − st / end.

    Parameters
    ----------
    grid : array-like of shape (n_points,)
        Times from 0 to `end`. It need not hold either of the two.
    end : float, default=None
        The time of the second pin. None is the latest time of the grid, so give
        `end` if the grid stops short of the pin.

    Examples
    --------
    >>> from sklearn_kertest.distributions import BrownianBridge
    >>> BrownianBridge([0.5, 1, 2]).sample(2, random_state=0)[:, -1]
    array([0., 0.])
    """

    def __init__(self, grid: ArrayLike, *, end: float | None = None) -> None:
        last = _check_times(grid).max()
        self.end = pin = float(last if end is None else end)
        if not (last <= pin < np.inf and pin > 0):
            raise ValueError(
                "end must be positive, finite and not before the latest time of "
                f"grid, {last:g}; got {pin:g}."
            )
        super().__init__(
            lambda s, t: np.minimum(s, t) * (1 - np.maximum(s, t) / pin), grid
        )


class GibbsMeasure(Measure):
    """The measure with density proportional to exp(−U) against a Gaussian measure.

    Parameters
    ----------
    base : GaussianMeasure
        The reference measure, which also gives the grid.
    potential_gradient : callable
        Maps curves of shape (n_samples, n_points) to the L² gradient DU, in the
        same shape. For U(x) = ∫V(x(t))dt that is V′(X). In general it is the
        partial derivatives of U, divided by ``base.root_weights**2``.
    potential : callable, default=None
        Maps the curves to U, of shape (n_samples,). Only `sample` needs it.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest.distributions import BrownianMotion, GibbsMeasure
    >>> grid = np.linspace(0, 1, 20)
    >>> measure = GibbsMeasure(
    ...     BrownianMotion(grid),
    ...     potential_gradient=lambda X: X**3,
    ...     potential=lambda X: np.trapezoid(X**4 / 4, grid),
    ... )
    >>> measure.sample(3, random_state=0).shape
    (3, 20)
    """

    def __init__(
        self,
        base: GaussianMeasure,
        potential_gradient: _OnCurves,
        potential: _OnCurves | None = None,
    ) -> None:
        if not isinstance(base, GaussianMeasure):
            raise TypeError(
                "base must be a GaussianMeasure, such as BrownianMotion(grid); got "
                f"{base!r}."
            )
        if not callable(potential_gradient) or not (
            potential is None or callable(potential)
        ):
            raise TypeError(
                "potential_gradient and potential must be functions of an array of "
                "curves, not their values."
            )
        self.base = base
        self.potential_gradient = potential_gradient
        self.potential = potential
        self.grid = base.grid
        self.root_weights = base.root_weights
        self.operator = base.operator

    @property
    def eigensystem(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigensystem of the base measure."""
        return self.base.eigensystem

    def drift(self, X: ArrayLike) -> np.ndarray:
        drift = self.base.drift(X)
        # A copy, in case the user's function works in place.
        gradient = self.potential_gradient(np.array(X, dtype=np.float64))
        gradient = _check_values(gradient, "potential_gradient(X)", drift.shape)
        drift += (gradient * self.root_weights) @ self.operator / self.root_weights
        return drift

    def sample(
        self,
        n_samples: int,
        random_state: Seed = None,
        *,
        n_steps: int = 500,
        step_size: float = 0.3,
    ) -> np.ndarray:
        """Draw curves by preconditioned Crank–Nicolson sampling.

        Each curve is the last state of its own chain, started from `base`. Curves
        thinned from one chain would be dependent, and inflate the level of a test.

        Parameters
        ----------
        n_samples : int
            The number of curves.
        random_state : int, RandomState, Generator or None, default=None
            The source of randomness.
        n_steps : int, default=500
            The length of each chain.
        step_size : float, default=0.3
            The weight β in (0, 1] of a fresh draw ξ from the base in the proposal
            √(1 − β²) x + βξ, both measured from the mean.

        Returns
        -------
        X : ndarray of shape (n_samples, n_points)
            The curves on the grid.
        """
        check_scalar(n_steps, "n_steps", Integral, min_val=1)
        check_scalar(
            step_size,
            "step_size",
            Real,
            min_val=0,
            max_val=1,
            include_boundaries="right",
        )
        rng = check_rng(random_state)
        mean, factor = self.base.mean, step_size * self.base._factor()
        X = self.base.sample(n_samples, rng)
        energy = self._energy(X)
        moves = np.zeros(n_samples)
        for _ in range(n_steps):
            proposal = rng.standard_normal((n_samples, len(factor))) @ factor
            proposal += mean + np.sqrt(1 - step_size**2) * (X - mean)
            proposed = self._energy(proposal)
            accept = proposed - energy < rng.standard_exponential(n_samples)
            X[accept] = proposal[accept]
            energy = np.where(accept, proposed, energy)
            moves += accept
        # Each move keeps a share 1 − β² of the variance that the start explains.
        if (1 - step_size**2) ** np.median(moves) > 0.05:
            warnings.warn(
                f"The chains accepted {moves.mean() / n_steps:.1%} of {n_steps} steps "
                "and still depend on their start. Raise n_steps, and lower step_size "
                "if few steps were accepted.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return X

    def _energy(self, X: np.ndarray) -> np.ndarray:
        if self.potential is None:
            raise ValueError(
                "Sampling needs the potential as well as its gradient. Pass "
                "potential to GibbsMeasure."
            )
        return _check_values(self.potential(X.copy()), "potential(X)", (len(X),))


def _sine_drift(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sine = 0.7 * np.sin(x)
    return sine, 0.7 * np.cos(x), -sine


class ConditionedDiffusion(GibbsMeasure):
    """The diffusion dX = b(X)dt + dW, conditioned to start and end at 0.

    By Girsanov's theorem it is a Gibbs measure on the Brownian bridge, with
    U = ½∫(b² + b′) and DU = bb′ + ½b″. The integral is taken on the grid, which
    should cover the interval finely.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        Times from 0 to `end`. None is 129 even points on [0, 30].
    coefficient : callable, default=None
        Maps an array x to the three arrays b(x), b′(x) and b″(x). None is
        b = 0.7 sin, the example of Wynne, Kasprzak and Duncan.
    end : float, default=None
        The time at which paths return to 0. None is the latest time of the grid.

    Examples
    --------
    >>> from sklearn_kertest.distributions import ConditionedDiffusion
    >>> measure = ConditionedDiffusion()
    >>> measure
    ConditionedDiffusion(<129 points on [0, 30]>)
    >>> measure.sample(3, random_state=0).shape
    (3, 129)
    """

    def __init__(
        self,
        grid: ArrayLike | None = None,
        *,
        coefficient: Callable[[np.ndarray], tuple[Any, Any, Any]] | None = None,
        end: float | None = None,
    ) -> None:
        if not (coefficient is None or callable(coefficient)):
            raise TypeError(
                "coefficient must be a function that returns b(x), b'(x) and b''(x); "
                f"got {coefficient!r}."
            )
        self.coefficient = coefficient or _sine_drift
        base = BrownianBridge(
            np.linspace(0, 30, 129) if grid is None else grid, end=end
        )
        super().__init__(base, self._gradient, self._potential)

    def _derivatives(self, X: np.ndarray) -> list[np.ndarray]:
        values = self.coefficient(X)
        if not isinstance(values, tuple | list) or len(values) != 3:
            raise ValueError(
                "coefficient must return a tuple of three arrays, b(x), b'(x) and "
                "b''(x), not b(x) alone."
            )
        return [np.broadcast_to(value, X.shape) for value in values]

    def _potential(self, X: np.ndarray) -> np.ndarray:
        b, slope, _ = self._derivatives(X)
        return (b**2 + slope) @ self.root_weights**2 / 2

    def _gradient(self, X: np.ndarray) -> np.ndarray:
        b, slope, curvature = self._derivatives(X)
        return b * slope + curvature / 2
