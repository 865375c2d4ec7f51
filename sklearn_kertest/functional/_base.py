"""What the transformers of curves share: validation and the grid."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.frames import Frame, column_labels
from .._data.grid import check_grid, grid_from_names, quadrature_weights
from .._validation import fresh_fit

_Self = TypeVar("_Self", bound="CurveTransformer")


class CurveTransformer(TransformerMixin, BaseEstimator, ABC):
    """Base class: subclasses see float64 arrays, which they must not write to."""

    grid: ArrayLike | None

    def fit(self: _Self, X: ArrayLike, y: object = None) -> _Self:
        """Fit the map to the curves.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            One curve in each row, with any channels side by side.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        with fresh_fit(self):
            curves = self._check_curves(X, reset=True)
            self._named_grid = grid_from_names(column_labels(X))
            self.grid_ = self._resolve_grid(curves.shape[1])
            self.n_channels_ = curves.shape[1] // self.grid_.size
            weights = quadrature_weights(self.grid_, curves.shape[1])
            self._root_weights = np.sqrt(weights)
            self._fit(curves)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Map the curves.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Curves on the grid seen in `fit`.

        Returns
        -------
        X_new : ndarray of shape (n_samples, n_features_out)
            Coordinates of the mapped curves in an orthonormal basis.
        """
        return self._transform(self._check_curves(X, reset=False))

    def _fit(self, X: np.ndarray) -> None:
        """Learn what the map needs beyond the grid."""

    @abstractmethod
    def _transform(self, X: np.ndarray) -> np.ndarray:
        """Map validated curves to a new array."""

    def _resolve_grid(self, n_columns: int) -> np.ndarray:
        return check_grid(
            self._named_grid if self.grid is None else self.grid, n_columns
        )

    def _check_curves(self, X: Frame, *, reset: bool) -> np.ndarray:
        named = grid_from_names(column_labels(X))
        if not reset:
            check_is_fitted(self)
            # scikit-learn compares column names only if they are strings.
            fitted = self._named_grid
            if not (named is None or fitted is None or np.array_equal(named, fitted)):
                raise ValueError(
                    "The columns of X name another grid than in fit. Pass the same "
                    "columns in the same order."
                )
        if named is not None and np.unique(named).size < named.size:
            # Channels repeat the grid's names, which scikit-learn would refuse.
            X = np.asarray(X)
        X = validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite=False
        )

        allow_nan = self.__sklearn_tags__().input_tags.allow_nan
        bad = np.isinf(X) if allow_nan else ~np.isfinite(X)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise ValueError(
                f"X contains {'NaN' if np.isnan(X[row, column]) else 'infinity'} in "
                f"row {row}, column {column}. Mark points that were not observed "
                "with NaN, and fill them in with GPReconstruction first."
            )
        return X

    def _by_channel(self, X: np.ndarray) -> np.ndarray:
        """View curves with shape (n_samples, n_channels, n_points)."""
        return X.reshape(len(X), self.n_channels_, -1)
