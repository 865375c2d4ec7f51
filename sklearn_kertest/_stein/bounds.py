"""The box in which a target lies, and the change of scale that opens it up.

Stein's identity needs a density that vanishes smoothly at the edge of its support.
After a log or a logit every density does, truncated or not.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from .._data.features import Features
from .._engine.arrays import to_host

#: The direction in which a lower and an upper bound lie.
OUTWARDS = np.array([-1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Bounds:
    """The (lower, upper) limits of each column, infinite where there is none."""

    limits: np.ndarray
    #: Whether they are only the extremes of some rows, which others may exceed.
    inferred: bool = False

    @classmethod
    def none(cls, n_columns: int) -> "Bounds":
        return cls(np.full((n_columns, 2), OUTWARDS * np.inf))

    @property
    def columns(self) -> np.ndarray:
        """Those that have a bound."""
        return np.flatnonzero(np.isfinite(self.limits).any(axis=1))

    def describe(self, names: ArrayLike | None) -> str:
        shown = [
            f"[{self.limits[j, 0]:.4g}, {self.limits[j, 1]:.4g}] for column "
            f"{j if names is None else np.asarray(names)[j]}"
            for j in self.columns[:4]
        ]
        more = len(self.columns) - len(shown)
        text = ", ".join(shown) + f" and {more} more" * (more > 0)
        return text + ", inferred from the rows" * self.inferred


def read_bounds(bounds: ArrayLike | Bounds, features: Features) -> Bounds | None:
    """The test's `bounds`, which hold all rows; None if they are to be inferred."""
    if isinstance(bounds, str) and bounds == "auto":
        return None
    X = to_host(features.dense_matrix())
    if not isinstance(bounds, Bounds):
        bounds = Bounds(_as_limits(bounds, X.shape[1]))
    lower, upper = bounds.limits.T
    if bounds.inferred:
        limits = np.minimum(lower, X.min(axis=0)), np.maximum(upper, X.max(axis=0))
        return replace(bounds, limits=np.column_stack(limits))
    for row, column in np.argwhere((lower > X) | (upper < X))[:1]:
        raise ValueError(
            f"X has {X[row, column]:g} at row {row}, column "
            f"{features.labels[column]!r}, outside bounds, which are "
            f"[{lower[column]:g}, {upper[column]:g}] there. Such a row cannot come "
            "from the target: correct the row or the bounds."
        )
    return bounds


def _as_limits(bounds: ArrayLike, n_columns: int) -> np.ndarray:
    given = np.array(bounds, dtype=object)
    # Pairs come first; failing that, all lower and then all upper ends.
    for pairs in (given, given.T):
        try:
            filled = np.where(pairs == np.array(None), OUTWARDS * np.inf, pairs)
            limits = np.broadcast_to(filled.astype(float), (n_columns, 2))
        except (TypeError, ValueError):
            continue
        if pairs.shape[-1:] == (2,) and np.all(limits[:, 0] < limits[:, 1]):
            return limits.copy()
    raise ValueError(
        'bounds must be "auto", a (lower, upper) pair with lower < upper, or such a '
        f"pair for each of the {n_columns} columns of X; got {bounds!r}. An end that "
        "is open is None."
    )


def unconstrained(
    X: np.ndarray, pull: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``z = log(x − lower) − log(upper − x)``, and minus the score of its density.

    `pull` is minus the score of x. Each column has a bound, and an open end no term.
    """
    closed = np.isfinite(limits)
    gaps = np.where(closed, np.abs(X[..., None] - limits), 1.0)
    below, above = gaps[..., 0], gaps[..., 1]
    width = np.where(closed.all(axis=1), limits[:, 1] - limits[:, 0], 1.0)
    # dx/dz is below * above / width, and the density of z has it as a factor.
    pull = (pull * below * above - closed[:, 0] * above + closed[:, 1] * below) / width
    # A row on a bound would be infinitely far out. It goes just beyond the next one.
    nearest = np.where(gaps > 0, gaps, gaps.max() or 1.0).min(axis=0)
    return np.log(np.maximum(gaps, nearest / 2)) @ -OUTWARDS, pull
