"""Columns that only name the rows, such as IDs, counters and time stamps."""

import numpy as np

from .._data.features import Features
from .._engine.arrays import take, to_host
from .design import Note

# So many rows rule out most columns; among fewer, any column can look like a name.
_FEW_ROWS = 16
# A table with more columns of distinct whole numbers holds counts, such as reads.
_MOST_IDS = 20


def identifier_notes(features: Features, classes: np.ndarray | None) -> list[Note]:
    """Point out such columns, with a warning for those that separate the groups."""
    if features.is_sparse or features.kernel_rows is not None:
        return []
    if features.n_rows < _FEW_ROWS:
        return []
    idle, separating = [], []
    for _, place, n_levels in features.categories():
        codes = features.cells([0], [place])[0]
        if np.mean(codes == n_levels) > 0.9:
            idle.append(place)
        elif classes is not None and n_levels >= 10:
            cells = np.unique(np.c_[codes, classes][codes < n_levels], axis=0)
            separating += [place] * (len(cells) == n_levels)
    candidates = _candidates(features, classes)
    holds_counts = bool(candidates) and _holds_counts(features)
    for place in candidates:
        values = features.cells([0], [place])[0]
        steps, n_distinct = np.diff(values), len(np.unique(values))
        is_counter = np.mean(np.isclose(steps, steps[0])) > 0.9 and steps[0] > 0
        if classes is not None and _separates(values[:, None], classes)[0]:
            # Epoch seconds come as plain numbers, and are told by their order.
            is_stamp = values[0] > 1e9 and np.all(steps >= 0)
            is_id = np.all(values % 1 == 0) and n_distinct > 0.9 * len(values)
            is_id = is_id and not holds_counts
            if is_counter or is_stamp or is_id or place in features.schema.dates:
                separating.append(place)
        elif is_counter and steps[0] == 1:
            idle.append(place)
    notes = []
    if separating:
        text = (
            f"{_named(features, separating)} like an ID or a time stamp, and separates "
            "the groups by itself. Drop it, unless that is the difference to test."
        )
        notes.append(Note(text, warns=True))
    if idle:
        text = f"{_named(features, idle)} like an ID, which only names the row. "
        text += "If it is text that holds amounts or dates, convert it."
        notes.append(Note(text))
    return notes


def _candidates(features: Features, classes: np.ndarray | None) -> list[int]:
    """The columns that count in their first rows, or separate the groups in some."""
    matrix = features.matrix()
    with np.errstate(invalid="ignore"):
        steps = np.diff(to_host(matrix[:8, :]).astype(float), axis=0)
        found = (np.abs(steps - steps[0]) < 1e-6 * steps[0]).all(axis=0)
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


def _holds_counts(features: Features) -> bool:
    first = np.sort(to_host(features.matrix()[:_FEW_ROWS, :]), axis=0)
    is_whole = (first == np.rint(first)).all(axis=0)
    return np.sum(is_whole & (first[1:] > first[:-1]).all(axis=0)) > _MOST_IDS


def _separates(table: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each column, whether the groups' ranges at most touch."""
    order, starts = np.argsort(classes), np.unique(np.sort(classes), True)[1]
    lows = np.sort(np.fmin.reduceat(table[order], starts), axis=0)
    highs = np.sort(np.fmax.reduceat(table[order], starts), axis=0)
    return (lows[1:] >= highs[:-1]).all(axis=0) & (lows[-1] > lows[0])


def _named(features: Features, places: list[int]) -> str:
    names = ", ".join(repr(features.labels[place]) for place in places[:5])
    return f"Column {names} looks" if len(places) == 1 else f"Each of {names} looks"
