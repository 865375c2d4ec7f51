"""What the transformers of curves share: validation and the grid."""

from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.curves import flatten_curves
from .._data.frames import Frame
from .._data.grid import channel_order, check_grid, grid_from_names, quadrature_weights
from .._validation import fresh_fit

_Self = TypeVar("_Self", bound="CurveTransformer")


class CurveTransformer(TransformerMixin, BaseEstimator, ABC):
    """Base class: subclasses see read-only float64 curves, channels side by side."""

    grid: ArrayLike | None

    def fit(self: _Self, X: ArrayLike, y: object = None) -> _Self:
        """Fit the map to the curves.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            One curve in each row, with any channels side by side; an array of
            (curve, point, channel); or an FDataGrid of scikit-fda.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        with fresh_fit(self):
            curves = self._check_curves(X, reset=True)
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
        mapped = self._transform(self._check_curves(X, reset=False))
        is_curves = isinstance(self, OneToOneFeatureMixin)
        return self._in_given_order(mapped) if is_curves else mapped

    def _fit(self, X: np.ndarray) -> None:
        """Learn what the map needs beyond the grid."""

    @abstractmethod
    def _transform(self, X: np.ndarray) -> np.ndarray:
        """Map validated curves to a new array."""

    def _resolve_grid(self, n_columns: int) -> np.ndarray:
        grid = self._named_grid if self.grid is None else self.grid
        if (order := channel_order(grid)) is not None and len(order) == n_columns:
            grid = np.asarray(grid)[order]
        return check_grid(grid, n_columns)

    def _in_given_order(self, curves: np.ndarray) -> np.ndarray:
        return curves if self._order is None else curves[:, np.argsort(self._order)]

    def _check_curves(self, X: Frame, *, reset: bool) -> np.ndarray:
        X, labels = flatten_curves(X)
        named = grid_from_names(labels)
        if reset:
            self._named_grid = named
        else:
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
        if reset:
            orders = map(channel_order, (named, getattr(self, "grid", None)))
            fitting = (o for o in orders if o is not None and len(o) == X.shape[1])
            self._order = next(fitting, None)
        return X if self._order is None else X[:, self._order]

    def _by_channel(self, X: np.ndarray) -> np.ndarray:
        """View curves with shape (n_samples, n_channels, n_points)."""
        return X.reshape(len(X), self.n_channels_, -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
