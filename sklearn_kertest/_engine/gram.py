"""Kernel matrices that are computed block by block, on request."""

import typing
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
from scipy import sparse

from .arrays import ALL, Array, Index, namespace, spans, take, to_device, to_host
from .cores import parallel_blas
from .points import Pairs, Points
from .tasks import for_each, map_threads

Result = typing.TypeVar("Result")

# The most rows for which a job may hold and decompose a whole matrix.
MAX_DENSE_ROWS = 10_000
# Up to this many, a matrix is computed at once, and costs no more than a factor.
FEW_ROWS = 256


class Block:
    """Some rows against some columns, with the work that kernels share there."""

    def __init__(self, rows: Index, columns: Index) -> None:
        self.rows, self.columns = rows, columns
        self._shared: dict[Hashable, object] = {}

    @property
    def is_diagonal(self) -> bool:
        return self.rows is self.columns

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._shared:
            self._shared[key] = compute()
        return typing.cast(Result, self._shared[key])

    def pairs(self, points: Points) -> Pairs:
        return self.once(points, lambda: Pairs(points, self.rows, self.columns))


@dataclass(frozen=True)
class Factor:
    """``K = ΦΦ' + shift_i + shift_j``, with the columns of Φ centred.

    Every test discards the shift or needs it only in its own centring, so products
    with Φ lose no digits to an offset in the data.
    """

    features: np.ndarray  # (n_sets, n_rows, rank)
    shift: np.ndarray  # (n_sets, n_rows)

    @classmethod
    def centring(cls, features: np.ndarray) -> "Factor":
        """Centre, in place, features that nothing else refers to."""
        mean = features.mean(axis=1, keepdims=True, dtype=float).astype(features.dtype)
        features -= mean
        shift = features @ mean.mT + 0.5 * (mean @ mean.mT)
        return cls(features, shift[..., 0].astype(float))


@dataclass(frozen=True)
class Gram:
    """A stack of symmetric matrices, one for each set.

    `block` returns a new float64 array of shape (n_sets, rows, columns). `factor`
    returns the same matrices as a `Factor`, where the kernel has one. `own`, of shape
    (n_sets, n_rows), is the part of the diagonal that a p-value should see.
    """

    n_rows: int
    block: Callable[[Block], Array]
    factor: Callable[[], Factor] | None = None
    rank: int = 0
    own: np.ndarray | None = None

    @classmethod
    def from_factor(cls, factor: Factor) -> "Gram":
        features = factor.features

        def block(block: Block) -> np.ndarray:
            left, right = (
                take(features, index, axis=1).astype(float, copy=False)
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

    def scaled(self, scale: np.ndarray) -> "Gram":
        """``scale_i · scale_j · (K_ij − c)``, where c is a usual value of K.

        A form that is orthogonal to the scale sees no c, which would only cost digits.
        A matrix S as the scale gives ``S'(K − c)S``.
        """
        if scale.ndim == 2:
            matrices = self.whole("kinship")
            matrices -= matrices.mean(axis=(1, 2), keepdims=True)
            with parallel_blas(self.n_rows > 1000):
                stack = np.stack([scale.T @ matrix @ scale for matrix in matrices])
            return Gram(
                self.n_rows, lambda at: take(take(stack, at.rows, 1), at.columns, 2) + 0
            )
        some = np.linspace(0, self.n_rows - 1, min(self.n_rows, 32)).astype(int)
        sample = self.block(Block(some[::2], some[1::2]))
        usual = namespace(sample).mean(sample, axis=(1, 2), keepdims=True)
        factors = to_device(scale, sample)

        def block(block: Block) -> Array:
            values = self.block(block)
            values -= usual
            values *= take(factors, block.rows)[:, None]
            values *= take(factors, block.columns)
            return values

        return Gram(self.n_rows, block)

    def whole(self, job: str, known: Block | None = None) -> np.ndarray:
        """The full matrices, for a `job` that cannot do without them."""
        if self.n_rows > MAX_DENSE_ROWS:
            raise ValueError(
                f"{job} needs the full kernel matrix, which is limited to "
                f"{MAX_DENSE_ROWS:,} rows; got {self.n_rows:,}. Set n_components (say "
                "200) to work on a low-rank factor."
            )
        return whole_matrices([self], known or Block(ALL, ALL))[:, 0]


def whole_matrices(grams: Sequence[Gram], whole: Block) -> np.ndarray:
    """The matrices on the host, of shape (n_sets, n_grams, n_rows, n_rows)."""
    n = grams[0].n_rows
    if n <= FEW_ROWS:
        blocks = [to_host(gram.block(whole))[:, None] for gram in grams]
        return np.concatenate(blocks, axis=1) if blocks[1:] else blocks[0]

    n_sets = grams[0].block(Block(slice(0, 1), slice(0, 1))).shape[0]
    matrices = np.empty((n_sets, len(grams), n, n))

    def fill(sides: tuple[slice, slice]) -> None:
        block = Block(*sides)
        for gram, own in zip(grams, matrices.swapaxes(0, 1), strict=True):
            values = to_host(gram.block(block))
            own[:, block.rows, block.columns] = values
            own[:, block.columns, block.rows] = values.mT

    # The squares on the diagonal are blocks of their own: WhiteKernel lives there.
    sides = spans(0, n, -(-n // -(-n // 350)))
    for_each(fill, list(combinations_with_replacement(sides, 2)), label="kernel")
    return matrices


class Clusters:
    """Consecutive runs of rows, over which kernels are averaged, or else summed."""

    def __init__(self, sizes: np.ndarray, summed: bool = False) -> None:
        self.sizes = sizes
        ends = np.r_[0, np.cumsum(sizes)]
        shares = np.ones(ends[-1]) if summed else np.repeat(1 / sizes, sizes)
        self.averaging = sparse.csr_array((shares, np.arange(ends[-1]), ends))

    def _pieces(self, clusters: Index) -> list["_Piece"]:
        averaging = self.averaging[clusters]
        owners = np.arange(averaging.shape[0]).repeat(np.diff(averaging.indptr))
        pieces = []
        for some in spans(0, averaging.nnz, 320):
            own = owners[some] - (first := owners[some.start])
            ends = np.searchsorted(own, np.arange(own[-1] + 2))
            means = sparse.csr_array((averaging.data[some], np.arange(len(own)), ends))
            places = slice(first, first + own[-1] + 1)
            pieces.append(_Piece(averaging.indices[some], places, means))
        return pieces

    def average(self, gram: Gram) -> Gram:
        """The kernel averaged over each pair of clusters."""
        if gram.factor is not None:
            factor = gram.factor()
            averaged = Factor.centring(_left_multiply(self.averaging, factor.features))
            shift = averaged.shift + factor.shift @ self.averaging.T
            return Gram.from_factor(Factor(averaged.features, shift))

        def average(pair: tuple[_Piece, _Piece]) -> np.ndarray:
            left, right = pair
            # The columns are a copy: a WhiteKernel's noise is no part of an average.
            values = to_host(gram.block(Block(left.rows, right.rows.copy())))
            return _left_multiply(right.means, _left_multiply(left.means, values).mT).mT

        def block(block: Block) -> np.ndarray:
            down = self._pieces(block.rows)
            across = down if block.is_diagonal else self._pieces(block.columns)
            pairs = list(product(down, across))
            if block.is_diagonal:
                pairs = list(combinations_with_replacement(down, 2))
            parts = map_threads(average, pairs)
            shape = len(parts[0]), down[-1].places.stop, across[-1].places.stop
            total = np.zeros(shape)
            for (left, right), part in zip(pairs, parts, strict=True):
                total[:, left.places, right.places] += part
                if block.is_diagonal and left is not right:
                    total[:, right.places, left.places] += part.mT
            return total

        return Gram(len(self.sizes), block)


class _Piece(typing.NamedTuple):
    """Some rows, the places of their clusters, and the matrix that averages them."""

    rows: np.ndarray
    places: slice
    means: sparse.csr_array


def _left_multiply(matrix: sparse.sparray, stack: np.ndarray) -> np.ndarray:
    return np.stack([matrix @ one for one in stack])
