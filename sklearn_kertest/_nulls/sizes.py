"""Making clusters of unequal size nearly exchangeable, at the least cost in rows."""

import numpy as np

from .arrangements import ranks_within
from .units import MIN_UNITS, Units

# The z-score of a correlation that sizes unrelated to the response seldom reach.
_BY_CHANCE = 2.5
# How much noisier than the others the clusters that carry the response may be.
_NOISIER = 1.1
# Rows are left out for power alone only where that gains this much.
_WORTH_IT = 1.15


def trimmed(
    clusters: Units,
    X: np.ndarray,
    response: np.ndarray,
    classes: np.ndarray | None,
    must_match: bool,
) -> Units:
    """Drop the smallest clusters and cut the largest, for the most precise test.

    If `must_match`, the sizes that are left must not follow the `response`, which has
    a column for each cluster. Clusters of one size always do.
    """
    sizes = clusters.all_sizes()
    levels = np.unique(np.quantile(sizes, np.linspace(0, 1, 33), method="lower"))
    shared, best, choice = _shared_variance(clusters, X), 0.0, (levels[0], levels[0])
    for floor in levels:
        kept = sizes >= floor
        if floor > levels[0] and not _are_enough(kept, classes):
            break
        weights = response[:, kept] - response[:, kept].mean(axis=1, keepdims=True)
        for cap in levels[levels >= floor][::-1]:
            noise = 1 / np.minimum(sizes[kept], cap)
            if cap == floor or not (must_match and _follows(noise, weights)):
                break
        precision = np.vdot(weights, weights) / np.mean(shared + (1 - shared) * noise)
        if precision > _WORTH_IT * best:
            best, choice = precision, (floor, cap)
    return _cut(clusters, *choice)


def _are_enough(kept: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether each group keeps half of its clusters, and enough to reject."""
    groups = np.zeros(len(kept), int) if classes is None else classes
    before, after = np.bincount(groups), np.bincount(groups, kept)
    fewest = np.minimum(before, MIN_UNITS if classes is not None else 2 * MIN_UNITS)
    return bool(np.all(after >= np.maximum(fewest, before / 2)))


def _follows(noise: np.ndarray, weights: np.ndarray) -> bool:
    """Whether permuting the weights would misjudge a form with rows so noisy."""
    squares, deviations = (weights * weights).sum(axis=0), noise - noise.mean()
    if squares @ noise > _NOISIER * squares.sum() * noise.mean():
        return True
    norms = np.vecdot(weights, weights) * (deviations @ deviations) / (len(noise) - 1)
    return bool(np.any((weights @ deviations) ** 2 > _BY_CHANCE**2 * norms))


def _shared_variance(clusters: Units, X: np.ndarray) -> float:
    """The share of a column's variance that the rows of a cluster have in common."""
    rows, labels = X[clusters.all_rows()], clusters.labels()
    within = np.diff(rows, axis=0)[labels[1:] == labels[:-1]]
    total = rows.var(axis=0)
    shares = 1 - np.mean(within**2, axis=0)[total > 0] / (2 * total[total > 0])
    return float(np.clip(shares.mean(), 0, 1)) if len(shares) else 0.0


def _cut(clusters: Units, floor: int, cap: int) -> Units:
    """Those of at least `floor` rows, each with at most `cap` evenly spaced rows."""
    labels = clusters.labels()
    sizes, ranks = clusters.all_sizes()[labels], ranks_within(labels)
    kept = (sizes >= floor) & ((ranks + 1) * cap // sizes > ranks * cap // sizes)
    if kept.all():
        return clusters
    labels = np.unique(labels[kept], return_inverse=True)[1]
    return Units.labelled(labels, clusters.all_rows()[kept])
