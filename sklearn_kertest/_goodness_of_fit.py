"""The kernel Stein discrepancy test, on R^d and on spaces of curves."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._base import BaseKernelTest, metadata_requests
from ._binding import Binder, Bound, unit_scaler
from ._columns import read_labels
from ._design import Design, Needs, check_enough, group_rows
from ._engine.arrays import take, to_device, to_host
from ._engine.draws import Stream, child_seed, generator
from ._engine.gram import Clusters
from ._engine.stein import spectral_stein_gram, stein_gram
from ._sample import Sample, read_sample
from ._stein.binding import SteinBinder
from ._stein.design import SteinDesign, chain_blocks
from ._stein.targets import (
    check_gradients,
    describe_target,
    evaluate_target,
    is_mixture,
)
from .distributions import Measure
from .kernels import IMQ

# With n_components, rows share signs in this many bins.
_N_BINS = 512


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

        - A function that maps X, as an array, to the gradients of the log density.
        - A frozen SciPy distribution: `multivariate_normal`, `multivariate_t`, or any
          continuous univariate one, whose normal scores are tested.
        - A :class:`~sklearn.mixture.GaussianMixture`, for the family: it is fitted to
          X, and refitted to each sample of a parametric bootstrap. Wrap a fixed
          mixture in :class:`~sklearn.frozen.FrozenEstimator`. A family's `reg_covar`
          counts in units of the smallest variance of a column.
        - A measure on curves from :mod:`sklearn_kertest.distributions`.
    kernel : kernel, default=None
        `Gaussian` or `IMQ` with any linear transform, or scikit-learn's `RBF` or
        `RationalQuadratic`. None is `IMQ` of median length scale, on columns divided
        by their standard deviation, or in L² under a measure on curves.
    method : {"auto", "wild", "pearson3"}, default="auto"
        "auto" resamples until the p-value is settled, and uses the Pearson III tail
        beyond the last resample. "wild" draws exactly `n_resamples`. "pearson3" uses
        the first three moments under random signs.
    n_resamples : int, default=None
        None is 9,999, or 199 for a family of mixtures.
    serial : "auto" or bool, default="auto"
        Whether the rows are a Markov chain, which is then tested in separated blocks.
        "auto" checks for autocorrelation, unless `fit` gets `clusters`.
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
        KSD², over the pairs of rows in different clusters, blocks or bins. Being
        unbiased, it can be negative.
    pvalue_ : float
        The p-value, which is never 0.
    pvalue_method_ : str
        What gave the p-value: "exact" (all patterns of signs), "wild", "bootstrap" or
        "pearson3".
    reject_ : bool
        Whether ``pvalue_ <= alpha``.
    snr_ : float
        The statistic over its standard deviation under random signs.
    kernel_ : kernel
        The kernel, with a number for its length scale and its transform frozen.
    distribution_ : object
        The target; for a family, its fitted member, frozen.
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
    _metadata = ("gradients", "clusters")
    _title = "Kernel Stein discrepancy test"
    _hypothesis = "the rows come from the target distribution"
    _statistic_name = "Squared KSD"

    __metadata_request__fit, __metadata_request__score = metadata_requests(_metadata)

    def __init__(
        self,
        distribution: Any = None,
        kernel: Any = None,
        *,
        method: str = "auto",
        n_resamples: int | None = None,
        serial: str | bool = "auto",
        n_components: int | None = None,
        alpha: float = 0.05,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.distribution = distribution
        self.kernel = kernel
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
            The sample. A chain must be in its own order.
        y : None
            Ignored.
        gradients : array-like of shape (n_samples, n_features), default=None
            The gradient of the target's log density at each row, in place of
            `distribution`.
        clusters : array-like of shape (n_samples,), default=None
            Labels of rows that depend on each other, such as the draws of each of many
            chains. A cluster shares one sign.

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
        return self._score(X, None, gradients=gradients, clusters=clusters)[0]

    def _default_kernel(self) -> IMQ:
        on_curves = isinstance(self.distribution, Measure)
        return IMQ(transform=None if on_curves else unit_scaler())

    def _read(self, X: Any, reset: bool = True) -> Sample:
        return read_sample(self, X, reset=reset)

    @property
    def _is_family(self) -> bool:
        return is_mixture(self.distribution)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not (isinstance(self.serial, bool | np.bool_) or self.serial == "auto"):
            raise ValueError(
                f'serial must be "auto", True or False; got {self.serial!r}.'
            )
        if self._is_family and self.method == "pearson3":
            raise ValueError(
                'method="pearson3" ignores that the mixture is fitted to X, and would '
                'never reject. Use method="auto", or a FrozenEstimator for a fixed '
                "mixture."
            )

    def _design(
        self, sample: Sample, y: Any, seed: int, needs: Needs, **metadata: Any
    ) -> SteinDesign:
        n, gradients = sample.n_rows, metadata.get("gradients")
        check_enough(n, "sample")
        sample.check_finite()
        if gradients is not None:
            if self.distribution is not None:
                raise ValueError("Give either distribution or gradients, not both.")
            if len(np.shape(gradients)) == 1 and sample.n_features[0] == 1:
                gradients = np.asarray(gradients)[:, None]
            gradients = check_gradients(gradients, sample, "gradients")

        rows, units, chain = np.arange(n), None, None
        if metadata.get("clusters") is not None:
            if self.serial is True:
                raise ValueError("Give either serial=True or clusters, not both.")
            units = read_labels(metadata["clusters"], "clusters", n).values
        elif self.serial:
            X, certain = to_host(sample.dense_matrix()), self.serial != "auto"
            chain = chain_blocks(
                X, certain, self.distribution is None and gradients is None
            )
            rows, units = chain or (rows, None)
        if units is not None and self._is_family:
            # The bootstrap draws independent rows, so the sample must be such rows too.
            rows = rows[np.unique(units, return_index=True)[1]]
            units = np.arange(len(rows))
        if (
            any(needs.ranks)
            and (count := n if units is None else units.max() + 1) > _N_BINS
        ):
            bins = generator(seed, Stream.BINS).permutation(count) % _N_BINS
            units = bins if units is None else bins[units]
        if units is None:
            return SteinDesign(seed=seed, n_units=n, gradients=gradients)
        order, sizes = group_rows(units)
        return SteinDesign(
            seed=seed,
            n_units=len(sizes),
            rows=rows[order],
            sizes=sizes if sizes.max() > 1 else None,
            gradients=gradients,
            chain=chain is not None,
        )

    def _bind(self, binder: Binder, design: SteinDesign) -> Bound:
        def evaluate() -> SteinBinder:
            gradients = design.gradients
            if gradients is not None and design.rows is not None:
                gradients = take(gradients, design.rows)
            target = evaluate_target(
                self.distribution, binder.sample, gradients, design.seed
            )
            return SteinBinder(target, binder.whole)

        stein = binder.whole.once(binder, evaluate)
        geometry, profile, kernel = stein.bind(self._kernel())
        if self.n_components is not None:
            sizes = (
                np.ones(design.n_units, int) if design.sizes is None else design.sizes
            )
            rng = generator(design.seed, Stream.LANDMARKS)
            gram = spectral_stein_gram(geometry, profile, self.n_components, sizes, rng)
        else:
            gram = stein_gram(geometry, profile)
            if design.sizes is not None:
                gram = Clusters(design.sizes, summed=True).average(gram)
        fitted = {"distribution_": stein.target.distribution, "serial_": design.chain}
        return Bound(gram, kernel, fitted)

    def _simulator(
        self, sample: Sample, bound: Bound, design: Design
    ) -> Callable[[int], Sample] | None:
        if not self._is_family:
            return None
        fitted = bound.attributes["distribution_"].estimator

        def simulate(draw: int) -> Sample:
            seed = child_seed(design.seed, Stream.REFITS, draw)
            rows = copy(fitted).set_params(random_state=seed).sample(sample.n_rows)[0]
            # They come sorted by component, and the design may use only some of them.
            rows = np.random.default_rng(seed).permutation(rows)
            return sample.with_matrix(to_device(rows, sample.values))

        return simulate

    def _as_fitted(self) -> BaseKernelTest:
        fitted = {"distribution": self.distribution_, "serial": self.serial_}
        return super()._as_fitted().set_params(**fitted)

    def _summary_rows(self) -> list[tuple[str, str]]:
        rows = super()._summary_rows()
        rows.insert(
            1,
            (
                "Target",
                describe_target(self.distribution, "gradients" in self._required),
            ),
        )
        if self.serial_:
            rows.insert(
                2, ("Dependence", "a chain, tested in separated blocks of rows")
            )
        return rows
