"""The points at which curves are observed, and integration over them."""

from collections.abc import Hashable, Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike


def grid_from_names(names: Iterable[Hashable] | None) -> np.ndarray | None:
    """Column labels as grid points, unchecked.

    None if one of them is not a finite number, or if they are the integers 0, 1, ...,
    which a frame gets when nobody names its columns.
    """
    if names is None:
        return None
    points = []
    default = True
    for position, name in enumerate(names):
        # float() would read True as 1 and an identifier such as "10_2" as 102.
        if isinstance(name, bool | np.bool_) or (isinstance(name, str) and "_" in name):
            return None
        try:
            points.append(float(name))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return None
        default = default and isinstance(name, Integral) and name == position
    grid = np.array(points)
    return None if default or not np.isfinite(grid).all() else grid


def check_grid(grid: ArrayLike | None, n_columns: int | None = None) -> np.ndarray:
    """Validate a grid, and return a copy of one channel's points in their order.

    A grid is distinct points in any order, or exact copies of such points, one for each
    channel of the `n_columns`. None is that many even points on [0, 1].
    """
    if grid is None and n_columns is not None:
        return np.linspace(0, 1, n_columns)
    try:
        given = np.array(grid, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"grid must hold numbers, one for each column of the curves: {error}."
        ) from error
    if given.ndim != 1 or given.size == 0:
        raise ValueError(
            f"grid must be a non-empty 1-D array of points, got shape {given.shape}. "
            "For p even points, pass np.linspace(0, 1, p)."
        )
    if not np.isfinite(given).all():
        raise ValueError(
            "grid contains NaN or infinity at position "
            f"{np.isfinite(given).argmin()}. Drop that point and its column."
        )

    values, counts = np.unique(given, return_counts=True)
    points = given[: values.size]
    copies = given.size // points.size
    if not np.array_equal(given, np.tile(points, copies)) or copies > points.size == 1:
        raise ValueError(
            f"grid repeats the point {values[counts.argmax()]:g}. Average or drop "
            "the repeated columns. If they are channels, put the channels side by "
            "side, each with the same points in the same order."
        )
    if n_columns is not None and (
        n_columns % given.size or n_columns > given.size == 1
    ):
        raise ValueError(
            f"grid has {given.size} points, but X has {n_columns} columns. Give one "
            "point for each column, or for each column of one channel where several "
            "channels lie side by side."
        )
    return points


def quadrature_weights(
    grid: ArrayLike | None, n_columns: int | None = None
) -> np.ndarray:
    """Trapezoid weights: ``x @ weights`` is the integral of x, summed over channels.

    A lone point has weight 1.
    """
    points = check_grid(grid, n_columns)
    weights = np.ones(points.size)
    if points.size > 1:
        order = np.argsort(points)
        weights[order] = np.convolve(np.diff(points[order]), [0.5, 0.5])
    return np.resize(weights, n_columns or np.asarray(grid).size)
