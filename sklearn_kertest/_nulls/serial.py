"""Telling series from independent or sorted rows, and cutting them into blocks."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from .adjustment import curves
from .arrangements import ranks_within
from .autocorrelation import centred, chance, interleaving, memory
from .regression import Regression

# The shares of independent X, and of independent residuals, that are taken for series.
_FALSE_X, _FALSE_Y = 0.005, 0.01
# Independent rows never look more like a series than this.
_CERTAIN = 1e-5


@dataclass(frozen=True)
class Series:
    """Rows that depend on those before them."""

    #: The chain of each row, from 0.
    chains: np.ndarray
    #: About how many rows apart the dependence has fallen to a third.
    memory: float
    n_columns: int
    is_certain: bool = True

    @property
    def order(self) -> np.ndarray:
        """The rows, chain by chain."""
        return np.argsort(self.chains, kind="stable")

    def period(self, n_rows: int, fewest: int) -> int | None:
        """The rows in a block and its gap; None if `fewest` blocks do not fit."""
        most = n_rows // max(3 * self.memory, 2)
        if most < fewest:
            return None
        # Long blocks lose few rows to the gaps, but power needs many blocks as well.
        long = min(n_rows // (16 * self.memory + 4), max(4 * fewest, n_rows**0.5))
        short = min(n_rows // (6 * self.memory + 2), 3 * fewest)
        return n_rows // int(max(long, short, min(most, 1.5 * fewest)))

    def blocks(self, runs: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
        """Places in `runs`, which are sorted labels, and their blocks of one length."""
        # What crosses a gap falls with its length, and weighs more in many columns.
        excess = 28 * self.memory * min(self.n_columns, 100) ** 0.25 / period
        gap = math.ceil(self.memory * math.log(max(excess, math.e)))
        length = max(period - gap, -(-period // 2))
        sizes = np.bincount(runs)
        owners = np.repeat(np.arange(len(sizes)), sizes // period)
        slots = sizes[owners] / (sizes // period)[owners]
        starts = (ranks_within(owners) + 0.5) * slots - length / 2
        starts = (np.cumsum(sizes) - sizes)[owners] + starts.astype(int)
        places = (starts[:, None] + np.arange(length)).ravel()
        return places, np.repeat(np.arange(len(starts)), length)

    @property
    def reach(self) -> int:
        """How far apart rows are all but independent."""
        return math.ceil(3 * self.memory)


def _tamed(X: np.ndarray) -> np.ndarray:
    """X, with ranks for each column whose few wild cells would hide its order."""
    squares = np.square(X - X.mean(axis=0))
    is_wild = squares.max(axis=0, initial=0) > min(25, len(X) / 3) * squares.mean(
        axis=0
    )
    if not is_wild.any():
        return X
    X = X.copy()
    X[:, is_wild] = rankdata(X[:, is_wild], axis=0)
    return X


def as_series(
    X: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The columns of X and their absolute deviations, standardised within groups."""
    levels = centred(np.subtract(X.T, X[0, :, None], order="C"), groups)
    return levels, centred(np.abs(levels), groups)


def declared_series(X: np.ndarray, chains: np.ndarray | None) -> Series:
    """Rows that are known to be chains, interleaved or as labelled."""
    X = _tamed(X)
    if chains is None:
        count, pvalue = interleaving(as_series(X, None)[0])
        chains = np.arange(len(X)) % (count if pvalue < _FALSE_X else 1)
    ordered = X[np.argsort(chains, kind="stable")]
    return Series(chains, max(map(memory, as_series(ordered, None))), X.shape[1])


def find_series(
    X: np.ndarray,
    groups: np.ndarray | None = None,
    residuals: np.ndarray | None = None,
    others: np.ndarray | None = None,
    is_declared: bool = False,
) -> Series | None:
    """The dependence that a test must allow for, if X and any residuals both have it.

    `residuals` are rows. `others` are further columns that a table may be sorted by.
    """
    y = None if residuals is None else centred(_tamed(residuals.T).T, None)
    is_free = y is not None and min(chance(y), interleaving(y)[1]) > _FALSE_Y
    if is_free and not is_declared:
        return None
    count, pvalue = _evidence(X := _tamed(X), groups)
    if pvalue < _FALSE_X and (patched := _without_stuck_runs(X)) is not X:
        X, (count, pvalue) = patched, _evidence(patched, groups)
    if pvalue >= _FALSE_X and not is_declared:
        return None

    chains = np.arange(len(X)) % count
    order = np.argsort(chains, kind="stable")
    X, y = X[order], None if y is None else y[:, order]
    groups = None if groups is None else groups[order]
    table = X if others is None else np.c_[X, others[order]]
    is_ordered, is_key = _ordered_columns(table, groups, chains[order])
    levels, spreads = as_series(X[:, ~is_ordered[: X.shape[1]]], groups)
    if not is_declared:
        if y is not None and chance(y) > _FALSE_Y:
            return None
        if is_key.any():
            # A sorted table is independent given its key; a series with dates is not.
            left = _detrended(table[:, is_key.argmax()], groups, levels, spreads, y)
            pvalue = min(chance(left[0], left[1]), chance(left[2]))
        elif is_ordered.any():
            pvalue = chance(levels, spreads)
        if pvalue >= _FALSE_X:
            return None

    length = max(memory(levels), memory(spreads))
    if y is not None:
        own = memory(y)
        # What counts is the product of two autocorrelations, and a key's is 1.
        is_slow = is_key[: X.shape[1]].any() and own < len(X) / 30
        length = own if is_slow else length * own / (length + own + 1e-300)
    return Series(chains, length, X.shape[1], is_declared or pvalue < _CERTAIN)


def _evidence(X: np.ndarray, groups: np.ndarray | None) -> tuple[int, float]:
    """The number of interleaved chains, and a p-value for independent rows."""
    levels, spreads = as_series(X, groups)
    count, pvalue = interleaving(levels)
    return (count, pvalue) if pvalue < _FALSE_X / 4 else (1, chance(levels, spreads))


def _without_stuck_runs(X: np.ndarray) -> np.ndarray:
    """X, less each stretch of one value in a column that otherwise never repeats.

    That is a sensor that stuck: an event for the test to find, and no memory.
    """
    repeats = X[1:] == X[:-1]
    stretches = repeats[2:] & repeats[1:-1] & repeats[:-2]
    n_runs = np.count_nonzero(np.diff(stretches, axis=0, prepend=False) & stretches, 0)
    patched = X
    for column in np.flatnonzero(n_runs == 1):
        is_stuck = X[:, column] == X[stretches[:, column].argmax(), column]
        rest = X[~is_stuck, column]
        if len(np.unique(rest)) > 10:
            patched = X.copy() if patched is X else patched
            # Any independent values of the right spread will do in its place.
            patched[is_stuck, column] = np.random.default_rng(0).choice(
                rest, is_stuck.sum()
            )
    return patched


def _members(groups: np.ndarray | None, n_rows: int) -> list[np.ndarray]:
    if groups is None:
        return [np.arange(n_rows)]
    return np.split(
        np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]
    )


def _ordered_columns(
    table: np.ndarray, groups: np.ndarray | None, chains: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns are monotone in each group, or change only a few times.

    Also those among them that change well inside a group, and so may be a sort key.
    """
    is_monotone, moves = np.ones((2, table.shape[1]), dtype=bool) * [[True], [False]]
    most_changes = np.zeros(table.shape[1], int)
    for rows in _members(groups, len(table)):
        steps = np.diff(table[rows], axis=0)[np.diff(chains[rows]) == 0]
        is_monotone &= (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        most_changes = np.maximum(most_changes, np.count_nonzero(steps, axis=0))
        middle = table[rows[len(rows) // 10 : len(rows) - len(rows) // 10]]
        moves |= np.ptp(middle, axis=0) > 0
    is_ordered = is_monotone | (most_changes < 5)
    return is_ordered, is_ordered & moves


def _detrended(
    key: np.ndarray, groups: np.ndarray | None, *kinds: np.ndarray | None
) -> list[np.ndarray]:
    """Each kind of series, less its smooth dependence on the key in each group."""
    parts = [np.empty((0, len(key))) if kind is None else kind for kind in kinds]
    series = np.concatenate(parts)
    for rows in _members(groups, len(key)):
        axes = np.array([key[rows] - key[rows[0]], np.arange(len(rows))])
        axes = centred(axes, None) * len(rows) ** 0.5
        terms = np.vstack([axes, *curves(axes, min(round(len(rows) ** 0.3), 16))])
        series[:, rows] = Regression(series[:, rows], terms).residuals
    parts = np.split(series, np.cumsum([len(part) for part in parts[:-1]]))
    # What is left of a function of the key is only the error of the curves.
    return [centred(part[np.vecdot(part, part) > 1e-3], None) for part in parts]
