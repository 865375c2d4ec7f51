"""Draws of the weights that all sets of variants share, held row by row.

A set reads only the rows of its carriers. The first draws are the null's own. Each
later one gives each of some groups of rows the weights that it had in one of those, or
the observed ones. So any number of draws, and the far tail, cost no more memory.
"""

import threading

import numpy as np
from scipy import sparse

from .._data.columns import indicators
from .._engine.arrays import Array, spans
from .._engine.seeds import Stream, generator
from .._engine.storage import DENSE_ROWS
from .._engine.tasks import for_each
from .arrangements import Arrangements, Draws
from .regression import orthonormal
from .schemes import Null
from .units import deal

N_GROUPS, BLOCK = 32, 256
_MOST_BLOCKS, _MOST_WEIGHTS = 4, 2**27
# A smaller stratum stays in one group, where its weights keep their sum.
_LARGE_STRATUM = 128

_drawing = threading.Lock()


class Patterns(Arrangements):
    """An arrangement names a pattern for each group; the last is the observed one.

    Attributes
    ----------
    groups : ndarray of shape (n_units,)
    basis : ndarray of shape (rank, n_units)
        What the weights of a draw are yet to be projected off.
    n_own : int
        The number of draws that are the null's own.
    """

    dtype = np.dtype(np.int16)

    def __init__(self, null: Null, seed: int) -> None:
        super().__init__(N_GROUPS, seed)
        self.null, n = null, null.n_rows
        self.n_own = BLOCK * int(
            np.clip(_MOST_WEIGHTS // (BLOCK * null.weights.size), 1, _MOST_BLOCKS)
        )
        self.basis = np.full((1, n), n**-0.5) if null.basis is None else null.basis
        labels, strata = null.arrangements.tied_rows()
        if strata is not None:
            sizes = np.bincount(strata)
            is_large = sizes >= max(_LARGE_STRATUM, n / N_GROUPS)
            labels = np.where(is_large[strata], np.arange(n), n + strata)
            labels = np.unique(labels, return_inverse=True)[1]
            if is_large.any():
                members = indicators(np.where(is_large[strata], strata + 1, 0)).T
                self.basis = orthonormal(np.vstack([self.basis, members]))
        rng = generator(seed, Stream.BINS)
        self.groups = deal(labels.max() + 1, N_GROUPS, rng)[labels]
        self.members = [np.flatnonzero(self.groups == g) for g in range(N_GROUPS)]
        self._blocks: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def draw(self, draws: Draws) -> np.ndarray:
        states = self._bits(draws, np.uint32, N_GROUPS) % np.uint32(self.n_own + 1)
        numbers = np.asarray(draws)[:, None]
        return np.where(numbers < self.n_own, numbers, states).astype(self.dtype)

    def block(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Weights (units, columns × patterns), and each group's sums on the basis."""
        if number not in self._blocks:
            with _drawing:
                if number not in self._blocks:
                    self._blocks[number] = self._draw_block(number)
        return self._blocks[number]

    def blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.block(number) for number in range(self.n_own // BLOCK + 1)]

    def _draw_block(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        null, first = self.null, number * BLOCK
        shape = null.n_rows, len(null.weights), 1 if first == self.n_own else BLOCK
        weights = np.empty(shape, np.float32)

        def fill(some: slice) -> None:
            draws = null.arrangements.draw(range(first + some.start, first + some.stop))
            weights[..., some] = null.arranged(draws, "float32").transpose(2, 0, 1)

        if first == self.n_own:
            weights[..., 0] = null.weights.T
        else:
            for_each(fill, spans(0, BLOCK, 16))
            # The same for every draw: mixed groups have no norm to be rescaled to.
            weights *= np.float32(null.gain)
        flat = weights.reshape(null.n_rows, -1)
        return flat, self.by_group(self.basis.astype(np.float32), flat, N_GROUPS)

    def by_group(self, vectors: Array, weights: np.ndarray, count: int) -> np.ndarray:
        """Sums over each of `count` unions of groups: (count, vectors, patterns)."""
        n_vectors = vectors.shape[0]
        if sparse.issparse(vectors):
            entries = vectors.tocoo()
            rows = self.groups[entries.col] % count * n_vectors + entries.row
            shape = count * n_vectors, len(weights)
            parted = sparse.coo_array((entries.data, (rows, entries.col)), shape)
            return (parted.tocsr() @ weights).reshape(count, n_vectors, -1)
        sums = np.zeros((count, n_vectors, weights.shape[1]), np.float32)
        for group, rows in enumerate(self.members):
            sums[group % count] += vectors.take(rows, axis=1) @ weights[rows]
        return sums


class VariantModel:
    """What all sets need of a null: the rows' variances, and what is projected off."""

    def __init__(self, null: Null, seed: int) -> None:
        # Among few rows, the null's own draws are cheap enough.
        patterns = Patterns(null, seed) if null.n_rows > DENSE_ROWS else None
        self.null, self.patterns, n = null, patterns, null.n_rows
        basis = null.basis if patterns is None else patterns.basis
        basis = np.full((1, n), n**-0.5) if basis is None else basis
        self.variances = np.broadcast_to(null.variances.mean(axis=0), n)
        self.root = np.sqrt(self.variances)
        span = orthonormal(basis * self.root) * self.root
        self.steps = basis[None] if null.steps is None else null.steps
        self.ends = np.cumsum([len(null.weights), len(span)])
        self.probes = np.vstack([null.weights, span, *self.steps]).T.copy()
        # Among rare classes, each cumulant of a row is about its variance.
        typical, (skewness, kurtosis) = self.variances.mean(), null.shape[..., 0]
        self.third = skewness[0] * typical**0.5 * (len(skewness) == 1)
        self.fourth = max(kurtosis.mean(), 0) * typical

    def prepare(self) -> None:
        """Draw now, on all cores, what many sets are going to need."""
        if self.patterns is not None:
            self.patterns.blocks()
