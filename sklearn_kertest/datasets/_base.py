"""Checks that the generators share."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar

from .._data.grid import check_grid


def check_count(value: int, name: str, minimum: int = 1) -> None:
    check_scalar(value, name, Integral, min_val=minimum)


def make_grid(grid: ArrayLike, end: float = 1.0) -> np.ndarray:
    """Return the given points, or that many even points on [0, end]."""
    if isinstance(grid, int | np.integer):
        check_count(int(grid), "grid", 2)
        return np.linspace(0, end, grid)
    points = check_grid(grid)
    if points.min() < 0 or points.max() > end:
        raise ValueError(
            f"grid must lie in [0, {end:g}], where the curves are defined; got points "
            f"from {points.min():g} to {points.max():g}. Rescale it."
        )
    return points
