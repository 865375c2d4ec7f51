"""The target's correlations, as its gradients show them, and the map that undoes them.

Among correlated columns the gradients are large along the narrow directions, and the
distances along the wide ones, so a kernel on the columns sees errors along neither.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import StandardScaler

from .._engine.arrays import take, to_host
from .._engine.caching import cached_property
from .targets import Target


class Whitener(StandardScaler):
    """Scale the columns. A test of fit also has it undo the target's correlations."""

    #: Set by the test, as it needs the gradients.
    matrix_: np.ndarray | None = None

    def transform(self, X: ArrayLike, copy: bool | None = None) -> np.ndarray:
        """Return the scaled columns, times any matrix."""
        scaled = super().transform(X, copy=copy)
        return scaled if self.matrix_ is None else np.asarray(scaled) @ self.matrix_


@dataclass(frozen=True)
class NormalFit:
    """The normal law whose gradients are nearest to the target's."""

    covariance: np.ndarray
    #: The share of the gradients' variance that it leaves: 0 for a normal target.
    misfit: float


def fit_normal(x: np.ndarray, u: np.ndarray) -> NormalFit | None:
    """From rows of unit scale and minus their gradients; None if these are too few.

    This is the regression of one on the other that is symmetric and favours neither
    side, ``C Cov(u) C = Cov(x)``. It is exact for a normal target, whatever the rows.
    """
    if len(x) <= x.shape[1] + 2:
        return None
    x, mean = x - x.mean(axis=0), u.mean(axis=0)
    centred = u - mean
    try:
        covariance = _geometric_mean(x.T @ x, centred.T @ centred)
        pulls = centred @ covariance
        fit = np.clip(np.vdot(x, centred) / np.vdot(pulls, centred), 0, 1) ** 2
        if fit < 1 - 1e-9:
            # The test asks whether u has mean zero. Centring it would stretch the very
            # direction in which it has not, by chance, and so reject too often.
            x += fit * mean @ covariance
            covariance = _geometric_mean(x.T @ x, u.T @ u)
    except np.linalg.LinAlgError:
        return None
    return NormalFit(covariance, 1 - fit)


def _geometric_mean(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The positive definite C with ``C b C = a``."""
    root = np.linalg.cholesky(a)
    values, vectors = np.linalg.eigh(root.T @ b @ root)
    if not values[0] > 1e-12 * values[-1]:
        raise np.linalg.LinAlgError
    root = root @ vectors * values**-0.25
    return root @ root.T


class Coupling:
    """How a target ties its columns to each other, judged from enough of the rows."""

    def __init__(self, target: Target) -> None:
        n, width = target.negative_score.shape
        rows = np.arange(0, n, max(1, n // max(2000, 20 * width)))
        self.features = target.features.take_rows(rows)
        x = to_host(self.features.matrix())
        self._was_fitted = target.was_fitted
        self.scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
        self._x = x / self.scale
        self._u = to_host(take(target.negative_score, rows)) * self.scale

    @cached_property
    def exists(self) -> bool:
        """Whether some column's gradient is no smooth function of that column alone."""
        # A chain repeats its rows.
        moves = np.r_[True, np.diff(self._x, axis=0).any(axis=1)]
        x, u = self._x[moves], self._u[moves]
        if min(x.shape) < 2:
            return False
        steps = np.diff(np.take_along_axis(u, np.argsort(x, axis=0), axis=0), axis=0)
        # In the order of its column, a smooth gradient moves by about 2.5 / n.
        typical = np.median(np.abs(steps), axis=0)
        return bool(np.any(typical > min(8 / len(x), 0.5) * u.std(axis=0)))

    @cached_property
    def normal(self) -> NormalFit | None:
        """For the columns over `scale`."""
        return fit_normal(self._x, self._u) if self.exists else None

    def whitener(self, n_units: int) -> Whitener | None:
        """None where the correlations are weak, or not known well enough."""
        if self.normal is None:
            return None
        variances, axes = np.linalg.eigh(self.normal.covariance)
        variances = variances.clip(1e-14 * variances[-1])
        # The fit's noise comes from the rows that are tested, and would break the
        # level: so go only a part of the way.
        crowding = len(variances) / min(n_units, len(self._x))
        power = 1 - 6 * self.normal.misfit * crowding
        # All the correlations of a fitted family may be chance.
        by_chance = 6 * (max(self.normal.misfit, self._was_fitted) * crowding) ** 0.5
        if power * np.log(variances[-1] / variances[0]) < np.log(2) + by_chance:
            return None
        rows = self.features.as_given(self._x * self.scale)
        whitener = Whitener().fit(rows)
        whitener.scale_ = self.scale
        whitener.matrix_ = axes * variances ** (-power / 2) @ axes.T
        return whitener
