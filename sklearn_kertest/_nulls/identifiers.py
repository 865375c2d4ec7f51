"""Columns that only name the rows, such as IDs, counters and time stamps."""

import numpy as np

from .._data.features import Features
from .._engine.arrays import take, to_host
from .design import Note

# So many rows rule out most columns; among fewer, any column can look like a name.
_FEW_ROWS = 16


def identifier_notes(features: Features, classes: np.ndarray | None) -> list[Note]:
    """Point out such columns, with a warning for those that separate the groups."""
    if features.is_sparse or features.kernel_rows is not None:
        return []
    if features.n_rows < _FEW_ROWS:
        return []
    idle = [
        place
        for _, place, n_levels in features.categories()
        if np.mean(features.cells([0], [place]) == n_levels) > 0.9
    ]
    separating = []
    for place in _candidates(features, classes):
        values = features.cells([0], [place])[0]
        is_counter = _is_counter(values)
        if classes is not None and _separates(values[:, None], classes)[0]:
            # Epoch seconds come as plain numbers, and are told by their order.
            is_stamp = bool(np.all(np.diff(values) > 0)) and values[0] > 1e9
            if is_counter or is_stamp or place in features.schema.dates:
                separating.append(place)
        elif is_counter:
            idle.append(place)
    notes = []
    if separating:
        text = (
            f"{_named(features, separating)} like an ID or a time stamp, and separates "
            "the groups by itself. Drop it, unless that is the difference to test."
        )
        notes.append(Note(text, warns=True))
    if idle:
        text = f"{_named(features, idle)} like an ID, which only names the row."
        notes.append(Note(text))
    return notes


def _candidates(features: Features, classes: np.ndarray | None) -> list[int]:
    """The columns that count in their first rows, or separate the groups in some."""
    matrix = features.matrix()
    found = (np.diff(to_host(matrix[:8, :]), axis=0) == 1).all(axis=0)
    if classes is not None:
        rows = np.argsort(classes, kind="stable")
        rows = rows[np.linspace(0, len(rows) - 1, _FEW_ROWS).astype(int)]
        some = to_host(take(matrix, rows))
        # Among measurements, only whole numbers and epoch seconds can be names.
        may_name = (some == np.rint(some)).all(axis=0) | (some[0] > 1e9)
        may_name[list(features.schema.dates)] = True
        some = some[:, may_name]
        varies = (some != some[0]).any(axis=0)
        found[may_name] |= varies & _separates(some, classes[rows])
    return [
        j for j in np.flatnonzero(found).tolist() if j not in features.schema.levels
    ]


def _is_counter(values: np.ndarray) -> bool:
    """Whole numbers that hardly repeat, and mostly follow each other."""
    distinct = np.unique(values)
    is_whole = np.array_equal(distinct, np.rint(distinct))
    is_fine = is_whole and len(distinct) >= max(len(values) / 2, _FEW_ROWS / 2)
    steps = np.diff(values)
    return bool(is_fine and (np.median(np.diff(distinct)) <= 2 or np.all(steps > 0)))


def _separates(table: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each column, whether the groups' ranges at most touch."""
    order, starts = np.argsort(classes), np.unique(np.sort(classes), True)[1]
    lows = np.sort(np.fmin.reduceat(table[order], starts), axis=0)
    highs = np.sort(np.fmax.reduceat(table[order], starts), axis=0)
    return (lows[1:] >= highs[:-1]).all(axis=0) & (lows[-1] > lows[0])


def _named(features: Features, places: list[int]) -> str:
    names = ", ".join(repr(features.labels[place]) for place in places[:5])
    return f"Column {names} looks" if len(places) == 1 else f"Each of {names} looks"
