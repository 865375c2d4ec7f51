"""The kernel association test of He, Zhong, Cui and Mandrekar (2023)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ._base import metadata_requests
from ._binding import Bound
from ._columns import Column, read_columns
from ._design import Needs
from ._procedure import RESAMPLING_METHODS, Outcome
from ._response_design import ResponseDesign, read_design
from ._response_test import BaseResponseTest
from ._sample import Sample


class KernelAssociationTest(BaseResponseTest):
    r"""Test whether the mean of a response depends on a set of features.

    In the model :math:`y = \mu + h(x) + \varepsilon`, the null hypothesis is
    :math:`h = 0`. With :math:`z` the standardised response and :math:`A` the
    U-centred kernel matrix, the statistic is

    .. math:: T_n = \frac{1}{n(n-1)} \sum_{i \ne j} A_{ij} z_i z_j,

    summed over the columns or classes of the response.

    Parameters
    ----------
    kernel : kernel, "precomputed" or None, default=None
        A kernel of :mod:`sklearn_kertest.kernels` or of scikit-learn, which sees the
        columns as given. None is a Gaussian kernel of median length scale, on columns
        divided by their standard deviation.
    regularization : float, default=None
        γ in ``K − K(nγI + K)⁻¹K``, where K is centred and scaled to trace n. A smaller
        γ gives weak directions more weight. Above 10,000 rows it needs `n_components`.
    method : str, default="auto"
        How the p-value is found.

        - "auto": resample until the p-value is settled, enumerate where there are few
          arrangements, and use the Pearson III tail beyond the last resample (not
          with strata, nor with covariates if y is classes).
        - "permutation", "wild": exactly `n_resamples` permutations, or random signs.
          Signs allow the spread of y to depend on X.
        - "pearson3": a law with the exact first three permutation moments.
        - "satterthwaite", "normal": the approximations of He et al., which are too
          small in the tail.
        - "skat": the score test of Liu, Lin and Ghosh (2007), as SKAT computes it.
    n_resamples : int, default=None
        None is 9,999.
    n_components : int, default=None
        The rank of a Nyström approximation of the kernel, which makes the test linear
        in the number of rows and keeps its level exact.
    alpha : float, default=0.05
        The level of `reject_` and `power_`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples and the approximation.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    statistic_ : float
        :math:`T_n`, or SKAT's Q under ``method="skat"``.
    pvalue_ : float
        The p-value, which is never 0.
    pvalue_method_ : str
        What gave the p-value: "exact" (enumeration), "permutation", "wild",
        "bootstrap" (of a logistic model), or the name of an approximation.
    reject_ : bool
        Whether ``pvalue_ <= alpha``.
    snr_ : float
        The statistic over its null standard deviation.
    power_ : float
        The estimated power against an effect of the observed size.
    kernel_ : kernel
        The kernel, with a number for its length scale and its transform frozen.
    null_distribution_ : ndarray of shape (n_draws,)
        The resampled statistics, where the method resamples.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    See Also
    --------
    KernelSearchCV : Choose the kernel and keep the p-value valid.
    FeatureSetScan : Test many sets of features.

    References
    ----------
    T. He, P.-S. Zhong, Y. Cui and V. Mandrekar (2023). Unified tests for
    nonparametric functions in RKHS with kernel selection and regularization.
    Statistica Sinica 33.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_kertest import KernelAssociationTest
    >>> X, y = load_diabetes(return_X_y=True)
    >>> test = KernelAssociationTest(random_state=0)
    >>> test.fit(X[:, 4:], y, covariates=X[:, :4]).reject_
    True
    """

    _methods = (*RESAMPLING_METHODS, "pearson3", "satterthwaite", "normal", "skat")
    _metadata = ("covariates", "strata", "clusters")
    _title = "Kernel association test"
    _hypothesis = "the mean of y does not depend on X"
    _statistic_name = "Statistic"

    __metadata_request__fit, __metadata_request__score = metadata_requests(_metadata)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> "KernelAssociationTest":
        """Run the test.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, or a precomputed kernel matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            The response. Strings, booleans and categoricals are classes, and so are
            exactly two values. All other numbers are numbers.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Numeric or categorical variables to adjust for: by a linear model, or by a
            logistic one if y is classes. An intercept is always included.
        strata : array-like of shape (n_samples,), default=None
            Labels of rows that may be compared: y is permuted within each stratum.
        clusters : array-like of shape (n_samples,), default=None
            Labels of rows that belong together, such as visits of one subject. Each
            cluster counts as one unit, with its mean response and covariates.

        Returns
        -------
        self : KernelAssociationTest
            The fitted test.
        """
        return self._fit(X, y, covariates=covariates, strata=strata, clusters=clusters)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> float:
        """Return the signal-to-noise ratio of the fitted kernel on these rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            The response.
        covariates, strata, clusters : array-like, default=None
            As in :meth:`fit`. Covariates are required if `fit` had them.

        Returns
        -------
        snr : float
            The statistic over its null standard deviation.
        """
        metadata = {"covariates": covariates, "strata": strata, "clusters": clusters}
        return self._score(X, y, **metadata)[0]

    def _design(
        self, sample: Sample, y: Any, seed: int, needs: Needs, **metadata: Any
    ) -> ResponseDesign:
        self._require(y)
        response = list(map(_binary_as_classes, read_columns(y, "y", sample.n_rows)))
        if not response:
            raise ValueError("y has no columns.")
        design = read_design(
            ResponseDesign,
            sample,
            response,
            seed=seed,
            method=self.method,
            needs=needs,
            **metadata,
        )
        if self.method == "skat" and len(design.columns) > 1:
            raise ValueError(
                'method="skat" needs one continuous or binary response. Use '
                'method="auto" for several columns or classes.'
            )
        return design

    def _check_for_fit(self, design: ResponseDesign) -> None:
        super()._check_for_fit(design)
        if self.method not in (*RESAMPLING_METHODS, "skat") and (
            design.null.name == "bootstrap"
            or (design.signs and design.covariates is not None)
        ):
            raise ValueError(
                f"method={self.method!r} relies on permutation moments, which do not "
                "hold with covariates if y is classes or clusters differ in size. Use "
                'method="auto" or method="skat".'
            )

    def _record(
        self, outcome: Outcome, bound: Bound, sample: Sample, design: Any
    ) -> None:
        super()._record(outcome, bound, sample, design)
        self.power_ = self._power(outcome)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _binary_as_classes(column: Column) -> Column:
    others = column.values[column.values != column.values[0]]
    return (
        column.as_classes() if others.size and np.all(others == others[0]) else column
    )
