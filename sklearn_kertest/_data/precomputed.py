"""Matrices between the rows that come in place of features."""

import numpy as np
from scipy import sparse

from .._engine.arrays import ALL, Array, namespace, spans, to_device, to_host
from .._engine.gram import Block, Gram


def as_kernel(matrix: Array, kind: str) -> Array:
    """Check a kernel matrix, or turn distances into one."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f'With kernel="precomputed", X must be square; got shape {matrix.shape}.'
        )
    xp = namespace(matrix)
    low, high = float(xp.min(matrix)), float(xp.max(matrix))
    _check_symmetric(matrix, max(high, -low))
    if kind == "distances":
        return kernel_of_distances(matrix, is_square=True)
    _check_not_distances(matrix, low, high)
    return matrix


def kernel_of_distances(matrix: Array, is_square: bool = False) -> Array:
    """``−D² / 2``, whose missing constant no test would see."""
    distances = matrix.toarray() if sparse.issparse(matrix) else to_host(matrix)
    rounding = 1e-6 * distances.max()
    if distances.min() < -rounding or (
        is_square and distances.diagonal().max() > rounding
    ):
        raise ValueError(
            'With Distance("precomputed"), X must hold distances: none negative, and 0 '
            'on the diagonal. For similarities, use kernel="precomputed".'
        )
    return to_device(distances**2 / -2, matrix)


def _check_symmetric(matrix: Array, size: float) -> None:
    n, xp = matrix.shape[0], namespace(matrix)
    # The tolerance lets through a kernel that was computed in float32.
    for rows in spans(0, n, 256):
        gap = matrix[rows, rows.start :] - matrix[rows.start :, rows].T
        if float(xp.max(abs(gap))) > 1e-5 * size:
            raise ValueError('With kernel="precomputed", X must be symmetric.')


def _check_not_distances(matrix: Array, low: float, high: float) -> None:
    xp = namespace(matrix)
    diagonal = matrix.diagonal() if xp is np else xp.linalg.diagonal(matrix)
    is_hollow = high > 0 and low >= 0 and float(xp.max(diagonal)) <= 1e-6 * high
    if is_hollow and not _is_similarity(matrix):
        raise ValueError(
            'With kernel="precomputed", X must be a kernel matrix, but it looks like a '
            "distance matrix. For distances, use kernels.Distance('precomputed'). If "
            "it is a kernel, put back its diagonal."
        )


def _is_similarity(matrix: Array) -> bool:
    """Whether a matrix of zero diagonal is large, not small, where rows are alike.

    Once it is U-centred, the leading eigenvalues of a kernel are positive and those of
    distances negative, and the sum of their cubes shows which.
    """
    if (n := min(matrix.shape[0], 300)) < 4:
        return False
    rows = np.linspace(0, matrix.shape[0] - 1, n).astype(int)
    some = to_host(Gram.from_matrix(matrix, rows).block(Block(ALL, ALL)))[0]
    shift = some.sum(axis=1) / (n - 2) - some.sum() / (2 * (n - 1) * (n - 2))
    centred = (some - shift - shift[:, None]) * (1 - np.eye(n))
    # Four standard deviations of that sum, were the entries mere noise.
    by_chance = 4 * 6**0.5 * (np.sum(centred**2) / n) ** 1.5 + 1e-24 * some.max() ** 3
    return bool(np.sum(centred @ centred * centred) > by_chance)
