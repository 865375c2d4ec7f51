"""The few array operations that the Array API standard leaves out.

Kernels are computed in the caller's namespace, on the caller's device and in float64.
What is resampled is a NumPy array, so how a device rounds float32 does not matter.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn import config_context, get_config

Array: TypeAlias = Any
Index: TypeAlias = slice | np.ndarray

ALL = slice(None)


def is_on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray) or sparse.issparse(array)


def namespace(array: Array) -> Any:
    if is_on_host(array):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def is_on_device(array: object) -> bool:
    """Whether this is an array of another library that scikit-learn leaves there."""
    is_foreign = hasattr(array, "device") and not is_on_host(array)
    return is_foreign and get_config()["array_api_dispatch"]


def on_host() -> AbstractContextManager[None]:
    """For scikit-learn's estimators on NumPy arrays: some refuse to dispatch."""
    return config_context(array_api_dispatch=False)


def check_precision(array: Array) -> None:
    """Refuse a device whose products are not true float64: ties would be missed."""
    probe = np.full((32, 32), 1 + 2.0**-40)
    try:
        found = to_host(to_device(probe, array) @ to_device(np.eye(32), array))
    except (TypeError, ValueError):  # A device may have no float64 at all.
        found = np.zeros(1)
    if not np.array_equal(found, probe):
        raise ValueError(
            f"X is on a device ({array.device}) that does not compute in float64, "
            "which a p-value needs. Pass a NumPy array or, with JAX, set "
            "jax_enable_x64."
        )


def to_host(array: Array) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "cpu"):  # torch
        return array.detach().cpu().numpy()
    if hasattr(array, "get"):  # CuPy
        return array.get()
    if hasattr(array, "addressable_shards"):  # JAX
        return np.array(array)
    # Through a copy, since older NumPy cannot import a read-only view.
    return np.from_dlpack(namespace(array).asarray(array, copy=True)).copy()


def to_device(values: np.ndarray, like: Array, dtype: str | None = None) -> Array:
    """Put a NumPy array where `like` is."""
    values = np.asarray(values, dtype=dtype)
    if is_on_host(like):
        return values
    return namespace(like).asarray(values.copy(), device=like.device)


def cast(array: Array, dtype: str) -> Array:
    xp = namespace(array)
    return xp.astype(array, getattr(xp, dtype), copy=False)


def take(array: Array, index: Index, axis: int = 0) -> Array:
    if isinstance(index, slice):
        return array[(*(ALL,) * axis, index, ...)]
    if isinstance(array, np.ndarray):
        return array.take(index, axis=axis)
    return namespace(array).take(array, to_device(index, array), axis=axis)


def concat_rows(matrices: Sequence[Array]) -> Array:
    """Matrices one under another; sparse if any of them is."""
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack(list(map(sparse.csr_array, matrices)), format="csr")
    return namespace(matrices[0]).concat(list(matrices), axis=0)


def overwrite(function: str, array: Array, *args: float) -> Array:
    """Apply an elementwise function to an array that is no longer needed."""
    if isinstance(array, np.ndarray):
        return getattr(np, function)(array, *args, out=array)
    return getattr(namespace(array), function)(array, *args)


def decay(exponents: Array) -> Array:
    """``exp`` of numbers at most 0, in place. It is slow where it would underflow."""
    return overwrite("exp", overwrite("clip", exponents, -600.0, 0.0))


def without_diagonal(matrices: Array) -> tuple[Array, np.ndarray]:
    """Zero the diagonals of square matrices that are no longer needed; return both."""
    xp = namespace(matrices)
    diagonal = to_host(xp.linalg.diagonal(matrices)).copy()
    if xp is np:
        np.einsum("...ii->...i", matrices)[...] = 0
    else:
        matrices = matrices * to_device(1 - np.eye(matrices.shape[-1]), matrices)
    return matrices, diagonal


def squared_norms(matrices: Array) -> np.ndarray:
    """The squared Frobenius norm of each matrix in a stack."""
    xp = namespace(matrices)
    flat = xp.reshape(matrices, (*matrices.shape[:-2], 1, -1))
    return to_host(flat @ flat.mT)[..., 0, 0]


def standardised(columns: np.ndarray) -> np.ndarray:
    """The columns that vary, as rows of mean 0 and variance 1."""
    rows = (columns - columns[:1]).T.copy()
    spread = np.abs(rows).max(axis=1)
    varies = spread > 1e-14 * np.abs(columns[0])
    rows = rows[varies] / spread[varies, None]
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / rows.std(axis=1, ddof=1, keepdims=True)


def whitened(rows: Array, scale: Array | None) -> Array:
    """Dense or CSR rows times a factor for each column, or times a matrix."""
    if scale is None:
        return rows
    if scale.ndim == 2:
        return rows @ scale
    if not sparse.issparse(rows):
        return rows * scale
    data = rows.data * scale[rows.indices]
    return sparse.csr_array((data, rows.indices, rows.indptr), rows.shape)


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Cut a range into consecutive slices of at most `size` items."""
    size = max(1, size)
    return [slice(low, min(low + size, stop)) for low in range(start, stop, size)]


def memory_budget() -> int:
    """Bytes for any one temporary, of which about four are alive at a time."""
    return int(get_config()["working_memory"] * 2**20) // 4


def check_size(n_numbers: int, what: str, way_out: str) -> None:
    """Refuse an array of over 1 GiB, of which a fit would hold several."""
    if n_numbers > 2**27:
        raise ValueError(
            f"{what} would need {n_numbers:,} numbers at once, and the limit is "
            f"{2**27:,}. {way_out}"
        )
