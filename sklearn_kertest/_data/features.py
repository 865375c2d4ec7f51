"""The rows of X as kernels see them: validated, and as a stack of column sets."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from .._engine.arrays import (
    Array,
    check_precision,
    is_on_device,
    is_on_host,
    namespace,
    take,
    to_device,
    to_host,
)
from .._engine.caching import cached_property
from .calls import Calls
from .curves import check_same_grid, flatten_curves, own_grid
from .frames import (
    Frame,
    Labels,
    column_labels,
    has_plain_numbers,
    library_of,
    make_frame,
    series_of,
)
from .genotypes import Genotypes
from .grid import is_grid
from .precomputed import as_kernel
from .rounding import without_rounding
from .tables import Schema, read_table

#: What X is, if it is a matrix between the rows.
Precomputed: TypeAlias = Literal["kernel", "distances"] | None
Places: TypeAlias = np.ndarray | list[int]


@dataclass(frozen=True, eq=False)
class Features:
    """One or many sets of columns of X.

    Attributes
    ----------
    values : array of shape (n_sets, n_rows, width), or a sparse matrix
        Narrower sets are padded with zeros. A precomputed kernel is kept as given.
    n_features : ndarray of shape (n_sets,)
    labels : sequence
        The names of all columns of X, or a range.
    columns : ndarray of shape (n_sets, width) or None
        Where in X each set's columns are, unless the one set is all of X.
    library : narwhals.Implementation or None
        That of X, if it was a data frame.
    kernel_rows : ndarray or None
        The rows in use of a precomputed kernel.
    schema : Schema
        Which columns of X are codes of categories, and which dates.
    samples : str or None
        For genotypes from a file, which of its samples these are.
    """

    values: Array
    n_features: np.ndarray
    labels: Labels
    columns: np.ndarray | None = None
    library: nw.Implementation | None = None
    kernel_rows: np.ndarray | None = None
    schema: Schema = field(default_factory=Schema)
    samples: str | None = None

    @cached_property
    def calls(self) -> Calls:
        """The values as genotypes."""
        return Calls.of(self.values if self.is_sparse else to_host(self.values))

    @property
    def n_rows(self) -> int:
        if self.kernel_rows is not None:
            return len(self.kernel_rows)
        return self.values.shape[-2]

    @property
    def n_sets(self) -> int:
        return len(self.n_features)

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.values)

    @property
    def is_large(self) -> bool:
        """Whether products with the rows are worth BLAS's own threads."""
        return self.n_sets == 1 and self.n_rows * int(self.n_features[0]) ** 2 > 2**28

    @property
    def are_curves(self) -> bool:
        return self.columns is None and not self.schema.levels and is_grid(self.labels)

    def categories(self) -> Iterator[tuple[int, int, int]]:
        """The set, the place in it and the number of levels of each such column."""
        if not (levels := self.schema.levels):
            return
        columns = self.places_in_x()
        is_real = np.arange(columns.shape[1]) < self.n_features[:, None]
        for which, place in np.argwhere(is_real & np.isin(columns, [*levels])).tolist():
            yield which, place, len(levels[columns[which, place]])

    def places_in_x(self) -> np.ndarray:
        width = self.values.shape[-1]
        return np.arange(width)[None] if self.columns is None else self.columns

    def cells(self, sets: Places, places: Places) -> np.ndarray:
        """A column of each of these sets, as the rows of a new array."""
        if self.is_sparse:
            return self.values[:, places].T.toarray(order="C")
        return np.ascontiguousarray(to_host(self.values).mT[sets, places])

    def take_columns(self, places: np.ndarray) -> "Features":
        """Equally many columns of each set, dense."""
        cells = self.cells(np.indices(places.shape)[0].ravel(), places.ravel())
        return replace(
            self,
            values=to_device(cells.reshape(*places.shape, -1).mT, self.values),
            n_features=np.full(len(places), places.shape[1]),
            columns=np.take_along_axis(self.places_in_x(), places, axis=1),
        )

    def take_rows(self, rows: np.ndarray | None) -> "Features":
        if rows is None:
            return self
        if self.kernel_rows is not None:
            return replace(self, kernel_rows=self.kernel_rows[rows])
        values = self.values[rows] if self.is_sparse else take(self.values, rows, 1)
        return replace(self, values=values)

    def take_sets(self, sets: np.ndarray) -> "Features":
        if len(sets) == self.n_sets:
            return self
        columns = None if self.columns is None else self.columns[sets]
        values, n_features = take(self.values, sets), self.n_features[sets]
        return replace(self, values=values, n_features=n_features, columns=columns)

    def with_matrix(self, matrix: Array) -> "Features":
        """The same columns with other rows."""
        return replace(
            self, values=matrix if sparse.issparse(matrix) else matrix[None, ...]
        )

    def matrix(self, which: int = 0) -> Array:
        """One set, of shape (n_rows, n_features)."""
        if self.values.ndim == 2:
            return self.values
        return self.values[which, :, : int(self.n_features[which])]

    def dense_matrix(self) -> Array:
        return self.values.toarray() if self.is_sparse else self.matrix()

    def names(self, which: int = 0) -> Labels:
        if self.columns is None:
            return self.labels
        return [self.labels[c] for c in self.columns[which, : self.n_features[which]]]

    def as_given(self, matrix: Array, which: int = 0) -> Frame:
        """A copy of rows of one set for users' code, in a frame if X was one."""
        host = matrix if is_on_host(matrix) else to_host(matrix)
        return make_frame(host, self.names(which), self.library)

    def varying_columns(self) -> np.ndarray:
        """Which columns of the first set are not constant."""
        matrix, xp = self.matrix(), namespace(self.values)
        if self.is_sparse:
            low, high = matrix.min(axis=0).toarray()[0], matrix.max(axis=0).toarray()[0]
        else:
            low, high = to_host(xp.min(matrix, axis=0)), to_host(xp.max(matrix, axis=0))
        varies = (low != high) | np.isinf(high)
        if not self.is_sparse and np.isnan(high).any():
            varies &= ~to_host(xp.all(xp.isnan(matrix), axis=0))
        return varies

    def finite_outside(self, columns: np.ndarray) -> "Features":
        """The first set, with 0 for any NaN or infinity that is not in `columns`."""
        matrix, xp = self.matrix(), namespace(self.values)
        if is_finite(matrix.data if self.is_sparse else matrix):
            return self
        kept = np.isin(np.arange(matrix.shape[1]), columns)
        if self.is_sparse:
            matrix = matrix.copy()
            matrix.data[~(kept[matrix.indices] | np.isfinite(matrix.data))] = 0
            return self.with_matrix(matrix)
        kept = to_device(kept, matrix) | xp.isfinite(matrix)
        return self.with_matrix(xp.where(kept, matrix, xp.zeros_like(matrix)))

    def _usual_shares(self) -> np.ndarray:
        """The share of some rows that have a column's middle value: (sets, width)."""
        n_rows = self.values.shape[-2]
        rows = np.linspace(0, n_rows - 1, min(n_rows, 200)).astype(int)
        some = to_host(take(self.values, rows, self.values.ndim - 2))
        some = np.sort(some.reshape(self.n_sets, len(rows), -1), axis=1)
        return np.mean(some == some[:, len(rows) // 2, None], axis=1)

    def has_rare_values(self) -> bool:
        """Whether some column is one value in most rows, as rare genotypes are."""
        if self.is_sparse:
            return True
        return bool(np.any((self._usual_shares()[0] > 0.5) & self.varying_columns()))

    def unusual_share(self) -> np.ndarray:
        """For each set, the share of its cells that lack their column's usual value."""
        if self.is_sparse:
            return np.array([self.values.nnz / np.prod(self.values.shape, dtype=float)])
        # Padding is all usual.
        return (1 - self._usual_shares()).sum(axis=1) / self.n_features

    def distinct_rows(self, limit: int) -> np.ndarray | None:
        """One of each kind of row in the first set, if there are at most `limit`."""
        if self.kernel_rows is not None:
            return None
        if self.is_sparse:
            X = self.values
            cells = map(slice, X.indptr[:-1], X.indptr[1:])
            keys = (X.indices[s].tobytes() + X.data[s].tobytes() for s in cells)
        else:
            keys = (row.tobytes() for row in to_host(self.matrix()))
        first: dict[bytes, int] = {}
        for row, key in enumerate(keys):
            if first.setdefault(key, row) == row and len(first) > limit:
                return None
        return np.array(list(first.values()))

    def are_finite(self) -> bool:
        return is_finite(self.values.data if self.is_sparse else self.values)

    def check_numbers(self, allow_nan: bool = False) -> None:
        """For kernels that take no categories."""
        for which, place, _ in self.categories():
            raise ValueError(
                f"Column {self.names(which)[place]!r} of X is not numeric, which this "
                "kernel needs. Encode it, or use the default kernel."
            )
        self.check_finite(allow_nan)

    def check_finite(self, allow_nan: bool = False) -> None:
        if self.are_finite():
            return
        if self.is_sparse:
            entries = self.values.tocoo()
            rows, columns, found = entries.row, entries.col, entries.data
        else:
            values = to_host(self.values).reshape(-1, *self.values.shape[-2:])
            sets, rows, columns = np.nonzero(~np.isfinite(values))
            found = values[sets, rows, columns]
            columns = columns if self.columns is None else self.columns[sets, columns]
        bad = np.flatnonzero(np.isinf(found) if allow_nan else ~np.isfinite(found))
        if bad.size:
            raise ValueError(
                f"X contains {'NaN' if np.isnan(found[bad[0]]) else 'infinity'} at row "
                f"{rows[bad[0]]}, column {self.labels[columns[bad[0]]]!r}. Drop or "
                "impute such values; for curves with points that were not observed, "
                "give the kernel a GPReconstruction as its transform."
            )


def is_finite(values: Array) -> bool:
    # The extremes carry any NaN or infinity, and need no mask as large as the data.
    xp = namespace(values)
    return 0 in values.shape or bool(
        xp.isfinite(xp.min(values)) & xp.isfinite(xp.max(values))
    )


def as_matrix(X: Frame, name: str = "X", convert: bool = True) -> Array:
    """X as a matrix, in float64 if `convert`; NaN is left for later."""
    dtype = np.float64 if convert else [np.float64, np.float32, np.int8, np.uint8]
    if is_on_device(X):
        check_precision(X)
        dtype = namespace(X).float64
    if has_plain_numbers(X):
        # check_array looks at each of a frame's columns several times.
        X = X.to_numpy(dtype=np.float64 if convert or X.dtypes.nunique() > 1 else None)
    try:
        matrix = check_array(
            X,
            accept_sparse="csr",
            dtype=dtype,
            ensure_all_finite=False,
            input_name=name,
        )
    except ValueError as error:
        if "could not convert string" not in str(error) or not column_labels(X):
            raise
        columns = zip(column_labels(X) or (), series_of(X) or (), strict=True)
        others = [
            label
            for label, column in columns
            if not (column.dtype.is_numeric() or column.dtype == nw.Boolean)
        ][:5]
        raise ValueError(
            f"{name} must be numeric, but the columns {others} are not ({error}). Drop "
            "them, encode them with a ColumnTransformer in a Pipeline, or use the "
            "default kernel of the association or the two-sample test."
        ) from None
    if not sparse.issparse(matrix):
        return matrix
    # Dense products are far faster, so keep only what sparsity makes much smaller.
    if matrix.shape[0] * matrix.shape[1] <= max(2**16, 4 * matrix.nnz):
        return matrix.toarray()
    matrix = sparse.csr_matrix(matrix, copy=True)
    matrix.sum_duplicates()
    return matrix


def read_features(
    estimator: BaseEstimator,
    X: Frame,
    *,
    reset: bool = True,
    precomputed: Precomputed = None,
    convert: bool = True,
    schema: Schema | None = None,
) -> Features:
    """Validate X, and record or check its columns on the estimator.

    Without a `schema`, X must be numbers.
    """
    if isinstance(X, Genotypes) and not precomputed:
        if not X.shape[1]:
            raise ValueError("X has no variants. Does the region hold any?")
        record_variants(estimator, X, reset)
        values, width = np.asarray(X)[None], np.array(X.shape[1:])
        return Features(values, width, X.variants.tolist(), samples=X._matched or "")
    if reset:
        estimator._own_grid = own_grid(X)
    check_same_grid(X, getattr(estimator, "_own_grid", None), "the fitted curves")
    X, labels = flatten_curves(X)
    table, schema = (X, Schema()) if schema is None else read_table(X, schema)
    matrix = as_matrix(table, convert=convert)
    if reset or not precomputed:
        validate_data(
            estimator,
            matrix if labels is None else X,
            reset=reset,
            skip_check_array=True,
        )
    features = Features(
        matrix,
        np.array([matrix.shape[1]]),
        range(matrix.shape[1]) if labels is None else labels,
        library=None if sparse.issparse(matrix) else library_of(X),
        schema=schema,
    )
    if not precomputed:
        return features.with_matrix(without_rounding(matrix))
    features.check_finite()
    if not reset and matrix.shape[1] == estimator.n_features_in_ != matrix.shape[0]:
        raise ValueError(
            'With kernel="precomputed", score needs the square kernel among the scored '
            "rows, not their kernel with the fitted rows that cross-validation passes. "
            "Use KernelSearchCV, or pass features."
        )
    matrix = as_kernel(matrix, precomputed)
    return replace(features, values=matrix, kernel_rows=np.arange(matrix.shape[0]))


def record_variants(estimator: BaseEstimator, X: Genotypes, reset: bool) -> None:
    if reset:
        estimator.n_features_in_, estimator.feature_names_in_ = X.shape[1], X.variants
        return
    names = getattr(estimator, "feature_names_in_", X.variants)
    if estimator.n_features_in_ != X.shape[1] or not np.array_equal(names, X.variants):
        raise ValueError("X must have the variants that fit had, in the same order.")
