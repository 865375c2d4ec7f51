"""Statistics under resampling: the largest SNR, a chosen one, or one from refits."""

import math
from collections.abc import Callable

import numpy as np
from joblib import effective_n_jobs

from .arrays import ALL, memory_budget, spans
from .caching import cached_property
from .candidates import Candidates
from .draws import Draws, Enumeration
from .resampling import Resampler
from .storage import Tiled
from .tasks import map_jobs, map_threads


class Maximum(Resampler):
    """The largest SNR among the candidates.

    Resamples are screened in float32. Those too close to call are computed again in
    float64, so every comparison comes out as it would in float64 alone.
    """

    def __init__(self, candidates: Candidates) -> None:
        self.candidates, self.null = candidates, candidates.null
        self.name = self.null.name
        self.observed = self._observed()
        self.tie = candidates.tolerance(self.observed, single=False)
        self._too_close = candidates.tolerance(self.observed, single=True) + self.tie
        self._tiled = any(
            isinstance(part.statistic.form.storage, Tiled) for part in candidates.parts
        )

    def _observed(self) -> np.ndarray:
        return self.candidates.snr.max(axis=1)

    def n_distinct(self) -> float:
        return self.null.source.count

    def n_arrangements(self) -> float:
        return self.null.n_arrangements

    @cached_property
    def _enumeration(self) -> Enumeration:
        return Enumeration(self.null.source)

    def _batch_in_memory(self) -> int:
        return max(1, memory_budget() // (4 * math.prod(self.null.shape)))

    def largest_batch(self, n_sets: int) -> int:
        size = min(2**17, max(256, 2**22 // n_sets))
        return min(size, self._batch_in_memory(), 4096) if self._tiled else size

    def _excess(self, weights: np.ndarray, sets: np.ndarray) -> np.ndarray:
        index = ALL if len(sets) == len(self.observed) else sets
        largest = None
        for part in self.candidates.parts:
            values = part.statistic.resampled_snr(weights, index, self.observed[sets])
            values = values[:, 0] if values.shape[1] == 1 else values.max(axis=1)
            largest = values if largest is None else np.maximum(largest, values)
        assert largest is not None
        return largest

    def _evaluate(
        self, draws: Draws, sets: np.ndarray, exhaustive: bool, dtype: str
    ) -> np.ndarray:
        source = self._enumeration if exhaustive else None
        size = self._batch_in_memory() * 4 // np.dtype(dtype).itemsize
        if not self._tiled:
            # Blocks that stay in cache, one to a thread. Tiles have their own threads.
            width = (
                math.prod(self.null.shape) + len(sets) * self.candidates.snr.shape[1]
            )
            size = min(size // 2, max(256, 2**18 // width))
        found = map_threads(
            lambda s: self._excess(self.null.draw(draws[s], dtype, source), sets),
            spans(0, len(draws), size),
        )
        return found[0] if len(found) == 1 else np.concatenate(found, axis=1)

    def _exact(self, draws: Draws, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        excess = self._evaluate(draws, sets, exhaustive, "float64")
        excess[np.abs(excess) <= self.tie[sets, None]] = 0
        return excess

    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        if exhaustive:
            return self._exact(draws, sets, exhaustive)
        excess = self._evaluate(draws, sets, exhaustive, "float32")
        close = np.abs(excess) < self._too_close[sets, None].astype(np.float32)
        rows, columns = np.divmod(np.flatnonzero(close), len(draws))
        if len(rows):
            some_rows, row = np.unique(rows, return_inverse=True)
            some_columns, column = np.unique(columns, return_inverse=True)
            exact = self._exact(draws.start + some_columns, sets[some_rows], False)
            excess[rows, columns] = exact[row, column]
        return excess

    def tail(self, sets: np.ndarray) -> np.ndarray | None:
        return self.candidates.pearson_tail(sets, self.observed[sets])


class Choice(Maximum):
    """The SNR of the candidate that a rule chooses, anew in each resample.

    ``choose(weights, sets, snr)`` gives a candidate for each set and draw. A choice
    can jump on a rounding error, so all is in float64.
    """

    def __init__(
        self,
        candidates: Candidates,
        choose: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        self.choose = choose
        sets, snr = np.arange(len(candidates.snr)), candidates.snr[..., None]
        self.chosen = choose(candidates.null.weights[:, None], sets, snr)[:, 0]
        super().__init__(candidates)

    def _observed(self) -> np.ndarray:
        return np.take_along_axis(self.candidates.snr, self.chosen[:, None], 1)[:, 0]

    def _excess(self, weights: np.ndarray, sets: np.ndarray) -> np.ndarray:
        snr = self.candidates.resampled_snr(weights, sets)
        chosen = self.choose(weights, sets, snr)[:, None]
        return np.take_along_axis(snr, chosen, axis=1)[:, 0] - self.observed[sets, None]

    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        return self._exact(draws, sets, exhaustive)


class Refits(Resampler):
    """A statistic that needs a new fit for each resample: ``refit(draw)`` gives it."""

    def __init__(
        self,
        observed: np.ndarray,
        refit: Callable[[int], np.ndarray],
        name: str,
        n_jobs: int | None = None,
        n_arrangements: float = math.inf,
    ) -> None:
        self._n_arrangements = n_arrangements
        self.observed, self.refit, self.name = observed, refit, name
        self.n_jobs = n_jobs
        self.first_batch = 10 * effective_n_jobs(n_jobs)

    def n_arrangements(self) -> float:
        return self._n_arrangements

    def largest_batch(self, n_sets: int) -> int:
        return self.first_batch

    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        observed = self.observed[sets, None]
        values = list(map_jobs(self.refit, draws, self.n_jobs))
        excess = np.stack(values, axis=1)[sets] - observed
        excess[np.abs(excess) <= 1e-9 * (1 + np.abs(observed))] = 0
        return excess

    def extension(self, n_resamples: int, level: float) -> int:
        # Refits are dear: draw only as many as resolve a tenth of the level.
        return min(super().extension(n_resamples, level), math.ceil(10 / level))
