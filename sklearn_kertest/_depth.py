"""The h-depth, which is the kernel mean embedding (Wynne and Nagy, 2021)."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from ._base import KernelMixin, fitting, kernel_of
from ._data.features import read_features
from ._data.scaling import TableScaler
from ._embedding import Embedding
from ._engine.arrays import namespace, to_host
from ._matrices import KernelLike, KernelResolver, is_precomputed, schema_for
from ._validation import check_level
from .kernels import Gaussian


class KernelDepth(OutlierMixin, KernelMixin):
    r"""Rank rows or curves from central to outlying.

    The depth of :math:`x` among :math:`X_1, \dots, X_n` is
    :math:`\frac{1}{n} \sum_i k(x, X_i)`.

    Parameters
    ----------
    kernel : kernel, "precomputed" or None, default=None
        None is a Gaussian kernel of median length scale, on columns divided by their
        standard deviation. For curves, use ``Gaussian(transform=L2())``.
    contamination : float, default=0.05
        The share of the fitted rows that :meth:`predict` calls outliers.

    Attributes
    ----------
    kernel_ : kernel
        The kernel, with a number for its length scale and its transform frozen.
    offset_ : float
        The depth below which a row is an outlier.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    References
    ----------
    G. Wynne and S. Nagy (2021). Statistical depth meets machine learning: kernel mean
    embeddings and depth in functional data analysis. arXiv:2105.12778.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest import KernelDepth
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> KernelDepth().fit(X).predict([[0, 0], [5, 5]])
    array([ 1, -1])
    """

    def __init__(
        self, kernel: KernelLike = None, *, contamination: float = 0.05
    ) -> None:
        self.kernel = kernel
        self.contamination = contamination

    def _default_kernel(self) -> Gaussian:
        # Clipping would hide the very rows that are to be found.
        return Gaussian(transform=TableScaler(clip=False))

    def fit(self, X: ArrayLike, y: None = None) -> "KernelDepth":
        """Keep the rows, and find the depth that marks outliers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The reference rows.
        y : None
            Ignored.

        Returns
        -------
        self : KernelDepth
            The fitted estimator.
        """
        with fitting(self, X):
            check_level(self.contamination, "contamination")
            kernel = kernel_of(self)
            features = read_features(
                self, X, precomputed=is_precomputed(kernel), schema=schema_for([kernel])
            )
            self.kernel_ = KernelResolver(features).resolve(kernel).kernel()
            shares = np.full((features.n_rows, 1), 1 / features.n_rows)
            self._embedding_ = Embedding.of(self.kernel_, features, shares)
            depths = to_host(self.score_samples(X))
            self.offset_ = float(np.quantile(depths, self.contamination))
        return self

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Return the depth of each row: the lower, the more outlying.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        depths : ndarray of shape (n_samples,)
            The mean of the kernel between each row and the fitted rows.
        """
        check_is_fitted(self)
        return self._embedding_(self, X)[:, 0]

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the depth less `offset_`, which is negative for outliers.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        decision : ndarray of shape (n_samples,)
            The shifted depths.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return -1 for outliers and 1 for the other rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 or -1.
        """
        inside = self.decision_function(X) >= 0
        xp = namespace(inside)
        return 2 * xp.astype(inside, xp.int64) - 1
