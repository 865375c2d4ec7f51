"""P-values from resamples, with early stopping (Besag and Clifford, 1991)."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .tasks import progress

# Stop at the resample that is the hundredth to reach the observed value.
ENOUGH_HITS = 100
# Where none reaches it and a decision is at stake, draw up to this many times more.
_EXTENSION = 100
_NO_DECISION_BELOW = 1e-12


class Resampler(ABC):
    """One statistic for each set, and its value under resampling."""

    name: str
    #: The observed statistics.
    observed: np.ndarray
    first_batch = 256

    @abstractmethod
    def excess(self, draws: range, sets: np.ndarray, exhaustive: bool) -> np.ndarray:
        """Resampled minus observed, of shape (sets, draws). A tie is exactly 0."""

    @abstractmethod
    def largest_batch(self, n_sets: int) -> int: ...

    def n_distinct(self) -> float:
        """How many draws enumerate the null distribution."""
        return math.inf

    def n_arrangements(self) -> float:
        """One over the smallest p-value that is possible."""
        return math.inf

    def tail(self, sets: np.ndarray) -> np.ndarray | None:
        """An analytic p-value, to use beyond the reach of the resamples."""
        return None

    def extension(self, n_resamples: int, level: float) -> int:
        """The number of draws when `n_resamples` leave a decision open."""
        return _EXTENSION * n_resamples


@dataclass
class Resampled:
    observed: np.ndarray
    pvalue: np.ndarray
    method: np.ndarray
    #: Whether no draw reached the statistic, and more draws could change a decision.
    unresolved: np.ndarray
    #: The draws that each set used, less its observed value, if they were kept.
    excess: np.ndarray | None
    exhaustive: bool


def needs_more(n_resamples: int, level: float) -> bool:
    """Whether the smallest p-value of these draws is above a tenth of the level."""
    return level * (1 + n_resamples) < 10 - 1e-9


def monte_carlo_pvalue(
    hits: np.ndarray, n_draws: np.ndarray, early: bool
) -> np.ndarray:
    stopped = early & (hits >= ENOUGH_HITS)
    return np.where(stopped, hits / n_draws, (1 + hits) / (1 + n_draws))


class _Tally:
    """The count of draws, and of those that reach the statistic, for each set."""

    def __init__(
        self, resampler: Resampler, early: bool, exhaustive: bool, keep: bool
    ) -> None:
        self.resampler, self.early, self.exhaustive = resampler, early, exhaustive
        self.hits = np.zeros(len(resampler.observed), dtype=int)
        self.n_draws = np.zeros_like(self.hits)
        self.kept: list[np.ndarray] | None = [] if keep else None

    def run(self, sets: np.ndarray, start: int, stop: int) -> None:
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


def resample(
    resampler: Resampler,
    n_resamples: int,
    *,
    adaptive: bool,
    early: bool = True,
    level: float | None = None,
    keep: bool = False,
) -> Resampled:
    """Compute each set's p-value.

    Parameters
    ----------
    resampler : Resampler
    n_resamples : int
    adaptive : bool
        If False, draw exactly `n_resamples`. If True, enumerate where that is no more
        work, stop early, go on where needed, and extrapolate beyond the last draw.
    early : bool
        Whether an adaptive run may stop early.
    level : float, optional
        The level at which the p-values will be judged.
    keep : bool
        Whether to return the draws. Needs a single set, or no early stopping.
    """
    exhaustive = adaptive and resampler.n_distinct() <= n_resamples
    n_draws = int(resampler.n_distinct()) if exhaustive else n_resamples
    tally = _Tally(resampler, adaptive and early and not exhaustive, exhaustive, keep)
    sets = np.arange(len(tally.hits))
    tally.run(sets, 0, n_draws)

    tail = np.ones(len(sets))
    unresolved = adaptive & (tally.hits == 0) & (not exhaustive)
    if unresolved.any():
        analytic = resampler.tail(sets[unresolved])
        if analytic is not None:
            tail[unresolved] = analytic
        unresolved &= tail > _NO_DECISION_BELOW
        if level is not None and needs_more(n_draws, level):
            tally.run(sets[unresolved], n_draws, resampler.extension(n_draws, level))

    method = np.full(len(sets), "exact" if exhaustive else resampler.name, dtype=object)
    if exhaustive:
        pvalue = np.maximum(tally.hits, 1) / n_draws
    else:
        pvalue = monte_carlo_pvalue(tally.hits, tally.n_draws, tally.early)
    if adaptive:
        extrapolated = (tally.hits == 0) & (tail < pvalue)
        method[extrapolated] = "pearson3"
        pvalue = np.where(extrapolated, tail, pvalue)
        pvalue = np.maximum(pvalue, 1 / resampler.n_arrangements())
    excess = None
    if tally.kept is not None:
        excess = np.concatenate(tally.kept, axis=1)[:, : tally.n_draws.max()]
    return Resampled(resampler.observed, pvalue, method, unresolved, excess, exhaustive)
