"""A column of numbers, categories, dates or gaps, as positions along an axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.features import as_matrix
from .._data.frames import Frame, series_of
from .._data.tables import INFER, read_table
from .._summary import one_line
from ._base import LITERAL, as_dates

if TYPE_CHECKING:
    from matplotlib.axis import Axis

_MOST_CATEGORIES = 10


def place(axis: Axis, X: Frame, column: int) -> np.ndarray:
    """Put ticks on the axis of column 0 (across) or 1, and return where rows lie."""
    table, schema = read_table(X, INFER)
    values = np.array(as_matrix(table)[:, column])
    missing, levels = np.isnan(values), schema.levels.get(column)
    # Spread the rows of a category, which would hide each other.
    jitter = np.random.default_rng(column).uniform(-0.3, 0.3, len(values))
    cell = (series_of(X) or np.asarray(X).T)[column][int(missing.argmin())]
    if levels is None and (isinstance(cell, bool | np.bool_) or missing.all()):
        levels = (False, True)
    if levels is not None:
        codes = np.where(missing, len(levels) + 1, values).astype(int)
        counts = np.bincount(codes, minlength=len(levels))[: len(levels)]
        is_lumped = ~np.isin(codes, np.argsort(-counts)[:_MOST_CATEGORIES]) & ~missing
        shown, codes = np.unique(
            np.where(is_lumped, len(levels), codes), return_inverse=True
        )
        names = [one_line([*levels, "(other)", "(missing)"][k], 20) for k in shown]
        is_crowded = column == 0 and max(map(len, names)) * len(names) > 45
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
        axis.set_ticks(range(len(names)), names, **slant, **LITERAL)
        return codes + jitter
    if column in schema.dates:
        values = as_dates(axis, (values * 1e3).astype("M8[ms]"))
    if not missing.any():
        return values
    # Missing cells get a strip of their own, to which the scale does not reach.
    low, high = np.nanmin(values), np.nanmax(values)
    width = 0.12 * (high - low or 1)
    axis.set_view_interval(low, low + width / 0.12, ignore=True)
    ticks = axis.get_majorticklocs()
    axis.set_ticks(ticks[(ticks >= low - width / 4) & (ticks <= high)])
    axis.set_ticks([low - 1.3 * width], ["(missing)"], minor=True)
    return np.where(missing, low + width * (jitter - 1.3), values)
