"""Low-rank factors of a kernel matrix, and its regularisation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .arrays import Array, cast, namespace, spans, take, to_device, to_host
from .gram import Block, Factor, Gram
from .tasks import blas_threads, for_each, interruptible

# Features larger than this many numbers are kept in float32. They never see the
# response, so rounding them changes the kernel a little and the level not at all.
_FLOAT64_FEATURES = 2**24


def decompose(name: str, matrices: Array, *others: Array) -> Any:
    """Call a function of the namespace's `linalg`, which may run for minutes."""
    solve = partial(getattr(namespace(matrices).linalg, name), matrices, *others)
    order = matrices.shape[-1]
    with blas_threads.lent(order > 300):
        return interruptible(solve) if order > 1000 else solve()


def eigh(matrices: Array) -> tuple[np.ndarray, Array]:
    """Eigenvalues, with those lost in rounding or below zero set to 0, and vectors."""
    values, vectors = decompose("eigh", matrices)
    order = matrices.shape[-1]
    values = to_host(values)
    floor = order * np.finfo(float).eps * np.abs(values).max(axis=-1, keepdims=True)
    return np.where(values > floor, values, 0.0), vectors


def _by_rows(
    n_rows: int, like: Array, rank: int, compute: Callable[[slice], Array]
) -> Array:
    """Assemble features of shape (n_sets, n_rows, rank) from `compute(rows)`."""
    xp = namespace(like)
    shape = (like.shape[0], n_rows, rank)
    dtype = xp.float32 if n_rows * rank > _FLOAT64_FEATURES else xp.float64
    features = xp.empty(shape, dtype=dtype, device=like.device)

    def fill(rows: slice) -> None:
        features[:, rows, :] = xp.astype(compute(rows), dtype, copy=False)

    for_each(fill, spans(0, n_rows, max(256, 2**17 // rank)), label="features")
    return features


def nystroem(gram: Gram, n_components: int, rng: np.random.Generator) -> Gram:
    """Approximate the kernel from its values against a few random rows."""
    if n_components >= gram.n_rows or 0 < gram.rank <= n_components:
        return gram
    landmarks = np.sort(rng.choice(gram.n_rows, n_components, replace=False))
    values, vectors = eigh(gram.block(Block(landmarks, landmarks)))
    scale = np.divide(1, np.sqrt(values), out=np.zeros_like(values), where=values > 0)
    whitening = vectors * to_device(scale[:, None, :], vectors)
    features = _by_rows(
        gram.n_rows,
        whitening,
        n_components,
        lambda rows: gram.block(Block(rows, landmarks)) @ whitening,
    )
    return Gram.from_factor(Factor.centring(features))


def cross_products(features: Array) -> Array:
    """``Φ'Φ`` in float64."""
    total: list[Array] = []

    def piece(rows: slice) -> Array:
        part = cast(take(features, rows, axis=1), "float64")
        return part.mT @ part

    def add(_: slice, product: Array) -> None:
        total[:] = [total[0] + product if total else product]

    for_each(piece, spans(0, features.shape[1], 4096), add)
    return total[0]


@dataclass(frozen=True)
class Eigensystem:
    """``HKH = ΦΦ'`` scaled to trace n, where Φ has orthogonal columns."""

    features: Array  # (n_sets, n_rows, rank)
    eigenvalues: np.ndarray  # (n_sets, rank), the squared norms of the columns

    @classmethod
    def of(cls, gram: Gram, whole: Block | None = None) -> "Eigensystem":
        n = gram.n_rows
        if gram.factor is not None and gram.rank < n:
            source = gram.factor().features
            values, vectors = eigh(cross_products(source))
            scale = _trace_scale(values, n)
            rotation = vectors * to_device(np.sqrt(scale)[..., None], vectors)
            features = _by_rows(
                n,
                rotation,
                gram.rank,
                lambda rows: cast(take(source, rows, axis=1), "float64") @ rotation,
            )
            return cls(features, values * scale)
        matrices = _doubly_centred(gram, whole)
        values, vectors = eigh(matrices)
        values *= _trace_scale(values, n)
        kept = slice(min(n - 1, int(np.count_nonzero(values == 0, axis=1).min())), n)
        values, vectors = values[:, kept], take(vectors, kept, axis=2)
        return cls(vectors * to_device(np.sqrt(values)[:, None, :], vectors), values)

    def shrinkage(self, regularization: np.ndarray) -> np.ndarray:
        """The factors ``nγ / (l + nγ)``, of shape (n_sets, n_values, rank).

        `regularization` has shape (n_values,) or (n_sets, n_values).
        """
        ridge = self.features.shape[1] * regularization[..., None]
        return ridge / (self.eigenvalues[:, None, :] + ridge)

    def grams(self, regularization: np.ndarray) -> list[Gram]:
        """``K − K(nγI + K)⁻¹K`` for each γ."""
        roots = to_device(np.sqrt(self.shrinkage(regularization)), self.features)
        roots = namespace(roots).astype(roots, self.features.dtype)
        shift = np.zeros(self.features.shape[:2])
        return [
            Gram.from_factor(Factor(self.features * roots[:, i : i + 1, :], shift))
            for i in range(roots.shape[1])
        ]


def _trace_scale(eigenvalues: np.ndarray, n: int) -> np.ndarray:
    trace = eigenvalues.sum(axis=1, keepdims=True)
    return np.divide(n, trace, out=np.zeros_like(trace), where=trace > 0)


def _doubly_centred(gram: Gram, whole: Block | None) -> Array:
    n = gram.n_rows
    if gram.factor is not None:
        gram = Gram.from_factor(gram.factor())
    matrices = gram.whole("regularization", whole)
    xp = namespace(matrices)
    # Subtracting one entry first leaves a constant matrix exactly zero.
    matrices -= take(take(matrices, np.array([0]), 1), np.array([1]), 2)
    means = matrices @ to_device(np.full((n, 1), 1 / n), matrices)
    means -= 0.5 * xp.mean(means, axis=1, keepdims=True)
    matrices -= means
    matrices -= means.mT
    return matrices


def regularised(gram: Gram, regularization: np.ndarray, whole: Block | None) -> Gram:
    """``K − K(nγI + K)⁻¹K`` for one γ in each set, which needs no eigenvectors."""
    if gram.factor is not None and gram.rank < gram.n_rows:
        return Eigensystem.of(gram).grams(regularization)[0]
    n, matrices = gram.n_rows, _doubly_centred(gram, whole)
    diagonal = to_host(namespace(matrices).linalg.diagonal(matrices))
    matrices *= to_device(_trace_scale(diagonal, n)[..., None], matrices)
    ridge = to_device(n * regularization.reshape(-1, 1, 1), matrices)
    shifted = matrices + ridge * to_device(np.eye(n), matrices)
    matrices = decompose("solve", shifted, matrices)
    matrices = (matrices + matrices.mT) * (ridge / 2)
    return Gram(n, lambda at: take(take(matrices, at.rows, 1), at.columns, 2) * 1.0)
