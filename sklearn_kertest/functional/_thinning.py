"""Dropping points until groups of curves are alike in where they were observed.

A rebuilt curve is smoother, and nearer the mean, far from its observed points. A test
would see that. Nothing here looks at the curves' values.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from .._data.columns import indicators
from .._engine.arrays import standardised

# Patterns count as uneven at this p-value, and once evened out must exceed the second.
_UNEVEN, _EVEN = 0.05, 0.2
# A share of observed points is estimated from about this many in each group.
_ENOUGH_POINTS = 20
# Curves are matched in batches, since the time grows with the cube of their number.
_BATCH = 256


def even_out(
    curves: np.ndarray, y: ArrayLike | None, grid: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The curves, less points whose presence tells of y; the same array if none."""
    y = np.asarray(y)
    if y.shape[:1] != curves.shape[:1] or not np.isnan(curves).any():
        return curves
    # Masks have the shape (curves, channels, points), with the points in order.
    columns = np.arange(curves.shape[1]).reshape(-1, grid.size)[:, np.argsort(grid)]
    observed = seen = ~np.isnan(curves[:, columns])
    for response in y.reshape(len(curves), -1).T:
        groups = _as_groups(response)
        if groups is not None and _evenness(seen, groups) <= _UNEVEN:
            seen = _thinned(seen, groups, rng)
    if seen is observed:
        return curves
    if not seen.any():
        raise ValueError(
            "The groups of y have no point of the grid in common, so a difference "
            "between their curves cannot be told from one in where they were observed. "
            "Merge the columns of X that stand for the same time."
        )
    thinned = curves.copy()
    thinned[:, columns] = np.where(seen, curves[:, columns], np.nan)
    return thinned


def _as_groups(y: np.ndarray) -> np.ndarray | None:
    """Codes of the classes of y, or of ranges of its numbers."""
    is_numeric = y.dtype.kind in "fiu"
    _, groups, sizes = np.unique(
        y if is_numeric else y.astype(str), return_inverse=True, return_counts=True
    )
    if is_numeric and len(sizes) > 2 and np.median(sizes) < 10:
        n_ranges = np.clip(len(y) // 25, 2, 8)
        ranges = (stats.rankdata(groups) - 1) * n_ranges // len(y)
        _, groups, sizes = np.unique(ranges, return_inverse=True, return_counts=True)
    return groups if len(sizes) > 1 and np.median(sizes) > 1 else None


def _evenness(seen: np.ndarray, groups: np.ndarray) -> float:
    """A permutation p-value for the largest difference in the groups' patterns."""
    n, _, n_points = seen.shape
    steps = np.arange(n_points)
    before, after = (
        steps - np.maximum.accumulate(np.where(mask, steps, -n_points), axis=2)
        for mask in (seen, seen[..., ::-1])
    )
    # How far the nearest observed point is says how much of the curve is guessed.
    local = np.concatenate(
        [seen, np.sqrt(np.minimum(before, after[..., ::-1]))], axis=1
    )
    overall = local.mean(axis=2)
    spread = abs(overall - overall.mean(axis=0))
    # The few traits of whole curves get a head start on the many of single points.
    traits = np.concatenate(
        [
            standardised(local.reshape(n, -1)),
            1.3 * standardised(np.column_stack([overall, spread]).round(9)),
        ]
    ).T.astype(np.float32)

    # One seed, so that a pipeline agrees with a search that evened out its curves.
    shuffled = np.random.default_rng(0).permuted(np.tile(groups, (199, 1)), axis=1)
    labels = np.vstack([groups, shuffled])
    between = sum(
        ((labels == group) @ traits) ** 2 / size
        for group, size in enumerate(np.bincount(groups).tolist())
    )
    largest = np.max(between, axis=1, initial=0)
    return float(np.mean(largest >= 0.9999 * largest[0]))


def _thinned(
    seen: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Of several ways to make the groups alike, the one that keeps the most points.

    Matching point by point always works, and suits dense curves. Sparse ones share few
    points, so they are matched by their counts in wider windows.
    """
    # A window may reach past a group's first or last point, so cut there beforehand.
    covered = np.array([seen[groups == g].any(axis=0) for g in np.unique(groups)])
    begun, left = covered.cumsum(axis=2), covered[..., ::-1].cumsum(axis=2)[..., ::-1]
    seen = seen & np.all(begun * left, axis=0)
    widths = {-(-seen.shape[2] // n_windows) for n_windows in (1, 4, 16)} - {1}
    exact, levelled = _matched(seen, groups, 1, rng), _levelled(seen, groups, rng)
    others = [
        _matched(mask, groups, width, rng)
        for mask in (seen, levelled)
        for width in sorted(widths)
    ]
    for mask in sorted(others, key=np.count_nonzero, reverse=True):
        if mask.sum() > exact.sum() and _evenness(mask, groups) > _EVEN:
            return mask
    return exact


def _levelled(
    seen: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Drop points at random until each is as rare in all groups as in any."""
    members = indicators(groups).T
    counts = members @ seen.reshape(len(seen), -1)
    # Points that few curves have are pooled with their neighbours.
    pools = np.cumsum(counts.sum(axis=0)) // (_ENOUGH_POINTS * len(members))
    pools = np.unique(pools, return_inverse=True)[1]
    shares = np.array([np.bincount(pools, row)[pools] for row in counts])
    shares = shares / members.sum(axis=1, keepdims=True)
    draws = rng.random((len(seen), len(pools)))
    return seen & (draws * shares[groups] < shares.min(axis=0)).reshape(seen.shape)


def _matched(
    seen: np.ndarray, groups: np.ndarray, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Match similar curves, one from each group, and cut their counts to the least.

    The counts are those in windows of `width` points.
    """
    windows = np.pad(seen, ((0, 0), (0, 0), (0, -seen.shape[2] % width)))
    windows = windows.reshape(len(seen), -1, width)
    counts, sizes = windows.sum(axis=2, dtype=float), np.bincount(groups)
    # The curves of a smaller group take part several times, and keep one outcome.
    table = np.array(
        [
            np.resize(rng.permutation(np.flatnonzero(groups == group)), sizes.max())
            for group in range(len(sizes))
        ]
    )
    kept = np.empty_like(counts)
    for batch in np.array_split(table, -(-sizes.max() // _BATCH), axis=1):
        least = counts[batch[0]]
        for rows in batch[1:]:
            overlap = least @ counts[rows].T
            rows[:] = rows[optimize.linear_sum_assignment(overlap, maximize=True)[1]]
            least = np.minimum(least, counts[rows])
        order = rng.permutation(len(least))
        kept[batch[:, order]] = least[order]
    ranks = np.argsort(np.argsort(rng.random(windows.shape) - windows), axis=2)
    return (ranks < kept[..., None]).reshape(*seen.shape[:2], -1)[..., : seen.shape[2]]
