"""Separate samples as the rows and labels of a two-sample test."""

import numpy as np

from .._engine.arrays import concat_rows, is_on_host
from .curves import check_same_grid, own_grid
from .frames import Frame, column_labels, concat_frames, library_of, select_columns


def stack_samples(*samples: Frame) -> tuple[Frame, np.ndarray]:
    """Stack samples into the rows and group labels that a two-sample test takes.

    Parameters
    ----------
    *samples : array-like, sparse matrix, data frame or FDataGrid
        Two or more samples with the same columns. Data frames are matched by column
        name, and a vector is one column. Curves may be (curve, point, channel).

    Returns
    -------
    X : array, sparse matrix, data frame or FDataGrid
        The rows of all samples, in the columns of the first.
    y : ndarray of shape (n_samples,)
        The number of each row's sample: 0, 1, and so on.

    Examples
    --------
    >>> from sklearn_kertest import stack_samples
    >>> X, y = stack_samples([[1, 2], [3, 4]], [[5, 6]])
    >>> X.shape, y
    ((3, 2), array([0, 0, 1]))
    """
    if len(samples) < 2:
        raise ValueError(
            f"stack_samples needs two or more samples; got {len(samples)}."
        )
    parts: list[Frame] = [
        part if hasattr(part, "shape") else np.asarray(part) for part in samples
    ]
    sizes = [part.shape[0] for part in parts]
    y = np.repeat(np.arange(len(parts)), sizes)
    grids = list(map(own_grid, parts))
    if any(grid is not None for grid in grids):
        if any(grid is None for grid in grids):
            raise ValueError("Either every sample must be an FDataGrid, or none.")
        for part in parts[1:]:
            check_same_grid(part, grids[0], "the first sample")
        same = (part.copy(grid_points=grids[0]) for part in parts[1:])
        return parts[0].concatenate(*same), y
    frames = [part for part in parts if column_labels(part) is not None]
    if frames:
        parts = [_in_order_of(frames[0], part, k) for k, part in enumerate(parts)]
    if frames and len(set(map(library_of, parts))) == 1:
        return concat_frames(parts), y
    parts = [
        part if hasattr(part, "device") or is_on_host(part) else np.asarray(part)
        for part in parts
    ]
    parts = [part[:, None] if part.ndim == 1 else part for part in parts]
    if len({part.shape[1:] for part in parts}) > 1:
        shapes = ", ".join(str(tuple(part.shape)) for part in parts)
        raise ValueError(
            f"The samples must have the same columns; got shapes {shapes}."
        )
    return concat_rows(parts), y


def _in_order_of(first: Frame, part: Frame, number: int) -> Frame:
    """A frame's columns in the order of the first frame's."""
    wanted, found = column_labels(first) or [], column_labels(part)
    if found is None or found == wanted:
        return part
    if set(found) != set(wanted) or not len(found) == len(wanted) == len(set(found)):
        raise ValueError(
            f"Sample {number} has different columns from the first data frame: it "
            f"lacks {[c for c in wanted if c not in found][:5]} and adds "
            f"{[c for c in found if c not in wanted][:5]}. Select the shared columns, "
            "each once."
        )
    return select_columns(part, wanted)
