"""Distances and inner products between rows, from matrix products."""

import math

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils.extmath import row_norms
from sklearn.utils.sparsefuncs import mean_variance_axis

from .arrays import (
    ALL,
    Array,
    Index,
    cast,
    namespace,
    overwrite,
    spans,
    take,
    to_device,
    to_host,
)
from .caching import cached_property
from .cores import parallel_blas
from .lines import LINE_ROWS, median_gap

# Below this share of the squared norms, a squared distance is rounding error.
_ROUNDING = 1e-13
# A value is rare in under this share of the rows.
_RARE = 0.05
# The median distance is exact up to the first size, and from the second beyond it.
_EXACT_MEDIAN_ROWS, _MEDIAN_SUBSAMPLE = 1000, 500


def offset_products(
    left: Array, right: Array, left_offset: Array, right_offset: Array
) -> Array:
    """``left_i · right_j + left_offset_i + right_offset_j`` for every pair."""
    xp = namespace(left)
    a, b = left_offset[..., None], right_offset[..., None]
    if left.shape[-1] <= 64:
        # Two more columns in the product cost less than two passes over its result.
        left = xp.concat([left, a, xp.ones_like(a)], axis=-1)
        return left @ xp.concat([right, xp.ones_like(b), b], axis=-1).mT
    with parallel_blas(left.shape[0] == 1 and math.prod(left.shape) > 2**19):
        products = left @ right.mT
    products += a
    products += b.mT
    return products


class Points:
    """A stack of samples of the same rows, of shape (n_sets, n_rows, n_columns).

    Sets with fewer columns than the widest are padded with zeros.
    """

    def __init__(self, values: Array, n_features: np.ndarray | None = None) -> None:
        self.values = values
        self.n_rows = values.shape[-2]
        self.n_features = (
            np.array([values.shape[-1]]) if n_features is None else n_features
        )

    def per_set(self, numbers: np.ndarray) -> Array:
        """One number for each set, shaped to multiply a stack of matrices."""
        return to_device(np.reshape(numbers, (-1, 1, 1)), self.values, "float64")

    def dense(self, rows: Index = ALL) -> Array:
        return take(self.values, rows, axis=1)

    def scaled(self, factors: np.ndarray, origin: np.ndarray | None = None) -> "Points":
        """Measure from an origin and multiply; both have shape (n_sets, n_columns)."""
        values = self.values
        if origin is not None:
            values = values - to_device(origin[:, None, :], values)
        return Points(values * to_device(factors[:, None, :], values), self.n_features)

    def with_columns(self, columns: Array) -> "Points":
        values = namespace(columns).concat([self.values, columns], axis=-1)
        return Points(values, self.n_features)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each column, of shape (n_sets, n_columns)."""
        mean = to_host(self._column_means(self.values))
        centre = to_device(mean[:, None, :], self.values)
        # In pieces, which need no copy of the whole.
        step = max(64, 2**17 // mean.size)
        variance = sum(
            self._column_means(overwrite("square", self.dense(rows) - centre))
            for rows in spans(0, self.n_rows, step)
        )
        return mean, to_host(variance)

    def _column_means(self, values: Array) -> Array:
        """Sums over some rows, over the number of all."""
        return to_device(np.full(values.shape[1], 1 / self.n_rows), values) @ values

    @cached_property
    def centred(self) -> Array:
        """The rows about a central point, where products lose no digits to an offset.

        A median of some rows ignores outliers and keeps whole numbers whole.
        """
        xp = namespace(self.values)
        rows = np.linspace(0, self.n_rows - 1, min(self.n_rows, 31)).astype(int)
        middle = len(rows) // 2
        ordered = xp.sort(self.dense(rows if len(rows) < self.n_rows else ALL), axis=1)
        centre = ordered[:, middle : middle + 1, :]
        if self.values.shape[0] == 1 and self.n_rows * self.values.shape[2] > 2**18:
            # Near the origin at most two digits are at stake: not worth a large copy.
            offsets = self.dense(rows) - centre
            spread = xp.sort(xp.vecdot(offsets, offsets), axis=1)[0, middle]
            if xp.sum(centre * centre) < 100 * spread:
                return self.values
        return self.values - centre

    @cached_property
    def centred_norms(self) -> Array:
        """Squared norms of the centred rows."""
        return namespace(self.values).vecdot(self.centred, self.centred)

    @cached_property
    def norms(self) -> Array:
        """Squared norms of the rows as given."""
        return namespace(self.values).vecdot(self.values, self.values)

    def rare_parts(self, power: int) -> np.ndarray | None:
        """Each row's mean power of its departures in the nearly constant columns."""
        some = to_host(self.dense(np.linspace(0, self.n_rows - 1, 16).astype(int)))
        is_real = np.arange(some.shape[2]) < self.n_features[:, None]
        ties = np.count_nonzero(some[:, 8:] == some[:, :8], axis=1)
        if not np.any(is_real & (ties > 1)):
            return None
        values = to_host(self.values)
        gaps = np.abs(values - np.median(values, axis=1, keepdims=True))
        shares = np.mean(gaps > 0, axis=1)
        # Imputed calls are many at times, but next to the usual value.
        is_far = gaps > 0.1 * gaps.max(axis=1, keepdims=True)
        is_rare = np.where(shares < 0.5, is_far.mean(axis=1), shares) < _RARE
        found = (gaps**power @ is_rare[..., None])[..., 0] / self.n_features[:, None]
        return found if found.any() else None

    def products(self, rows: Index, columns: Index) -> Array:
        return self.dense(rows) @ self.dense(columns).mT

    def half_squares(self, rows: Index, columns: Index) -> Array:
        """Minus half the squared distances, which need no scaled copy of the rows."""
        left = take(self.centred, rows, axis=1)
        return offset_products(
            left,
            left if columns is rows else take(self.centred, columns, axis=1),
            take(self.centred_norms, rows, axis=1) * -0.5,
            take(self.centred_norms, columns, axis=1) * -0.5,
        )

    @cached_property
    def _thermometer(self) -> "Points | None":
        """Genotypes recoded so that L1 distances are squared Euclidean ones."""
        xp = namespace(self.values)
        for part in (self.dense(slice(0, 1)), self.values):
            if not xp.all((part == 0) | (part == 1) | (part == 2)):
                return None
        steps = xp.concat([self.values > 0, self.values > 1], axis=-1)
        return Points(cast(steps, "float64"))

    def manhattan(self, rows: Index, columns: Index) -> Array:
        if self._thermometer is not None:
            return self._thermometer.half_squares(rows, columns) * -2.0
        left, right = self.dense(rows), self.dense(columns)
        xp = namespace(left)
        if xp is np:
            return np.stack(
                [cdist(a, b, "cityblock") for a, b in zip(left, right, strict=True)]
            )
        return sum(
            xp.abs(left[:, :, None, column] - right[:, None, :, column])
            for column in range(left.shape[-1])
        )

    def _subsample(self, which: int, size: int) -> "Points":
        """Rows of one set, evenly spaced along a fixed direction.

        The choice ignores the rows' order, and so any labels that they are sorted by.
        """
        values = self.values[which, ...]
        direction = to_device(np.cos(np.arange(values.shape[1])), values)
        return Points(take(values, evenly_spaced(values @ direction, size))[None, ...])

    def median_distance(self, metric: str) -> np.ndarray:
        """The median of each set's non-zero distances, or 1 if it has none."""
        return self.typical_distances(metric)[0]

    def typical_distances(
        self, metric: str, pairs: "Pairs | None" = None
    ) -> np.ndarray:
        """The median; and the first percentile, which on a line is taken as 0."""
        if self.n_rows > _EXACT_MEDIAN_ROWS:
            sets = range(len(self.n_features))
            samples = (self._subsample(which, _MEDIAN_SUBSAMPLE) for which in sets)
            return np.hstack([sample.typical_distances(metric) for sample in samples])
        if not self.are_single_columns:
            return self._among_pairs(metric, pairs or Pairs(self, ALL, ALL))
        zeros = np.sqrt(_ROUNDING * _typical(self.centred_norms))
        found = np.zeros((2, len(zeros)))
        for which, own in enumerate(self.centred):
            median = None if own[:, 1:].any() else median_gap(own[:, 0], zeros[which])
            if median is None:
                points = Points(own[None])
                median = points._among_pairs(metric, Pairs(points, ALL, ALL))[0, 0]
            found[0, which] = median
        return found

    @property
    def are_single_columns(self) -> bool:
        """Whether each set is one column of many rows, with any indicators of it."""
        is_long = isinstance(self.values, np.ndarray) and self.n_rows >= LINE_ROWS
        return is_long and self.n_features.max() == 1

    def _among_pairs(self, metric: str, pairs: "Pairs") -> np.ndarray:
        euclidean = metric == "euclidean"
        matrices = to_host(pairs.half_squares if euclidean else pairs.manhattan)
        upper = np.flatnonzero(~np.tri(self.n_rows, dtype=bool))
        if not upper.size:
            return np.ones((2, len(matrices)))
        values = matrices.reshape(len(matrices), -1).take(upper, axis=1)
        zero = np.zeros(len(values))
        if euclidean:
            values *= -2.0
            zero = _ROUNDING * _typical(to_host(self.centred_norms))
        values.sort(axis=1)
        n_zero = np.zeros(len(values), dtype=int)
        tied = np.flatnonzero(values[:, 0] <= zero)
        n_zero[tied] = np.count_nonzero(values[tied] <= zero[tied, None], axis=1)
        middle = (n_zero + upper.size - np.c_[[1, 0]]) // 2
        places = np.vstack([middle, n_zero + (upper.size - n_zero) // 100])
        found = values[np.arange(len(values)), places.clip(max=upper.size - 1)]
        found[:, n_zero == upper.size] = 1.0
        found = np.sqrt(found) if euclidean else found
        return np.stack([found[:2].mean(axis=0), found[2]])


def _typical(norms: np.ndarray) -> np.ndarray:
    """A large value of each row that a few outliers do not set."""
    ordered = np.sort(norms, axis=1)
    return ordered[:, 3 * (norms.shape[1] - 1) // 4]


def evenly_spaced(scores: Array, size: int) -> np.ndarray:
    order = np.argsort(to_host(scores))
    return order[np.linspace(0, len(order) - 1, size).round().astype(int)]


class SparsePoints(Points):
    """One sample held as a CSR matrix, less an `origin` that would fill it."""

    def __init__(self, values: Array, origin: np.ndarray | None = None) -> None:
        super().__init__(values)
        self.origin = np.zeros(values.shape[1]) if origin is None else origin

    @classmethod
    def of(cls, matrix: sparse.csr_matrix) -> "SparsePoints":
        """Full columns far from zero, such as times, would swamp their differences."""
        n_rows, width = matrix.shape
        if not (
            is_full := np.bincount(matrix.indices, minlength=width) == n_rows
        ).any():
            return cls(matrix)
        mean, variance = mean_variance_axis(matrix, axis=0)
        offset = mean * (is_full & (mean**2 > 1e4 * variance))
        matrix = matrix.copy()
        matrix.data -= offset[matrix.indices]
        return cls(matrix, -offset)

    def dense(self, rows: Index = ALL) -> Array:
        return (self.values[rows].toarray() - self.origin)[None]

    def scaled(self, factors: np.ndarray, origin: np.ndarray | None = None) -> "Points":
        total = self.origin + (0 if origin is None else origin[0])
        return SparsePoints(self.values.multiply(factors).tocsr(), total * factors[0])

    def with_columns(self, columns: Array) -> "Points":
        columns = columns if sparse.issparse(columns) else columns[0]
        values = sparse.hstack([self.values, columns], format="csr")
        points = SparsePoints(values, np.pad(self.origin, (0, columns.shape[1])))
        points.n_features = self.n_features
        return points

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = mean_variance_axis(self.values, axis=0)
        return (mean - self.origin)[None], variance[None]

    @cached_property
    def _offsets(self) -> np.ndarray:
        """What moving the origin adds to a product, for each of its two rows."""
        return (self.origin @ self.origin / 2 - self.values @ self.origin)[None]

    @cached_property
    def centred_norms(self) -> Array:
        return row_norms(self.values, squared=True)[None]

    @cached_property
    def norms(self) -> Array:
        return np.maximum(self.centred_norms + 2 * self._offsets, 0)

    def rare_parts(self, power: int) -> np.ndarray | None:
        is_rare = (
            np.asarray((self.values != 0).sum(axis=0)).ravel() < _RARE * self.n_rows
        )
        found = abs(self.values).power(power) @ is_rare / self.n_features
        return found[None] if found.any() else None

    def _offset_products(self, rows: Index, columns: Index, offsets: Array) -> Array:
        products = (self.values[rows] @ self.values[columns].T).toarray()[None]
        products += offsets[:, rows, None]
        products += offsets[:, None, columns]
        return products

    def products(self, rows: Index, columns: Index) -> Array:
        return self._offset_products(rows, columns, self._offsets)

    def half_squares(self, rows: Index, columns: Index) -> Array:
        return self._offset_products(rows, columns, -0.5 * self.centred_norms)

    def manhattan(self, rows: Index, columns: Index) -> Array:
        return manhattan_distances(self.values[rows], self.values[columns])[None]

    def _subsample(self, which: int, size: int) -> "Points":
        direction = np.cos(np.arange(self.values.shape[1]))
        return SparsePoints(self.values[evenly_spaced(self.values @ direction, size)])


def make_points(values: Array, n_features: np.ndarray | None = None) -> Points:
    """Points from a stack, a matrix or a sparse matrix."""
    if sparse.issparse(values):
        return SparsePoints.of(values.tocsr())
    return Points(values if values.ndim == 3 else values[None, ...], n_features)


class Pairs:
    """What kernels are made of, for one block of pairs of rows.

    Each quantity is computed once and shared by all kernels, which must not
    write to it.
    """

    def __init__(self, points: Points, rows: Index, columns: Index) -> None:
        self.points, self.rows, self.columns = points, rows, columns

    def _outer_sum(self, values: Array) -> Array:
        left, right = take(values, self.rows, 1), take(values, self.columns, 1)
        return left[:, :, None] + right[:, None, :]

    @cached_property
    def n_features(self) -> Array:
        return self.points.per_set(self.points.n_features)

    @cached_property
    def half_squares(self) -> Array:
        """``−‖x − y‖² / 2``."""
        halves = self.points.half_squares(self.rows, self.columns)
        return overwrite("clip", halves, -np.inf, 0.0)

    @cached_property
    def distances(self) -> Array:
        """``‖x − y‖``, exactly 0 for equal rows: a root would magnify rounding."""
        squares = self.half_squares * -2.0
        floor = self._outer_sum(_ROUNDING * self.points.centred_norms)
        squares *= cast(squares > floor, "float64")
        return overwrite("sqrt", squares)

    @cached_property
    def manhattan(self) -> Array:
        """``‖x − y‖₁``."""
        return self.points.manhattan(self.rows, self.columns)

    @cached_property
    def products(self) -> Array:
        """``x · y``."""
        return self.points.products(self.rows, self.columns)

    def norm_sums(self, power: int) -> Array:
        """``‖x‖^power + ‖y‖^power``."""
        return self._outer_sum(self.points.norms ** (power / 2))
