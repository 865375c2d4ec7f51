"""What makes a formula a kernel of scikit-learn."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import Hyperparameter, Kernel
from sklearn.metrics.pairwise import check_pairwise_arrays

from .._data.features import as_matrix
from .._data.frames import Frame, Labels, column_labels
from .._engine.arrays import (
    ALL,
    Array,
    concat_rows,
    is_on_device,
    on_host,
    spans,
    to_device,
    to_host,
)
from .._engine.points import Pairs, Points, make_points
from .._validation import check_number, same_value

_Transform: TypeAlias = BaseEstimator | None
#: For a metric, each set's median distance and its first percentile.
_Typical = Callable[[str], np.ndarray] | None
_NOT_FROZEN = (
    "depends on the rows that its transform is fitted to: fit the transform to the "
    "training rows and wrap it in FrozenEstimator, or move it into a Pipeline."
)


class _BaseKernel(Kernel):
    """A kernel is a formula in the quantities of `Pairs`, and holds no state."""

    transform: _Transform = None
    #: Whether the rows are genotypes, in which NaN is a missing call.
    _takes_calls = False

    @abstractmethod
    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        """The kernel's values, as a new array."""

    def _check(self) -> None:
        """Raise if a parameter is invalid."""

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        """Check or weight the rows; `columns` says where in X each set came from."""
        return points

    def _length_scale(self, points: Points, typical: _Typical = None) -> np.ndarray:
        return np.ones(1)

    def _own(self, points: Points) -> np.ndarray | None:
        """The part of the diagonal that a p-value should see: (n_sets, n_rows)."""
        return None

    def __call__(
        self, X: ArrayLike, Y: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Array:
        """Return the kernel matrix ``k(X, Y)``, and optionally its gradient.

        Parameters
        ----------
        X : array-like of shape (n_samples_X, n_features)
            The left argument.
        Y : array-like of shape (n_samples_Y, n_features), default=None
            The right argument; X if None. A `transform` that learns from the rows must
            then be frozen, since either side may hold an estimator's training rows.
        eval_gradient : bool, default=False
            Whether to return the gradient in the log length scale. Needs ``Y=None``.

        Returns
        -------
        K : ndarray of shape (n_samples_X, n_samples_Y)
            The kernel matrix.
        K_gradient : ndarray of shape (n_samples_X, n_samples_X, n_dims)
            Only if `eval_gradient` is True.
        """
        if eval_gradient and Y is not None:
            raise ValueError("Gradient can only be evaluated when Y is None.")
        points, n_left = self._points(X, Y)
        right = ALL if Y is None else slice(n_left, None)
        pairs = Pairs(points, slice(0, n_left), right)
        length_scale = points.per_set(self._length_scale(points))
        values = self._evaluate(pairs, length_scale)
        if not eval_gradient:
            return values[0, ...]
        if not self.n_dims:
            return values[0], np.empty((n_left, n_left, 0))
        return values[0], self._gradient(pairs, length_scale, values)[0, ..., None]

    def _gradient(self, pairs: Pairs, length_scale: Array, values: Array) -> Array:
        raise NotImplementedError

    def _points(self, X: Frame, Y: Frame) -> tuple[Points, int]:
        self._check()
        labels, like = column_labels(X), next(filter(is_on_device, (X, Y)), None)
        X, Y = (to_host(side) if is_on_device(side) else side for side in (X, Y))
        with on_host():
            if self.transform is not None:
                # Copies, since a transform may work in place.
                X, Y = deepcopy(X), deepcopy(Y)
                if Y is not None and not isinstance(self.transform, FrozenEstimator):
                    self._check_same_fit(X, Y)
                fitted = clone(self.transform).fit(X, None)
                X, Y = fitted.transform(X), None if Y is None else fitted.transform(Y)
            finite = "allow-nan" if self._takes_calls else True
            left, right = check_pairwise_arrays(
                X, Y, dtype=np.float64, ensure_all_finite=finite
            )
        rows = left if Y is None else concat_rows([left, right])
        rows = rows if like is None else to_device(rows, like)
        return self._prepare(make_points(rows), labels), left.shape[0]

    def _check_same_fit(self, X: Frame, Y: Frame) -> None:
        """Refuse a transform that maps Y in another way when it is fitted to X."""
        try:
            fits = (clone(self.transform).fit(deepcopy(rows), None) for rows in (X, Y))
            a, b = (as_matrix(fitted.transform(deepcopy(Y))) for fitted in fits)
        except ValueError as error:  # One side may have too few rows to learn from.
            raise ValueError(f"{error}\nIf {self!r} {_NOT_FROZEN}") from error
        if a.shape != b.shape or abs(a - b).max() > 1e-9 * abs(a).max():
            raise ValueError(f"{self!r} {_NOT_FROZEN}")

    def diag(self, X: ArrayLike) -> np.ndarray:
        """Return the diagonal of ``k(X, X)``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        K_diag : ndarray of shape (n_samples,)
            The kernel of each row with itself.
        """
        if is_on_device(X):
            return to_device(self.diag(to_host(X)), X)
        points, n = self._points(X, None)
        if self.transform is not None and not isinstance(self, _ScaledKernel):
            other = self._points(X, np.multiply(X, 2))[0]
            if not np.allclose(other.norms[:, :n], points.norms):
                raise ValueError(f"The diagonal of {self!r} {_NOT_FROZEN}")
        scale = points.per_set(self._length_scale(points))
        blocks = (self._evaluate(Pairs(points, s, s), scale) for s in spans(0, n, 64))
        return np.concatenate([block[0].diagonal() for block in blocks])

    def is_stationary(self) -> bool:
        """Return whether the kernel depends on differences of rows alone."""
        return False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters, with those of `transform` if `deep`."""
        params = super().get_params()
        if (
            deep
            and self.transform is not None
            and hasattr(self.transform, "get_params")
        ):
            nested = self.transform.get_params().items()
            params.update((f"transform__{name}", value) for name, value in nested)
        return params

    def set_params(self, **params: Any) -> "_BaseKernel":
        """Set parameters; nested ones apply to a `transform` set in the same call."""
        nested = {name: params.pop(name) for name in list(params) if "__" in name}
        super().set_params(**params)
        if nested and self.transform is None:
            raise ValueError(
                f"Cannot set {[*nested]} on {self!r}: it has no transform."
            )
        return super().set_params(**nested)

    def __eq__(self, other: object) -> bool:
        return same_value(self, other)

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if not same_value(value, defaults[name].default)
        )
        return f"{type(self).__name__.lstrip('_')}({', '.join(shown)})"


class _ScaledKernel(_BaseKernel):
    """A function of distance over a length scale."""

    _metric = "euclidean"

    def __init__(
        self,
        length_scale: float | str = "median",
        factor: float = 1.0,
        transform: _Transform = None,
    ) -> None:
        self.length_scale = length_scale
        self.factor = factor
        self.transform = transform

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        bounds = "fixed" if isinstance(self.length_scale, str) else (1e-5, 1e5)
        return Hyperparameter("length_scale", "numeric", bounds)

    def is_stationary(self) -> bool:
        """Return whether the kernel depends on differences of rows alone."""
        return self.transform is None

    def _check(self) -> None:
        check_number(self.factor, "factor")
        rules = ("median", "dimension")
        if not (isinstance(self.length_scale, str) and self.length_scale in rules):
            check_number(self.length_scale, "length_scale", '"median", "dimension" or ')

    def _length_scale(self, points: Points, typical: _Typical = None) -> np.ndarray:
        if self.length_scale == "dimension":
            return self.factor * np.sqrt(points.n_features / 2)
        if self.length_scale != "median":
            return self.factor * np.array([self.length_scale], dtype=float)
        if typical is None:
            raise ValueError(
                f'{self!r} has length_scale="median", which a test resolves when it '
                "is fitted. To call the kernel, give length_scale a number, or use "
                "the fitted test's kernel_."
            )
        return self.factor * typical(self._metric)[0]
