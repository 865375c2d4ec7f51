"""Making groups of sparse curves alike in how densely they were observed.

A curve that is rebuilt from fewer points is smoother, and a test would see that.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def unevenly_observed(curves: np.ndarray, y: ArrayLike | None) -> np.ndarray | None:
    """Codes of the groups in y, if their numbers of points differ beyond chance."""
    counts = np.count_nonzero(~np.isnan(curves), axis=1)
    if y is None or not np.ptp(counts) or np.size(y) != len(curves):
        return None
    labels = np.asarray(y).ravel().astype(str)
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or sizes.min() < 2:
        return None
    pvalue = stats.kruskal(*(counts[groups == g] for g in range(len(sizes)))).pvalue
    return groups if pvalue < 0.01 else None


def match_counts(
    curves: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Drop points at random until all groups have one distribution of point counts."""
    missing = np.isnan(curves)
    counts = curves.shape[1] - missing.sum(axis=1)
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    quantile = np.empty(len(curves))
    for rows in members:
        ranks = np.argsort(np.argsort(counts[rows] + rng.random(len(rows))))
        quantile[rows] = (ranks + rng.random(len(rows))) / len(rows)
    kept = np.min(
        [np.sort(counts[rows])[(quantile * len(rows)).astype(int)] for rows in members],
        axis=0,
    )
    ranks = np.argsort(np.argsort(rng.random(curves.shape) + missing, axis=1), axis=1)
    return np.where(ranks < kept[:, None], curves, np.nan)
