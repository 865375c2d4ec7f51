"""The statistics of `Variants` kernels, from the rows of the carriers alone.

With ``s = Gw`` for the counts G of minor alleles, a candidate's form is
``(1 − ρ) Σ a_j² s_j² + ρ (Σ a_j s_j)²``, where a are its weights of the variants.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from .._engine.arrays import Array, Index, spans, whitened
from .._engine.caching import cached_property
from .._engine.storage import Evaluator
from .._nulls.patterns import BLOCK, N_GROUPS, VariantModel
from .._subsets.evidence import bennett, heaviness, log_tail
from .statistic import Statistic
from .ties import Ties

# What single variants get of the level, where each value of ρ has 1.
_SINGLES_SHARE = 0.35
# Sums are in float32.
_ROUNDING = 2e-5
# With a larger share of its cells filled, a matrix is multiplied faster if dense.
_DENSE_SHARE = 0.06
# A sum of which the covariates explain less keeps its lattice, and so its ties.
_UNEXPLAINED = 0.01
_MOST_TABULATED = 2**25
_NEVER = -1e3


class _Set:
    """One set: its counts, its candidates, and their moments."""

    def __init__(
        self, counts: Array, weights: np.ndarray, rho: np.ndarray, model: VariantModel
    ) -> None:
        self.model, self.n_variants = model, counts.shape[0]
        if sparse.issparse(counts) and counts.nnz > _DENSE_SHARE * np.prod(
            counts.shape
        ):
            counts = counts.toarray()
        self.counts, n_columns = counts.astype(np.float32), len(model.null.weights)
        sums, explained, loadings = np.split(counts @ model.probes, model.ends, axis=1)
        self.sums = sums.T[..., None]
        own, shared = (1 - rho[:, None]) * weights**2, rho[:, None] ** 0.5 * weights
        self._own, self._shared = own.astype(np.float32), shared.astype(np.float32)
        self.observed = own @ (sums**2).sum(axis=1) + ((shared @ sums) ** 2).sum(axis=1)

        # The moments of the forms, as if the rows were independent.
        raw, cubes, fourths = _powers(counts, model.variances)
        variances = raw - np.vecdot(explained, explained)
        variances *= variances > 1e-9 * raw
        squares, along = np.zeros(len(rho)), np.empty(shared.shape)
        scaled = whitened(counts, model.root)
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

        self._precision = np.where(variances > 0, variances, np.inf)[:, None] ** -0.5
        self._skew = model.third * cubes[:, None] * self._precision**3
        kurtosis = model.fourth * fourths[:, None] * self._precision**4
        self._heavy = heaviness(self._skew, kurtosis)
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
        return self._own @ self.counts**2 + np.square(self._shared @ self.counts)

    def chi_squares(self, sums: np.ndarray) -> np.ndarray:
        """Of each variant by itself: (variants, draws)."""
        precision, skew, heavy = (
            a.astype(sums.dtype) for a in (self._precision, self._skew, self._heavy)
        )
        return bennett(sums * precision, skew, heavy).sum(axis=0)

    def sums_at(self, states: np.ndarray) -> np.ndarray:
        """At arrangements of the patterns, of shape (draws, groups)."""
        patterns, first = self.model.patterns, states[:, 0]
        assert patterns is not None
        n_columns, m = len(patterns.null.weights), self.n_variants
        if first.max() < patterns.n_own and np.all(states == first[:, None]):
            numbers = range(first.min() // BLOCK, first.max() // BLOCK + 1)
            parts = [
                np.vstack([self.counts @ weights, scores.sum(axis=0)])
                for weights, scores in map(patterns.block, numbers)
            ]
            found = np.dstack([p.reshape(-1, n_columns, BLOCK) for p in parts])
            found = found.swapaxes(0, 1).take(first - numbers[0] * BLOCK, axis=2)
        else:
            table = self._table
            found = table[0].take(first, axis=0)
            for group in range(1, len(table)):
                found += table[group].take(states[:, group], axis=0)
            found = found.transpose(1, 2, 0)
        sums, scores = found[:, :m], found[:, m:]
        if self._loadings is None:
            return sums
        if patterns.null.steps is not None:
            scores = scores.reshape(1, -1, len(states))
        return sums - self._loadings @ scores

    @cached_property
    def _table(self) -> np.ndarray:
        """Sums of the variants and of the basis: (groups, patterns, columns, sums)."""
        patterns, m = self.model.patterns, self.n_variants
        assert patterns is not None
        shape = patterns.n_own + 1, len(patterns.null.weights), m + len(patterns.basis)
        count = N_GROUPS
        while count > 2 and count * np.prod(shape) > _MOST_TABULATED:
            count //= 2
        table = np.empty((count, *shape), np.float32)
        for number, (weights, scores) in enumerate(patterns.blocks()):
            sums = patterns.by_group(self.counts, weights, count)
            scores = scores.reshape(-1, count, *scores.shape[1:]).sum(axis=0)
            for found, place in (sums, slice(m)), (scores, slice(m, None)):
                found = found.reshape(count, found.shape[1], shape[1], -1)
                table[:, number * BLOCK :][:, :BLOCK, :, place] = found.transpose(
                    0, 3, 2, 1
                )
        return table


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
        for which, used in enumerate(self.used):
            if len(used) and self.null.energy:
                own = whitened(counts[which * width + used], self.null.scale)
                found = _Set(own, weights[which][:, used], np.asarray(rho), model)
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
            z = np.vstack(
                [z, special.ndtri_exp(-np.exp(-evidence.clip(-6, 700, dtype=float)))]
            )
        snr = ((1 + tame[0] * (z - tame[0])) ** 3 - 1) / (3 * steps[0])
        return np.where(self.deviation[which, :, None] > 0, snr, _NEVER)

    def sums_at(self, sets: np.ndarray, draws: np.ndarray) -> list[np.ndarray]:
        """Each set's sums at arrangements of shape (sets or 1, draws, length)."""
        if self.binned is not None:
            return [
                self.sets[s].sums_at(draws[k % len(draws)]) for k, s in enumerate(sets)
            ]
        weights = np.ascontiguousarray(self.null.weights_at(draws, "float32").mT)
        return [
            np.stack([self.sets[s].counts @ w for w in weights[:, k % len(draws)]])
            for k, s in enumerate(sets)
        ]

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
        return Ties(_ROUNDING / self._steps[:, 0], _ROUNDING)

    def diagonals(self, which: int) -> np.ndarray:
        return self.sets[which].diagonals()
