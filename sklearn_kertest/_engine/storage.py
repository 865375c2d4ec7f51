"""Three ways to hold a stack of kernel matrices and to evaluate quadratic forms.

A stack has two batch axes: feature sets, and candidate kernels. Summaries put them
last, so that NumPy's loops are long when the matrices are small and many. Weights
have shape (n_columns, n_draws, n_rows); a form is summed over their first axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arrays import (
    ALL,
    Array,
    Index,
    cast,
    is_on_host,
    left_multiply,
    memory_budget,
    namespace,
    row_products,
    spans,
    squared_norms,
    stack,
    take,
    to_device,
    to_host,
    without_diagonal,
)
from .caching import cached_property
from .gram import Block, Gram
from .spectral import cross_products
from .tasks import for_each, map_threads

# Up to this many rows a matrix is kept whole.
DENSE_ROWS = 256
# Added to float32 entries, because products of subnormal numbers can be very slow.
_NOT_SUBNORMAL = 1e-30


class Storage(ABC):
    """Symmetric matrices K, of which forms use the part off the diagonal, K₀.

    Attributes
    ----------
    products : ndarray of shape (n_probes, n_rows, n_sets, n_candidates)
        K₀ times each of the probe vectors given to the constructor.
    diagonal : ndarray of shape (n_rows, n_sets, n_candidates)
    shift : ndarray that broadcasts against `diagonal`
        The kernel is ``K + shift_i + shift_j``. Taking out most of what centring
        would remove is what makes float32 accurate enough.
    squared_norm : ndarray of shape (n_sets, n_candidates)
        ``‖K₀‖²``.
    magnitude : ndarray of shape (n_sets, n_candidates)
        The size of the terms that `quadratic` adds up, which scales its rounding.
    """

    products: np.ndarray
    diagonal: np.ndarray
    shift: np.ndarray
    squared_norm: np.ndarray
    magnitude: np.ndarray

    @abstractmethod
    def quadratic(self, weights: np.ndarray, sets: Index) -> np.ndarray:
        """``w'K₀w / magnitude`` in the weights' dtype: (sets, candidates, draws)."""

    @abstractmethod
    def submatrix(self, rows: np.ndarray, sets: Index) -> Array:
        """K on some rows, with any diagonal: (sets, candidates, rows, rows)."""


def _batch_last(array: Array) -> np.ndarray:
    """Move the two leading axes to the end, on the host."""
    return np.ascontiguousarray(np.moveaxis(to_host(array), (0, 1), (-2, -1)))


def _positive(magnitude: np.ndarray) -> np.ndarray:
    return np.where(magnitude > 0, magnitude, 1.0)


def _magnitude(squared_norm: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    # Corrections can carry the diagonal, which must not overflow once scaled.
    return _positive(np.sqrt(squared_norm) + 1e-15 * np.abs(diagonal[0]))


def _scaled(matrices: Array, magnitude: np.ndarray, dtype: str) -> Array:
    """Matrices over their magnitudes, which keeps them within float32's range."""
    scale = np.reshape(1 / magnitude, magnitude.shape + (1,) * (matrices.ndim - 2))
    scaled = cast(matrices * to_device(scale, matrices), dtype)
    scaled += _NOT_SUBNORMAL
    return scaled


def _bilinear(matrices: Array, left: Array, right: Array) -> np.ndarray:
    """``left' M right`` for each matrix and draw, with one product for all matrices."""
    xp = namespace(matrices)
    *batch, height, width = matrices.shape
    flat = xp.reshape(matrices, (-1, width)).mT
    total = 0
    for column in range(left.shape[0]):
        mapped = xp.reshape(right[column, ...] @ flat, (right.shape[1], -1, height))
        total = total + row_products(mapped, left[column, :, None, :])
    return to_host(total).T.reshape(*batch, -1)


def _pair_products(weights: np.ndarray) -> np.ndarray:
    """``w_i·w_j`` for the pairs 1, 2, ... rows apart on a circle: (pairs, draws)."""
    _, n_draws, n = weights.shape
    twice = np.tile(weights.mT, (1, 2, 1)).reshape(len(weights), -1)
    shifted = sliding_window_view(twice, n * n_draws, axis=1)[:, ::n_draws]
    products = shifted[0, 0] * shifted[0, 1 : n // 2 + 1]
    for column in shifted[1:]:
        products += column[0] * column[1 : n // 2 + 1]
    return products.reshape(-1, n_draws)[: n * (n - 1) // 2]


class Dense(Storage):
    """Whole matrices, for few rows."""

    def __init__(
        self, grams: Sequence[Gram], probes: np.ndarray, centre: bool, whole: Block
    ) -> None:
        matrices = stack([gram.block(whole) for gram in grams], axis=1)
        xp = namespace(matrices)
        n_sets, n_candidates, n, _ = matrices.shape

        def times(vectors: np.ndarray) -> Array:
            flat = xp.reshape(matrices, (-1, n)) @ to_device(vectors.T, matrices)
            return xp.reshape(flat, (n_sets, n_candidates, n, -1))

        shift = xp.zeros_like(matrices[..., :1])
        if centre:
            sums = times(np.ones((1, n))) - xp.linalg.diagonal(matrices)[..., None]
            shift = (sums - xp.sum(sums, axis=2, keepdims=True) / (2 * n - 2)) / (n - 2)
            matrices -= shift
            matrices -= shift.mT
        matrices, diagonal = without_diagonal(matrices)
        self.matrices = matrices
        self.diagonal = _batch_last(diagonal)
        self.shift = _batch_last(shift[..., 0])
        self.products = _batch_last(times(probes).mT)
        self.squared_norm = squared_norms(matrices)
        self.magnitude = _magnitude(self.squared_norm, self.diagonal)

    def _triangles(self, sets: Index, dtype: str) -> Array:
        """Each pair of rows once, in the order of `_pair_products`."""
        matrices = take(self.matrices, sets)
        n = matrices.shape[-1]
        flat = namespace(matrices).reshape(matrices, (*matrices.shape[:2], -1))
        gaps, rows = np.arange(1, n // 2 + 1)[:, None], np.arange(n)
        positions = (rows * n + (rows + gaps) % n).ravel()[: n * (n - 1) // 2]
        return _scaled(take(flat, positions, axis=2), self.magnitude[sets] / 2, dtype)

    @cached_property
    def _float32_triangles(self) -> Array:
        return self._triangles(ALL, "float32")

    def quadratic(self, weights: np.ndarray, sets: Index) -> np.ndarray:
        xp, dtype = namespace(self.matrices), weights.dtype.name
        magnitude = self.magnitude[sets]
        if magnitude.size < 40:
            matrices = _scaled(take(self.matrices, sets), magnitude, dtype)
            weights, half = to_device(weights, matrices), weights.shape[2] // 2
            if half < 64:
                return _bilinear(matrices, weights, weights)
            # By symmetry, one of the four quarters need not be multiplied.
            top, bottom = weights[..., :half], weights[..., half:]
            matrices[..., :half, half:] *= 2
            upper = _bilinear(matrices[..., :half, :], top, weights)
            return upper + _bilinear(matrices[..., half:, half:], bottom, bottom)
        # Many matrices repay forming each w_i·w_j once: all of them against all draws
        # is then a single product over the upper triangles.
        triangles = (
            take(self._float32_triangles, sets)
            if dtype == "float32"
            else self._triangles(sets, dtype)
        )
        triangles = xp.reshape(triangles, (magnitude.size, -1))
        values = []
        for draws in spans(0, weights.shape[1], max(128, 2**18 // triangles.shape[1])):
            pairs = _pair_products(weights[:, draws])
            values.append(to_host(triangles @ to_device(pairs, triangles)))
        joined = values[0] if len(values) == 1 else np.concatenate(values, axis=1)
        return joined.reshape(*magnitude.shape, -1)

    def submatrix(self, rows: np.ndarray, sets: Index) -> Array:
        return take(take(take(self.matrices, sets), rows, axis=2), rows, axis=3)


class Tiled(Storage):
    """The upper triangle in tiles: as many as fit are kept, the rest recomputed."""

    def __init__(self, grams: Sequence[Gram], probes: np.ndarray, centre: bool) -> None:
        self.grams = grams
        n = grams[0].n_rows
        self._choose_shift_and_scale(n, centre)
        self.tiles = self._cut(n)
        self.kept: dict[int, Array] = {}
        sizes = [(r.stop - r.start) * (c.stop - c.start) for r, c in self.tiles]
        room = memory_budget() // (4 * self._scale.size)
        self.n_kept = int(np.searchsorted(np.cumsum(sizes), room, side="right"))
        self._summarise(probes)

    def _choose_shift_and_scale(self, n: int, centre: bool) -> None:
        """Estimate both from the kernel against a few rows."""
        pilot = np.linspace(0, n - 1, 16).astype(int)
        means: list[Array] = []
        squares: list[np.ndarray] = []
        for rows in spans(0, n, 8192):
            block = Block(rows, pilot)
            values = stack([gram.block(block) for gram in self.grams], axis=1)
            xp = namespace(values)
            # Leave the diagonal out: under a narrow kernel it is all that is large.
            off = np.arange(n)[rows, None] != pilot
            squares.append(1e-30 * squared_norms(values))
            values *= to_device(off, values, "float64")
            shares = to_device(off / off.sum(axis=1, keepdims=True), values)
            means.append(xp.vecdot(values, shares))
            squares.append(squared_norms(values))
        xp = namespace(means[0])
        shift = xp.concat(means, axis=2)
        shift -= 0.5 * xp.mean(shift, axis=2, keepdims=True)
        self._shift = shift if centre else None
        self.shift = _batch_last(shift) * centre
        # Until the norm is known, this only has to keep tiles within float32's range.
        self._scale = _positive(np.sqrt(sum(squares) * n / 16))
        self._on_host = is_on_host(shift)
        self._like = shift

    def _cut(self, n: int) -> list[tuple[slice, slice]]:
        # Tiles fit in a processor's cache. A GPU wants far larger ones.
        height, width = (
            (256 if n <= 4096 else 512, 1024) if self._on_host else (4096, 8192)
        )
        width = max(64, min(width, memory_budget() // (32 * height * self._scale.size)))
        return [
            (rows, columns)
            for rows in spans(0, n, height)
            for columns in (rows, *spans(rows.stop, n, width))
        ]

    def _values(self, block: Block, candidate: int) -> Array:
        values = self.grams[candidate].block(block)
        if self._shift is not None:
            shift = self._shift[:, candidate, :]
            values -= take(shift, block.rows, axis=1)[:, :, None]
            values -= take(shift, block.columns, axis=1)[:, None, :]
        return values

    def _tile(self, number: int, dtype: str | None, visit: Any = None) -> Array:
        """Compute a tile, show each candidate's float64 values to `visit`, and scale.

        Tiles off the diagonal count twice, once for their mirror image.
        """
        block = Block(*self.tiles[number])
        scale = self._scale if block.is_diagonal else self._scale / 2
        scaled = []
        for candidate in range(len(self.grams)):
            values, diagonal = self._values(block, candidate), None
            if block.is_diagonal:
                values, diagonal = without_diagonal(values)
            if visit is not None:
                visit(values, diagonal)
            if dtype is not None:
                values *= to_device(1 / scale[:, candidate, None, None], values)
                scaled.append(cast(values, dtype))
        if dtype is None:
            return None
        tile = stack(scaled, axis=1)
        tile += _NOT_SUBNORMAL
        return tile

    def _summarise(self, probes: np.ndarray) -> None:
        """One float64 pass for all that must be exact."""
        shape, n = self._scale.shape, probes.shape[1]
        products = np.zeros((*shape, len(probes), n))
        diagonal = np.zeros((*shape, n))
        self.squared_norm = np.zeros(shape)
        vectors = to_device(probes, self._like)

        def summarise(number: int) -> list[tuple[Any, ...]]:
            rows, columns = self.tiles[number]
            found: list[tuple[Any, ...]] = []

            def visit(values: Array, on_diagonal: np.ndarray | None) -> None:
                down = left_multiply(vectors[:, rows], values)
                across = None
                if on_diagonal is None:
                    across = left_multiply(vectors[:, columns], values.mT)
                found.append((squared_norms(values), down, across, on_diagonal))

            keep = number < self.n_kept
            tile = self._tile(number, "float32" if keep else None, visit)
            if keep:
                self.kept[number] = tile
            return found

        def add(number: int, found: list[tuple[Any, ...]]) -> None:
            rows, columns = self.tiles[number]
            for candidate, (square, down, across, on_diagonal) in enumerate(found):
                products[:, candidate, :, columns] += down
                self.squared_norm[:, candidate] += square
                if across is None:
                    diagonal[:, candidate, rows] = on_diagonal
                else:
                    products[:, candidate, :, rows] += across
                    self.squared_norm[:, candidate] += square

        for_each(summarise, range(len(self.tiles)), add, label="kernel")
        self.products, self.diagonal = _batch_last(products), _batch_last(diagonal)
        self.magnitude = _magnitude(self.squared_norm, self.diagonal)

    def quadratic(self, weights: np.ndarray, sets: Index) -> np.ndarray:
        dtype = weights.dtype.name
        rescale = (self._scale / self.magnitude)[sets]
        total = np.zeros((*rescale.shape, weights.shape[1]))
        weights = to_device(weights, self._like)

        def evaluate(number: int) -> np.ndarray:
            rows, columns = self.tiles[number]
            kept = dtype == "float32" and number in self.kept
            tile = self.kept[number] if kept else self._tile(number, dtype)
            return _bilinear(
                take(tile, sets), weights[..., rows], weights[..., columns]
            )

        for_each(
            evaluate, range(len(self.tiles)), lambda _, part: np.add(total, part, total)
        )
        return (total * rescale[..., None]).astype(dtype)

    def submatrix(self, rows: np.ndarray, sets: Index) -> Array:
        block = Block(rows, rows)
        values = [take(self._values(block, c), sets) for c in range(len(self.grams))]
        return stack(values, axis=1)


class Factored(Storage):
    """``K = Φ diag(g) Φ'``, where candidates share Φ and differ in g.

    Parameters
    ----------
    features : array of shape (n_sets, n_rows, rank)
    spectra : ndarray of shape (n_sets, n_candidates, rank)
    probes : ndarray of shape (n_probes, n_rows)
    eigenvalues : ndarray of shape (n_sets, rank), optional
        The squared norms of the features, if these are orthogonal.
    """

    def __init__(
        self,
        features: Array,
        spectra: np.ndarray,
        probes: np.ndarray,
        eigenvalues: np.ndarray | None = None,
    ) -> None:
        self.features, self.spectra = features, spectra
        n_sets, n, rank = features.shape
        pieces = spans(0, n, max(256, 2**19 // (n_sets * rank)))
        vectors = to_device(probes, features)
        weighting = to_device(spectra, features).mT

        def rows_of(rows: slice) -> Array:
            return cast(take(features, rows, axis=1), "float64")

        loadings: Array = sum(vectors[:, rows] @ rows_of(rows) for rows in pieces)
        self.diagonal = np.empty((n, *spectra.shape[:2]))
        self.products = np.empty((len(probes), *self.diagonal.shape))

        def fill(rows: slice) -> None:
            part = rows_of(rows)
            self.diagonal[rows] = to_host((part * part) @ weighting).swapaxes(0, 1)
            for number, probe in enumerate(probes):
                weighted = weighting * loadings[:, number, :, None]
                product = self.products[number, rows]
                np.multiply(self.diagonal[rows], -probe[rows, None, None], out=product)
                product += to_host(part @ weighted).swapaxes(0, 1)

        for_each(fill, pieces)
        if eigenvalues is None:
            overlap = to_host(cross_products(features)) ** 2
            whole = np.vecdot(spectra @ overlap, spectra)
        else:
            whole = ((spectra * spectra) @ (eigenvalues**2)[..., None])[..., 0]
        on_diagonal = np.einsum("nsc,nsc->sc", self.diagonal, self.diagonal)
        self.squared_norm = np.maximum(whole - on_diagonal, 0)
        self.magnitude = _positive(np.sqrt(whole))
        self.shift = np.zeros((1, 1, 1))

    @cached_property
    def _scale(self) -> np.ndarray:
        """A power of two for each set that keeps squares within float32's range."""
        return 2.0 ** np.round(-0.5 * np.log2(self.magnitude.max(axis=1)))

    def quadratic(self, weights: np.ndarray, sets: Index) -> np.ndarray:
        xp, dtype = namespace(self.features), weights.dtype.name
        magnitude = self.magnitude[sets]
        features, scale = take(self.features, sets), self._scale[sets]
        n_sets, n, rank = features.shape
        n_columns, n_draws, _ = weights.shape
        flat = to_device(weights.reshape(-1, n), features)
        loadings, factor = 0, to_device(scale[:, None, None], features)
        for rows in spans(0, n, max(256, 2**20 // (n_sets * rank))):
            part = features[:, rows, :]
            part = cast(part * xp.astype(factor, part.dtype), dtype)
            part = xp.reshape(part.mT, (n_sets * rank, -1))
            loadings = loadings + part @ flat[:, rows].mT
        squares = xp.reshape(loadings * loadings, (n_sets, rank, n_columns, n_draws))
        squares = squares[:, :, 0, :] if n_columns == 1 else xp.sum(squares, axis=2)
        spectra = self.spectra[sets] / (magnitude * scale[:, None] ** 2)[..., None]
        values = to_host(to_device(spectra, features, dtype) @ squares)
        return values - diagonal_form(self.diagonal[:, sets] / magnitude, weights)

    def submatrix(self, rows: np.ndarray, sets: Index) -> Array:
        part = take(take(self.features, rows, axis=1), sets)
        part = cast(part, "float64")[:, None, ...]
        return (part * to_device(self.spectra[sets][:, :, None, :], part)) @ part.mT


def diagonal_form(diagonals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``Σ d_i w_i²`` for diagonals of shape (n_rows, n_sets, n_candidates)."""
    flat = diagonals.reshape(len(diagonals), math.prod(diagonals.shape[1:]))
    flat = flat.astype(weights.dtype)

    def some(draws: slice) -> np.ndarray:
        part = weights[:, draws]
        squares = (
            part[0] ** 2 if len(part) == 1 else np.einsum("qbn,qbn->bn", part, part)
        )
        return flat.T @ squares.T

    pieces = spans(0, weights.shape[1], max(16, 2**19 // weights[:, 0].size))
    values = some(ALL) if len(pieces) == 1 else np.hstack(map_threads(some, pieces))
    return values.reshape(*diagonals.shape[1:], -1)
