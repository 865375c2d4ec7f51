"""Kernel mean embeddings, which give both depths and witness functions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._binding import Binder, is_precomputed
from ._engine.arrays import Array, concat_rows, spans, to_device
from ._engine.gram import Block
from ._engine.tasks import map_threads
from ._sample import Sample, as_matrix, read_sample


@dataclass(frozen=True)
class Embedding:
    """The functions ``x ↦ Σ_i weights[i] k(x, X_i)``, one for each weight column."""

    kernel: Any
    sample: Sample | None
    weights: np.ndarray

    @classmethod
    def of(cls, kernel: Any, sample: Sample, weights: np.ndarray) -> "Embedding":
        if is_precomputed(kernel):
            return cls(kernel, None, weights)
        # A copy, since the caller may go on to change X.
        return cls(kernel, sample.with_matrix(sample.matrix() * 1.0), weights)

    def __call__(self, estimator: Any, X: Any) -> Array:
        n_known = len(self.weights)
        if self.sample is None:
            matrix = as_matrix(X)
            if matrix.shape[1] != n_known:
                raise ValueError(
                    'With kernel="precomputed", X must be the kernel between new rows '
                    f"and the {n_known} fitted ones; got shape {matrix.shape}."
                )
            Sample(matrix, np.array([n_known]), range(n_known)).check_finite()
            return matrix @ to_device(self.weights, matrix)
        new = read_sample(estimator, X, reset=False)
        # New rows go first, so that an error about one of them gives its own number.
        both = concat_rows([new.matrix(), self.sample.matrix()])
        gram = Binder(self.sample.with_matrix(both)).bind(self.kernel).gram
        weights, first = to_device(self.weights, both), new.n_rows

        def evaluate(rows: slice) -> Array:
            return sum(
                gram.block(Block(rows, known))[0, ...]
                @ weights[known.start - first : known.stop - first, :]
                for known in spans(first, first + n_known, 1024)
            )

        return concat_rows(map_threads(evaluate, spans(0, first, 256)))
