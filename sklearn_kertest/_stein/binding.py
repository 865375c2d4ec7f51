"""Resolving a kernel and a target into the Stein matrix."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, RationalQuadratic

from .._binding import Binder, Mapped
from .._engine.arrays import to_device, to_host
from .._engine.gram import Block
from .._engine.points import make_points
from .._engine.stein import Profile, SteinGeometry
from .._engine.tasks import blas_threads
from .._sample import as_matrix
from ..distributions import Measure
from ..kernels import IMQ, Gaussian
from .targets import Target


class SteinBinder:
    """Binds kernels to one target, sharing the geometry of each transform."""

    def __init__(self, target: Target, whole: Block) -> None:
        self.target = target
        is_measure = isinstance(target.distribution, Measure)
        self.measure = target.distribution if is_measure else None
        self.binder = Binder(target.sample, whole, self.measure)
        self._known: dict[Mapped, SteinGeometry] = {}

    def bind(self, kernel: Any) -> tuple[SteinGeometry, Profile, Callable[[], Any]]:
        if type(kernel) in (RBF, RationalQuadratic):
            shape = getattr(kernel, "alpha", math.inf)
            scales = np.squeeze(kernel.length_scale)
            mapped = self.binder.transformed(None)
            points, length_scale = self.binder.stationary(kernel)
            if scales.ndim:
                roots = 1 if self.measure is None else self.measure.root_weights
                mapped = Mapped(points, matrix=np.diag(roots / scales))
            return (
                self.geometry(mapped),
                Profile(length_scale, shape),
                lambda: clone(kernel),
            )
        if type(kernel) not in (Gaussian, IMQ):
            raise ValueError(
                "A Stein test needs a smooth kernel of the distance: Gaussian, IMQ, or "
                f"scikit-learn's RBF or RationalQuadratic; got kernel={kernel!r}."
            )
        mapped, lengths, resolved = self.binder.resolve(kernel)
        shape = 0.5 if isinstance(kernel, IMQ) else math.inf
        return self.geometry(mapped), Profile(float(lengths[0]), shape), resolved

    def geometry(self, mapped: Mapped) -> SteinGeometry:
        if mapped not in self._known:
            with blas_threads.lent(self.target.sample.is_large):
                self._known[mapped] = self._geometry(mapped)
        return self._known[mapped]

    def _geometry(self, mapped: Mapped) -> SteinGeometry:
        drift = self.target.drift[None, ...]
        if self.measure is None and mapped.scale is not None:
            # A change of units, in which the gradients scale the other way.
            return SteinGeometry(
                mapped.points, drift * to_device(mapped.scale, drift), None
            )
        matrix = self._matrix(mapped)
        if self.measure is None:
            return SteinGeometry(mapped.points, drift, matrix)
        # Work in the coordinates in which L² is Euclidean.
        roots, operator = self.measure.root_weights, self.measure.operator
        lift = operator if matrix is None else (matrix / roots) @ operator
        return SteinGeometry(mapped.points, drift * to_device(roots, drift), lift)

    def _matrix(self, mapped: Mapped) -> np.ndarray | None:
        """T as a matrix, from its effect on a step along each column."""
        transform, sample = mapped.frozen(), self.target.sample
        if transform is None:
            return mapped.matrix
        X, outputs = to_host(sample.matrix()), to_host(mapped.points.dense())[0]
        steps = np.abs(X - X[0]).max(axis=0)
        steps[steps == 0] = 1
        with np.errstate(all="ignore"):
            moved = transform.transform(sample.as_given(X[0] + np.diag(steps)))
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
