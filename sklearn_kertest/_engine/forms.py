"""Quadratic forms whose matrix is a stored kernel less a correction of low rank.

U-centring, He's centring and the projection that removes covariates are all of this
kind, so each is written once and serves every storage.
"""

import math
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from .arrays import ALL, Index, spans, to_host, without_diagonal
from .caching import cached_property
from .gram import Block, Gram
from .storage import Evaluator, Storage, diagonal_form, rows_last, times_draws
from .tasks import for_each


def contract(vectors: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    """(a, n) vectors against (b, n, sets, candidates): (b, a, sets, candidates)."""
    flat = summaries.reshape(*summaries.shape[:2], -1)
    # For one matrix, a single product is many times quicker than one for each b.
    found = flat[..., 0] @ vectors.T if flat.shape[2] == 1 else vectors @ flat
    return found.reshape(len(flat), len(vectors), *summaries.shape[2:])


def _mix(matrix: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    """(a, b) numbers against (b, ...): (a, ...)."""
    flat = summaries.reshape(len(summaries), -1)
    return (matrix @ flat).reshape(len(matrix), *summaries.shape[1:])


def _weigh(vectors: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    """(a, n) vectors against (a, n, sets, candidates): (sets, candidates)."""
    shape = summaries.shape[2:]
    return (vectors.ravel() @ summaries.reshape(-1, math.prod(shape))).reshape(shape)


def combine(vectors: np.ndarray, summaries: np.ndarray) -> np.ndarray:
    """``Σ_k vectors[k, i] · summaries[k, i]``, of shape (n, sets, candidates)."""
    return np.einsum("kn,knsc->nsc", vectors, summaries)


def total(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum of ``left · right`` over all axes but the two of the batch."""
    shape = (-1, *left.shape[-2:])
    return np.einsum("isc,isc->sc", left.reshape(shape), right.reshape(shape))


def u_centred_product(gram: Gram, other: Gram) -> np.ndarray:
    """``Σ A_ij B_ij`` for U-centred A of each set and B of one, from one pass."""
    n, sides = gram.n_rows, spans(0, gram.n_rows, 256)
    # Taking out a usual value first keeps the digits.
    usual = [g.block(Block(slice(0, 1), slice(n - 1, n))) for g in (gram, other)]
    sums, products = [np.zeros((u.shape[0], n)) for u in usual], []

    def read(pair: tuple[slice, slice]) -> list[np.ndarray]:
        block, found = Block(*pair), []
        for own, value in zip((gram, other), usual, strict=True):
            values = to_host(own.block(block) - value)
            found.append(without_diagonal(values)[0] if block.is_diagonal else values)
        product = np.vecdot(*(a.reshape(len(a), -1) for a in found))
        return [product, *(a.sum(axis=axis) for axis in (2, 1) for a in found)]

    def add(pair: tuple[slice, slice], found: list[np.ndarray]) -> None:
        products.append(found[0] * (1 + (pair[0] is not pair[1])))
        for k, own in enumerate(sums):
            own[:, pair[0]] += found[1 + k]
            own[:, pair[1]] += found[3 + k] * (pair[0] is not pair[1])

    for_each(read, list(combinations_with_replacement(sides, 2)), add)
    a, b = sums
    return sum(products) + (a.sum(axis=1) * b.sum() / (n - 1) - 2 * a @ b[0]) / (n - 2)


@dataclass(frozen=True)
class Form:
    """Matrices A equal to ``K − LR' − RL'`` off the diagonal, and zero on it.

    The first probe is a vector of ones. `left` has shape (k, n_rows) and `right`
    (k, n_rows, n_sets, n_candidates).
    """

    storage: Storage
    probes: np.ndarray
    left: np.ndarray
    right: np.ndarray
    squared_norm: np.ndarray

    @classmethod
    def of(cls, storage: Storage, probes: np.ndarray) -> "Form":
        nothing = storage.products[:0]
        return cls(storage, probes, probes[:0], nothing, storage.squared_norm)

    @property
    def n_rows(self) -> int:
        return self.probes.shape[1]

    @cached_property
    def half_diagonal(self) -> np.ndarray:
        """Half the diagonal of the correction ``LR' + RL'``."""
        return combine(self.left, self.right)

    def times(self, which: slice) -> np.ndarray:
        """A times the probes `which`: (probes, n_rows, n_sets, n_candidates)."""
        products, vectors = self.storage.products[which], self.probes[which]
        if not len(self.left):
            return products
        products = products + 2 * vectors[:, :, None, None] * self.half_diagonal
        products -= _mix(vectors @ self.left.T, self.right)
        products -= contract(self.left.T, contract(vectors, self.right).swapaxes(0, 1))
        return products

    def at(self, which: slice) -> np.ndarray:
        """``w'Aw`` summed over the probes `which`."""
        vectors = self.probes[which]
        value = _weigh(vectors, self.storage.products[which])
        squares = (vectors * vectors).sum(axis=0)
        # What multiplies each entry of `right` in the correction.
        loadings = self.left * squares - (self.left @ vectors.T) @ vectors
        return value + 2 * _weigh(loadings, self.right)

    def minus(self, which: slice, right: np.ndarray) -> "Form":
        """Subtract ``LR' + RL'``, where L is the probes `which`."""
        left = self.probes[which]
        half_diagonal = combine(left, right)
        overlap = contract(left, right)
        squared_norm = (
            self.squared_norm
            - 4 * total(self.times(which), right)
            + 2 * total(_mix(left @ left.T, right), right)
            + 2 * total(overlap, overlap.swapaxes(0, 1))
            - 4 * total(half_diagonal, half_diagonal)
        )
        if len(self.left):
            left, right = np.r_[self.left, left], np.r_[self.right, right]
        return Form(self.storage, self.probes, left, right, squared_norm)

    def u_centred(self) -> "Form":
        """Subtract ``a_i + a_j`` so that every row sums to zero."""
        n, ones = self.n_rows, slice(0, 1)
        right = self.times(ones) / (n - 2)
        right -= right.sum(axis=1, keepdims=True) / (2 * n - 2)
        return self.minus(ones, right)

    def _projection(
        self, left: slice, dual: slice, diagonal: np.ndarray | None
    ) -> np.ndarray:
        products = self.times(dual)
        if diagonal is not None:
            products = products + self.probes[dual, :, None, None] * diagonal
        inner = contract(self.probes[dual], products)
        return products - 0.5 * contract(self.probes[left].T, inner)

    def projected(self, left: slice, dual: slice, diagonal: np.ndarray) -> "Form":
        """``P'(A + diagonal)P`` with ``P = I − dual·left'``, both given as probes."""
        return self.minus(left, self._projection(left, dual, diagonal))

    def adjusted(self, basis: slice) -> "Form":
        """``M(A + D)M``, with the diagonal D that leaves it none; M removes `basis`.

        This is U-centring for any covariates. A matrix that kept a diagonal would
        take an uneven spread of the response for an effect on its mean.
        """
        Q, scale = self.probes[basis], self.storage.magnitude
        leverage = (Q * Q).sum(axis=0)[:, None, None]
        left_over = 2 * combine(Q, self._projection(basis, basis, None)) / scale

        def diagonal_of_mdm(flat: np.ndarray) -> np.ndarray:
            d = flat.reshape(left_over.shape)
            inner = (Q * d.reshape(len(d), -1).T[:, None]) @ Q.T
            back = np.einsum("bkn,kn->nb", inner @ Q, Q).reshape(d.shape)
            # The ridge settles rows that the covariates fit exactly.
            return ((1 - 2 * leverage + 1e-13) * d + back).ravel()

        shape = (left_over.size, left_over.size)
        jacobi = np.broadcast_to(
            1 / ((1 - leverage) ** 2 + 1e-6), left_over.shape
        ).ravel()
        diagonal, _ = cg(
            LinearOperator(shape, diagonal_of_mdm, dtype=float),
            left_over.ravel(),
            rtol=1e-13,
            atol=1e-14,
            maxiter=200,
            M=LinearOperator(shape, lambda flat: jacobi * flat, dtype=float),
        )
        return self.projected(basis, basis, diagonal.reshape(left_over.shape) * scale)

    @cached_property
    def shift_norm(self) -> np.ndarray:
        """The norm of what the storage took out, whose rounding error stays in."""
        shift = self.storage.shift
        return np.sqrt(self.n_rows * total(shift, shift))

    @cached_property
    def norm(self) -> np.ndarray:
        """``‖A‖``, or 0 where nothing but rounding error is left."""
        # The squared norm is a difference of terms as large as the correction's.
        correction = np.sqrt(total(self.half_diagonal, self.half_diagonal))
        floor = 1e-6 * np.maximum(self.storage.magnitude, correction)
        floor += 1e-14 * self.shift_norm
        return np.sqrt(np.where(self.squared_norm > floor**2, self.squared_norm, 0.0))

    def evaluator(self, sets: Index, dtype: str, centred: bool) -> Evaluator:
        """``w'Aw / magnitude`` for each draw; `centred` promises that ``L'w = 0``."""
        quadratic = self.storage.evaluator(sets, dtype)
        if not len(self.left):
            return quadratic
        scale = 2 / self.storage.magnitude[sets]
        diagonal = rows_last(self.half_diagonal[:, sets] * scale, dtype)
        terms = [
            (left.astype(dtype), rows_last(right[:, sets] * scale, dtype))
            for left, right in zip(self.left, self.right, strict=True)
            if not centred
        ]

        def evaluate(weights: np.ndarray) -> np.ndarray:
            values = quadratic(weights)
            values += diagonal_form(diagonal, weights)
            for left, right in terms:
                sums = np.einsum("qsb,qsbn->sbn", weights @ left, weights)
                values -= times_draws(right, sums)
            return values

        return evaluate

    def submatrix(self, rows: np.ndarray, sets: Index = ALL) -> np.ndarray:
        """A on some rows, over the storage's magnitude."""
        right = np.moveaxis(self.right[:, rows][:, :, sets], (0, 1), (2, 3))
        correction = self.left[:, rows].T @ right
        matrices = self.storage.submatrix(rows, sets) - correction
        matrices -= correction.mT
        matrices /= self.storage.magnitude[sets][..., None, None]
        return without_diagonal(matrices)[0]
