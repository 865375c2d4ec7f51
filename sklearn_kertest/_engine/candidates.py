"""Many candidate kernels under one null, each in the storage that suits it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from . import tails
from .arrays import Index
from .caching import cached_property
from .gram import Block, Gram
from .nulls import Null, Statistic
from .spectral import Eigensystem, regularised
from .storage import DENSE_ROWS, Dense, Factored, Storage, Tiled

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
            if np.count_nonzero(~plain) == 1:
                explicit.append(
                    (numbers[~plain][0], regularised(gram, values[..., ~plain], whole))
                )
            elif not plain.all():
                system = Eigensystem.of(gram, whole)
                explicit += self._regularise(
                    system, values[..., ~plain], numbers[~plain]
                )
        self._store(sorted(explicit, key=lambda item: item[0]), whole)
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
        if len(numbers) <= 4 and self.null.n_rows <= DENSE_ROWS:
            return list(zip(numbers, system.grams(values), strict=True))
        spectra, probes = system.shrinkage(values), self.null.probes
        storage = Factored(system.features, spectra, probes, system.eigenvalues)
        self._add(storage, numbers.tolist())
        return []

    def _store(self, numbered: list[tuple[int, Gram]], whole: Block) -> None:
        n, probes = self.null.n_rows, self.null.probes
        grams: list[Gram] = []
        numbers, shifts = [], {}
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
        if len(self.parts) == 1:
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
        """A bound on the chance that any candidate reaches each set's `snr`."""
        bound = np.zeros(snr.shape)
        for part in self.parts:
            statistic = part.statistic
            if statistic.skewness is None:
                return None
            each = tails.pearson_tail(snr[:, None], statistic.skewness(sets))
            # A candidate that resampling does not move has an SNR of 0 in every draw.
            each = np.where(statistic.deviation[sets] > 0, each, snr[:, None] <= 0)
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
