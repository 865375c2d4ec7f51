"""Kernel matrices that are too large to hold, read once in tiles."""

from collections.abc import Sequence

import numpy as np

from .arrays import (
    Array,
    Index,
    is_on_host,
    namespace,
    spans,
    squared_norms,
    take,
    to_device,
    to_host,
    without_diagonal,
)
from .bins import Bins
from .gram import Block, Gram
from .storage import Evaluator, Storage, magnitude_of
from .tasks import for_each, map_threads

# Weights on at most this many rows are evaluated from the kernel among those rows.
SPARSE_ROWS = 128


class Tiled(Storage):
    """The matrices of one set, of which one pass over the upper triangle keeps sums.

    A tile is some pieces of the `bins` against some others.

    Attributes
    ----------
    table : ndarray of shape (1, pairs of bins × pairs of patterns, n_candidates)
        Half of what each pair of bins adds to ``w'K₀w / magnitude``, in float32.
    """

    def __init__(
        self, grams: Sequence[Gram], probes: np.ndarray, centre: bool, bins: Bins
    ) -> None:
        self.grams, self.bins, (n_pieces, length) = grams, bins, bins.rows.shape
        self._estimate_shifts(grams[0].n_rows, centre)
        # Tiles fit in a processor's cache, and share out among its cores. A GPU wants
        # far larger ones.
        side = np.clip(n_pieces * length // 4, 272, 544)
        sides = spans(0, n_pieces, (side if is_on_host(self._like) else 4096) // length)
        self._strips = [sides[first:] for first in range(len(sides))]
        self._summarise(probes)

    def _estimate_shifts(self, n: int, centre: bool) -> None:
        """From the kernel against a few rows, where centring would cancel digits."""
        pilot = np.linspace(0, n - 1, 8).astype(int)
        # Leave the diagonal out: under a narrow kernel it is all that is large.
        off = np.arange(n) != pilot[:, None]
        blocks = [Block(pilot, rows) for rows in spans(0, n, 8192)]
        self.shift = np.zeros((n, 1, len(self.grams)))
        self._shifts: dict[int, Array] = {}
        for candidate, gram in enumerate(self.grams):
            parts = [gram.block(block)[0, ...] for block in blocks]
            values, self._like = np.hstack(list(map(to_host, parts))) * off, parts[0]
            shift = values.sum(axis=0) / off.sum(axis=0)
            shift -= shift.mean() / 2
            rest = (values - shift - shift[pilot, None]) * off
            if centre and np.vdot(rest, rest) < 1e-3 * np.vdot(values, values):
                self.shift[:, 0, candidate] = shift
                self._shifts[candidate] = to_device(shift, self._like)

    def _values(self, block: Block, candidate: int) -> tuple[Array, np.ndarray | None]:
        """K₀ on a block, and the diagonal if the block has it."""
        values = self.grams[candidate].block(block)[0, ...]
        if (shift := self._shifts.get(candidate)) is not None:
            values -= take(shift, block.rows)[:, None]
            values -= take(shift, block.columns)
        return without_diagonal(values) if block.is_diagonal else (values, None)

    def _tile(self, top: slice, side: slice) -> tuple[Block, np.ndarray, np.ndarray]:
        """A block, and which of its rows and of its columns are real."""
        rows, real = self.bins.rows[top].ravel(), self.bins.is_real
        block = Block(rows, rows if side is top else self.bins.rows[side].ravel())
        return block, real[top].ravel(), real[side].ravel()

    def _summarise(self, probes: np.ndarray) -> None:
        bins, count, size = self.bins, len(self.grams), self.bins.n_patterns
        (n_pieces, length), n_bins = bins.rows.shape, len(bins.first_pieces)
        ordered = probes[:, bins.rows]
        products = np.zeros((count, *ordered.shape))
        diagonal = np.zeros((count, n_pieces, length))
        self.squared_norm = np.zeros((1, count))
        table = np.zeros((n_bins * (n_bins + 1) // 2, size, size, count))
        dtype = "float32" if is_on_host(self._like) else "float64"

        def read(strip: list[slice]) -> list[np.ndarray]:
            top, n_later = strip[0], n_pieces - strip[0].start
            sums = np.zeros((count, len(probes), n_later, length))
            squares = np.zeros(count)
            cells = np.zeros((count, n_later, top.stop - top.start, size, size))
            left = bins.patterns(top, dtype)
            for side in strip:
                block, *real = self._tile(top, side)
                there = slice(side.start - top.start, side.stop - top.start)
                right = bins.patterns(side, dtype)
                for c in range(count):
                    values, on_diagonal = self._values(block, c)
                    values = _unpadded(values, *real)
                    square = float(squared_norms(values))
                    squares[c] += square * (1 if side is top else 2)
                    sums[c, :, there] += _times(ordered[:, top], values, length)
                    if on_diagonal is None:
                        across = _times(ordered[:, side], values.mT, length)
                        sums[c, :, : across.shape[1]] += across
                    else:
                        diagonal[c, top] = on_diagonal.reshape(-1, length)
                    if size and square > 0:
                        _pair(left, values, right, square**0.5, cells[c, there])
            # The tile on the diagonal holds the mirror images of its pairs as well.
            own = np.tri(cells.shape[2]) - np.eye(cells.shape[2]) / 2
            cells[:, : len(own)] *= own[..., None, None]
            if n_pieces > n_bins:
                firsts = bins.first_pieces[bins.bin_of[top.start] :] - top.start
                cells = np.add.reduceat(cells, firsts.clip(0), axis=1)
            return [sums, squares, np.moveaxis(cells, 0, -1)]

        def add(strip: list[slice], found: list[np.ndarray]) -> None:
            products[:, :, strip[0].start :] += found[0]
            self.squared_norm += found[1]
            for place, number in enumerate(numbers := bins.bin_of[strip[0]]):
                later = np.arange(number, n_bins)
                pairs = later * (later + 1) // 2 + number
                table[pairs] += found[2][number - numbers[0] :, place]

        for_each(read, self._strips, add, label="kernel")
        places = np.empty(probes.shape[1], int)
        places[bins.rows[bins.is_real]] = np.flatnonzero(bins.is_real)
        products = products.reshape(count, len(probes), 1, -1).transpose(1, 3, 2, 0)
        self.products = products.take(places, axis=1)
        self.diagonal = diagonal.reshape(count, 1, -1).T.take(places, axis=0)
        self.magnitude = magnitude_of(self.squared_norm, self.diagonal[0])
        table = np.multiply(table, 1 / self.magnitude[0], out=np.empty_like(table, "f"))
        self.table = table.reshape(1, table.size // count, count)

    def evaluator(self, sets: Index, dtype: str) -> Evaluator:
        def on_block(block: Block, left: np.ndarray, right: np.ndarray) -> np.ndarray:
            """``left' K₀ right`` for weights of shape (columns, draws, rows)."""
            each = (self._values(block, c)[0] for c in range(len(self.grams)))
            mapped = [to_host(to_device(left, values) @ values) for values in each]
            return np.vecdot(mapped, right).sum(axis=1)

        def on_support(weights: np.ndarray) -> np.ndarray:
            rows = np.flatnonzero(weights.any(axis=(0, 1)))
            return on_block(Block(rows, rows), weights[..., rows], weights[..., rows])

        def on_strip(strip: list[slice], weights: np.ndarray) -> np.ndarray:
            total = np.zeros((len(self.grams), weights.shape[1]))
            for side in strip:
                block, down, across = self._tile(strip[0], side)
                left = take(weights, block.rows, 2) * down * (2 - block.is_diagonal)
                total += on_block(block, left, take(weights, block.columns, 2) * across)
            return total

        def evaluate(weights: np.ndarray) -> np.ndarray:
            weights = weights[:, 0].astype(float, copy=False)
            if (used := np.count_nonzero(weights[:, 0].any(axis=0))) <= SPARSE_ROWS:
                groups = spans(0, weights.shape[1], 160 // int(used + 1))
                values = np.hstack([on_support(weights[:, some]) for some in groups])
            else:
                parts = map_threads(lambda s: on_strip(s, weights), self._strips)
                values = np.sum(parts, axis=0)
            return (values / self.magnitude[..., None]).astype(dtype)

        return evaluate

    def submatrix(self, rows: np.ndarray, sets: Index) -> np.ndarray:
        block = Block(rows, rows)
        values = [to_host(self._values(block, c)[0]) for c in range(len(self.grams))]
        return np.stack(values)[None]


def _unpadded(values: Array, down: np.ndarray, across: np.ndarray) -> Array:
    if not is_on_host(values):
        return values * to_device(np.outer(down, across), values, "float64")
    values[np.flatnonzero(~down)], values[:, np.flatnonzero(~across)] = 0, 0
    return values


def _times(vectors: np.ndarray, matrix: Array, length: int) -> np.ndarray:
    """``vectors @ matrix`` by pieces. BLAS is quicker with a few one by one."""
    shape = (len(vectors), 1, -1) if len(vectors) <= 4 else (len(vectors), -1)
    found = to_host(to_device(vectors.reshape(shape), matrix) @ matrix)
    return found.reshape(len(vectors), -1, length)


def _pair(
    left: np.ndarray, values: Array, right: np.ndarray, norm: float, out: np.ndarray
) -> None:
    """A tile between all patterns: (right pieces, left pieces, pattern, pattern)."""
    n_left, size, n_columns, length = left.shape
    values *= 1 / norm
    if is_on_host(values):
        values = values.astype(np.float32)
        # Products of subnormal numbers can be very slow.
        values += 1e-20
    pieces = namespace(values).reshape(values, (n_left, length, -1))
    out = out.reshape(len(right), n_left * size, size)
    for some in spans(0, n_columns, 8):
        patterns = left[:, :, some].reshape(n_left, -1, length)
        half = to_host(to_device(patterns, values) @ pieces)
        half = half.reshape(n_left * size, -1, len(right), length)
        found = half.transpose(2, 1, 0, 3) @ right[:, :, some].transpose(0, 2, 3, 1)
        out += found.sum(axis=1) * np.float64(norm)
