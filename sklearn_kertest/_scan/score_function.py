"""The scan of single columns, for scikit-learn's univariate selectors."""

import numpy as np
from numpy.typing import ArrayLike

from .._validation import Seed
from .estimator import FeatureSetScan


def kernel_association(
    X: ArrayLike, y: ArrayLike, *, random_state: Seed = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Test each column for any effect on the mean of y, linear or not.

    This is a `score_func` for :class:`~sklearn.feature_selection.SelectKBest`,
    :class:`~sklearn.feature_selection.SelectFdr` and their like.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,) or (n_samples, n_responses)
        The response, read as by :class:`KernelAssociationTest`. Integers are numbers,
        and a selector passes on only the values of a categorical. So give more than
        two classes as strings, as in ``y.astype(str)``.
    random_state : int, RandomState, Generator or None, default=0
        Seeds the resamples.

    Returns
    -------
    scores : ndarray of shape (n_features,)
        The signal-to-noise ratios. A constant column has the lowest.
    pvalues : ndarray of shape (n_features,)
        The p-values. A constant column has 1.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.feature_selection import SelectKBest
    >>> from sklearn_kertest import kernel_association
    >>> X = np.random.default_rng(0).normal(size=(100, 5))
    >>> selector = SelectKBest(kernel_association, k=1).fit(X, X[:, 3] ** 2)
    >>> selector.get_support(indices=True)
    array([3])
    """
    results = FeatureSetScan(random_state=random_state).fit(X, y).results_
    lowest = np.nanmin(results["snr"], initial=0.0) - 1
    return np.nan_to_num(results["snr"], nan=lowest), np.nan_to_num(
        results["pvalue"], nan=1.0
    )
