"""Turning y into the leading features of some kernels on it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from ._data.columns import check_few_classes, read_columns
from ._data.features import Features, read_features
from ._data.frames import Frame
from ._data.scaling import TableScaler
from ._data.survival import read_survival
from ._engine.gram import Gram
from ._engine.seeds import Stream, generator
from ._engine.spectral import leading_features
from ._matrices import KernelLike, KernelResolver, about_a_row, is_precomputed
from ._nulls.embedded import EmbeddedResponse, Part, residual_points
from ._nulls.responses import LinearResponse
from .kernels import Gaussian

# The features leave out this share of the matrix's squared norm, up to so many.
_LEFT_OUT, _MOST_FEATURES = 1e-3, 32


def default_response_kernel() -> Gaussian:
    return Gaussian(transform=TableScaler())


def embed_response(
    y: Frame, known: LinearResponse, kernels: Sequence[KernelLike], seed: int
) -> EmbeddedResponse:
    """The features of each kernel on y, with all else that is `known` of the rows."""
    features, n_rows = _read(y, known.count, kernels), known.count
    resolver = KernelResolver(features, adjust=partial(residual_points, known, None))
    parts: list[Part] = []
    values: list[np.ndarray] = []
    plain = features.dense_matrix() if features.kernel_rows is None else None
    # Equal rows must get equal features to the bit, to tie and to be known as copies.
    first, kinds = np.arange(n_rows), np.arange(n_rows)
    if plain is not None and len(np.unique(plain[:, 0])) < n_rows:
        record = [plain]
        if known.is_flexible and known.covariates is not None:
            record += [a for a in (known.covariates, known.strata) if a is not None]
        first, kinds = np.unique(np.column_stack(record), True, True, axis=0)[1:]
    most = max(_MOST_FEATURES, 0 if plain is None else min(plain.shape[1], 128))
    for kernel in kernels:
        resolved = resolver.resolve(
            default_response_kernel() if kernel is None else kernel
        )
        rng = generator(seed, Stream.LANDMARKS, 1)
        found, is_whole = leading_features(
            about_a_row(resolved.gram), most, _LEFT_OUT, rng, first
        )
        start, fixed = sum(own.shape[1] for own in values), resolved.kernel()
        values.append(found[first][kinds.ravel()])
        whole = None if is_whole else partial(_matrix, features, fixed)
        parts.append(Part(kernel, fixed, slice(start, start + found.shape[1]), whole))
    table = np.hstack([*values, values[0][:, :1] if plain is None else plain])
    return known.as_kind(EmbeddedResponse, values=table, parts=tuple(parts), seed=seed)


def _matrix(features: Features, kernel: KernelLike, rows: np.ndarray | None) -> Gram:
    return KernelResolver(features.take_rows(rows)).resolve(kernel).gram


def _read(y: Frame, n_rows: int, kernels: Sequence[KernelLike]) -> Features:
    if len(kinds := set(map(is_precomputed, kernels))) > 1:
        raise ValueError('param_grid cannot mix "precomputed" with other kernels.')
    if kind := kinds.pop():
        if np.shape(y) != (n_rows, n_rows):
            raise ValueError(
                f"With a precomputed response_kernel, y must have shape ({n_rows}, "
                f"{n_rows}); got {np.shape(y)}."
            )
        return read_features(BaseEstimator(), y, precomputed=kind)
    if read_survival(y, n_rows) is not None:
        raise ValueError(
            "y is survival, and censoring would pass for dependence. Use "
            "KernelAssociationTest, or pass an array to test both columns."
        )
    if not (columns := read_columns(y, "y", n_rows)):
        raise ValueError("y has no columns.")
    for column in columns:
        check_few_classes(column, "y")
    return read_features(BaseEstimator(), np.hstack([c.as_matrix() for c in columns]))
