"""Gradients of the log density, as users give them: as values, or as a function."""

from collections.abc import Callable

import numpy as np

from .._data.features import Features, as_matrix, is_finite
from .._data.frames import Frame, column_labels, select_columns
from .._engine.arrays import Array, is_on_device, to_device, to_host

#: Maps rows to their gradients, both on the host.
Gradient = Callable[[np.ndarray], np.ndarray]
_OUTPUT = "The gradient function's output"


def apply_gradient(
    function: Callable[[Array], Frame], features: Features
) -> tuple[Array, Gradient]:
    """A function's gradients at the rows, and the way to get those at any others.

    It may take all rows at once, or one point. Given all, one that is written for a
    point fails, or else mixes the rows, as in ``x / sum(x**2)``.
    """
    X = features.matrix()

    def at_once(rows: np.ndarray) -> np.ndarray:
        found = function(to_device(rows.copy(), X))
        return to_host(found) if is_on_device(found) else np.asarray(found)

    def one_by_one(rows: np.ndarray) -> np.ndarray:
        found = np.array(list(map(at_once, rows)))
        if found.shape != rows.shape:
            raise ValueError(f"{_OUTPUT} does not have the shape of its argument.")
        return found

    try:
        gradients = check_gradients(function(X * 1.0), features, _OUTPUT)
        _check_not_mixed(at_once, to_host(X), to_host(gradients))
        return gradients, at_once
    except Exception as error:  # A function of one point may fail in any way.
        try:
            found = one_by_one(to_host(X))
        except Exception:
            raise error from None
    return check_gradients(found, features, _OUTPUT), one_by_one


def _check_not_mixed(at_once: Gradient, X: np.ndarray, gradients: np.ndarray) -> None:
    """Two of the rows must get the same values without the others."""
    # A function may be tied to the number of rows.
    for rows in np.array([1, 2]), 1 + np.arange(len(X)) % 2:
        try:
            first, again = (at_once(X[rows]).astype(float) for _ in range(2))
        except Exception:
            continue
        # Estimates with noise of their own cannot be compared.
        if first.shape != X[rows].shape or not np.array_equal(first, again):
            return
        # By their sorted values, since a frame may have its columns in another order.
        gaps = np.abs(np.sort(first) - np.sort(gradients[rows]))
        if gaps.max() <= 1e-3 * np.abs(gradients).max():
            return
        raise ValueError(
            "The gradient function gives a row another value among other rows. Write "
            "it for one point, or sum over axis=1 alone."
        )


def check_gradients(gradients: Frame, features: Features, name: str) -> Array:
    """Gradients with the shape of X, on its device."""
    expected = (features.n_rows, int(features.n_features[0]))
    shape = tuple(np.shape(gradients))
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape}, but X has shape {expected}. It must be the "
            "gradient of the log density at each row, not the log density itself. "
            "For that, pass lambda x: scipy.optimize.approx_fprime(x, log_density)."
        )
    labels = column_labels(gradients) or []
    if set(labels) == set(features.labels) and labels != list(features.labels):
        gradients = select_columns(gradients, features.labels)
    gradients = features.with_matrix(as_matrix(gradients, "gradients")).dense_matrix()
    if not is_finite(gradients):
        row, column = np.argwhere(~np.isfinite(to_host(gradients)))[0]
        raise ValueError(
            f"{name} contains NaN or infinity at row {row}, column {column}. Is that "
            "row outside the target's support?"
        )
    if isinstance(gradients, np.ndarray):
        return to_device(gradients, features.values)
    return gradients
