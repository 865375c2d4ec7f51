"""Many candidate kernels under one null, and the choice among them in each resample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import effective_n_jobs

from . import tails
from .arrays import ALL, Index, memory_budget, spans
from .caching import cached_property
from .draws import Draws, Enumeration
from .gram import Block, Gram
from .nulls import Null, Statistic
from .resampling import Resampler
from .spectral import Eigensystem
from .storage import DENSE_ROWS, Dense, Factored, Storage, Tiled
from .tasks import map_jobs, map_threads

_EPSILON32 = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class _Part:
    statistic: Statistic
    candidates: list[int]
    #: What was left out of the kernels with their factors: (n_rows, sets, candidates).
    shift: np.ndarray


class Candidates:
    """The statistics of kernels, each at several regularisations, for a stack of sets.

    Parameters
    ----------
    kernels : sequence of (Gram, ndarray)
        Each kernel with its values of γ, of shape (n_values,) or (n_sets, n_values).
        Infinity stands for no regularisation. Candidates are numbered in this order.
    null : Null
    whole : Block
        All rows against all rows, with whatever is already known of them.
    """

    def __init__(
        self, kernels: Sequence[tuple[Gram, np.ndarray]], null: Null, whole: Block
    ) -> None:
        self.null = null
        self.parts: list[_Part] = []
        explicit: list[tuple[int, Gram]] = []
        first = 0
        for gram, values in kernels:
            numbers = first + np.arange(values.shape[-1])
            first += len(numbers)
            plain = np.isinf(np.atleast_2d(values)[0])
            explicit += [(number, gram) for number in numbers[plain]]
            if not plain.all():
                system = Eigensystem.of(gram, whole)
                explicit += self._regularise(
                    system, values[..., ~plain], numbers[~plain]
                )
        self._store(explicit, whole)
        self._order = np.argsort([c for part in self.parts for c in part.candidates])

    def _add(
        self, storage: Storage, numbers: Sequence[int], shift: np.ndarray | None = None
    ) -> None:
        shift = np.zeros((1, 1, 1)) if shift is None else shift
        self.parts.append(_Part(self.null.statistic(storage), list(numbers), shift))

    def _regularise(
        self, system: Eigensystem, values: np.ndarray, numbers: np.ndarray
    ) -> list[tuple[int, Gram]]:
        """Share the eigenvectors among the values, unless matrices cost less."""
        n = self.null.n_rows
        if len(numbers) <= (4 if n <= DENSE_ROWS else 1):
            return list(zip(numbers, system.grams(values), strict=True))
        spectra, probes = system.shrinkage(values), self.null.probes
        storage = Factored(system.features, spectra, probes, system.eigenvalues)
        self._add(storage, numbers.tolist())
        return []

    def _store(self, numbered: list[tuple[int, Gram]], whole: Block) -> None:
        n, probes = self.null.n_rows, self.null.probes
        numbers, grams, shifts = [], [], {}
        for number, gram in numbered:
            if gram.factor is not None:
                factor = gram.factor()
                if n > DENSE_ROWS and gram.rank <= n // 2:
                    ones = np.ones((len(factor.shift), 1, gram.rank))
                    storage = Factored(factor.features, ones, probes)
                    self._add(storage, [number], factor.shift.T[..., None])
                    continue
                gram, shifts[len(grams)] = Gram.from_factor(factor), factor.shift.T
            numbers.append(number)
            grams.append(gram)
        if not grams:
            return
        centre = self.null.centres
        matrices = (
            Dense(grams, probes, centre, whole)
            if n <= DENSE_ROWS
            else Tiled(grams, probes, centre)
        )
        shift = np.zeros(matrices.diagonal.shape if shifts else (1, 1, 1))
        for position, values in shifts.items():
            shift[:, :, position] = values
        self._add(matrices, numbers, shift)

    def gather(self, compute: Callable[[Statistic], np.ndarray]) -> np.ndarray:
        """Something of each statistic, with the candidates in order on axis 1."""
        if len(self.parts) == 1 and np.all(np.diff(self._order) > 0):
            return compute(self.parts[0].statistic)
        found = [compute(part.statistic) for part in self.parts]
        return np.concatenate(found, axis=1).take(self._order, axis=1)

    @cached_property
    def snr(self) -> np.ndarray:
        return self.gather(lambda statistic: statistic.snr)

    @cached_property
    def degrees_of_freedom(self) -> np.ndarray:
        energy, centres = self.null.energy, self.null.centres
        return self.gather(lambda s: tails.degrees_of_freedom(s, energy, centres))

    def resampled_snr(self, weights: np.ndarray, sets: Index) -> np.ndarray:
        return self.gather(lambda statistic: statistic.resampled_snr(weights, sets))

    def pearson_tail(self, sets: np.ndarray, snr: np.ndarray) -> np.ndarray | None:
        """A bound on the chance that any candidate's SNR reaches `snr`: (sets, values)."""
        bound = np.zeros(snr.shape)
        for part in self.parts:
            statistic = part.statistic
            if statistic.skewness is None:
                return None
            each = tails.pearson_tail(snr[:, None], statistic.skewness(sets)[..., None])
            reachable = (statistic.deviation[sets, :, None] > 0) | (snr[:, None] <= 0)
            each = np.where(statistic.deviation[sets, :, None] > 0, each, reachable)
            bound += each.sum(axis=1)
        return np.clip(bound, tails.SMALLEST, 1.0)

    def tolerance(self, snr: np.ndarray, single: bool) -> np.ndarray:
        """How far rounding can move a resampled SNR that lies near `snr`."""
        root, energy = math.sqrt(self.null.n_rows), self.null.energy
        largest = (self.null.weights**2).sum(axis=0).max()

        def bound(statistic: Statistic) -> np.ndarray:
            form = statistic.form
            size = np.maximum(form.storage.magnitude, form.norm)
            if single:
                # Errors add up like a random walk over the rows, unless one pair of
                # rows carries the form.
                error = 16 * _EPSILON32 * size * (energy / root + largest)
            else:
                # By Cauchy-Schwarz, all terms together are at most ‖A‖·‖w‖².
                error = (1e-13 * size + 1e-15 * form.shift_norm) * energy
            return error * statistic.precision

        relative = 16 * root * _EPSILON32 if single else 1e-11
        return self.gather(bound).max(axis=1) + relative * np.abs(snr)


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
        bound = self.candidates.pearson_tail(sets, self.observed[sets, None])
        return None if bound is None else bound[:, 0]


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
