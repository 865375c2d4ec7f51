"""Resolving a kernel and a target into the Stein matrix."""

from collections.abc import Callable
from copy import copy

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF, RationalQuadratic

from .._data.features import as_matrix
from .._engine.arrays import Array, on_host, take, to_device, to_host
from .._engine.caching import cached_property
from .._engine.cores import parallel_blas
from .._engine.gram import Block, Clusters
from .._engine.points import make_points
from .._engine.seeds import Stream, generator
from .._engine.stein import SteinGeometry, spectral_stein_gram, stein_gram
from .._inference.problem import Problem
from .._matrices import (
    KernelLike,
    KernelResolver,
    KernelSpec,
    Mapped,
    ResolvedKernel,
    is_formula,
    unit_scaler,
)
from .._nulls.design import Design
from .._subsets.scores import Scores
from ..distributions import Measure
from ..kernels import Gaussian, RadialKernel
from ..kernels._scaled import _RationalQuadratic
from .bounds import Bounds
from .families import Distribution
from .identities import identity_scores
from .targets import Target, evaluate_target
from .whitening import Coupling, Whitener


def stein_matrix(
    distribution: Distribution,
    gradients: Array | None,
    bounds: Bounds | None,
    spec: KernelSpec,
    resolver: KernelResolver,
    problem: Problem,
) -> ResolvedKernel:
    """The Stein kernel between the rows, summed over each pair of units."""
    units, seed = problem.design.units, problem.design.seed
    stein = _resolver(distribution, gradients, bounds, resolver, problem.design)
    mapped, f, length_scale, kernel = stein.prepare(spec.kernel)
    geometry = stein.geometry(mapped)
    try:
        _check_derivatives(f)
        if spec.n_components is None:
            gram = stein_gram(geometry, f, length_scale)
            if units.sizes is not None:
                gram = Clusters(units.sizes, summed=True).average(gram)
        else:
            shape = spec.n_components, mapped.points.values.shape[-1]
            omega = f.frequencies(shape, generator(seed, Stream.LANDMARKS))
            gram = spectral_stein_gram(
                geometry, omega / length_scale, units.all_sizes()
            )
    except NotImplementedError as error:
        raise ValueError(f"{error} This Stein test needs them.") from None
    fitted = {
        "distribution_": stein.target.distribution,
        "bounds_": stein.target.bounds.limits,
        "_bounds": stein.target.bounds,
    }
    return ResolvedKernel(gram, kernel, fitted)


def stein_scores(
    distribution: Distribution,
    gradients: Array | None,
    bounds: Bounds | None,
    resolver: KernelResolver,
    problem: Problem,
) -> list[Scores]:
    """What the subsets of a search look at."""
    stein = _resolver(distribution, gradients, bounds, resolver, problem.design)
    return identity_scores(stein.target, stein.coupling, problem.design.units)


def _resolver(
    distribution: Distribution,
    gradients: Array | None,
    bounds: Bounds | None,
    resolver: KernelResolver,
    design: Design,
) -> "_SteinResolver":
    def evaluate() -> _SteinResolver:
        given = None if gradients is None else take(gradients, design.units.all_rows())
        target = evaluate_target(distribution, resolver.features, given, bounds, design)
        return _SteinResolver(target, resolver.whole, design.units.count)

    return resolver.whole.once(resolver, evaluate)


def _check_derivatives(f: RadialKernel) -> None:
    """A subclass that changed the profile alone would reject every target."""
    step, rho = 1e-4, np.array([0.3, 1.1, 3.7])
    below, at, above = (f.profile(rho + offset) for offset in (-step, 0, step))
    expected = np.array([(above - below) / 2, (above - 2 * at + below) / step]) / step
    if np.abs(f.derivatives(at, rho) - expected).max() > 1e-3 * np.abs(expected).max():
        raise ValueError(
            f"The derivatives of {type(f).__name__} are not those of its profile. A "
            "kernel that overrides one must override the other."
        )


class _SteinResolver:
    """Resolves kernels for one target, sharing the geometry of each transform."""

    def __init__(self, target: Target, whole: Block, n_units: int) -> None:
        self.target, self.n_units = target, n_units
        is_measure = isinstance(target.distribution, Measure)
        self.measure = target.distribution if is_measure else None
        self.resolver = KernelResolver(target.features, whole, self.measure)
        self._known: dict[Mapped, SteinGeometry] = {}

    @cached_property
    def coupling(self) -> Coupling:
        return Coupling(self.target)

    @cached_property
    def _whitening(self) -> BaseEstimator:
        """What the default kernel's transform comes to for this target."""
        n, width = self.target.negative_score.shape
        if self.measure is not None or not 1 < width < n:
            return unit_scaler()
        with parallel_blas(self.target.features.is_large), on_host():
            whitener = self.coupling.whitener(self.n_units)
        return unit_scaler() if whitener is None else FrozenEstimator(whitener)

    def prepare(
        self, kernel: KernelLike
    ) -> tuple[Mapped, RadialKernel, float, Callable[[], KernelLike]]:
        """The mapped rows, the profile, the length scale and the resolved kernel."""
        if is_formula(kernel) and isinstance(kernel, RadialKernel):
            if isinstance(kernel.transform, Whitener):
                kernel = copy(kernel).set_params(transform=self._whitening)
            mapped, lengths, resolved = self.resolver.prepare(kernel)
            # A kernel that changes the rows itself has derivatives of another form.
            if mapped is self.resolver.transformed(kernel.transform):
                return mapped, kernel, float(lengths[0]), resolved
        elif is_formula(kernel, RBF) or is_formula(kernel, RationalQuadratic):
            assert isinstance(kernel, RBF | RationalQuadratic)
            mapped = self.resolver.transformed(None)
            points, length_scale = self.resolver.stationary(kernel)
            if (scales := np.squeeze(kernel.length_scale)).ndim:
                roots = 1 if self.measure is None else self.measure.root_weights
                mapped = Mapped(points, matrix=np.diag(roots / scales))
            f = (
                Gaussian()
                if isinstance(kernel, RBF)
                else _RationalQuadratic(kernel.alpha)
            )
            return mapped, f, length_scale, lambda: clone(kernel)
        raise ValueError(
            "A Stein test needs a smooth kernel of the distance: Gaussian, IMQ, "
            "another RadialKernel, or scikit-learn's RBF or RationalQuadratic; got "
            f"kernel={kernel!r}."
        )

    def geometry(self, mapped: Mapped) -> SteinGeometry:
        if mapped not in self._known:
            with parallel_blas(self.target.features.is_large):
                self._known[mapped] = self._geometry(mapped)
        return self._known[mapped]

    def _geometry(self, mapped: Mapped) -> SteinGeometry:
        s = self.target.negative_score[None, ...]
        if self.measure is None and mapped.scale is not None:
            # A change of units, in which the gradients scale the other way.
            return SteinGeometry(mapped.points, s * to_device(mapped.scale, s), None)
        whitener = getattr(mapped.frozen(), "estimator", None)
        if isinstance(whitener, Whitener) and whitener.matrix_ is not None:
            # So is this a change of coordinates.
            inverse = whitener.scale_[:, None] * np.linalg.inv(whitener.matrix_)
            return SteinGeometry(mapped.points, s @ to_device(inverse, s), None)
        matrix = self._matrix(mapped)
        if self.measure is None:
            return SteinGeometry(mapped.points, s, matrix)
        # Work in the coordinates in which L² is Euclidean.
        roots, operator = self.measure.root_weights, self.measure.operator
        lift = operator if matrix is None else (matrix / roots) @ operator
        return SteinGeometry(mapped.points, s * to_device(roots, s), lift)

    def _matrix(self, mapped: Mapped) -> np.ndarray | None:
        """T as a matrix, from its effect on a step along each column."""
        transform, features = mapped.frozen(), self.target.features
        if transform is None:
            return mapped.matrix
        X, outputs = to_host(features.matrix()), to_host(mapped.points.dense())[0]
        steps = np.abs(X - X[0]).max(axis=0)
        steps[steps == 0] = 1
        with np.errstate(all="ignore"), on_host():
            moved = transform.transform(features.as_given(X[0] + np.diag(steps)))
        matrix = (make_points(as_matrix(moved)).dense()[0] - outputs[0]).T / steps
        # One combination of the outputs shows whether the matrix reproduces them.
        mix = np.cos(np.arange(len(matrix)))
        predicted, found = (X - X[0]) @ (mix @ matrix), (outputs - outputs[0]) @ mix
        if not np.abs(predicted - found).max() <= 1e-6 * np.abs(found).max():
            raise ValueError(
                f"A Stein test needs a linear transform, and {transform.estimator!r} "
                "is not one: it would change the kernel's derivatives."
            )
        return matrix
