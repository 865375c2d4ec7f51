"""The kernel association test of He, Zhong, Cui and Mandrekar (2023)."""

from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ._base import BaseResponseTest, Fitted, metadata_requests, power_of, rescore
from ._data.features import Features
from ._inference.problem import Problem
from ._matrices import KernelLike, kernel_matrix
from ._nulls.choice import (
    PUBLISHED_METHODS,
    RESAMPLING_METHODS,
    Settings,
    choose_design,
)
from ._nulls.design import Design
from ._nulls.models import model_trait
from ._nulls.responses import Scheme
from ._validation import Seed, check_option


class KernelAssociationTest(BaseResponseTest):
    r"""Test whether a response depends on a set of features.

    The null hypothesis is that y is independent of X, given any covariates. The power
    is aimed at the mean: at any :math:`h` in :math:`y = \mu + h(x) + \varepsilon`.
    With :math:`z` the standardised response and :math:`A` the U-centred kernel matrix,
    the statistic is

    .. math:: T_n = \frac{1}{n(n-1)} \sum_{i \ne j} A_{ij} z_i z_j,

    summed over the columns or classes of the response.

    Parameters
    ----------
    kernel : kernel, "precomputed" or None, default=None
        A kernel of :mod:`sklearn_kertest.kernels` or of scikit-learn, which sees the
        columns as given. None is a Gaussian kernel of median length scale on robustly
        scaled columns, which may be categories or dates and may have missing values.
        For genotypes from a file, it is :class:`~sklearn_kertest.kernels.Variants`.
    regularization : float, default=None
        γ in ``K − K(nγI + K)⁻¹K``, where K is centred and scaled to trace n. A smaller
        γ gives weak directions more weight. Above 10,000 rows it needs `n_components`.
    adjustment : {"auto", "linear"}, default="auto"
        How covariates enter. "auto" adds the curves, products and indicators of them
        that help to explain y, and weights the rows if the spread of y follows them.
        "linear" takes them as given, as the last three methods always do.
    method : str, default="auto"
        How the p-value is found.

        - "auto": resample until the p-value is settled, enumerate where there are few
          arrangements, and go beyond the last resample by splitting, down to 1e-12.
        - "permutation", "wild": exactly `n_resamples` permutations, or random signs.
          Signs test the mean alone: the spread of y may depend on X.
        - "pearson3": a law with the exact first three permutation moments.
        - "satterthwaite", "normal": the approximations of He et al., which are too
          small in the tail.
        - "skat": the score test of Liu, Lin and Ghosh (2007), as SKAT computes it.
    n_resamples : int, default=None
        None is 9,999.
    serial : "auto" or bool, default="auto"
        Whether the rows are a series, which is then tested in separated blocks. "auto"
        checks if both X and the residuals of y are autocorrelated, unless `fit` gets
        `clusters` or `method` is one of the last three.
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
        :math:`T_n`, or SKAT's Q under ``method="skat"``. Where `Variants` is resampled
        by itself, the sum includes the diagonal.
    pvalue_ : float
        The p-value, which is never 0.
    pvalue_method_ : str
        What gave the p-value: "exact" (enumeration), "permutation", "wild",
        "bootstrap" (of a logistic or Cox model), "splitting", "bound" (it is below
        1e-12), or the name of an approximation.
    reject_ : bool
        Whether ``pvalue_ <= alpha``.
    snr_ : float
        The statistic over its null standard deviation.
    power_ : float
        The estimated power against an effect of the observed size.
    kernel_ : kernel
        The kernel, with a number for its length scale and its transform frozen.
    serial_ : bool
        Whether the rows were treated as a series.
    n_variants_, n_carriers_ : int
        Under `Variants`, the variants that pass its filters, and their carriers.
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

    _methods = (*RESAMPLING_METHODS, "pearson3", *PUBLISHED_METHODS)
    _title = "Kernel association test"
    _hypothesis = "y is independent of X"
    _statistic_name = "Statistic"

    __metadata_request__fit, __metadata_request__score = metadata_requests(
        "covariates", "strata", "clusters", "kinship"
    )

    def __init__(
        self,
        kernel: KernelLike = None,
        *,
        regularization: float | None = None,
        adjustment: str = "auto",
        method: str = "auto",
        n_resamples: int | None = None,
        serial: str | bool = "auto",
        n_components: int | None = None,
        alpha: float = 0.05,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            kernel,
            regularization=regularization,
            method=method,
            n_resamples=n_resamples,
            serial=serial,
            n_components=n_components,
            alpha=alpha,
            random_state=random_state,
            verbose=verbose,
        )
        self.adjustment = adjustment

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        kinship: ArrayLike | None = None,
    ) -> "KernelAssociationTest":
        """Run the test.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, a precomputed kernel matrix, or the genotypes of
            :func:`~sklearn_kertest.io.read_plink`. With those, the other arguments are
            matched by sample ID, and incomplete samples are left out.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            The response. Strings, booleans and categoricals are classes, and so are
            exactly two values. All other numbers are numbers. Survival is a structured
            array of an event flag and a time, or a frame of "time" and "event".
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Numeric or categorical variables to adjust for: by least squares, or by a
            logistic model for classes, or Cox's for survival. There is an intercept.
        strata : array-like of shape (n_samples,), default=None
            Labels of rows that may be compared: y is permuted within each stratum.
            For survival, each has a baseline hazard of its own.
        clusters : array-like of shape (n_samples,), default=None
            Labels of rows that belong together, such as visits of one subject. Each
            cluster counts as one unit, with its mean response and covariates.
        kinship : {array-like, sparse matrix} of shape (n_samples, n_samples), \
                default=None
            How the samples are related, on any scale. y must be one continuous trait.

        Returns
        -------
        self : KernelAssociationTest
            The fitted test.
        """
        metadata = {"covariates": covariates, "strata": strata, "clusters": clusters}
        return self._fit(X, y, **metadata, kinship=kinship)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        kinship: ArrayLike | None = None,
    ) -> float:
        """Return the signal-to-noise ratio of the fitted kernel on these rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            The response.
        covariates, strata, clusters, kinship : array-like, default=None
            As in :meth:`fit`. Covariates and kinship are required if `fit` had them.

        Returns
        -------
        snr : float
            The statistic over its null standard deviation.
        """
        metadata = {"covariates": covariates, "strata": strata, "clusters": clusters}
        return rescore(self, X, y, **metadata, kinship=kinship)[0]

    def _problem(
        self,
        X: Features,
        y: ArrayLike,
        settings: Settings,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        kinship: ArrayLike | None = None,
    ) -> Problem:
        """The mean of ``k(x_i, x_j) z_i z_j`` over pairs, for the residuals z of y."""
        self._require(y)
        is_flexible = self.adjustment == "auto" and self.method not in PUBLISHED_METHODS
        response = model_trait(
            y, X.n_rows, covariates, strata, kinship, is_flexible, settings.is_genetic
        )
        design = choose_design(X, response, settings, clusters)
        return Problem(design, kernel_matrix, _one_over_pairs)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.adjustment, "adjustment", ("auto", "linear"))

    def _null_hypothesis(self, design: Design) -> str:
        if design.schemes == (Scheme.SIGNS,):
            return "the mean of y does not depend on X"
        return self._hypothesis

    def _set_own_attributes(self, fitted: Fitted) -> None:
        self.power_ = power_of(fitted.result, self.alpha)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _one_over_pairs(design: Design) -> float:
    return 1 / (design.units.count * (design.units.count - 1))
