"""Rows that were recorded twice, as against values that coincide."""

import numpy as np

# More equal rows than this are a frequent value, such as that of a stuck sensor.
_MOST_COPIES = 3


def find_copies(X: np.ndarray, record: np.ndarray | None) -> np.ndarray | None:
    """A label for each row that only its copies share; None if there are no copies.

    A copy is equal in X, and in the other columns of its `record`.
    """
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
    is_chain = np.mean((keys[1:] == keys[:-1]) & is_copied[1:]) > 0.1
    if not n_copied or is_discrete or is_chain:
        return None
    chances = np.sort(_chances_of_a_tie(X[first]))
    # Columns may depend on each other, so only the three finest are multiplied.
    by_chance = len(X) ** 2 / 2 * np.prod(chances[:3])
    # Ties in one column could be those of counts on a log scale, unless they are few.
    is_finest_alone = len(chances) == 1 or chances[1] > 1 / len(X)
    if by_chance > n_copied / 20 or (is_finest_alone and n_copied > len(counts) / 4):
        return None
    own = np.where(is_copied, first[kinds], np.arange(len(X)))
    return np.unique(own, return_inverse=True)[1]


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
