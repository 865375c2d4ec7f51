"""Rows that were recorded twice, as against values that coincide."""

import numpy as np

from .autocorrelation import chance
from .serial import as_series

# More equal rows than this are a frequent value, such as that of a stuck sensor.
_MOST_COPIES = 3


def find_copies(X: np.ndarray, record: np.ndarray | None) -> np.ndarray | None:
    """A label for each row that only its copies share; None if there are no copies.

    A copy is equal in X, and in the other columns of its `record`.
    """
    if X.shape[1] > 3 and len(X) > 8:
        # A copy may have a number of its own.
        steps = np.diff(X[:9], axis=0)
        counts_rows = (steps == steps[0]).all(axis=0) & (steps[0] != 0)
        X = X[:, ~counts_rows] if counts_rows.sum() == 1 else X
    keys = _hashes(X if record is None else np.concatenate([X, record], axis=1))
    ordered = np.sort(keys)
    if not np.any(ordered[1:] == ordered[:-1]):
        return None
    _, first, kinds, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    n_copied = np.count_nonzero((counts > 1) & (counts <= _MOST_COPIES))
    is_copied = counts[kinds] <= _MOST_COPIES
    is_discrete = np.count_nonzero(counts > _MOST_COPIES) > max(1, len(counts) / 20)
    if not n_copied or is_discrete:
        return None
    distinct = X[np.sort(first)]
    are_adjacent = np.mean((keys[1:] == keys[:-1]) & is_copied[1:]) > 0.1
    # A chain repeats its refused moves: at times for long, or else it moves but little.
    if are_adjacent and (
        not is_copied.all() or chance(*as_series(distinct, None)) < 0.001
    ):
        return None
    if _could_coincide(distinct, len(X), int(n_copied)):
        return None
    if n_copied >= 10 * np.count_nonzero(counts > _MOST_COPIES):
        # Where many rows were copied, a few were copied more often.
        is_copied = counts[kinds] <= 2 * _MOST_COPIES - 1
    own = np.where(is_copied, first[kinds], np.arange(len(X)))
    return np.unique(own, return_inverse=True)[1]


def _could_coincide(distinct: np.ndarray, n_rows: int, n_copied: int) -> bool:
    if distinct.shape[1] >= 8:
        # Rows that coincide by chance would far more often do so in half the columns.
        halves = (np.unique(_hashes(distinct[:, half::2])) for half in (0, 1))
        if sum(len(distinct) - len(kinds) for kinds in halves) <= n_copied / 10:
            return False
    chances = np.sort(_chances_of_a_tie(distinct))
    # Columns may depend on each other, so only the three finest are multiplied.
    by_chance = n_rows**2 / 2 * np.prod(chances[:3])
    # Ties in one column could be those of counts on a log scale, unless they are few.
    is_finest_alone = len(chances) == 1 or chances[1] > 1 / n_rows
    return bool(
        by_chance > n_copied / 20 or (is_finest_alone and n_copied > len(distinct) / 4)
    )


def _hashes(table: np.ndarray) -> np.ndarray:
    """Integers that overflow, which unlike a product of floats are exact in any row."""
    bits = (table + 0.0).view(np.uint64)
    factors = np.arange(1, table.shape[1] + 1, dtype=np.uint64) ** 3
    factors = factors * np.uint64(0x9E3779B97F4A7C15) | np.uint64(1)
    return (bits ^ (bits >> np.uint64(31))) @ factors


def _chances_of_a_tie(distinct: np.ndarray) -> np.ndarray:
    """For each column, the chance that two unrelated rows agree in it."""
    chances, n_pairs = [], len(distinct) * (len(distinct) - 1) / 2
    for column in distinct.T[:64]:
        values, counts = np.unique(column, return_counts=True)
        steps = np.sort(np.diff(values))
        steps = steps[1:] / steps[:1]
        # On a grid, each small number of steps parts twice as many pairs as tie.
        on_grid = np.count_nonzero(
            (steps < 4.5) & (np.abs(steps - steps.round()) < 1e-4)
        )
        chances.append(np.maximum(counts @ (counts - 1) / 2, on_grid / 8) / n_pairs)
    return np.array(chances)
