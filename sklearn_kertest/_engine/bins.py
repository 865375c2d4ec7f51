"""Bins of rows, which make a resample cost the same at any number of rows.

Each bin has a few patterns of weights, and a resample picks one pattern for each bin.
A quadratic form is then a sum over pairs of bins, whose terms are computed once and
looked up ever after. This is after Domingo-Enrich, Dwivedi and Mackey (2025).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .arrays import spans
from .tasks import for_each


class Bins:
    """The rows bin by bin, in pieces of one length that each lie in one bin.

    Parameters
    ----------
    labels : ndarray of shape (n_rows,)
        The bin of each row, from 0 without gaps.
    patterns : callable
        Maps some rows to their weights, of shape (n_columns, n_patterns, len(rows)).

    Attributes
    ----------
    rows, is_real : ndarray of shape (n_pieces, length)
        A short piece is padded with copies of a row, which are not real.
    bin_of : ndarray of shape (n_pieces,)
    """

    def __init__(
        self, labels: np.ndarray, patterns: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        sizes = np.bincount(labels)
        # Of a few lengths that fit in cache, the one that needs the least padding.
        lengths = -(-sizes.max() // (-(-sizes.max() // 272) + np.arange(3)))
        counts = -(-sizes // lengths[:, None])
        best = np.argmin(counts.sum(axis=1) * (lengths + 4))
        self.bin_of = np.repeat(np.arange(len(sizes)), counts[best])
        self.first_pieces = np.cumsum(counts[best]) - counts[best]
        places = np.arange(len(self.bin_of)) - self.first_pieces[self.bin_of]
        places = places[:, None] * lengths[best] + np.arange(lengths[best])
        self.is_real = places < sizes[self.bin_of, None]
        starts = (np.cumsum(sizes) - sizes)[self.bin_of, None]
        order = np.argsort(labels.astype(np.uint8), kind="stable")
        self.rows, self._patterns = order[starts + places * self.is_real], patterns
        self.n_columns, self.n_patterns, _ = patterns(order[:1]).shape
        self._later, self._earlier = np.tril_indices(len(sizes))

    @classmethod
    def without_patterns(cls, n_rows: int) -> "Bins":
        return cls(np.zeros(n_rows, int), lambda rows: np.empty((1, 0, len(rows))))

    def patterns(self, pieces: slice, dtype: str = "float64") -> np.ndarray:
        """Weights of shape (pieces, patterns, columns, length)."""
        rows = self.rows[pieces]
        shape = (self.n_columns, self.n_patterns, *rows.shape)
        found = self._patterns(rows.ravel()).reshape(shape)
        return found.transpose(2, 1, 0, 3).astype(dtype, order="C")

    def tabulate(
        self, terms: Callable[[np.ndarray, np.ndarray], np.ndarray], shape: list[int]
    ) -> np.ndarray:
        """Add up ``terms(patterns, rows)``, of shape (sets, pieces, patterns, k)."""
        table = np.zeros((shape[0], len(self.first_pieces), self.n_patterns, shape[1]))
        per_row = shape[0] * shape[1] + self.n_columns * self.n_patterns

        def add(pieces: slice, found: np.ndarray) -> None:
            for place, number in enumerate(self.bin_of[pieces]):
                table[:, number] += found[:, place]

        def compute(pieces: slice) -> np.ndarray:
            patterns = self.patterns(pieces) * self.is_real[pieces, None, None]
            return terms(patterns, self.rows[pieces])

        steps = spans(0, len(self.rows), 2**19 // (per_row * self.rows.shape[1]))
        for_each(compute, steps, add)
        return table.reshape(shape[0], -1, shape[1])

    def look_up(self, table: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Sum a table of bins, (sets, bins × patterns, k), at (sets, draws, bins)."""
        (n_sets, length, width), (_, n_draws, n_bins) = table.shape, states.shape
        starts = np.arange(0, n_sets * length, self.n_patterns, dtype=np.int32)
        cells = (states + starts.reshape(n_sets, 1, n_bins)).ravel()
        ends = np.arange(0, len(cells) + 1, n_bins, dtype=np.int32)
        # As a sparse product, it adds up rows without copying them first.
        shape = n_sets * n_draws, n_sets * length
        picks = sparse.csr_array((np.ones(len(cells)), cells, ends), shape)
        return (picks @ table.reshape(-1, width)).reshape(n_sets, n_draws, width)

    def look_up_pairs(self, table: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The same for one set's (later bin, earlier bin, its pattern, pattern)."""
        by_bin, size = states[0].T.astype(np.int32, order="C"), self.n_patterns
        cells = (by_bin * size)[self._earlier] + by_bin[self._later]
        cells += np.arange(0, table.shape[1], size**2, dtype=np.int32)[:, None]
        # In as many pairs at a time as stay in cache.
        steps = spans(0, len(cells), 2**17 // (cells.shape[1] * table.shape[2]))
        # In float64 whatever the table's type, or the rounding errors would add up.
        parts = (table[0].take(cells[s], 0, mode="clip") for s in steps)
        return np.asarray(sum(part.sum(axis=0, dtype=float) for part in parts))[None]
