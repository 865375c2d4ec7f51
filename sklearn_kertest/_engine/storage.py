"""Ways to hold a stack of kernel matrices and to evaluate quadratic forms.

A stack has two batch axes: feature sets, and candidate kernels. Summaries put them
last, so that NumPy's loops are long when the matrices are small and many. Weights have
shape (n_columns, n_sets, n_draws, n_rows), with one for n_sets where the sets share
their draws; a form is summed over the first axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arrays import Index, spans, squared_norms, take, without_diagonal
from .caching import cached_property
from .gram import FEW_ROWS, Block, Gram, whole_matrices
from .spectral import cross_products
from .tasks import for_each

#: Maps weights, or arrangements, to values of shape (n_sets, n_candidates, n_draws).
Evaluator: TypeAlias = Callable[[np.ndarray], np.ndarray]

# Up to this many rows a matrix may be kept whole.
DENSE_ROWS = 1024


class Storage(ABC):
    """Symmetric matrices K, of which forms use the part off the diagonal, K₀.

    Attributes
    ----------
    products : ndarray of shape (n_probes, n_rows, n_sets, n_candidates)
        K₀ times each of the probe vectors given to the constructor.
    diagonal : ndarray of shape (n_rows, n_sets, n_candidates)
    shift : ndarray that broadcasts against `diagonal`
        The kernel is ``K + shift_i + shift_j``. Taking out most of what centring
        would remove keeps the digits of what is left.
    squared_norm : ndarray of shape (n_sets, n_candidates)
        ``‖K₀‖²``.
    magnitude : ndarray of shape (n_sets, n_candidates)
        The size of the terms that a form adds up, which scales its rounding.
    """

    products: np.ndarray
    diagonal: np.ndarray
    shift: np.ndarray
    squared_norm: np.ndarray
    magnitude: np.ndarray

    @abstractmethod
    def evaluator(self, sets: Index, dtype: str) -> Evaluator:
        """``w'K₀w / magnitude`` for some sets, at weights of this dtype."""

    @abstractmethod
    def submatrix(self, rows: np.ndarray, sets: Index) -> np.ndarray:
        """K on some rows, with any diagonal: (sets, candidates, rows, rows)."""


def batch_last(array: np.ndarray) -> np.ndarray:
    """Move the two leading axes to the end."""
    return np.ascontiguousarray(array.transpose(*range(2, array.ndim), 0, 1))


def rows_last(summary: np.ndarray, dtype: str = "float64") -> np.ndarray:
    return summary.transpose(1, 2, 0).astype(dtype, order="C")


def magnitude_of(squared_norm: np.ndarray, diagonal: np.ndarray | float) -> np.ndarray:
    # Corrections can carry the diagonal, which must not overflow once scaled.
    magnitude = np.sqrt(squared_norm) + 1e-15 * np.abs(diagonal)
    return np.where(magnitude > 0, magnitude, 1.0)


def times_draws(matrices: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """(sets, k, n) against (sets or 1, draws, n): (sets, k, draws)."""
    if len(draws) > 1:
        return matrices @ draws.mT
    flat = matrices.reshape(-1, matrices.shape[-1]) @ draws[0].T
    return flat.reshape(*matrices.shape[:2], -1)


def diagonal_form(diagonals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """``Σ d_i w_i²`` for diagonals of shape (n_sets, n_candidates, n_rows)."""
    return times_draws(diagonals, np.einsum("q...,q...->...", weights, weights))


def _pair_products(weights: np.ndarray) -> np.ndarray:
    """``w_i·w_j`` for the pairs 1, 2, ... rows apart on a circle: (pairs, draws)."""
    _, n_draws, n = weights.shape
    twice = np.tile(weights.mT, (1, 2, 1)).reshape(len(weights), -1)
    shifted = sliding_window_view(twice, n * n_draws, axis=1)[:, ::n_draws]
    products = shifted[0, 0] * shifted[0, 1 : n // 2 + 1]
    for column in shifted[1:]:
        products += column[0] * column[1 : n // 2 + 1]
    return products.reshape(-1, n_draws)[: n * (n - 1) // 2]


@cache
def _pair_positions(n: int) -> np.ndarray:
    """Where the pairs of `_pair_products` are in a flat matrix."""
    gaps, rows = np.arange(1, n // 2 + 1)[:, None], np.arange(n)
    return (rows * n + (rows + gaps) % n).ravel()[: n * (n - 1) // 2]


class Dense(Storage):
    """Whole matrices, for few rows."""

    def __init__(
        self, grams: Sequence[Gram], probes: np.ndarray, centre: bool, whole: Block
    ) -> None:
        matrices = np.ascontiguousarray(whole_matrices(grams, whole))
        matrices, diagonal = without_diagonal(matrices)
        n, shift = len(probes.T), np.zeros_like(diagonal)
        flat = matrices.reshape(-1, n)
        if centre:
            sums = (flat @ np.ones(n)).reshape(shift.shape)
            shift = (sums - sums.sum(axis=2, keepdims=True) / (2 * n - 2)) / (n - 2)
            matrices -= shift[..., None]
            matrices -= shift[..., None, :]
            without_diagonal(matrices)
        self.diagonal, self.shift = batch_last(diagonal - 2 * shift), batch_last(shift)
        self.products = batch_last((flat @ probes.T).reshape(*shift.shape, -1).mT)
        self.squared_norm = squared_norms(matrices)
        self.magnitude = magnitude_of(self.squared_norm, self.diagonal[0])
        # Scaled, they are within the range of float32.
        matrices *= 1 / self.magnitude[..., None, None]
        self._matrices = matrices

    @cached_property
    def _single(self) -> np.ndarray:
        # Products of subnormal numbers can be very slow.
        return np.add(self._matrices, 1e-30, dtype=np.float32)

    def evaluator(self, sets: Index, dtype: str) -> Evaluator:
        matrices = take(self._single if dtype == "float32" else self._matrices, sets)
        n_sets, n_candidates, n, _ = matrices.shape
        strips = spans(0, n, -(-n // (1 + (n + 128) // 256)))

        def by_strips(weights: np.ndarray) -> np.ndarray:
            values = np.zeros((n_sets, n_candidates, weights.shape[2]), dtype)
            for w in weights[:, :, None]:
                for rows in strips:
                    mapped = w[..., rows] @ matrices[..., rows, rows]
                    # By symmetry, what lies below a square counts for its mirror too.
                    if (below := slice(rows.stop, n)).start < n:
                        mapped *= 0.5
                        mapped += w[..., below] @ matrices[..., below, rows]
                    values += np.vecdot(mapped, w[..., rows]) * (1 + (rows.stop < n))
            return values

        @cache
        def triangles() -> np.ndarray:
            return 2 * matrices.reshape(-1, n * n).take(_pair_positions(n), axis=1)

        def evaluate(weights: np.ndarray) -> np.ndarray:
            if n_sets * n_candidates < 40 or n > FEW_ROWS or weights.shape[1] > 1:
                return by_strips(weights)
            # Many matrices repay forming each w_i·w_j once: all of them against all
            # draws is then a single product.
            values = np.empty((n_sets * n_candidates, weights.shape[2]), dtype)
            for draws in spans(0, weights.shape[2], max(128, 2**19 // n**2)):
                pairs = _pair_products(weights[:, 0, draws])
                np.matmul(triangles(), pairs, out=values[:, draws])
            return values.reshape(n_sets, n_candidates, -1)

        return evaluate

    def submatrix(self, rows: np.ndarray, sets: Index) -> np.ndarray:
        part = take(self._matrices, sets).take(rows, axis=2).take(rows, axis=3)
        return part * self.magnitude[sets][..., None, None]


class Factored(Storage):
    """``K = Φ diag(g) Φ'``, where candidates share Φ and differ in g.

    Parameters
    ----------
    features : ndarray of shape (n_sets, n_rows, rank)
    spectra : ndarray of shape (n_sets, n_candidates, rank)
    probes : ndarray of shape (n_probes, n_rows)
    eigenvalues : ndarray of shape (n_sets, rank), optional
        The squared norms of the features, if these are orthogonal.
    """

    def __init__(
        self,
        features: np.ndarray,
        spectra: np.ndarray,
        probes: np.ndarray,
        eigenvalues: np.ndarray | None = None,
    ) -> None:
        self.features, self.spectra = features, spectra
        n_sets, n, rank = features.shape
        pieces = spans(0, n, max(256, 2**19 // (n_sets * rank)))
        loadings = sum(probes[:, rows] @ features[:, rows] for rows in pieces)
        self.diagonal = np.empty((n, *spectra.shape[:2]))
        self.products = np.empty((len(probes), *self.diagonal.shape))

        def fill(rows: slice) -> None:
            part = features[:, rows].astype(float, copy=False)
            self.diagonal[rows] = ((part * part) @ spectra.mT).swapaxes(0, 1)
            for number, probe in enumerate(probes):
                weighted = spectra.mT * np.asarray(loadings)[:, number, :, None]
                product = self.products[number, rows]
                np.multiply(self.diagonal[rows], -probe[rows, None, None], out=product)
                product += (part @ weighted).swapaxes(0, 1)

        for_each(fill, pieces)
        if eigenvalues is None:
            whole = np.vecdot(spectra @ cross_products(features) ** 2, spectra)
        else:
            whole = ((spectra * spectra) @ (eigenvalues**2)[..., None])[..., 0]
        on_diagonal = np.einsum("nsc,nsc->sc", self.diagonal, self.diagonal)
        self.squared_norm = np.maximum(whole - on_diagonal, 0)
        self.magnitude = magnitude_of(whole, 0)
        self.shift = np.zeros((1, 1, 1))

    def evaluator(self, sets: Index, dtype: str) -> Evaluator:
        magnitude = self.magnitude[sets]
        # A power of two for each set keeps squares within the range of float32.
        scale = 2.0 ** np.round(-0.5 * np.log2(magnitude.max(axis=1)))[:, None, None]
        features = take(self.features, sets).mT
        features = np.multiply(features, scale, out=np.empty(features.shape, dtype))
        spectra = (self.spectra[sets] / (magnitude[..., None] * scale**2)).astype(dtype)
        diagonal = rows_last(self.diagonal[:, sets] / magnitude, dtype)

        def evaluate(weights: np.ndarray) -> np.ndarray:
            squares = np.square(times_draws(features, weights[0]))
            for column in weights[1:]:
                squares += np.square(times_draws(features, column))
            return spectra @ squares - diagonal_form(diagonal, weights)

        return evaluate

    def submatrix(self, rows: np.ndarray, sets: Index) -> np.ndarray:
        part = take(self.features[:, rows], sets).astype(float)[:, None]
        return (part * self.spectra[sets][:, :, None, :]) @ part.mT
