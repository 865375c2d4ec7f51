"""Kernel matrices that are computed block by block, on request."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .arrays import ALL, Array, Index, namespace, spans, take, to_device, to_host
from .points import Pairs, Points
from .tasks import map_threads

Result = TypeVar("Result")

# The most rows for which a job may hold and decompose a whole matrix.
MAX_DENSE_ROWS = 10_000


class Block:
    """Some rows against some columns, with the work that kernels share there."""

    def __init__(self, rows: Index, columns: Index) -> None:
        self.rows, self.columns = rows, columns
        self._shared: dict[Hashable, Any] = {}

    @property
    def is_diagonal(self) -> bool:
        return self.rows is self.columns

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def pairs(self, points: Points) -> Pairs:
        return self.once(points, lambda: Pairs(points, self.rows, self.columns))


@dataclass(frozen=True)
class Factor:
    """``K = ΦΦ' + shift_i + shift_j``, with the columns of Φ centred.

    Every test discards the shift or needs it only in its own centring, so products
    with Φ lose no digits to an offset in the data.
    """

    features: Array  # (n_sets, n_rows, rank)
    shift: np.ndarray  # (n_sets, n_rows)

    @classmethod
    def centring(cls, features: Array) -> "Factor":
        """Centre, in place, features that nothing else refers to."""
        xp = namespace(features)
        mean = xp.sum(features, axis=1, keepdims=True, dtype=xp.float64)
        mean = xp.astype(mean / features.shape[1], features.dtype)
        features -= mean
        shift = features @ mean.mT + 0.5 * (mean @ mean.mT)
        return cls(features, to_host(shift)[..., 0].astype(np.float64))


@dataclass(frozen=True)
class Gram:
    """A stack of symmetric matrices, one for each set.

    `block` returns a new float64 array of shape (n_sets, rows, columns). `factor`
    returns the same matrices as a `Factor`, where the kernel has one.
    """

    n_rows: int
    block: Callable[[Block], Array]
    factor: Callable[[], Factor] | None = None
    rank: int = 0

    @classmethod
    def from_factor(cls, factor: Factor) -> "Gram":
        features = factor.features
        xp = namespace(features)

        def block(block: Block) -> Array:
            left, right = (
                xp.astype(take(features, index, axis=1), xp.float64, copy=False)
                for index in (block.rows, block.columns)
            )
            return left @ right.mT

        return cls(features.shape[1], block, lambda: factor, features.shape[2])

    @classmethod
    def from_matrix(cls, matrix: Array, rows: np.ndarray | None = None) -> "Gram":
        """A given matrix, or its submatrix on some rows."""
        every = np.arange(matrix.shape[0]) if rows is None else rows

        def block(block: Block) -> Array:
            down, across = every[block.rows], every[block.columns]
            if isinstance(matrix, np.ndarray):
                return matrix[np.ix_(down, across)][None]
            if sparse.issparse(matrix):
                return matrix[down][:, across].toarray()[None]
            return take(take(matrix, down), across, axis=1)[None, ...]

        return cls(len(every), block)

    def whole(self, job: str, known: Block | None = None) -> Array:
        """The full matrices, for a `job` that cannot do without them."""
        if self.n_rows > MAX_DENSE_ROWS:
            raise ValueError(
                f"{job} needs the full kernel matrix, which is limited to "
                f"{MAX_DENSE_ROWS:,} rows; got {self.n_rows:,}. Set n_components (say "
                "200) to work on a low-rank factor."
            )
        if self.n_rows <= 1024:
            return self.block(known or Block(ALL, ALL))
        strips = map_threads(self._strip, spans(0, self.n_rows, 512), "kernel")
        return namespace(strips[0]).concat(strips, axis=1)

    def _strip(self, rows: slice) -> Array:
        # The square on the diagonal is a block of its own: WhiteKernel lives there.
        sides = (slice(0, rows.start), rows, slice(rows.stop, self.n_rows))
        parts = [self.block(Block(rows, s)) for s in sides if s.stop > s.start]
        return namespace(parts[0]).concat(parts, axis=2)


class Clusters:
    """Consecutive runs of rows, over which kernels are averaged, or else summed."""

    def __init__(self, sizes: np.ndarray, summed: bool = False) -> None:
        self.sizes = sizes
        ends = np.r_[0, np.cumsum(sizes)]
        shares = np.ones(ends[-1]) if summed else np.repeat(1 / sizes, sizes)
        self.averaging = sparse.csr_array((shares, np.arange(ends[-1]), ends))

    def _pieces(self, clusters: Index, size: int) -> list[tuple[Index, Any]]:
        """The clusters' rows in pieces, each with the matrix that averages it."""
        averaging = self.averaging[clusters]
        rows = averaging.indices
        averaging = averaging[:, rows].tocsc()
        return [(rows[s], averaging[:, s]) for s in spans(0, len(rows), size)]

    def average(self, gram: Gram) -> Gram:
        """The kernel averaged over each pair of clusters."""
        if gram.factor is not None:
            factor = gram.factor()
            averaged = Factor.centring(_left_multiply(self.averaging, factor.features))
            shift = averaged.shift + factor.shift @ self.averaging.T
            return Gram.from_factor(Factor(averaged.features, shift))

        def block(block: Block) -> Array:
            total: Array = 0.0
            column_pieces = self._pieces(block.columns, 1024)
            for rows, row_means in self._pieces(block.rows, 256):
                strip = sum(
                    _left_multiply(
                        means, _left_multiply(row_means, gram.block(Block(rows, c))).mT
                    )
                    for c, means in column_pieces
                )
                total = total + strip
            return _contiguous(total.mT)

        return Gram(len(self.sizes), block)


def _left_multiply(matrix: Any, values: Array) -> Array:
    """A sparse matrix times each matrix of a stack."""
    xp = namespace(values)
    if xp is np:
        return np.stack([matrix @ one for one in values])
    strips = []
    for rows in spans(0, matrix.shape[0], 1024):
        strip = sparse.csr_array(matrix[rows])
        used = np.unique(strip.indices)
        weights = to_device(strip[:, used].toarray(), values)
        strips.append(weights @ xp.astype(take(values, used, axis=1), xp.float64))
    return xp.concat(strips, axis=1)


def _contiguous(array: Array) -> Array:
    xp = namespace(array)
    return xp.reshape(xp.reshape(array, (-1,)), array.shape)
