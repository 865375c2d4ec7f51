"""Small p-values that hang on where a few heavy weights land, by importance sampling.

That two outliers meet, or that three carriers are all cases, is a jump with no ladder
up to it, so the chains of splitting miss it. Here such draws are forced and reweighted.
"""

import numpy as np
from scipy import special

from .._engine.arrays import spans
from .._engine.seeds import Stream, generator
from .statistic import Statistic

# A weight is heavy if its square is this many times the mean, and so is a row of X.
_HEAVY_WEIGHT, _HEAVY_ROW = 25, 5
# The logarithms of how strongly each group of draws favours a heavy weight on a row.
_TILTS = np.linspace(0, 15, 6)
_N_DRAWS = 96


def with_jumps(
    statistic: Statistic,
    sets: np.ndarray,
    lowest: np.ndarray,
    tail: np.ndarray,
    stalled: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Raise splitting's estimates to what it missed; replace those that stalled.

    `lowest` is what each candidate must reach, for all sets.
    """
    null = statistic.null
    heavy = (
        np.square(null.weights).sum(axis=0) > _HEAVY_WEIGHT * null.energy / null.n_rows
    )
    if statistic.binned is not None or null.name == "wild" or not heavy.any():
        return tail

    def estimate(some: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rng, evaluate = generator(seed, Stream.TILTS), statistic.snr_at(some, "float64")
        hits, n_landed, log_means = [], [], []
        for tilt in _TILTS:
            for piece in spans(0, _N_DRAWS, statistic.largest_batch):
                count = piece.stop - piece.start
                draws, landed, log_mean = null.arrangements.tilted(
                    rows, heavy, tilt, count, rng
                )
                reached = evaluate(draws[None]) >= lowest[some, :, None]
                hits.append(reached.any(axis=1))
                n_landed.append(landed)
            log_means.append(log_mean)
        # Each draw counts by its chance under the null over that under all the tilts.
        logs = np.outer(np.concatenate(n_landed), _TILTS) - log_means
        shares = np.hstack(hits) * np.exp(-special.logsumexp(logs, axis=1)) / _N_DRAWS
        total = shares.sum(axis=1)
        # As in splitting, the estimate's own noise would raise the level.
        return total + np.vecdot(shares, shares) / np.where(total > 0, total, 1)

    jumps = estimate(sets, heavy)
    for place in np.flatnonzero(stalled):
        own = statistic.diagonals(sets[place])
        rows = (own > _HEAVY_ROW * np.abs(own).mean(axis=1, keepdims=True)).any(axis=0)
        jumps[place] = max(jumps[place], estimate(sets[[place]], rows)[0])
    return np.where(stalled & (jumps > 0), jumps, np.maximum(tail, jumps))
