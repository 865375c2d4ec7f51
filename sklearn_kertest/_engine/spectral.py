"""Low-rank factors of a kernel matrix, and its regularisation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .arrays import Array, decay, spans, to_device, to_host
from .cores import parallel_blas
from .gram import Block, Factor, Gram
from .points import Points
from .tasks import Result, for_each, interruptible

# Features larger than this many numbers are kept in float32. They never see the
# response, so rounding them changes the kernel a little and the level not at all.
_FLOAT64_FEATURES = 2**24


def decompose(solve: Callable[[np.ndarray], Result], matrices: np.ndarray) -> Result:
    """Call a function of LAPACK, which may run for minutes."""
    order, call = matrices.shape[-1], partial(solve, matrices)
    with parallel_blas(order > 300):
        return interruptible(call) if order > 1000 else call()


def eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, with those lost in rounding or below zero set to 0, and vectors."""
    (values, vectors), order = decompose(np.linalg.eigh, matrices), matrices.shape[-1]
    floor = order * np.finfo(float).eps * np.abs(values).max(axis=-1, keepdims=True)
    return np.where(values > floor, values, 0.0), vectors


def _by_rows(
    shape: tuple[int, int, int], compute: Callable[[slice], Array]
) -> np.ndarray:
    """Assemble features of shape (n_sets, n_rows, rank) from `compute(rows)`."""
    _, n_rows, rank = shape
    features = np.empty(
        shape, "float32" if n_rows * rank > _FLOAT64_FEATURES else float
    )

    def fill(rows: slice) -> None:
        features[:, rows] = to_host(compute(rows))

    for_each(fill, spans(0, n_rows, max(256, 2**17 // rank)), label="features")
    return features


def nystroem(gram: Gram, landmarks: np.ndarray) -> Gram:
    """Approximate the kernel from its values against a few rows."""
    # Not a block on the diagonal, which would have the noise of a WhiteKernel.
    among = gram.block(Block(landmarks, landmarks.copy()))
    values, vectors = eigh(to_host(among))
    scale = np.divide(1, np.sqrt(values), out=np.zeros_like(values), where=values > 0)
    whitening = to_device(vectors * scale[:, None, :], among)
    features = _by_rows(
        (len(values), gram.n_rows, len(landmarks)),
        lambda rows: gram.block(Block(rows, landmarks)) @ whitening,
    )
    return Gram.from_factor(Factor.centring(features))


def leading_features(
    gram: Gram, most: int, left_out: float, rng: np.random.Generator, rows: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Of one centred matrix, as columns; and whether they make all of it.

    They leave out a share of its squared norm. Landmarks are taken from `rows`.
    """
    is_whole = gram.factor is not None or len(rows) <= 3 * most
    if gram.factor is None:
        rows = rows if is_whole else rng.choice(rows, 3 * most, replace=False)
        gram = nystroem(gram, rows)
    assert gram.factor is not None
    features = gram.factor().features[0].astype(float)
    values, vectors = eigh(features.T @ features)
    tails = np.cumsum(values**2)
    count = int(np.clip(np.count_nonzero(tails > left_out * tails[-1]), 1, most))
    is_whole &= bool(values[:-count].sum() <= 1e-13 * values[-1])
    return features @ vectors[:, : -count - 1 : -1], is_whole


def smooth_functions(x: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """As rows, the leading eigenvectors of a Gaussian kernel on some points."""
    points = Points(x[None])
    rate = points.median_distance("euclidean")[0] ** -2
    gram = Gram(len(x), lambda at: decay(at.pairs(points).half_squares * rate))
    found = leading_features(gram, max(count, 1), 1e-24, rng, np.arange(len(x)))[0].T[
        :count
    ]
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def cross_products(features: np.ndarray) -> np.ndarray:
    """``Φ'Φ`` in float64."""
    n_sets, n_rows, rank = features.shape
    total = np.zeros((n_sets, rank, rank))

    def piece(rows: slice) -> np.ndarray:
        part = features[:, rows].astype(float, copy=False)
        return part.mT @ part

    for_each(piece, spans(0, n_rows, 4096), lambda _, part: np.add(total, part, total))
    return total


@dataclass(frozen=True)
class Eigensystem:
    """``HKH = ΦΦ'`` scaled to trace n, where Φ has orthogonal columns."""

    features: np.ndarray  # (n_sets, n_rows, rank)
    eigenvalues: np.ndarray  # (n_sets, rank), the squared norms of the columns

    @classmethod
    def of(cls, gram: Gram, whole: Block | None = None) -> "Eigensystem":
        n = gram.n_rows
        if gram.factor is not None and gram.rank < n:
            source = gram.factor().features
            values, vectors = eigh(cross_products(source))
            scale = _trace_scale(values, n)
            rotation = vectors * np.sqrt(scale)[..., None]
            shape = (len(source), n, gram.rank)
            features = _by_rows(shape, lambda rows: source[:, rows] @ rotation)
            return cls(features, values * scale)
        values, vectors = eigh(_doubly_centred(gram, whole))
        values *= _trace_scale(values, n)
        kept = slice(min(n - 1, int(np.count_nonzero(values == 0, axis=1).min())), n)
        values, vectors = values[:, kept], vectors[..., kept]
        return cls(vectors * np.sqrt(values)[:, None, :], values)

    def shrinkage(self, regularization: np.ndarray) -> np.ndarray:
        """The factors ``nγ / (l + nγ)``, of shape (n_sets, n_values, rank).

        `regularization` has shape (n_values,) or (n_sets, n_values).
        """
        ridge = self.features.shape[1] * regularization[..., None]
        return ridge / (self.eigenvalues[:, None, :] + ridge)

    def grams(self, regularization: np.ndarray) -> list[Gram]:
        """``K − K(nγI + K)⁻¹K`` for each γ."""
        roots = np.sqrt(self.shrinkage(regularization)).astype(self.features.dtype)
        shift = np.zeros(self.features.shape[:2])
        return [
            Gram.from_factor(Factor(self.features * root[:, None], shift))
            for root in roots.swapaxes(0, 1)
        ]


def _trace_scale(eigenvalues: np.ndarray, n: int) -> np.ndarray:
    trace = eigenvalues.sum(axis=1, keepdims=True)
    return np.divide(n, trace, out=np.zeros_like(trace), where=trace > 0)


def _doubly_centred(gram: Gram, whole: Block | None) -> np.ndarray:
    if gram.factor is not None:
        gram = Gram.from_factor(gram.factor())
    matrices = gram.whole("regularization", whole)
    # Subtracting one entry first leaves a constant matrix exactly zero.
    matrices -= matrices[:, :1, 1:2].copy()
    means = matrices @ np.full((gram.n_rows, 1), 1 / gram.n_rows)
    means -= 0.5 * means.mean(axis=1, keepdims=True)
    matrices -= means
    matrices -= means.mT
    return matrices
