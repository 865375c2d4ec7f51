"""Statistics under resampling: the largest SNR, a chosen one, or one from refits."""

from collections.abc import Callable

import numpy as np
from joblib import effective_n_jobs

from .._engine.arrays import ALL, spans
from .._engine.caching import cached_property
from .._engine.storage import Evaluator
from .._engine.tasks import map_jobs, map_threads
from .._nulls.arrangements import Draws
from .monte_carlo import Resampler
from .splitting import PRECISE, ROUGH, tail_by_splitting
from .statistic import Statistic
from .ties import settle


class Maximum(Resampler):
    """The largest SNR among the candidates.

    Resamples of rows are screened in float32. Those too close to call are computed
    again in float64, so every comparison comes out as it would in float64 alone.
    """

    def __init__(self, statistic: Statistic, observed: np.ndarray, seed: int) -> None:
        self.statistic, self.observed, self.seed = statistic, observed, seed
        self.name, self.null = statistic.null.name, statistic.null
        self.n_arrangements = statistic.arrangements.count
        self.ties = statistic.ties("float32")
        self._margin = statistic.ties("float64").margin(observed)
        self._screens = statistic.binned is None and bool(statistic.parts)
        if statistic.shares is not None:
            # The tail ranks the candidates better than their common scale does.
            self.few_hits = 10

    @cached_property
    def _every_arrangement(self) -> np.ndarray:
        return self.statistic.arrangements.enumerate()

    def largest_batch(self, n_sets: int) -> int:
        return min(2**17, max(256, 2**22 // n_sets))

    def _evaluator(self, sets: np.ndarray, dtype: str) -> Evaluator:
        """Maps arrangements to the excess of each set and draw."""
        index = ALL if len(sets) == len(self.observed) else sets
        evaluate = self.statistic.snr_at(index, dtype, self.observed[sets])

        def largest(draws: np.ndarray) -> np.ndarray:
            values = evaluate(draws)
            return values[:, 0] if values.shape[1] == 1 else values.max(axis=1)

        return largest

    def _evaluate(
        self, draws: Draws, sets: np.ndarray, exhaustive: bool, dtype: str
    ) -> np.ndarray:
        statistic, evaluate = self.statistic, self._evaluator(sets, dtype)
        table = self._every_arrangement if exhaustive else None

        def some(piece: slice) -> np.ndarray:
            if table is None:
                return evaluate(statistic.arrangements.draw(draws[piece])[None])
            return evaluate(table[None, np.asarray(draws[piece])])

        size = min(
            statistic.largest_batch, max(256, 2**18 // (len(sets) * statistic.width))
        )
        found = map_threads(some, spans(0, len(draws), size))
        return found[0] if len(found) == 1 else np.concatenate(found, axis=1)

    def _exact(self, draws: Draws, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        excess = self._evaluate(draws, sets, exhaustive, "float64")
        return settle(excess, self._margin[sets])

    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        if exhaustive or not self._screens:
            return self._exact(draws, sets, exhaustive)
        excess = self._evaluate(draws, sets, exhaustive, "float32")
        close = np.abs(excess) < self.ties.margin(self.observed)[sets, None].astype("f")
        rows, columns = np.divmod(np.flatnonzero(close), len(draws))
        if len(rows):
            some_rows, row = np.unique(rows, return_inverse=True)
            some_columns, column = np.unique(columns, return_inverse=True)
            exact = self._exact(draws.start + some_columns, sets[some_rows], False)
            excess[rows, columns] = exact[row, column]
        return excess

    def tail(self, sets: np.ndarray, rough: bool) -> np.ndarray:
        effort = ROUGH if rough else PRECISE
        return tail_by_splitting(
            self.statistic.for_tail(), sets, self.observed, effort, self.seed
        )


class Choice(Maximum):
    """The SNR of the candidate that a rule chooses, anew in each resample.

    ``choose(weights, sets, snr)`` gives a candidate for each set and draw. A choice can
    jump on a rounding error, so all is in float64. The tail is that of the largest SNR,
    which is no smaller.
    """

    def __init__(
        self,
        statistic: Statistic,
        choose: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
        seed: int,
    ) -> None:
        sets, weights = np.arange(len(statistic.snr)), statistic.null.weights
        self.chosen = choose(weights[:, None, None], sets, statistic.snr[..., None])[
            :, 0
        ]
        super().__init__(statistic, statistic.snr[sets, self.chosen], seed)
        self.choose, self._screens = choose, False

    def _evaluator(self, sets: np.ndarray, dtype: str) -> Evaluator:
        evaluate = self.statistic.snr_at(sets, dtype)

        def of_choice(draws: np.ndarray) -> np.ndarray:
            snr = evaluate(draws)
            chosen = self.choose(self.statistic.weights_at(draws), sets, snr)[:, None]
            return np.take_along_axis(snr, chosen, 1)[:, 0] - self.observed[sets, None]

        return of_choice


class Refits(Resampler):
    """A statistic that needs a new fit for each resample: ``refit(draw)`` gives it."""

    n_resamples = 199

    def __init__(
        self,
        statistic: Statistic,
        observed: np.ndarray,
        refit: Callable[[int], np.ndarray],
        name: str,
        n_jobs: int | None,
    ) -> None:
        self.observed, self.refit, self.name = observed, refit, name
        # A fit may round far more than one product in float64 does.
        self.ties, self.n_jobs = statistic.ties("float32"), n_jobs
        self.first_batch = 10 * effective_n_jobs(n_jobs)
        if name == statistic.null.name:
            self.null = statistic.null

    def largest_batch(self, n_sets: int) -> int:
        return self.first_batch

    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        values = np.stack(list(map_jobs(self.refit, draws, self.n_jobs)), axis=1)
        excess = values - self.observed[:, None]
        return settle(excess, self.ties.margin(self.observed))[sets]
