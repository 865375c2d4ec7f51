"""Reading what accompanies X: responses, covariates and labels."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Real

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._engine.arrays import check_size, to_host
from .frames import Frame, column_labels, count_rows, series_of

# Each class costs as much time and memory as a column of numbers.
MAX_CLASSES = 1000


@dataclass(frozen=True)
class Column:
    """Numbers, or else classes coded in order of first appearance."""

    values: np.ndarray
    levels: np.ndarray | None = None

    def as_classes(self) -> "Column":
        if self.levels is not None:
            return self
        return _code(self.values)

    def as_classes_if_binary(self) -> "Column":
        others = self.values[self.values != self.values[0]]
        return (
            self.as_classes() if others.size and np.all(others == others[0]) else self
        )

    def as_matrix(self) -> np.ndarray:
        """The numbers, or an indicator for each class."""
        if self.levels is None:
            return self.values[:, None].astype(float)
        return indicators(self.values)


def indicators(codes: np.ndarray) -> np.ndarray:
    """A column of zeros and ones for each class that occurs."""
    occurring = np.flatnonzero(np.bincount(codes))
    check_size(
        len(codes) * len(occurring),
        f"{len(occurring):,} classes in {len(codes):,} rows",
        "Merge rare classes, or take a sample of the rows.",
    )
    return (codes[:, None] == occurring).astype(float)


def check_few_classes(column: Column, name: str) -> None:
    if column.levels is not None and len(column.levels) > MAX_CLASSES:
        raise ValueError(
            f"{name} has {len(column.levels):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Give numbers as numbers, labels of pairs or subjects as "
            "strata or clusters, and two samples through stack_samples."
        )


def _code(values: np.ndarray) -> Column:
    levels, first, codes = np.unique(values, return_index=True, return_inverse=True)
    # Coding by appearance makes results the same however the classes are named.
    order = np.argsort(first)
    return Column(np.argsort(order)[codes], levels[order])


def read_columns(data: Frame, name: str, n_rows: int) -> list[Column]:
    """Read a vector, matrix or frame with a row for each row of X.

    Strings, booleans and categoricals are classes, and all else is numbers.
    """
    labels = column_labels(data)
    raw: list[Frame] | None = series_of(data)
    if raw is None and is_categorical(data):
        raw = [data]
    elif raw is None:
        table = _as_host_array(data)
        if table.ndim not in (1, 2):
            raise ValueError(
                f"{name} must be a vector or a matrix with a row for each row of X; "
                f"got shape {table.shape}."
            )
        raw = [table] if table.ndim == 1 else list(table.T)
    for column in raw[:1]:
        if len(column) != n_rows:
            raise ValueError(
                f"X and {name} have inconsistent numbers of samples: {n_rows} and "
                f"{len(column)}."
            )
    where = [name] if len(raw) == 1 and labels is None else None
    where = where or [f"{name}, column {c!r}," for c in labels or range(len(raw))]
    return list(map(_read_column, raw, where))


def read_labels(data: Frame, name: str, n_rows: int) -> Column:
    """Read one label for each row; several columns label their combinations."""
    columns = [column.as_classes() for column in read_columns(data, name, n_rows)]
    if len(columns) == 1:
        return columns[0]
    table = np.stack([column.values for column in columns], axis=1)
    return _code(np.unique(table, axis=0, return_inverse=True)[1].ravel())


def is_categorical(column: object) -> bool:
    dtype = getattr(column, "dtype", None)
    return isinstance(dtype, nw.Categorical | nw.Enum) or str(dtype) == "category"


def _as_host_array(data: Frame) -> np.ndarray:
    if sparse.issparse(data):
        return data.toarray()
    if hasattr(data, "__dlpack__") and hasattr(data, "device"):
        return to_host(data)
    table = np.asarray(data)
    # NumPy would turn the numbers in a list of mixed rows into strings.
    return np.asarray(data, dtype=object) if table.dtype.kind in "US" else table


def _as_number(value: object) -> object:
    """Decimals, dates and durations as floats; anything else as it is."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, datetime):
        return value.timestamp()
    return float(value.toordinal()) if isinstance(value, date) else value


def _gaps(column: Frame, values: np.ndarray) -> np.ndarray:
    if isinstance(column, nw.Series):
        missing = column.is_null().to_numpy()
        return missing | np.isnan(values) if values.dtype.kind == "f" else missing
    if values.dtype.kind != "O":
        return values != values
    missing = np.array([v is None or (v == v) is not True for v in values.tolist()])
    return missing & [not isinstance(v, np.generic) or v != v for v in values]


def are_missing(data: Frame) -> np.ndarray:
    """For each row of a vector, matrix or frame, whether it has a gap."""
    if (columns := series_of(data)) is not None:
        gaps = [_gaps(column, column.to_numpy()) for column in columns]
    else:
        table = _as_host_array(data)
        fields = [table[name] for name in table.dtype.names or ()]
        gaps = [_gaps(None, c) for c in fields or table.reshape(len(table), -1).T]
    return np.any([np.zeros(count_rows(data), dtype=bool), *gaps], axis=0)


def _read_column(column: Frame, where: str) -> Column:
    is_series, has_levels = isinstance(column, nw.Series), is_categorical(column)
    values = np.asarray(column.to_numpy() if is_series else column)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {where} is complex.")
    missing = _gaps(column, values)
    if values.dtype.kind == "O" and not missing.any():
        if not has_levels:
            values = np.fromiter(map(_as_number, values), object, len(values))
        is_number = np.array([isinstance(v, Real | np.bool_) for v in values])
        if is_number.all():
            values = np.array(values.tolist())
        elif is_number.any():
            row = is_number.argmin()
            raise ValueError(
                f"{where} mixes numbers with {values[row]!r} (row {row}). Make it all "
                "numbers, or all labels."
            )
    if values.dtype.kind == "f":
        missing = missing | ~np.isfinite(values)
    if missing.any():
        raise ValueError(
            f"{where} contains NaN or infinity, first at row {missing.argmax()}. Drop "
            "or impute such rows."
        )
    if values.dtype.kind in "Mm":
        values = values.astype(np.int64)
    if values.dtype.kind in "fiu" and not has_levels:
        return Column(values)
    return _code(values)
