"""Step-down max-T p-values (Westfall and Young, 1993) from chunks of sets.

A draw counts against set j if its maximum over the sets observed no higher than j
reaches observed[j]. That is so exactly when some set i has

    observed[i] <= observed[j] <= resampled[i],

so all that matters of a draw is the union of the intervals [observed, resampled].
The union is a handful of disjoint intervals however many sets there are, and it can
be built from chunks in any order. Statistics must not be NaN.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Elements in a temporary array: few enough to stay in the processor's cache.
_BATCH_ELEMENTS = 2**17


class Intervals(NamedTuple):
    """Closed intervals, disjoint within a draw, sorted by draw and then position."""

    draw: NDArray[np.intp]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def reach_intervals(observed: NDArray, resampled: NDArray) -> Intervals:
    """Summarise a chunk: `observed` is (n_sets,), `resampled` (n_sets, n_draws)."""
    order = np.argsort(observed)
    observed = observed[order].astype(np.float64)
    n_sets, n_draws = resampled.shape
    batch_size = 1 + _BATCH_ELEMENTS // max(n_sets, 1)

    parts = []
    for start in range(0, max(n_draws, 1), batch_size):
        block = resampled[order, start : start + batch_size].T
        reach = np.maximum.accumulate(block, axis=1)
        opens = reach >= observed
        closes = opens.copy()
        # Neighbours share an interval unless all sets so far fall short of the next.
        gap = reach[:, :-1] < observed[1:]
        opens[:, 1:] &= gap
        closes[:, :-1] &= gap
        draw, first = np.nonzero(opens)
        parts.append((start + draw, observed[first], reach[closes].astype(np.float64)))
    return Intervals(*map(np.concatenate, zip(*parts, strict=True)))


def merge_intervals(a: Intervals, b: Intervals) -> Intervals:
    """Return the summary of two chunks that were resampled with the same draws."""
    draw = np.concatenate([a.draw, b.draw])
    # A union depends on the ends alone, not on how they are paired. With both sorted,
    # it has a gap wherever an interval starts after the one before has ended.
    low, high = np.r_[a.low, b.low], np.r_[a.high, b.high]
    low, high = low[np.lexsort([low, draw])], high[np.lexsort([high, draw])]
    draw = np.sort(draw, kind="stable")
    opens = np.ones(len(draw), dtype=bool)
    opens[1:] = (draw[1:] != draw[:-1]) | (low[1:] > high[:-1])
    return Intervals(draw[opens], low[opens], high[np.roll(opens, -1)])


def step_down_pvalues(
    observed_all: NDArray, summary: Intervals, n_draws: int, exhaustive: bool = False
) -> NDArray[np.float64]:
    """Return the adjusted p-values of all the sets merged into `summary`.

    `observed_all` holds the very values given to `reach_intervals`, in any order.
    `exhaustive` says that the draws are every arrangement, the observed one included.
    """
    order = np.argsort(observed_all)[::-1]
    observed = observed_all[order]
    # The intervals of a draw are disjoint, so to count intervals is to count draws.
    opened = np.searchsorted(np.sort(summary.low), observed, side="right")
    closed = np.searchsorted(np.sort(summary.high), observed, side="left")
    count = np.empty(len(observed))
    count[order] = np.maximum.accumulate(opened - closed)
    return count / n_draws if exhaustive else (1 + count) / (1 + n_draws)
