"""Curves that come as an array of (curve, point, channel), or as an FDataGrid.

scikit-fda is no dependency, so its objects are known by their attributes.
"""

from collections.abc import Sequence

import numpy as np

from .._engine.arrays import is_on_device, namespace, to_host
from .frames import Frame, Labels, column_labels, index_of, library_of, make_frame
from .grid import grid_from_names


def own_grid(X: Frame) -> np.ndarray | None:
    """The points of an FDataGrid, and None for an array or a frame."""
    # A frame would give a column of such a name as an attribute.
    if not hasattr(type(X), "to_grid"):
        return None
    if not hasattr(X, "data_matrix"):
        raise ValueError(
            f"X is an {type(X).__name__}, which has no common grid. Pass "
            "X.to_grid(points)."
        )
    if len(X.grid_points) != 1:
        raise ValueError(
            f"X holds functions of {len(X.grid_points)} arguments, and curves have "
            "one. Pass X.data_matrix.reshape(len(X), -1) to test it as a table."
        )
    return np.array(X.grid_points[0], dtype=float)


def check_same_grid(X: Frame, expected: np.ndarray | None, whose: str) -> None:
    """Refuse an FDataGrid whose points are not those of `whose`."""
    if expected is None or (grid := own_grid(X)) is None:
        return
    if grid.shape != expected.shape or not np.allclose(
        grid, expected, rtol=0, atol=1e-6 * np.ptp(expected)
    ):
        raise ValueError(
            f"The grid_points of X are not those of {whose}. Evaluate the curves "
            "there, with X.to_grid(points)."
        )


def flatten_curves(X: Frame) -> tuple[Frame, Labels | None]:
    """A matrix with the channels side by side, and labels that name the grid.

    Any other X is returned as it is, with its column names if it has some.
    """
    names: Sequence[str | None] = ()
    if (grid := own_grid(X)) is not None:
        X, names = X.data_matrix, X.coordinate_names
    elif not _has_channels(X):
        return X, column_labels(X)
    X = X if is_on_device(X) else np.asarray(X)
    (n_curves, n_points, n_channels), xp = X.shape, namespace(X)
    matrix = xp.reshape(X.mT, (n_curves, n_channels * n_points))
    points = (np.linspace(0, 1, n_points) if grid is None else grid).tolist()
    if n_channels == 1:
        return matrix, points
    # Names that are numbers could be taken for the grid.
    if len(set(names) - {None}) < n_channels or grid_from_names(names) is not None:
        names = [f"channel {k}" for k in range(n_channels)]
    return matrix, [(name, point) for name in names for point in points]


def _has_channels(X: Frame) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and np.asarray(X[0], dtype=object).ndim == 2
    return len(getattr(X, "shape", ())) == 3


def curves_like(X: Frame, matrix: Frame) -> Frame:
    """A matrix in the form that X has, so that the next step sees the same grid."""
    matrix, is_object = to_host(matrix), own_grid(X) is not None
    if not (is_object or _has_channels(X)):
        return make_frame(matrix, column_labels(X) or (), library_of(X), index_of(X))
    n_points = np.shape(X.data_matrix if is_object else X)[1]
    values = matrix.reshape(len(matrix), -1, n_points).mT
    return X.copy(data_matrix=values) if is_object else values
