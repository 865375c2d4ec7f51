"""Draws of the weights that all sets of variants share, held row by row.

A set reads only the rows of its carriers. The first draws are the null's own. Each
later one gives each of some groups of rows the weights that it had in one of those, or
the observed ones. So any number of draws, and the far tail, cost no more memory.
"""

import threading
from itertools import pairwise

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
_MOST_BLOCKS, _MOST_WEIGHTS, _MOST_TABULATED = 4, 2**27, 2**25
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
        # The first patterns are written out again, so that any run of them is a slice.
        shape = len(null.weights), self.n_own + 1 + BLOCK
        self._weights = np.empty((n, *shape), np.float32)
        self._scores = np.empty((N_GROUPS, len(self.basis), *shape), np.float32)
        self._n_drawn = 0

    def draw(self, draws: Draws) -> np.ndarray:
        """Through a block of draws, each group runs on from a pattern of its own."""
        blocks, steps = np.divmod(np.asarray(draws), BLOCK)
        blocks, which = np.unique(blocks, return_inverse=True)
        starts = self._bits(blocks, np.uint32, N_GROUPS) % np.uint32(self.n_own + 1)
        firsts = BLOCK * blocks[:, None]
        starts = np.where(firsts < self.n_own, firsts, starts)
        return ((starts[which] + steps[:, None]) % (self.n_own + 1)).astype(self.dtype)

    def runs(self, states: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """The first state and the length of each such run."""
        steps = np.diff(states, axis=0) % (self.n_own + 1)
        ends = [0, *np.flatnonzero((steps != 1).any(axis=1)) + 1, len(states)]
        pieces = (piece for a, b in pairwise(ends) for piece in spans(a, b, BLOCK))
        return [(states[piece.start], piece.stop - piece.start) for piece in pieces]

    def weights(self, rows: np.ndarray, first: np.ndarray, count: int) -> np.ndarray:
        """Those of some rows along a run: (rows, columns, draws)."""
        self.draw_up_to(int(first.max()) + count)
        windows = _windows(self._weights, count)
        return windows[rows, :, first[self.groups[rows]]]

    def scores(self, first: np.ndarray, count: int) -> np.ndarray:
        """The sums on the basis along a run: (rank, columns, draws)."""
        self.draw_up_to(int(first.max()) + count)
        windows = _windows(self._scores, count)
        return windows[np.arange(N_GROUPS), :, :, first].sum(axis=0)

    def table(self, vectors: Array, rows: np.ndarray) -> np.ndarray:
        """Each group's sums of vectors on these rows, and then of the basis.

        The shape is (groups, patterns, columns, sums). Groups merge if it is too large.
        """
        self.draw_up_to(n_patterns := self.n_own + 1)
        m, count, groups = vectors.shape[0], N_GROUPS, self.groups[rows]
        shape = n_patterns, len(self.null.weights), m + len(self.basis)
        while count > 2 and count * np.prod(shape) > _MOST_TABULATED:
            count //= 2
        table = np.zeros((count, *shape), np.float32)
        vectors = vectors.tocsc() if sparse.issparse(vectors) else vectors
        for group in range(N_GROUPS):
            own = np.flatnonzero(groups == group)
            weights = self._weights[rows[own], :, :n_patterns]
            sums = vectors[:, own] @ weights.reshape(len(own), shape[0] * shape[1])
            table[group % count, ..., :m] += sums.reshape(m, shape[1], -1).T
            table[group % count, ..., m:] += self._scores[group, ..., :n_patterns].T
        return table

    def draw_up_to(self, n_patterns: float) -> None:
        if self._n_drawn < min(n_patterns, self.n_own + 1):
            with _drawing:
                while self._n_drawn < min(n_patterns, self.n_own + 1):
                    self._draw_block()

    def _draw_block(self) -> None:
        null, first, weights = self.null, self._n_drawn, self._weights

        def fill(some: slice) -> None:
            draws = null.arrangements.draw(range(some.start, some.stop))
            found = null.arranged(draws, "float32").transpose(2, 0, 1)
            # The same gain for every draw: mixed groups have no norm to be rescaled to.
            np.multiply(found, np.float32(null.gain), out=weights[..., some])

        if first < self.n_own:
            block = slice(first, first + BLOCK)
            for_each(fill, spans(block.start, block.stop, 16))
        else:
            block = slice(first, None)
            weights[..., first] = null.weights.T
            weights[..., first + 1 :] = weights[..., :BLOCK]
        for group, scores in enumerate(self._scores):
            rows = np.flatnonzero(self.groups == group)
            basis = self.basis[:, rows].astype(np.float32)
            scores[..., block] = np.tensordot(basis, weights[rows, :, block], 1)
        self._n_drawn += BLOCK


def _windows(values: np.ndarray, length: int) -> np.ndarray:
    """`sliding_window_view` along the last axis, without its time for checks."""
    shape = *values.shape[:-1], values.shape[-1] - length + 1, length
    strides = *values.strides, values.strides[-1]
    return np.ndarray(shape, values.dtype, values, 0, strides)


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
            self.patterns.draw_up_to(np.inf)
