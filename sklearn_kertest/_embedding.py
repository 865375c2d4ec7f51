"""Kernel mean embeddings, which give both depths and witness functions."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from ._data.features import Features, as_matrix, read_features
from ._data.frames import Frame
from ._data.precomputed import kernel_of_distances
from ._engine.arrays import (
    Array,
    concat_rows,
    is_on_device,
    is_on_host,
    spans,
    to_device,
    to_host,
)
from ._engine.cores import this_thread_only
from ._engine.gram import Block
from ._engine.tasks import map_threads
from ._matrices import KernelLike, KernelResolver, is_precomputed, schema_for
from .kernels import Variants


@dataclass(frozen=True)
class Embedding:
    """The functions ``x ↦ Σ_i weights[i] k(x, X_i)``, one for each weight column."""

    kernel: KernelLike
    features: Features | None
    weights: np.ndarray

    @classmethod
    def of(
        cls, kernel: KernelLike, features: Features, weights: np.ndarray
    ) -> "Embedding":
        if isinstance(kernel, Variants):
            return cls(kernel, None, weights[:0])
        if is_precomputed(kernel):
            return cls(kernel, None, weights)
        # A copy, since the caller may go on to change X; new rows may be on any device.
        rows = (
            features.matrix()
            if is_on_host(features.values)
            else to_host(features.matrix())
        )
        return cls(kernel, features.with_matrix(rows.copy()), weights)

    def __call__(self, estimator: BaseEstimator, X: Frame) -> Array:
        if isinstance(self.kernel, Variants):
            raise ValueError(
                "Variants takes its weights from the rows at hand, and so cannot be "
                "evaluated at new ones. Use IBS, or Linear with weights."
            )
        n_known = len(self.weights)
        if self.features is None:
            matrix = as_matrix(X)
            if matrix.shape[1] != n_known:
                raise ValueError(
                    'With kernel="precomputed", X must be the kernel between new rows '
                    f"and the {n_known} fitted ones; got shape {matrix.shape}."
                )
            Features(matrix, np.array([n_known]), range(n_known)).check_finite()
            if is_precomputed(self.kernel) == "distances":
                matrix = 1 + kernel_of_distances(matrix)
            return matrix @ to_device(self.weights, matrix)
        new = read_features(estimator, X, reset=False, schema=schema_for([self.kernel]))
        # New rows go first, so that an error about one of them gives its own number.
        known = self.features.matrix()
        if is_on_device(new.values):
            known = to_device(self.features.dense_matrix(), new.values)
        both = concat_rows([new.matrix(), known])
        gram = KernelResolver(self.features.with_matrix(both)).resolve(self.kernel).gram
        weights, first = to_device(self.weights, both), new.n_rows

        def evaluate(rows: slice) -> Array:
            return sum(
                gram.block(Block(rows, known))[0, ...]
                @ weights[known.start - first : known.stop - first, :]
                for known in spans(first, first + n_known, 1024)
            )

        with this_thread_only(is_on_device(both)):
            return concat_rows(map_threads(evaluate, spans(0, first, 256)))
