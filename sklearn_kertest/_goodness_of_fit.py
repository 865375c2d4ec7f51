"""The kernel Stein discrepancy test, on R^d and on spaces of curves."""

from functools import partial

from numpy.typing import ArrayLike

from ._base import BaseKernelTest, Metadata, metadata_requests, rescore
from ._data.chains import Chains, flatten_chains
from ._data.curves import check_same_grid
from ._data.features import Features, read_features
from ._data.frames import Frame
from ._data.tables import Schema
from ._inference.problem import Problem
from ._matrices import KernelLike
from ._nulls.choice import FitTarget, Settings, choose_design
from ._nulls.design import Design
from ._nulls.units import check_enough
from ._stein.bounds import Bounds, read_bounds
from ._stein.families import Distribution, is_family, simulate_member
from ._stein.matrices import stein_matrix, stein_scores
from ._stein.targets import describe_target, read_gradients
from ._stein.whitening import Whitener
from ._summary import one_line
from ._validation import Seed
from .distributions import Measure
from .kernels import IMQ


class KSDGoodnessOfFit(BaseKernelTest):
    r"""Test whether a sample comes from a distribution known up to a constant.

    With :math:`s = \nabla \log p`, the Stein kernel

    .. math::
        h(x, y) = k \, s(x)^\top s(y) + s(x)^\top \nabla_y k + s(y)^\top \nabla_x k
        + \operatorname{tr} \nabla_x \nabla_y k

    has mean zero under :math:`p`. The statistic is the unbiased estimate of the squared
    kernel Stein discrepancy, :math:`\frac{1}{n(n-1)} \sum_{i \ne j} h(x_i, x_j)`. Its
    null distribution comes from giving each row a random sign.

    The test sees the shape of the density around the rows, so it is nearly blind to a
    well-separated mode that the sample misses or gives the wrong weight.

    Parameters
    ----------
    distribution : object, default=None
        The target. None is the standard normal, unless `fit` gets `gradients`.

        - A function that gives the gradient of the log density: at each row of an
          array, which is quicker, or at one point.
        - A frozen SciPy distribution: `multivariate_normal`, `multivariate_t`, or any
          continuous univariate one, whose normal scores are tested.
        - A family, which is fitted to X, and refitted to each sample of a parametric
          bootstrap: an unfrozen `multivariate_normal`; an unfrozen univariate
          distribution such as `gamma`, with parameters of its own in each column; or a
          :class:`~sklearn.mixture.GaussianMixture`, whose `reg_covar` counts in units
          of the smallest variance of a column.
        - A fitted mixture in a :class:`~sklearn.frozen.FrozenEstimator`.
        - A measure on curves from :mod:`sklearn_kertest.distributions`.
    kernel : kernel, default=None
        `Gaussian`, `IMQ` or another `RadialKernel`, with any linear transform; or
        scikit-learn's `RBF` or `RationalQuadratic`. None is `IMQ` of median length
        scale, on columns divided by their standard deviation and freed of the target's
        correlations, or in L² under a measure on curves.
    bounds : "auto" or array-like of shape (2,) or (n_features, 2), default="auto"
        Where the target ends or is truncated: a (lower, upper) pair for all columns, or
        one for each, with None or infinity for an open end. The kernel sees a bounded
        column on a log or logit scale. For a target given by gradients, "auto" bounds
        an edge that the rows crowd against, if just beyond it the gradient fails or
        does not point back. A truncated density needs its bounds given.
    method : {"auto", "wild", "pearson3"}, default="auto"
        "auto" resamples until the p-value is settled, and goes beyond the last
        resample by splitting. "wild" draws exactly `n_resamples`. "pearson3" uses the
        first three moments under random signs.
    n_resamples : int, default=None
        None is 9,999, or 199 for a family.
    serial : "auto" or bool, default="auto"
        Whether the rows are Markov chains, which are then tested in separated blocks.
        "auto" checks for autocorrelation, unless `fit` gets ten or more `clusters`.
    n_components : int, default=None
        The number of random frequencies that approximate the kernel, which makes the
        test linear in the number of rows.
    alpha : float, default=0.05
        The level of `reject_`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples and the approximation.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    statistic_ : float
        KSD², over the pairs of rows in different clusters, blocks or pools. Being
        unbiased, it can be negative.
    pvalue_ : float
        The p-value, which is never 0.
    pvalue_method_ : str
        What gave the p-value: "exact" (all patterns of signs), "wild", "bootstrap",
        "splitting", "bound" (it is below 1e-12) or "pearson3".
    reject_ : bool
        Whether ``pvalue_ <= alpha``.
    snr_ : float
        The statistic over its standard deviation under random signs.
    kernel_ : kernel
        The kernel, with a number for its length scale and its transform frozen.
    distribution_ : object
        The target; for a family, its fitted member, frozen.
    bounds_ : ndarray of shape (`n_features_in_`, 2)
        The lower and upper bound of each column, infinite where none was given or
        inferred. An inferred bound lies at the most extreme row that was tested.
    serial_ : bool
        Whether the rows were treated as a chain.
    null_distribution_ : ndarray of shape (n_draws,)
        The resampled statistics, where the method resamples.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    References
    ----------
    Q. Liu, J. Lee and M. Jordan (2016). A kernelized Stein discrepancy for
    goodness-of-fit tests. International Conference on Machine Learning.

    K. Chwialkowski, H. Strathmann and A. Gretton (2016). A kernel test of goodness of
    fit. International Conference on Machine Learning.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import stats
    >>> from sklearn_kertest import KSDGoodnessOfFit
    >>> X = np.random.default_rng(0).gamma(3, size=(200, 1))
    >>> KSDGoodnessOfFit(stats.gamma(3), random_state=0).fit(X).reject_
    False
    >>> KSDGoodnessOfFit(stats.expon(scale=3), random_state=0).fit(X).reject_
    True
    """

    _methods = ("auto", "wild", "pearson3")
    _title = "Kernel Stein discrepancy test"
    _hypothesis = "the rows come from the target distribution"
    _statistic_name = "Squared KSD"
    _bounds: Bounds

    __metadata_request__fit, __metadata_request__score = metadata_requests(
        "gradients", "clusters"
    )

    def __init__(
        self,
        distribution: Distribution = None,
        kernel: KernelLike = None,
        *,
        bounds: str | ArrayLike = "auto",
        method: str = "auto",
        n_resamples: int | None = None,
        serial: str | bool = "auto",
        n_components: int | None = None,
        alpha: float = 0.05,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.distribution = distribution
        self.kernel = kernel
        self.bounds = bounds
        self.method = method
        self.n_resamples = n_resamples
        self.serial = serial
        self.n_components = n_components
        self.alpha = alpha
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        gradients: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> "KSDGoodnessOfFit":
        """Run the test.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sample. A chain must be in its own order. Several chains may be stacked
            or interleaved, an array of (chain, draw, column) or (draw, chain, column),
            an xarray object with the dimensions "chain" and "draw", or ArviZ's
            `InferenceData`. Their variables are flattened in the order they stand in.
        y : None
            Ignored.
        gradients : array-like of shape (n_samples, n_features), default=None
            The gradient of the target's log density at each row, in place of
            `distribution`.
        clusters : array-like of shape (n_samples,), default=None
            Labels of rows that depend on each other, such as the draws of each chain.
            A cluster shares one sign; a few chains are cut into blocks.

        Returns
        -------
        self : KSDGoodnessOfFit
            The fitted test.
        """
        return self._fit(X, None, gradients=gradients, clusters=clusters)

    def score(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        gradients: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> float:
        """Return the signal-to-noise ratio of the fitted kernel on these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sample.
        y : None
            Ignored.
        gradients, clusters : array-like, default=None
            As in :meth:`fit`. Gradients are required if `fit` had them.

        Returns
        -------
        snr : float
            The statistic over its null standard deviation: higher for a worse fit.
        """
        return rescore(self, X, None, gradients=gradients, clusters=clusters)[0]

    def _problem(
        self,
        X: Features,
        y: None,
        settings: Settings,
        gradients: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> Problem:
        """The mean of the Stein kernel over pairs of rows in different units."""
        check_enough(X.n_rows, "sample")
        X.check_finite()
        gradients = read_gradients(gradients, self.distribution, X)
        bounds, refits = read_bounds(self.bounds, X), is_family(self.distribution)
        target = FitTarget(refits, isinstance(clusters, Chains))
        design = choose_design(X, target, settings, clusters)
        matrix = partial(stein_matrix, self.distribution, gradients, bounds)
        scores = partial(stein_scores, self.distribution, gradients, bounds)
        simulate = simulate_member if refits else None
        return Problem(design, matrix, _one_over_pairs_of_units, simulate, scores)

    def _default_kernel(self) -> IMQ:
        on_curves = isinstance(self.distribution, Measure)
        return IMQ(transform=None if on_curves else Whitener(with_mean=False))

    def _as_rows(self, X: Frame, metadata: Metadata) -> tuple[Frame, Metadata]:
        if isinstance(self.distribution, Measure):
            check_same_grid(X, self.distribution.grid, "the measure")
        X, gradients, chains = flatten_chains(X, metadata.get("gradients"))
        if chains is None:
            return X, metadata
        if metadata.get("clusters") is not None:
            raise ValueError("X has an axis of chains, so leave out clusters.")
        given = {} if gradients is None else {"gradients": gradients}
        return X, {"clusters": chains, **given}

    def _read(self, X: Frame, reset: bool, schema: Schema | None) -> Features:
        return read_features(self, X, reset=reset)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        refits = is_family(self.distribution)
        if refits and self.method == "pearson3":
            raise ValueError(
                'method="pearson3" ignores that the family is fitted to X, and would '
                'never reject. Use method="auto", or freeze a member that is fixed.'
            )
        is_given = not isinstance(self.bounds, str | Bounds)
        if is_given and (refits or isinstance(self.distribution, Measure)):
            raise ValueError(
                "bounds cannot truncate a family or a measure on curves. Leave it at "
                '"auto", or give one fixed density as distribution.'
            )

    def _resolved_params(self) -> dict[str, object]:
        resolved = {"distribution": self.distribution_, "bounds": self._bounds}
        return super()._resolved_params() | resolved

    def _setting_rows(self) -> list[tuple[str, str]]:
        has_gradients = "gradients" in self._required
        rows = [("Target", describe_target(self.distribution, has_gradients))]
        if (names := getattr(self, "feature_names_in_", None)) is not None:
            rows.append(("Columns", one_line(", ".join(names), 110)))
        if len(self._bounds.columns):
            rows.append(("Bounds", self._bounds.describe(names)))
        return rows


def _one_over_pairs_of_units(design: Design) -> float:
    """One over the number of ordered pairs of rows in different units."""
    sizes = design.units.all_sizes().astype(float)
    return 1 / (sizes.sum() ** 2 - sizes @ sizes)
