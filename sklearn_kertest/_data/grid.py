"""The points at which curves are observed, and integration over them."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def grid_from_names(names: Iterable[Hashable] | None) -> np.ndarray | None:
    """Column labels as grid points, unchecked.

    Durations count in days, and dates in days from the earliest. None if a label is not
    a point, or if they are the integers 0, 1, ..., which a frame gets when nobody names
    its columns.
    """
    names = iter(() if names is None else names)
    if (first := next(names, None)) is None:
        return None
    if isinstance(first, tuple):
        tuples: list[Any] = [first, *names]
        level = level_of_points(tuples)
        return None if level is None else grid_from_names(t[level] for t in tuples)
    points = []
    default = True
    try:
        origin = as_point(first)
        for position, name in enumerate(chain([first], names)):
            point = as_point(name)
            point = point - origin if isinstance(origin, date) else point
            is_number = isinstance(origin, float)
            points.append(float(point if is_number else point / timedelta(days=1)))
            default = default and isinstance(name, Integral) and name == position
    except (TypeError, ValueError):
        return None
    grid = np.array(points)
    if default or not np.isfinite(grid).all():
        return None
    return grid - grid.min() if isinstance(origin, date) else grid


def is_grid(names: Iterable[Hashable] | None) -> bool:
    """Whether column labels are points in order, and so the rows are curves."""
    if (points := grid_from_names(names)) is None:
        return False
    if (order := channel_order(points)) is not None:
        points = points[order]
    try:
        steps = np.diff(check_grid(points))
    except ValueError:
        return False
    return len(steps) > 1 and bool(np.all(steps > 0) or np.all(steps < 0))


def as_point(name: Any) -> Any:
    """A label as a float, a date or a duration; an error if it is none of these."""
    if isinstance(name, date | timedelta):
        return name
    if isinstance(name, np.datetime64):
        return name.astype("M8[us]").item()
    if hasattr(name, "start_time"):  # A period of pandas.
        return name.start_time
    # float() would read True as 1 and an identifier such as "10_2" as 102.
    if isinstance(name, bool | np.bool_) or (isinstance(name, str) and "_" in name):
        raise ValueError(name)
    with suppress(ValueError):
        return float(name)
    return datetime.fromisoformat(name)


def level_of_points(names: list[Any]) -> int | None:
    """Which part of labels such as (channel, point) is the point.

    Where channels are numbered too, it is the level of times, or else of most values.
    """
    if not all(isinstance(name, tuple) for name in names):
        return None
    found, best = None, (False, 2)
    for number, level in enumerate(zip(*names, strict=False)):
        if (grid := grid_from_names(level)) is not None and np.ptp(grid):
            merit = not isinstance(as_point(level[0]), float), len(set(level))
            if merit >= best:
                found, best = number, merit
    return found


def channel_order(points: ArrayLike | None) -> np.ndarray | None:
    """The order that puts channels side by side, if they alternate at each point."""
    points = np.asarray(points)
    if points.ndim != 1 or not len(points):
        return None
    width = np.argmax(points != points[0])
    if width < 2 or not np.array_equal(points, np.repeat(points[::width], width)):
        return None
    return np.arange(len(points)).reshape(-1, width).T.ravel()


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
