"""Exact moments of a quadratic form under permutation and under random signs."""

import math
from collections.abc import Iterator

import numpy as np

from .arrays import spans, squared_norms
from .forms import Form
from .storage import DENSE_ROWS, Factored


def response_form(weights: np.ndarray) -> Form:
    """The U-centred ``ZZ'`` of weights of shape (n_columns, n_rows)."""
    ones = np.ones((1, weights.shape[1]))
    storage = Factored(weights.T[None], np.ones((1, 1, len(weights))), ones)
    return Form.of(storage, ones).u_centred()


def permutation_deviation(form: Form, response: Form) -> np.ndarray:
    n = form.n_rows
    return form.norm * response.norm * math.sqrt(2 / (n * (n - 3)))


def permutation_skewness(
    n: int, sums: np.ndarray, response_sums: np.ndarray
) -> np.ndarray:
    """Skewness from the `cubic_sums` of two U-centred matrices."""
    (a, alpha), (w, omega) = sums, response_sums
    terms = {
        2: 4 * a * w,
        3: 24 * a * w + 8 * alpha * omega,
        4: 56 * a * w + 24 * (a - alpha) * (w - omega),
        5: 12 * (2 * alpha - 4 * a) * (2 * omega - 4 * w),
        6: (16 * a - 8 * alpha) * (16 * w - 8 * omega),
    }
    third = sum(term / float(math.perm(n, k)) for k, term in terms.items() if k <= n)
    return third / (2 / (n * (n - 3))) ** 1.5


def sign_deviation(form: Form, weights: np.ndarray) -> np.ndarray | None:
    """``√2 ‖A ∘ ZZ'‖``, or None where that would take matrices too large to hold."""
    n_sets, n_candidates = form.norm.shape
    if np.all(weights == 1):
        return math.sqrt(2) * form.norm
    if form.n_rows > DENSE_ROWS or n_candidates * form.n_rows**2 > 2**23:
        return None
    pieces = _submatrices(form, np.arange(n_sets), form.n_rows, weights)
    squares = np.concatenate([squared_norms(matrices) for matrices, _ in pieces])
    return np.sqrt(2 * squares) * form.storage.magnitude * (form.norm > 0)


def sign_skewness(form: Form, sets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return 8 * cubic_sums(form, sets, weights)[1] / 2**1.5


def cubic_sums(
    form: Form, sets: np.ndarray, weights: np.ndarray | None = None, size: int = 0
) -> np.ndarray:
    """``ΣB_ij³`` and ``tr B³`` over ``‖B‖³``, where B is A or ``A ∘ ZZ'``."""
    # Third moments cost n³, so they are exact only for one matrix that is kept whole.
    size = size or max(128, int(DENSE_ROWS / math.sqrt(form.norm.shape[1])))
    found = []
    for matrices, multiplicity in _submatrices(form, sets, size, weights):
        # Each sampled row stands for `multiplicity` rows in every sum over rows.
        weighted = matrices * np.sqrt(np.outer(multiplicity, multiplicity))
        cubed_norm = squared_norms(weighted) ** 1.5
        sums = [
            np.vecdot(square, weighted).sum(axis=-1)
            for square in (matrices * weighted, weighted @ weighted.mT)
        ]
        found.append(np.stack(sums) / np.where(cubed_norm > 0, cubed_norm, 1.0))
    return np.concatenate(found, axis=1)


def _submatrices(
    form: Form, sets: np.ndarray, size: int, weights: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The sets' matrices on at most `size` rows, a few sets at a time."""
    n = form.n_rows
    step = 2**20 // (form.norm.shape[1] * n * n) if n <= size else 1
    for piece in spans(0, len(sets), step):
        rows, multiplicity = np.arange(n), np.ones(n)
        if n > size:
            leverage = np.abs(form.storage.diagonal[:, sets[piece.start]]).sum(axis=1)
            if weights is not None:
                leverage = leverage * (weights**2).sum(axis=0)
            rows, multiplicity = _important_rows(leverage, size)
        matrices = form.submatrix(rows, sets[piece])
        if weights is not None:
            matrices *= weights[:, rows].T @ weights[:, rows]
        yield matrices, multiplicity


def _important_rows(leverage: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The most outlying rows, which drive third moments, and a sample of the rest."""
    n, n_top = len(leverage), size // 4
    order = np.argsort(-leverage.astype(np.float32), kind="stable")
    rest = np.random.default_rng(0).choice(order[n_top:], size - n_top, replace=False)
    multiplicity = np.r_[np.ones(n_top), np.full(len(rest), (n - n_top) / len(rest))]
    return np.r_[order[:n_top], rest], multiplicity
