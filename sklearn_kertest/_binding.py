"""Resolving a kernel on a sample: its transform, its length scale and its matrix."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import (
    RBF,
    Exponentiation,
    Kernel,
    Product,
    Sum,
)
from sklearn.preprocessing import StandardScaler

from ._engine.arrays import ALL, Array, memory_budget, to_device, to_host
from ._engine.caching import cached_property
from ._engine.gram import Block, Factor, Gram
from ._engine.points import Points, make_points
from ._engine.tasks import blas_threads
from ._grid import grid_from_names
from ._sample import Sample, as_matrix, is_finite
from ._validation import same_value, weights_by_column
from .kernels import Gaussian, Linear, _BaseKernel, _RadialKernel


def unit_scaler() -> StandardScaler:
    """The transform of the default kernels, which frees them from X's units."""
    return StandardScaler(with_mean=False)


def is_precomputed(kernel: Any) -> bool:
    return isinstance(kernel, str) and kernel == "precomputed"


def nested(estimator: Any) -> Iterator[Any]:
    """An estimator or kernel, and all that are among its parameters."""
    yield estimator
    if hasattr(estimator, "get_params"):
        for value in estimator.get_params(deep=True).values():
            if isinstance(value, FrozenEstimator):
                yield from nested(value.estimator)
            else:
                yield value


@dataclass(frozen=True, eq=False)
class Mapped:
    """A sample after a transform."""

    points: Points
    #: The transform as fitted to the first set, frozen.
    frozen: Callable[[], Any] = lambda: None
    #: What each column was divided by, if that is all that the transform does.
    scale: np.ndarray | None = None
    #: The map as a matrix, where it comes from the kernel and not from a transform.
    matrix: np.ndarray | None = None


@dataclass(frozen=True)
class Bound:
    """A kernel's matrices, and a way to get the kernel as resolved on the first set."""

    gram: Gram
    kernel: Callable[[], Any]
    #: Further fitted attributes of the test.
    attributes: dict[str, Any] = field(default_factory=dict)


class Binder:
    """Binds kernels to one sample, sharing transforms, distances and medians.

    Under a `measure` on curves, its grid is the transforms' grid, and a kernel without
    a transform sees distances in L².
    """

    def __init__(
        self, sample: Sample, whole: Block | None = None, measure: Any = None
    ) -> None:
        self.sample, self.whole, self.measure = (
            sample,
            whole or Block(ALL, ALL),
            measure,
        )
        self._mapped: list[tuple[Any, Mapped]] = []

    def bind(self, kernel: Any) -> Bound:
        sample = self.sample
        if is_precomputed(kernel):
            gram = Gram.from_matrix(sample.values, sample.kernel_rows)
            return Bound(gram, lambda: kernel)
        if isinstance(kernel, _BaseKernel):
            return self._bind_own(kernel)
        if type(kernel) in (Sum, Product, Exponentiation):
            return self._bind_compound(kernel)
        if type(kernel) is RBF:
            # Its own __call__ is several times slower than a matrix product.
            points, length_scale = self.stationary(kernel)
            gram = _formula(Gaussian(), points, np.array([length_scale]))
            return Bound(gram, lambda: clone(kernel))
        if isinstance(kernel, Kernel):
            return Bound(self._call_per_set(kernel), lambda: clone(kernel))
        raise ValueError(
            "kernel must be None, a kernel of sklearn_kertest.kernels or of "
            f'sklearn.gaussian_process.kernels, or "precomputed"; got {kernel!r}.'
        )

    def resolve(
        self, kernel: _BaseKernel
    ) -> tuple[Mapped, np.ndarray, Callable[[], Any]]:
        """The transformed sample, each set's length scale, and the resolved kernel."""
        kernel._check()
        mapped = self.transformed(kernel.transform)
        sample, whole = self.sample, self.whole
        points = kernel._prepare(mapped.points, sample.labels, sample.columns)
        if points is not mapped.points:
            mapped = replace(mapped, points=points)

        def median(metric: str) -> np.ndarray:
            return whole.once(
                (points, metric),
                lambda: points.median_distance(metric, whole.pairs(points)),
            )

        length_scale = kernel._length_scale(points, median)

        def resolved() -> Any:
            params = kernel.get_params(deep=False)
            if kernel.transform is not None:
                params["transform"] = mapped.frozen()
            if isinstance(kernel, _RadialKernel):
                params.update(length_scale=float(length_scale[0]), factor=1.0)
            return type(kernel)(**params)

        return mapped, length_scale, resolved

    def stationary(self, kernel: Any) -> tuple[Points, float]:
        """Points and one length scale for a scikit-learn kernel that may have many."""
        points, scales = self.transformed(None).points, np.squeeze(kernel.length_scale)
        if np.any(scales <= 0):
            raise ValueError(f"length_scale must be positive; got {kernel!r}.")
        if scales.ndim == 0:
            return points, float(scales)
        width, sample = points.values.shape[-1], self.sample
        factors = weights_by_column(1 / scales, width, sample.labels, sample.columns)
        return points.scaled(factors), 1.0

    def _bind_own(self, kernel: _BaseKernel) -> Bound:
        mapped, length_scale, resolved = self.resolve(kernel)
        points = mapped.points
        gram = _formula(kernel, points, length_scale)
        n, width = points.values.shape[-2:]
        if isinstance(kernel, Linear) and (
            points.values.ndim == 3 or (width < n and 8 * n * width <= memory_budget())
        ):
            scale = points.per_set(points.n_features**-0.5)
            factor = cache(lambda: Factor.centring(points.dense() * scale))
            gram = Gram(n, gram.block, factor, width)
        return Bound(gram, resolved)

    def _bind_compound(self, kernel: Any) -> Bound:
        if isinstance(kernel, Exponentiation):
            base, exponent = self.bind(kernel.kernel), float(kernel.exponent)
            return Bound(
                Gram(
                    base.gram.n_rows, lambda block: base.gram.block(block) ** exponent
                ),
                lambda: base.kernel() ** kernel.exponent,
            )
        join = operator.add if isinstance(kernel, Sum) else operator.mul
        a, b = self.bind(kernel.k1), self.bind(kernel.k2)
        return Bound(
            Gram(a.gram.n_rows, lambda at: join(a.gram.block(at), b.gram.block(at))),
            lambda: join(a.kernel(), b.kernel()),
        )

    def _call_per_set(self, kernel: Kernel) -> Gram:
        points = self.transformed(None).points

        def block(block: Block) -> Array:
            left, right = (
                to_host(points.dense(i)) for i in (block.rows, block.columns)
            )
            values = [
                kernel(x[:, :width], None if block.is_diagonal else y[:, :width])
                for x, y, width in zip(left, right, points.n_features, strict=True)
            ]
            return to_device(np.stack(values), points.values, "float64")

        return Gram(points.n_rows, block)

    @cached_property
    def _points(self) -> Points:
        self.sample.check_finite()
        return make_points(self.sample.values, self.sample.n_features)

    def transformed(self, transform: Any) -> Mapped:
        for known, mapped in self._mapped:
            if same_value(known, transform):
                return mapped
        if transform is None:
            points = self._points
            if self.measure is not None:
                points = points.scaled(self.measure.root_weights[None])
            mapped = Mapped(points)
        elif self._is_scaler(transform):
            mapped = self._scale(transform)
        else:
            with blas_threads.lent(self.sample.is_large):
                mapped = self._fit_transform(transform)
        self._mapped.append((transform, mapped))
        return mapped

    def _is_scaler(self, transform: Any) -> bool:
        if isinstance(transform, FrozenEstimator):
            if self.sample.columns is not None:
                return False
            transform = transform.estimator
        return type(transform) is StandardScaler and transform.with_std

    def _scale(self, scaler: Any) -> Mapped:
        """What a StandardScaler does, for all sets at once and on any device."""
        points, centres = self._points, scaler.with_mean
        if isinstance(scaler, FrozenEstimator):
            # Let it check the number of columns and their names.
            scaler.transform(
                self.sample.as_given(to_host(points.dense(slice(0, 1)))[0])
            )
            mean, scale = scaler.mean_[None], scaler.scale_[None]
            return Mapped(
                points.scaled(1 / scale, mean if centres else None),
                lambda: scaler,
                scale,
            )
        mean, variance = points.moments()
        # The scaler's own test for a column that is constant but for rounding.
        varies = variance > (points.n_rows * np.finfo(float).eps * mean) ** 2
        scale = np.sqrt(np.where(varies, variance, 1.0))

        def frozen() -> FrozenEstimator:
            fitted = StandardScaler(with_mean=centres)
            fitted.mean_, fitted.var_, fitted.scale_ = mean[0], variance[0], scale[0]
            fitted.n_features_in_, fitted.n_samples_seen_ = mean.shape[1], points.n_rows
            if all(isinstance(label, str) for label in self.sample.labels):
                fitted.feature_names_in_ = np.array(self.sample.labels, dtype=object)
            return FrozenEstimator(fitted)

        return Mapped(
            points.scaled(1 / scale, mean if centres else None), frozen, scale
        )

    def _fit_transform(self, transform: Any) -> Mapped:
        if not hasattr(transform, "transform"):
            raise ValueError(
                f"A kernel's transform must be a transformer; got {transform!r}. Wrap "
                "a function in sklearn.preprocessing.FunctionTransformer."
            )
        sample = self.sample
        sample.check_finite(allow_nan=True)
        fitted, outputs = [], []
        for which in range(sample.n_sets):
            matrix = sample.matrix(which)
            rows = sample.as_given(
                matrix if sample.is_sparse else to_host(matrix), which
            )
            fitted.append(self._with_grid(transform, which))
            outputs.append(as_matrix(fitted[-1].fit(rows, None).transform(rows)))
        widths = np.array([output.shape[1] for output in outputs])
        values = outputs[0]
        if sample.n_sets > 1:
            values = np.zeros((sample.n_sets, sample.n_rows, widths.max()))
            for padded, output in zip(values, outputs, strict=True):
                padded[:, : output.shape[1]] = make_points(output).dense()[0]
        if not is_finite(values if isinstance(values, np.ndarray) else values.data):
            sample.check_finite()
            raise ValueError(
                f"The kernel's transform {transform!r} gave NaN or infinity."
            )
        if isinstance(values, np.ndarray):
            values = to_device(values, sample.values)
        frozen = fitted[0]
        if not isinstance(frozen, FrozenEstimator):
            frozen = FrozenEstimator(frozen)
        return Mapped(make_points(values, widths), lambda: frozen)

    def _with_grid(self, transform: Any, which: int) -> Any:
        """A clone in which each step without a grid has that of X or of the measure."""
        transform = clone(transform)
        names = self.sample.names(which)
        grid = grid_from_names(names) if self.measure is None else self.measure.grid
        if grid is not None:
            params = transform.get_params().items()
            unset = [k for k, v in params if k.split("__")[-1] == "grid" and v is None]
            transform.set_params(**dict.fromkeys(unset, grid))
        return transform


def _formula(kernel: _BaseKernel, points: Points, length_scale: np.ndarray) -> Gram:
    scale = points.per_set(length_scale)
    return Gram(
        points.n_rows, lambda block: kernel._evaluate(block.pairs(points), scale)
    )
