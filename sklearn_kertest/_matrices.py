"""Resolving a kernel on the rows: its transform, its length scale and its matrix."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF, Exponentiation, Kernel, Product, Sum
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data

from ._data.calls import imputed
from ._data.features import Features, Precomputed, as_matrix, is_finite
from ._data.grid import grid_from_names
from ._data.rounding import without_rounding
from ._data.scaling import Scaling, TableScaler
from ._data.tables import INFER, Schema
from ._engine.arrays import ALL, Array, memory_budget, on_host, take, to_device, to_host
from ._engine.caching import cached_property
from ._engine.cores import parallel_blas
from ._engine.gram import Block, Clusters, Factor, Gram
from ._engine.lines import LINE_RANK, exact_factor
from ._engine.points import Points, make_points
from ._engine.seeds import Stream, generator
from ._engine.spectral import nystroem
from ._engine.storage import DENSE_ROWS
from ._validation import same_value, weights_by_column
from .distributions import Measure
from .kernels import Distance, Gaussian, Linear, Variants
from .kernels._base import _BaseKernel, _ScaledKernel
from .kernels._scaled import _NarrowGaussian

if TYPE_CHECKING:
    from ._inference.problem import Problem

#: What a test takes as its `kernel`.
KernelLike: TypeAlias = Kernel | str | None
#: Fitted attributes by name.
Attributes: TypeAlias = dict[str, object]


class Subsets:
    """In a search, the kernel of the candidate that stands for subsets of columns."""


def unit_scaler() -> StandardScaler:
    """A linear transform that frees a kernel from X's units."""
    return StandardScaler(with_mean=False)


def _unfrozen(transform: BaseEstimator | None) -> BaseEstimator | None:
    return transform.estimator if isinstance(transform, FrozenEstimator) else transform


def schema_for(kernels: Iterable[KernelLike]) -> Schema | None:
    """How to read X for these kernels: None unless they all take a raw table."""
    schemas = []
    for kernel in kernels:
        transform = getattr(kernel, "transform", None)
        if not isinstance(_unfrozen(transform), TableScaler):
            return None
        is_frozen = isinstance(transform, FrozenEstimator)
        schemas.append(transform.schema_ if is_frozen else INFER)  # type: ignore[union-attr]
    return schemas[0] if all(schema is schemas[0] for schema in schemas) else None


def is_precomputed(kernel: KernelLike) -> Precomputed:
    if isinstance(kernel, Distance) and kernel.metric == "precomputed":
        return "distances"
    return "kernel" if isinstance(kernel, str) and kernel == "precomputed" else None


def takes_calls(kernel: object) -> bool:
    return isinstance(kernel, _BaseKernel) and kernel._takes_calls


def factors_on_a_line(kernel: KernelLike) -> TypeGuard[Gaussian]:
    return type(kernel) in (Gaussian, _NarrowGaussian)


def is_formula(kernel: KernelLike, of: type = _BaseKernel) -> bool:
    """Whether a kernel is of this kind, and has not changed how it is called."""
    return isinstance(kernel, of) and type(kernel).__call__ is of.__call__


@dataclass(frozen=True)
class KernelSpec:
    """A kernel as a test is set to use it, at values of γ where infinity is none.

    `regularization` has shape (n_values,), or (n_sets, 1) for a value in each set.
    """

    kernel: KernelLike
    n_components: int | None
    regularization: np.ndarray
    response_kernel: KernelLike = None

    @property
    def is_subsets(self) -> bool:
        return isinstance(self.kernel, Subsets)

    @property
    def is_plain_variants(self) -> bool:
        is_variants = is_formula(self.kernel) and isinstance(self.kernel, Variants)
        return is_variants and bool(np.isinf(self.regularization).all())

    def rank(self, widths: np.ndarray) -> np.ndarray:
        """A bound on the rank of its matrix on sets of so many columns, or infinity."""
        is_linear = is_formula(self.kernel) and isinstance(
            self.kernel, Linear | Variants
        )
        own = widths + isinstance(self.kernel, Variants) if is_linear else np.inf
        return np.minimum(own, np.full(len(widths), self.n_components or np.inf))


@dataclass(frozen=True, eq=False)
class Mapped:
    """The features after a transform."""

    points: Points
    #: The transform as fitted to the first set, frozen.
    frozen: Callable[[], FrozenEstimator | None] = lambda: None
    #: What each column was divided by, if that is all that the transform does.
    scale: np.ndarray | None = None
    #: The map as a matrix, where it comes from the kernel and not from a transform.
    matrix: np.ndarray | None = None


@dataclass(frozen=True)
class ResolvedKernel:
    """A kernel's matrices, and a way to get the kernel as resolved on the first set."""

    gram: Gram
    kernel: Callable[[], KernelLike]
    #: Further fitted attributes of the test.
    attributes: Attributes = field(default_factory=dict)


class KernelResolver:
    """Resolves kernels on one stack of sets, sharing transforms, distances and medians.

    Under a `measure` on curves, its grid is the transforms' grid, and a kernel without
    a transform sees distances in L². `adjust` follows any transform, for the kernels
    that take any real numbers.
    """

    def __init__(
        self,
        features: Features,
        whole: Block | None = None,
        measure: Measure | None = None,
        adjust: Callable[[Points], Points] = lambda points: points,
    ) -> None:
        self._given, self.whole = features, whole or Block(ALL, ALL)
        self.measure, self._adjust = measure, adjust
        self._mapped: list[tuple[BaseEstimator | None, Mapped]] = []

    @cached_property
    def features(self) -> Features:
        """With the missing calls of a file filled in, whatever the kernel."""
        given = self._given
        return (
            given
            if given.samples is None
            else replace(given, values=imputed(given.values))
        )

    def resolve(self, kernel: KernelLike) -> ResolvedKernel:
        features = self._given
        if is_precomputed(kernel) and features.kernel_rows is not None:
            gram = Gram.from_matrix(features.values, features.kernel_rows)
            return ResolvedKernel(gram, lambda: kernel)
        if isinstance(kernel, _BaseKernel) and is_formula(kernel):
            return self._resolve_own(kernel)
        if type(kernel) in (Sum, Product, Exponentiation):
            return self._resolve_compound(kernel)
        if is_formula(kernel, RBF):
            # Its own __call__ is several times slower than a matrix product.
            points, length_scale = self.stationary(kernel)
            gram = _formula(Gaussian(), points, np.array([length_scale]))
            return ResolvedKernel(gram, lambda: clone(kernel))
        if isinstance(kernel, Kernel):
            return ResolvedKernel(self._call_per_set(kernel), lambda: clone(kernel))
        raise ValueError(
            "kernel must be None, a kernel of sklearn_kertest.kernels or of "
            f'sklearn.gaussian_process.kernels, or "precomputed"; got {kernel!r}.'
        )

    def prepare(
        self, kernel: _BaseKernel
    ) -> tuple[Mapped, np.ndarray, Callable[[], KernelLike]]:
        """The transformed rows, each set's length scale, and the resolved kernel."""
        kernel._check()
        features, whole = self._given, self.whole
        if kernel._takes_calls:
            mapped = Mapped(make_points(features.values, features.n_features))
        elif isinstance(kernel, Distance):
            mapped = Mapped(self._points)
        else:
            mapped = self.transformed(kernel.transform)
        points = kernel._prepare(mapped.points, features.labels, features.columns)
        if points is not mapped.points:
            mapped = replace(mapped, points=points)

        def typical(metric: str) -> np.ndarray:
            return whole.once(
                (points, metric),
                lambda: points.typical_distances(metric, whole.pairs(points)),
            )

        length_scale = kernel._length_scale(points, typical)

        def resolved() -> Kernel:
            params = kernel.get_params(deep=False)
            if kernel.transform is not None:
                params["transform"] = mapped.frozen()
            if isinstance(kernel, _ScaledKernel):
                params.update(length_scale=float(length_scale[0]), factor=1.0)
            return type(kernel)(**params)

        return mapped, length_scale, resolved

    def stationary(self, kernel: Kernel) -> tuple[Points, float]:
        """Points and one length scale for a scikit-learn kernel that may have many."""
        points, scales = self.transformed(None).points, np.squeeze(kernel.length_scale)
        if np.any(scales <= 0):
            raise ValueError(f"length_scale must be positive; got {kernel!r}.")
        if scales.ndim == 0:
            return points, float(scales)
        width, features = points.values.shape[-1], self.features
        factors = weights_by_column(
            1 / scales, width, features.labels, features.columns
        )
        return points.scaled(factors), 1.0

    def _resolve_own(self, kernel: _BaseKernel) -> ResolvedKernel:
        mapped, length_scale, resolved = self.prepare(kernel)
        points = mapped.points
        gram = _formula(kernel, points, length_scale)
        n, width = points.values.shape[-2:]
        if isinstance(kernel, Linear | Variants) and (
            points.values.ndim == 3 or (width < n and 8 * n * width <= memory_budget())
        ):
            scale = points.n_features[:, None, None] ** (
                -0.5 * isinstance(kernel, Linear)
            )
            factor = cache(lambda: Factor.centring(to_host(points.dense()) * scale))
            gram = Gram(n, gram.block, factor, width)
        elif factors_on_a_line(kernel) and points.are_single_columns:
            rates = length_scale[:, None] ** -2
            features = exact_factor(
                points.centred,
                lambda squares: kernel.profile(squares * rates),
                LINE_RANK,
            )
            if features is not None:
                exact = Factor.centring(features)
                gram = Gram(n, gram.block, lambda: exact, features.shape[2])
        return ResolvedKernel(replace(gram, own=kernel._own(points)), resolved)

    def _resolve_compound(self, kernel: Kernel) -> ResolvedKernel:
        if isinstance(kernel, Exponentiation):
            base, exponent = self.resolve(kernel.kernel), float(kernel.exponent)
            return ResolvedKernel(
                Gram(
                    base.gram.n_rows, lambda block: base.gram.block(block) ** exponent
                ),
                lambda: base.kernel() ** kernel.exponent,
            )
        join = operator.add if isinstance(kernel, Sum) else operator.mul
        a, b = self.resolve(kernel.k1), self.resolve(kernel.k2)
        return ResolvedKernel(
            Gram(a.gram.n_rows, lambda at: join(a.gram.block(at), b.gram.block(at))),
            lambda: join(a.kernel(), b.kernel()),
        )

    def _call_per_set(self, kernel: Kernel) -> Gram:
        points = self._points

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
        self.features.check_numbers()
        return make_points(self.features.values, self.features.n_features)

    def transformed(self, transform: BaseEstimator | None) -> Mapped:
        for known, mapped in self._mapped:
            if same_value(known, transform):
                return mapped
        if transform is None:
            points = self._points
            if self.measure is not None:
                points = points.scaled(self.measure.root_weights[None])
            mapped = Mapped(points)
        elif self._is_own(transform, TableScaler):
            mapped = self._scale_table(transform)
        elif self._is_own(transform, StandardScaler) and transform.with_std:
            mapped = self._scale(transform)
        else:
            with parallel_blas(self.features.is_large), on_host():
                mapped = self._fit_transform(transform)
        mapped = replace(mapped, points=self._adjust(mapped.points))
        self._mapped.append((transform, mapped))
        return mapped

    def _is_own(self, transform: BaseEstimator, kind: type) -> bool:
        """Whether a transform is of this kind, and not frozen on other columns."""
        is_foreign = transform is not _unfrozen(transform)
        is_foreign &= self.features.columns is not None
        return type(_unfrozen(transform)) is kind and not is_foreign

    def _check_columns(self, scaler: FrozenEstimator) -> None:
        """Let a fitted transform check the number of columns and their names."""
        row = self.features.take_rows(np.arange(1)).dense_matrix()
        row = self.features.as_given(row)
        validate_data(scaler.estimator, row, reset=False, skip_check_array=True)

    def _scale_table(self, scaler: BaseEstimator) -> Mapped:
        is_frozen = isinstance(scaler, FrozenEstimator)
        if is_frozen:
            self._check_columns(scaler)
        features = scaler.selected(self.features)
        scaling = scaler.scaling_ if is_frozen else Scaling.of(features, scaler.clip)

        def frozen() -> FrozenEstimator:
            if is_frozen:
                return scaler
            return FrozenEstimator(clone(scaler).keep(self.features, scaling))

        return Mapped(scaling.apply(features, scaler.with_mean), frozen)

    def _scale(self, scaler: BaseEstimator) -> Mapped:
        """What a StandardScaler does, for all sets at once and on any device."""
        points, centres = self._points, scaler.with_mean
        if isinstance(scaler, FrozenEstimator):
            self._check_columns(scaler)
            mean, scale = to_host(scaler.mean_)[None], to_host(scaler.scale_)[None]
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
            if all(isinstance(label, str) for label in self.features.labels):
                fitted.feature_names_in_ = np.array(self.features.labels, dtype=object)
            return FrozenEstimator(fitted)

        return Mapped(
            points.scaled(1 / scale, mean if centres else None), frozen, scale
        )

    def _fit_transform(self, transform: BaseEstimator) -> Mapped:
        if not hasattr(transform, "transform"):
            raise ValueError(
                f"A kernel's transform must be a transformer; got {transform!r}. Wrap "
                "a function in sklearn.preprocessing.FunctionTransformer."
            )
        features = self.features
        features.check_numbers(allow_nan=True)
        fitted, outputs = [], []
        for which in range(features.n_sets):
            rows = features.as_given(features.matrix(which), which)
            fitted.append(self._with_grid(transform, which))
            output = as_matrix(fitted[-1].fit(rows, None).transform(rows))
            outputs.append(without_rounding(output))
        widths = np.array([output.shape[1] for output in outputs])
        values = outputs[0]
        if features.n_sets > 1:
            values = np.zeros((features.n_sets, features.n_rows, widths.max()))
            for padded, output in zip(values, outputs, strict=True):
                padded[:, : output.shape[1]] = make_points(output).dense()[0]
        if not is_finite(values if isinstance(values, np.ndarray) else values.data):
            features.check_finite()
            raise ValueError(
                f"The kernel's transform {transform!r} gave NaN or infinity."
            )
        if isinstance(values, np.ndarray):
            values = to_device(values, features.values)
        frozen = fitted[0]
        if not isinstance(frozen, FrozenEstimator):
            frozen = FrozenEstimator(frozen)
        return Mapped(make_points(values, widths), lambda: frozen)

    def _with_grid(self, transform: BaseEstimator, which: int) -> BaseEstimator:
        """A clone in which each step without a grid has that of X or of the measure."""
        transform = clone(transform)
        names = self.features.names(which)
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


def kernel_matrix(
    spec: KernelSpec, resolver: KernelResolver, problem: "Problem"
) -> ResolvedKernel:
    """The kernel between the rows, averaged over each pair of units."""
    resolved, design = resolver.resolve(spec.kernel), problem.design
    own = resolved.gram.own
    gram, rank = resolved.gram, spec.n_components
    landmarks = None
    if rank is not None and rank < gram.n_rows and not 0 < gram.rank <= rank:
        rng = generator(design.seed, Stream.LANDMARKS)
        landmarks = np.sort(rng.choice(gram.n_rows, rank, replace=False))
    elif (
        problem.prefers_rows
        and design.units.count > DENSE_ROWS
        and gram.factor is None
        and not isinstance(spec.kernel, Distance)
    ):
        # With every kind of row among them, the landmarks give the kernel exactly.
        landmarks = resolver.features.distinct_rows(min(512, gram.n_rows // 4))
    if landmarks is not None:
        if isinstance(spec.kernel, Distance):
            gram = about_a_row(gram)
        gram = nystroem(gram, landmarks)
    if design.units.sizes is not None:
        clusters = Clusters(design.units.sizes)
        gram = clusters.average(gram)
        own = None if own is None else own @ (clusters.averaging**2).T
    return replace(resolved, gram=replace(gram, own=own))


def about_a_row(gram: Gram) -> Gram:
    """The same to any test, but positive as Nyström's method needs it."""
    if gram.factor is not None:
        return gram
    first = gram.block(Block(slice(0, 1), ALL))
    first = first - first[:, :, :1] / 2

    def block(at: Block) -> Array:
        return gram.block(at) - take(first, at.rows, 2).mT - take(first, at.columns, 2)

    return Gram(gram.n_rows, block)
