"""Making equal the values of a column that differ by rounding alone.

A scaler, a median distance and the signal-to-noise ratio all magnify what little
differences there are. Rounding sets their scale only where most of a column is one
value, so no other column is changed. This looks at X alone, which keeps a test exact.
"""

import numpy as np
from scipy import sparse

from .._engine.arrays import Array, namespace, spans, take, to_device, to_host

# What some arithmetic, or text of 15 digits, leaves of a float64.
_DOUBLE = 1e-14
_SINGLE = float(np.finfo(np.float32).eps)
# Values this close, as a share of their size, must all be rounding or all be real.
_NEAR = 4 * _SINGLE
# The most that is left when numbers of up to some thousands cancel.
_RESIDUE = 2.0**-40


def without_rounding(matrix: Array) -> Array:
    """The matrix itself, or a copy in which such values are equal."""
    with np.errstate(all="ignore"):
        if sparse.issparse(matrix):
            return _sparse_without_rounding(matrix)
        if not namespace(matrix).isdtype(matrix.dtype, "real floating"):
            return matrix
        if not len(columns := _suspect_columns(matrix)):
            return matrix
        values = to_host(matrix).copy()
        values[:, columns] = _settled(values[:, columns].astype(float))
        return to_device(values, matrix)


def _reach(values: np.ndarray) -> np.ndarray:
    return _NEAR * np.abs(values) + _RESIDUE


def _suspect_columns(matrix: Array) -> np.ndarray:
    """The columns with values close to a frequent one, found in one cheap pass."""
    n_rows = matrix.shape[0]
    some = to_host(take(matrix, np.arange(17) * (n_rows - 1) // 16))
    repeats = (np.abs(some[1:] - some[:-1]) <= _reach(some[1:])).sum(axis=0) > 1
    if not len(columns := np.flatnonzero(repeats)):
        return columns
    # Gathering most of the columns would cost more than looking at all.
    index = columns if 4 * len(columns) < len(repeats) else slice(None)
    values = to_host(take(matrix, index, 1))
    parts = [values[rows] for rows in spans(0, n_rows, 1 + 2**16 // values.shape[1])]
    if all(np.array_equal(part, np.rint(part)) for part in parts):
        return columns[:0]
    usual = _middle(some[:, index])
    low, high = usual - _reach(usual), usual + _reach(usual)
    found = np.zeros(len(usual), dtype=bool)
    for part in parts:
        if (close := (part >= low) & (part <= high) & (part != usual)).any():
            found |= close.any(axis=0)
    return np.arange(len(repeats))[index][found]


def _middle(values: np.ndarray) -> np.ndarray:
    """The middle one of each column's values that are not missing."""
    count = np.count_nonzero(values == values, axis=0)
    return np.sort(values, axis=0)[count // 2, np.arange(len(count))]


def _is_most(chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
    return 2 * chosen.sum(axis=0) > np.count_nonzero(values == values, axis=0)


def _span(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """The range of each column's chosen values, which is -inf if there are none."""
    high = values.max(axis=0, where=where, initial=-np.inf)
    return high - values.min(axis=0, where=where, initial=np.inf)


def _settled(values: np.ndarray) -> np.ndarray:
    # Cancellation leaves a few binary digits, where data in tiny units have them all.
    size, digits = np.abs(values), np.frexp(values)[0] * 2**12
    is_dwarfed = (size < _DOUBLE * np.fmax.reduce(size)) & (values == 0).any(axis=0)
    is_zero = (size < _RESIDUE) & ((digits == np.rint(digits)) | is_dwarfed)
    values = np.where(is_zero & _is_most(is_zero, values), 0.0, values)

    usual = _middle(values)
    gap, size = np.abs(values - usual), np.abs(usual)
    near = gap <= _NEAR * size
    # One number and its cast to float32, or else float32 numbers that are neighbours.
    precise = _span(values, near & (values != values.astype(np.float32)))
    allowed = np.where(precise < 0, 2 * _SINGLE, _SINGLE / 2) * size
    is_single = (precise <= _DOUBLE * size) & (_span(values, near) <= allowed)
    same = (gap <= _DOUBLE * size) | (near & is_single)
    # Whole numbers, such as counts and times, are exact.
    same &= (gap == 0) | (values != np.rint(values)) | (usual != np.rint(usual))
    return np.where(same & _is_most(same, values), usual, values)


def _sparse_without_rounding(matrix: sparse.csr_matrix) -> sparse.csr_matrix:
    """Only columns that are mostly filled, or that hold a residue, can change."""
    n_rows, width = matrix.shape
    suspect = 2 * np.bincount(matrix.indices, minlength=width) > n_rows
    suspect[matrix.indices[np.abs(matrix.data) < _RESIDUE]] = True
    if not len(columns := np.flatnonzero(suspect)):
        return matrix
    matrix = matrix.tocsc()
    for some in spans(0, len(columns), 2**22 // n_rows):
        settled = without_rounding(matrix[:, columns[some]].toarray())
        for column, values in zip(columns[some], settled.T, strict=True):
            stored = slice(*matrix.indptr[column : column + 2])
            matrix.data[stored] = values[matrix.indices[stored]]
    return matrix.tocsr()
