"""Telling curves from a table whose columns are numbered."""

import numpy as np

from .._engine.arrays import to_host
from .features import Features
from .grid import grid_from_names
from .layout import Layout


def are_on_grid(features: Features) -> bool:
    """Whether the columns are points of curves, and not identifiers in sorted order."""
    if not features.are_curves:
        return False
    names = np.unique(np.asarray(grid_from_names(features.labels)))
    steps = np.diff(names)
    # Days of visits may look like identifiers too, but their values do not.
    is_suspect = np.all(names % 1 == 0) and steps.std() > steps.mean() / 2
    # These are what a file makes of columns that nobody named.
    is_suspect |= list(features.labels) == list(map(str, range(len(names))))
    return not is_suspect or neighbours_agree(features)


def neighbours_agree(curves: Features) -> bool:
    """Whether a point is clearly more like the next than like any of its channel."""
    some = curves.take_rows(np.arange(0, curves.n_rows, 1 + curves.n_rows // 1000))
    values = np.ma.masked_invalid(to_host(some.dense_matrix()))
    if values.count() < values.size / 2:
        # Only curves are observed so seldom.
        return True
    values = values[:, Layout.of(curves.labels, values.shape[1]).columns]
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    of_any_pair = 2 * values.var(axis=2, ddof=1).mean()
    return bool(np.mean(np.diff(values) ** 2) < 0.8 * of_any_pair)
