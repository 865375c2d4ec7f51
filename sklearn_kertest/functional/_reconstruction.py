"""Whole curves from sparse, irregular or noisy observations."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Tags

from .._data.curves import curves_like
from .._data.frames import Frame, column_labels
from ._base import CurveTransformer
from ._gp import fit_hyperparameters, pooled_mean, posterior_mean
from ._thinning import even_out


class GPReconstruction(OneToOneFeatureMixin, CurveTransformer):
    """Replace each curve by its Gaussian process posterior mean on the whole grid.

    NaN marks a point that was not observed. All curves share one prior for each
    channel, fitted without labels. The output is curves, so follow it with a map
    such as :class:`L2`. A curve with no observed point becomes the prior mean.

    Reconstructed curves of two groups are exchangeable only if the groups are
    observed alike: far from its points, a curve is drawn to the mean. The tests and
    :meth:`fit_transform` see to that.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column, as in :class:`L2`.
    kernel : Kernel, default=None
        The prior covariance, in the units of the grid and of X, used as given. None
        is Matérn-3/2 with amplitude and length scale of largest pooled likelihood.
    noise : float, default=None
        The variance of the measurement error. None chooses it by pooled likelihood.
    center : bool, default=True
        Whether the prior mean is the smoothed mean of all curves, or zero.

    Attributes
    ----------
    grid_ : ndarray of shape (n_points,)
        The points of one channel, in the order of the columns.
    n_channels_ : int
        The number of channels.
    mean_ : ndarray of shape (n_channels, n_points)
        The prior mean of each channel.
    kernels_ : list of Kernel
        The prior covariance of each channel.
    noise_ : ndarray of shape (n_channels,)
        The error variance of each channel.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.gaussian_process.kernels import Matern
    >>> from sklearn_kertest.functional import GPReconstruction
    >>> gp = GPReconstruction(kernel=Matern(1.0, nu=1.5), noise=1e-3, center=False)
    >>> gp.fit_transform([[0, np.nan, 1]]).round(1)
    array([[0. , 0.5, 1. ]])
    """

    def __init__(
        self,
        grid: ArrayLike | None = None,
        *,
        kernel: Kernel | None = None,
        noise: float | None = None,
        center: bool = True,
    ) -> None:
        self.grid = grid
        self.kernel = kernel
        self.noise = noise
        self.center = center

    def _fit(self, X: np.ndarray) -> None:
        if not (self.kernel is None or isinstance(self.kernel, Kernel)):
            raise TypeError(
                "kernel must be None or come from sklearn.gaussian_process.kernels; "
                f"got {self.kernel!r}."
            )
        noise: object = self.noise
        if not (
            noise is None or (isinstance(noise, Real) and 0 < float(noise) < np.inf)
        ):
            raise ValueError(
                f"noise must be a positive variance, or None to fit it; got {noise!r}."
            )
        kernel = None if self.kernel is None else clone(self.kernel)
        self.mean_ = np.zeros((self.n_channels_, self.grid_.size))
        self.noise_ = np.empty(self.n_channels_)
        self.kernels_ = []
        for i, curves in enumerate(self._by_channel(X).swapaxes(0, 1)):
            if np.isnan(curves).all():
                raise ValueError(
                    f"X has no observed value in channel {i}. Drop its columns."
                )
            if self.center:
                self.mean_[i] = pooled_mean(curves, self.grid_)
            prior, self.noise_[i] = fit_hyperparameters(
                curves - self.mean_[i], self.grid_, kernel, self.noise
            )
            self.kernels_.append(prior)

    def transform(self, X: Frame) -> Frame:
        """Reconstruct the curves.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Curves on the grid seen in `fit`, with NaN where not observed.

        Returns
        -------
        X_new : ndarray or data frame of shape (n_samples, n_features)
            Curves on the same columns. If the column names of a pandas or polars
            frame gave the grid, such a frame, so that the next step sees it too.
            Likewise, an FDataGrid or a 3-D array gives one.
        """
        return self._like(X, self._transform(self._check_curves(X, reset=False)))

    def fit_transform(self, X: Frame, y: Frame = None) -> Frame:
        """Fit, and reconstruct the curves from points that tell nothing of `y`.

        A test at the end of a pipeline cannot see the gaps, and would take a difference
        in their number or place for one between the curves. So where the gaps clearly
        depend on `y`, points are first dropped until they do not.
        ``fit(X).transform(X)`` uses every point.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Curves, with NaN where not observed.
        y : array-like of shape (n_samples,), default=None
            Group labels or numbers. The prior is fitted without them.

        Returns
        -------
        X_new : ndarray or data frame of shape (n_samples, n_features)
            As for :meth:`transform`.
        """
        curves = self.fit(X)._check_curves(X, reset=False)
        curves = even_out(curves, y, self.grid_, np.random.default_rng(0))
        return self._like(X, self._transform(curves))

    def _like(self, X: Frame, curves: np.ndarray) -> Frame:
        curves = self._in_given_order(curves)
        is_named = self.grid is None and self._named_grid is not None
        return curves_like(X, curves) if is_named or not column_labels(X) else curves

    def _transform(self, X: np.ndarray) -> np.ndarray:
        curves = self._by_channel(X) - self.mean_
        times = self.grid_[:, None]
        for i, kernel in enumerate(self.kernels_):
            # Only the one-argument form has a WhiteKernel's part, which is noise.
            signal = kernel(times, times)
            noise = self.noise_[i] + np.mean(kernel.diag(times) - signal.diagonal())
            curves[:, i] = posterior_mean(curves[:, i], signal, noise)
        return (curves + self.mean_).reshape(X.shape)

    def get_feature_names_out(self, input_features: Frame = None) -> np.ndarray:
        """Get the names of the output columns, which are those of the input.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input columns.

        Returns
        -------
        feature_names_out : ndarray of str objects
            The names. Numeric column labels are kept, as strings.
        """
        names = super().get_feature_names_out(input_features)
        unnamed = input_features is None and not hasattr(self, "feature_names_in_")
        if unnamed and self._named_grid is not None:
            return self._named_grid.astype(str).astype(object)
        return names

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
