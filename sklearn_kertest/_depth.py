"""The h-depth, which is the kernel mean embedding (Wynne and Nagy, 2021)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from ._base import KernelMixin
from ._binding import Binder, is_precomputed
from ._embedding import Embedding
from ._engine.arrays import namespace, to_host
from ._sample import read_sample
from ._validation import check_level, fresh_fit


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

    def __init__(self, kernel: Any = None, *, contamination: float = 0.05) -> None:
        self.kernel = kernel
        self.contamination = contamination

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
        with fresh_fit(self):
            check_level(self.contamination, "contamination")
            sample = read_sample(self, X, precomputed=is_precomputed(self.kernel))
            self.kernel_ = Binder(sample).bind(self._kernel()).kernel()
            shares = np.full((sample.n_rows, 1), 1 / sample.n_rows)
            self._embedding = Embedding.of(self.kernel_, sample, shares)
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
        return self._embedding(self, X)[:, 0]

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
