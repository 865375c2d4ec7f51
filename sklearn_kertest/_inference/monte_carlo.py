"""P-values from resamples, with early stopping (Besag and Clifford, 1991)."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from .._engine.arrays import check_size
from .._engine.tasks import progress
from .._nulls.schemes import Null
from .result import Request, Resamples, Result
from .splitting import BOUND
from .tails import chi_square_tail
from .ties import Ties

# Stop at the resample that is the hundredth to reach the observed value.
ENOUGH_HITS = 100
# Where none of this many reaches it, see whether more could.
_FIRST_LOOK = 1024


class Resampler(ABC):
    """One statistic for each set, and its value under resampling."""

    name: str
    observed: np.ndarray
    #: The rounding error in the values of `excess`.
    ties: Ties
    #: The number of resamples by default, and in the first batch.
    n_resamples, first_batch = 9999, 256
    #: How many draws enumerate the null distribution.
    n_arrangements = math.inf
    #: The null, if it says how many values the statistic can take.
    null: Null | None = None
    #: With fewer hits than this, the p-value is the one from `tail`.
    few_hits = 1

    @abstractmethod
    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        """Resampled minus observed, of shape (sets, draws). A tie is exactly 0."""

    @abstractmethod
    def largest_batch(self, n_sets: int) -> int: ...

    def tail(self, sets: np.ndarray, rough: bool) -> np.ndarray | None:
        """An estimate of p-values however small, if one can be had."""
        return None


class _Tally:
    """The count of draws, and of those that reach the statistic, for each set."""

    def __init__(
        self, resampler: Resampler, early: bool, exhaustive: bool, keep: bool
    ) -> None:
        self.resampler, self.early, self.exhaustive = resampler, early, exhaustive
        self.hits = np.zeros(len(resampler.observed), dtype=int)
        self.n_draws = np.zeros_like(self.hits)
        self.kept: list[np.ndarray] | None = [] if keep else None

    def run(self, sets: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Draw for some sets, and return those that have not stopped."""
        if not len(sets) or start >= stop:
            return sets
        with progress("resamples", stop - start) as advance:
            while len(sets) and start < stop:
                size = self.resampler.largest_batch(len(sets))
                if self.early:
                    size = min(size, max(self.resampler.first_batch, start))
                draws = range(start, min(start + size, stop))
                excess = self.resampler.excess(draws, sets, self.exhaustive)
                if self.kept is not None:
                    self.kept.append(excess)
                sets = self._count(excess >= 0, draws, sets)
                start = draws.stop
                advance(len(draws))
        return sets

    def _count(self, reached: np.ndarray, draws: range, sets: np.ndarray) -> np.ndarray:
        """Add a batch, and return the sets that go on."""
        new = reached.sum(axis=1, dtype=np.int32)
        wanted = ENOUGH_HITS - self.hits[sets]
        done = self.early & (new >= wanted)
        self.hits[sets] += np.where(done, wanted, new)
        self.n_draws[sets] = draws.stop
        if done.any():
            last = np.cumsum(new[done]) - new[done] + wanted[done] - 1
            position = np.flatnonzero(reached[done])[last] % len(draws)
            self.n_draws[sets[done]] = draws.start + position + 1
        return sets[~done]

    def pvalue(self) -> np.ndarray:
        if self.exhaustive:
            return np.maximum(self.hits, 1) / self.n_draws
        unstopped = ~(self.early & (self.hits >= ENOUGH_HITS))
        return (self.hits + unstopped) / (self.n_draws + unstopped)


def monte_carlo(resampler: Resampler, result: Result, request: Request) -> Result:
    """Give a result its p-values.

    The methods "permutation" and "wild" draw exactly `n_resamples`. Any other
    enumerates where that is no more work, stops early, and goes on into the tail.
    """
    n_draws = request.n_resamples or resampler.n_resamples
    adaptive = request.method not in ("permutation", "wild")
    exhaustive = adaptive and resampler.n_arrangements <= n_draws
    early = adaptive and not (request.complete or exhaustive)
    tally = _Tally(resampler, early, exhaustive, request.keep)
    sets, tail = np.arange(len(tally.hits)), np.ones(len(tally.hits))
    has_tail = np.zeros(len(sets), dtype=bool)
    if exhaustive or not adaptive:
        check_size(n_draws * (not adaptive), "The resamples", 'Use method="auto".')
        tally.run(sets, 0, int(resampler.n_arrangements) if exhaustive else n_draws)
    else:
        look = n_draws if request.complete else min(_FIRST_LOOK, n_draws)
        sets = tally.run(sets, 0, look)
        # Counting is exact, so it goes on wherever a draw could still reach. A guess
        # says where it could not, and is taken back unless the estimate agrees.
        out_of_reach = 0.1 / (1 + n_draws)
        guess = chi_square_tail(result.snr[sets], result.degrees_of_freedom[sets])
        far = (tally.hits[sets] == 0) & (guess < out_of_reach / 10)
        tally.run(sets[~far], look, n_draws)
        beyond = np.flatnonzero(tally.hits < resampler.few_hits)
        estimates = resampler.tail(beyond, request.rough) if len(beyond) else None
        if estimates is not None:
            tail[beyond], has_tail[beyond] = estimates, True
        tally.run(sets[far & (tail[sets] > out_of_reach)], look, n_draws)
        if estimates is None:
            # Draw as many as resolve a tenth of the level, up to a hundredfold.
            enough = min(math.ceil(10 / request.level - 1e-9) - 1, 100 * n_draws)
            tally.run(np.flatnonzero(tally.hits == 0), n_draws, enough)

    result = result.with_pvalue(
        tally.pvalue(), "exact" if exhaustive else resampler.name
    )
    unreached = tally.hits < resampler.few_hits
    # Either estimate alone decides at any one level, so they do not add their errors.
    most = resampler.few_hits / (1 + tally.n_draws)
    pvalue = np.where(unreached & has_tail, np.minimum(tail, most), result.pvalue)
    result.method[unreached & has_tail & (tail < most)] = "splitting"
    if (
        adaptive
        and resampler.null
        and pvalue.min() * resampler.null.arrangements.count < 2
    ):
        pvalue = np.maximum(pvalue, 1 / resampler.null.n_values)
    result.method[pvalue == BOUND] = "bound"
    resamples = None
    if tally.kept is not None:
        excess = np.concatenate(tally.kept, axis=1)[:, : tally.n_draws.max()]
        resamples = Resamples(resampler.observed, excess, resampler.ties, exhaustive)
    is_rough = unreached & (request.rough and adaptive and not exhaustive)
    return replace(result, pvalue=pvalue, is_rough=is_rough, resamples=resamples)
