"""The statistics of `Variants` kernels, from the rows of the carriers alone.

With ``s = Gw`` for the counts G of minor alleles, a candidate's form is
``(1 − ρ) Σ a_j² s_j² + ρ (Σ a_j s_j)²``, where a are its weights of the variants.
"""

from collections.abc import Iterator, Sequence
from copy import copy

import numpy as np
from scipy import sparse

from .._engine.arrays import Array, Index, spans, whitened
from .._engine.caching import cached_property
from .._engine.storage import Evaluator
from .._nulls.patterns import BLOCK, Patterns, VariantModel
from .._subsets.evidence import bennett, heaviness, log_tail, normal_score
from .statistic import Statistic
from .ties import Ties

# What single variants get of the level, where each value of ρ has 1.
_SINGLES_SHARE = 0.35
# Sums are in float32, and their errors add up like a random walk over the rows.
_ROUNDING = 4e-7
# A matrix is handled faster if dense where it is this full, or this small.
_DENSE_SHARE, _FEW_CELLS = 0.06, 2**13
# A sum of which the covariates explain less keeps its lattice, and so its ties.
_UNEXPLAINED = 0.01
_NEVER = -1e3


class _Set:
    """One set: its counts on some `rows`, its candidates, and their moments."""

    def __init__(
        self,
        counts: Array,
        rows: np.ndarray,
        weights: np.ndarray,
        rho: np.ndarray,
        model: VariantModel,
    ) -> None:
        self.model, self.rows, self.n_variants = model, rows, counts.shape[0]
        self.counts, n_columns = counts.astype(np.float32), len(model.null.weights)
        found, (a, b) = counts @ model.probes.take(rows, axis=0), model.ends
        sums, explained, loadings = found[:, :a], found[:, a:b], found[:, b:]
        self.sums = sums.T[..., None]
        own, shared = (1 - rho[:, None]) * weights**2, rho[:, None] ** 0.5 * weights
        self._own, self._shared = own.astype(np.float32), shared.astype(np.float32)
        self.observed = own @ (sums**2).sum(axis=1) + ((shared @ sums) ** 2).sum(axis=1)

        # The moments of the forms, as if the rows were independent.
        raw, cubes, fourths = _powers(counts, model.variances[rows])
        variances = raw - np.vecdot(explained, explained)
        variances *= variances > 1e-9 * raw
        squares, along = np.zeros(len(rho)), np.empty(shared.shape)
        scaled = whitened(counts, model.root[rows])
        for some in spans(0, self.n_variants, 2**20 // self.n_variants):
            block = (
                scaled if some == slice(0, self.n_variants) else scaled[some]
            ) @ scaled.T
            block = block.toarray() if sparse.issparse(block) else block
            block -= explained[some] @ explained.T
            along[:, some] = shared @ block.T
            squares += np.vecdot(own[:, some], own @ (block * block).T)
        burden = np.vecdot(along, shared)
        mean = own @ variances + burden
        squares += 2 * np.vecdot(own, along**2) + burden**2
        variance = 2 * squares + model.fourth * (weights**4 @ fourths)
        varies = mean > 1e-9 * (weights**2 @ raw)
        self.mean = np.where(varies, n_columns * mean, 1.0)
        self.deviation = np.sqrt(n_columns * variance * varies)

        precision = np.where(variances > 0, variances, np.inf) ** -0.5
        skewness = model.third * cubes * precision**3
        heavy = heaviness(skewness, model.fourth * fourths * precision**4)
        self._alone = np.array([precision, skewness, heavy], np.float32)[..., None]
        matter = np.vecdot(explained, explained) > _UNEXPLAINED * raw
        total = shared @ explained
        self._loadings = None
        if matter.any() or np.any(np.vecdot(total, total) > _UNEXPLAINED * burden):
            loadings = loadings.reshape(self.n_variants, len(model.steps), -1)
            self._loadings = loadings.swapaxes(0, 1).astype(np.float32)

    def forms(self, sums: np.ndarray) -> np.ndarray:
        """From sums of shape (columns, variants, draws): (candidates, draws)."""
        return (self._own @ (sums * sums) + np.square(self._shared @ sums)).sum(axis=0)

    def diagonals(self) -> np.ndarray:
        found = np.zeros((len(self._own), self.model.null.n_rows))
        found[:, self.rows] = (
            self._own @ self.counts**2 + (self._shared @ self.counts) ** 2
        )
        return found

    def chi_squares(self, sums: np.ndarray) -> np.ndarray:
        """Of each variant by itself: (variants, draws)."""
        precision, skewness, heavy = self._alone
        return bennett(sums * precision, skewness, heavy).sum(axis=0)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """The sums at weights (rows, columns, draws): (columns, variants, draws)."""
        sums = self.counts @ weights.reshape(len(weights), -1)
        return sums.reshape(-1, *weights.shape[1:]).swapaxes(0, 1)

    def projected(self, sums: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Less what follows from the sums on the basis, (columns, rank, draws)."""
        if self._loadings is None:
            return sums
        if self.model.null.steps is not None:
            scores = scores.reshape(1, -1, scores.shape[2])
        return sums - self._loadings @ scores

    def looked_up(self, states: np.ndarray) -> np.ndarray:
        """The sums at any arrangements of the patterns, of shape (draws, groups)."""
        found = self._table[0].take(states[:, 0], axis=0)
        for group, table in enumerate(self._table[1:], start=1):
            found += table.take(states[:, group], axis=0)
        found, m = found.transpose(1, 2, 0), self.n_variants
        return self.projected(found[:, :m], found[:, m:])

    @cached_property
    def _table(self) -> np.ndarray:
        assert self.model.patterns is not None
        return self.model.patterns.table(self.counts, self.rows)


def _on_carriers(counts: Array, variants: slice) -> tuple[Array, np.ndarray]:
    """Some rows of a matrix on the columns where they are not all 0, and those."""
    if not sparse.issparse(counts):
        return counts[variants], np.arange(counts.shape[1])
    ends = counts.indptr[variants.start : variants.stop + 1]
    data, columns = (a[ends[0] : ends[-1]] for a in (counts.data, counts.indices))
    is_used = np.zeros(counts.shape[1], dtype=bool)
    is_used[columns] = True
    used, places = np.flatnonzero(is_used), np.empty(len(is_used), ends.dtype)
    places[used] = np.arange(len(used))
    shape = len(ends) - 1, len(used)
    if shape[0] * shape[1] > max(_FEW_CELLS, len(data) / _DENSE_SHARE):
        return sparse.csr_array((data, places[columns], ends - ends[0]), shape), used
    dense = np.zeros(shape)
    dense[np.arange(shape[0]).repeat(np.diff(ends)), places[columns]] = data
    return dense, used


def _powers(counts: Array, variances: np.ndarray) -> list[np.ndarray]:
    """Each variant's squares, cubes and fourth powers, summed with these weights."""
    if not sparse.issparse(counts):
        squares = counts * counts
        return [a @ variances for a in (squares, squares * counts, squares * squares)]
    data, starts = counts.data, counts.indptr[:-1]
    squares = data * data * variances[counts.indices]
    return [
        np.add.reduceat(a, starts) for a in (squares, squares * data, squares * data**2)
    ]


class CarrierStatistic(Statistic):
    """Several values of ρ, or of the weights, and optionally the strongest variant.

    The SNR of each is what the first would need to be as surprising, judged by two
    moments. That only shares out the power: the resamples give the p-value, and
    splitting finds each candidate's own tail.

    Parameters
    ----------
    counts : sparse array of shape (n_sets × width, n_units)
    weights : ndarray of shape (n_sets, n_kernels, width)
    rho : sequence of float
    model : VariantModel
    has_singles : bool
    """

    _is_climbing = False

    def __init__(
        self,
        counts: sparse.csr_array,
        weights: np.ndarray,
        rho: Sequence[float],
        model: VariantModel,
        has_singles: bool,
    ) -> None:
        (n_sets, n_kernels, width), self.null = weights.shape, model.null
        self.parts, self.binned, self.has_singles = [], model.patterns, has_singles
        self.arrangements = model.patterns or self.null.arrangements
        self.used = [np.flatnonzero(own.any(axis=0)) for own in weights]
        self.sets: dict[int, _Set] = {}
        shape = n_sets, n_kernels + has_singles
        self.observed, self.deviation, self.snr = np.zeros((3, *shape))
        self.mean, self.places = np.ones(shape), np.full((n_sets, 2), -1)
        self.width = width * len(self.null.weights)
        counts = whitened(counts[np.flatnonzero(weights.any(axis=1))], self.null.scale)
        start = 0
        for which, used in enumerate(self.used):
            variants = slice(start, start := start + len(used))
            if len(used) and self.null.energy:
                found = _Set(
                    *_on_carriers(counts, variants),
                    weights[which][:, used],
                    np.asarray(rho),
                    model,
                )
                for name in ("observed", "mean", "deviation"):
                    getattr(self, name)[which, :n_kernels] = getattr(found, name)
                if found.deviation.any():
                    self.sets[which] = found
        self.deviation[:, n_kernels:] = self.deviation.any(axis=1, keepdims=True)
        # A third of each candidate's coefficient of variation.
        self._steps = np.where(self.deviation > 0, self.deviation / self.mean, 1) / 3
        self.degrees_of_freedom = np.broadcast_to(
            2 / (3 * self._steps[:, :1]) ** 2, shape
        )
        for which, found in self.sets.items():
            self.snr[which] = self._snr(which, found.sums)[:, 0]
            if has_singles:
                self.places[which, 0] = self.used[which][
                    found.chi_squares(found.sums).argmax()
                ]
        if shape[1] > 1:
            self.shares = np.r_[np.ones(n_kernels), [_SINGLES_SHARE] * has_singles]

    def _snr(self, which: int, sums: np.ndarray) -> np.ndarray:
        found, steps = self.sets[which], self._steps[which, :, None]
        ratios = found.forms(sums) / found.mean[:, None]
        if len(steps) == 1:
            return (ratios - 1) / (3 * steps)
        # Wilson and Hilferty's cube root makes a chi-square nearly normal.
        tame = np.minimum(steps[: len(ratios)], 1)
        z = (np.cbrt(ratios) - 1) / tame + tame
        if self.has_singles:
            evidence = log_tail(found.chi_squares(sums).max(axis=0), len(sums))
            evidence = evidence + np.log(_SINGLES_SHARE / found.n_variants)
            z = np.vstack([z, normal_score(evidence)])
        snr = ((1 + tame[0] * (z - tame[0])) ** 3 - 1) / (3 * steps[0])
        return np.where(self.deviation[which, :, None] > 0, snr, _NEVER)

    def sums_at(self, sets: np.ndarray, draws: np.ndarray) -> Iterator[np.ndarray]:
        """Each set's sums at arrangements of shape (sets or 1, draws, length)."""
        patterns, own = self.binned, [self.sets[which] for which in sets.tolist()]
        if not isinstance(patterns, Patterns):
            weights = (
                self.null.weights_at(draws, "float32").transpose(1, 3, 0, 2).copy()
            )
            for place, found in enumerate(own):
                yield found.times(weights[place % len(draws)].take(found.rows, axis=0))
        elif self._is_climbing:
            for place, found in enumerate(own):
                yield found.looked_up(draws[place % len(draws)])
        else:
            runs = patterns.runs(draws[0])
            scores = np.dstack([patterns.scores(*run) for run in runs]).swapaxes(0, 1)
            for found in own:
                sums = [found.times(patterns.weights(found.rows, *run)) for run in runs]
                yield found.projected(np.dstack(sums) if sums[1:] else sums[0], scores)

    def for_tail(self) -> "CarrierStatistic":
        """The chains of splitting jump among the patterns, which needs a table."""
        climbing = copy(self)
        climbing._is_climbing = True
        return climbing

    def snr_at(self, sets: Index, dtype: str, less: np.ndarray | int = 0) -> Evaluator:
        sets = np.arange(len(self.snr))[sets]
        live = np.flatnonzero([which in self.sets for which in sets.tolist()])

        def evaluate(draws: np.ndarray) -> np.ndarray:
            values = np.zeros((len(sets), self.snr.shape[1], draws.shape[1]))
            sums = self.sums_at(sets[live], draws[live] if len(draws) > 1 else draws)
            for place, own in zip(live, sums, strict=True):
                values[place] = self._snr(sets[place], own)
            return values - np.reshape(less, (-1, 1, 1))

        return evaluate

    @property
    def largest_batch(self) -> int:
        return super().largest_batch if self.binned is None else 4 * BLOCK

    def ties(self, dtype: str) -> Ties:
        error = _ROUNDING * min(self.null.n_rows, 10_000) ** 0.5
        return Ties(error / self._steps[:, 0], error)

    def diagonals(self, which: int) -> np.ndarray:
        return self.sets[which].diagonals()
