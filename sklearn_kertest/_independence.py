"""The Hilbert–Schmidt independence criterion of Gretton et al. (2008)."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from ._base import BaseResponseTest, Fitted, metadata_requests, rescore
from ._data.columns import Column
from ._data.features import Features
from ._engine.forms import u_centred_product
from ._engine.gram import Gram
from ._inference.problem import Problem
from ._matrices import KernelLike, KernelSpec, kernel_matrix
from ._nulls.choice import RESAMPLING_METHODS, Settings, choose_design
from ._nulls.design import Design
from ._nulls.embedded import EmbeddedResponse, residual_points
from ._nulls.models import model_response
from ._response_kernels import default_response_kernel, embed_response
from ._summary import describe
from ._validation import Seed, check_option


class HSICIndependence(BaseResponseTest):
    r"""Test whether X and y are independent, perhaps given covariates.

    Unlike :class:`KernelAssociationTest`, it has power against any dependence, and not
    only against one of the mean. With :math:`A` and :math:`B` the U-centred kernel
    matrices of X and of y, the statistic is the unbiased estimate of HSIC,

    .. math:: \frac{1}{n(n-3)} \sum_{i \ne j} A_{ij} B_{ij}.

    With :class:`~sklearn_kertest.kernels.Energy` on both sides, that is a quarter of
    the squared distance covariance.

    Parameters
    ----------
    kernel : kernel, "precomputed" or None, default=None
        The kernel on X, as in :class:`KernelAssociationTest`.
    response_kernel : kernel, "precomputed" or None, default=None
        The kernel on y, whose classes it sees as indicators. None is a Gaussian kernel
        of median length scale on robustly scaled columns. The resamples use its
        leading eigenvectors.
    regularization : float, default=None
        Of the kernel on X, as in :class:`KernelAssociationTest`.
    adjustment : {"auto", "linear"}, default="auto"
        What is taken out of both kernels: smooth functions of the covariates, or the
        covariates as given. Under "auto", the kernels see continuous columns less the
        mean and the spread that the covariates give them (:doc:`/independence`).
    method : {"auto", "permutation", "wild"}, default="auto"
        As in :class:`KernelAssociationTest`. Given covariates, all use random signs.
    n_resamples : int, default=None
        None is 9,999.
    serial : "auto" or bool, default="auto"
        As in :class:`KernelAssociationTest`.
    n_components : int, default=None
        The rank of a Nyström approximation of the kernel on X, which makes the test
        linear in the number of rows and keeps its level.
    alpha : float, default=0.05
        The level of `reject_`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples and the approximations.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    statistic_ : float
        HSIC. With covariates, strata, clusters, `regularization` or `n_components`, it
        is that of the leading eigenvectors of the kernel on y.
    pvalue_ : float
        The p-value, which is never 0.
    pvalue_method_ : str
        What gave it, as in :class:`KernelAssociationTest`.
    reject_ : bool
        Whether ``pvalue_ <= alpha``.
    snr_ : float
        The statistic over its null standard deviation.
    kernel_, response_kernel_ : kernel
        The kernels, with numbers for their length scales and their transforms frozen.
    serial_ : bool
        Whether the rows were treated as a series.
    null_distribution_ : ndarray of shape (n_draws,)
        The resampled statistics.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    See Also
    --------
    KernelSearchCV : Choose both kernels and keep the p-value valid.

    References
    ----------
    A. Gretton, K. Fukumizu, C. H. Teo, L. Song, B. Schölkopf and A. Smola (2008). A
    kernel statistical test of independence. Advances in Neural Information Processing
    Systems 20.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest import HSICIndependence
    >>> angle = np.random.default_rng(0).uniform(0, 2 * np.pi, size=(200, 1))
    >>> HSICIndependence(random_state=0).fit(np.cos(angle), np.sin(angle)).reject_
    True
    """

    _methods = RESAMPLING_METHODS
    _title = "Kernel independence test"
    _hypothesis = "y is independent of X"
    _statistic_name = "HSIC"

    __metadata_request__fit, __metadata_request__score = metadata_requests(
        "covariates", "strata", "clusters"
    )

    def __init__(
        self,
        kernel: KernelLike = None,
        response_kernel: KernelLike = None,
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
        self.response_kernel = response_kernel
        self.adjustment = adjustment

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> "HSICIndependence":
        """Run the test.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, or a precomputed kernel matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            Columns of numbers, dates or classes, or a precomputed kernel matrix.
        covariates : array-like of shape (n_samples, n_covariates), default=None
            Numeric or categorical variables, given which independence is tested.
        strata, clusters : array-like of shape (n_samples,), default=None
            As in :meth:`KernelAssociationTest.fit`.

        Returns
        -------
        self : HSICIndependence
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
        """Return the signal-to-noise ratio of the fitted kernels on these rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            The other variables.
        covariates, strata, clusters : array-like, default=None
            As in :meth:`fit`. Covariates are required if `fit` had them.

        Returns
        -------
        snr : float
            The statistic over its null standard deviation.
        """
        metadata = {"covariates": covariates, "strata": strata, "clusters": clusters}
        return rescore(self, X, y, **metadata)[0]

    def _problem(
        self,
        X: Features,
        y: ArrayLike,
        settings: Settings,
        covariates: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> Problem:
        """The association test of the features of the kernel on y."""
        self._require(y)
        no_y = [Column(np.zeros(X.n_rows))]
        known = model_response(no_y, covariates, strata, self.adjustment == "auto")
        response = embed_response(y, known, settings.response_kernels, settings.seed)
        design = choose_design(X, response, settings, clusters)
        adjust = partial(residual_points, known)
        return Problem(
            design, kernel_matrix, _unbiased, exact=_whole_hsic, adjust=adjust
        )

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option(self.adjustment, "adjustment", ("auto", "linear"))

    def _default_kernels(self) -> dict[str, KernelLike]:
        return super()._default_kernels() | {
            "response_kernel": default_response_kernel()
        }

    def _resolved_params(self) -> dict[str, object]:
        return super()._resolved_params() | {"response_kernel": self.response_kernel_}

    def _set_own_attributes(self, fitted: Fitted) -> None:
        response = fitted.evaluation.problem.design.response
        assert isinstance(response, EmbeddedResponse)
        part = response.parts[response.number(self.response_kernel)]
        self.response_kernel_ = part.resolved

    def _setting_rows(self) -> list[tuple[str, str]]:
        own = "Kernel on y", describe(self.response_kernel_, 110)
        return [own, *super()._setting_rows()]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _unbiased(design: Design) -> float:
    return 1 / (design.units.count * (design.units.count - 3))


def _whole_hsic(design: Design, spec: KernelSpec, gram: Gram) -> np.ndarray | None:
    """The form with all of the kernel on y, where nothing else is approximate."""
    response, units = design.response, design.units
    assert isinstance(response, EmbeddedResponse)
    is_plain = response.covariates is None and response.strata is None
    is_exact = spec.n_components is None and np.isinf(spec.regularization).all()
    if not (is_plain and is_exact and units.sizes is None):
        return None
    whole = response.parts[response.number(spec.response_kernel)].whole
    return None if whole is None else u_centred_product(gram, whole(units.rows))
