"""The maximum mean discrepancy test of Gretton et al. (2012)."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from ._base import BaseResponseTest, Fitted, metadata_requests, rescore
from ._data.columns import read_columns
from ._data.features import Features
from ._data.frames import Frame
from ._data.tables import Schema
from ._embedding import Embedding
from ._inference.problem import Problem
from ._matrices import kernel_matrix
from ._nulls.choice import Settings, choose_design
from ._nulls.design import Design
from ._nulls.models import model_response

_STACK = (
    "To compare two samples, stack them: fit(*stack_samples(X1, X2)). For a numeric "
    "response, use KernelAssociationTest."
)


class MMDTwoSample(BaseResponseTest):
    r"""Test whether two or more groups of rows come from one distribution.

    For samples :math:`x_1, \dots, x_m` and :math:`y_1, \dots, y_k`, the statistic is
    the unbiased estimate of the squared maximum mean discrepancy,

    .. math::
        \frac{\sum_{i \ne j} k(x_i, x_j)}{m(m-1)}
        + \frac{\sum_{i \ne j} k(y_i, y_j)}{k(k-1)}
        - \frac{2 \sum_{i, j} k(x_i, y_j)}{mk}.

    For more groups it is the mean of each group's MMD² against the rest, weighted by
    :math:`(m-1)(k-1)`. Its null distribution comes from permuting the labels.

    Parameters
    ----------
    kernel : kernel, "precomputed" or None, default=None
        A kernel of :mod:`sklearn_kertest.kernels` or of scikit-learn, which sees the
        columns as given. None is a Gaussian kernel of median length scale on robustly
        scaled columns, which may be categories or dates and may have missing values.
    regularization : float, default=None
        As in :class:`KernelAssociationTest`.
    method : {"auto", "permutation", "pearson3"}, default="auto"
        As in :class:`KernelAssociationTest`.
    n_resamples : int, default=None
        None is 9,999.
    serial : "auto" or bool, default="auto"
        Whether the rows are a series, which is then tested in separated blocks. "auto"
        checks if the labels come in runs and X is autocorrelated within the groups,
        unless `fit` gets `clusters`.
    n_components : int, default=None
        The rank of a Nyström approximation of the kernel, which makes the test linear
        in the number of rows and keeps its level exact.
    alpha : float, default=0.05
        The level of `reject_`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples and the approximation.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    statistic_ : float
        MMD². Being unbiased, it can be negative.
    pvalue_ : float
        The p-value, which is never 0.
    pvalue_method_ : str
        What gave the p-value: "exact" (enumeration), "permutation", "wild" (for
        a series, or clusters of unequal size), "splitting", "bound" (it is below
        1e-12) or "pearson3".
    reject_ : bool
        Whether ``pvalue_ <= alpha``.
    snr_ : float
        The statistic over its null standard deviation.
    kernel_ : kernel
        The kernel, with a number for its length scale and its transform frozen.
    serial_ : bool
        Whether the rows were treated as a series.
    null_distribution_ : ndarray of shape (n_draws,)
        The resampled statistics, where the method resamples.
    classes_ : ndarray of shape (n_groups,)
        The labels of the groups, sorted.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    See Also
    --------
    stack_samples : Turn separate samples into X and y.
    KernelSearchCV : Choose the kernel and keep the p-value valid.

    References
    ----------
    A. Gretton, K. Borgwardt, M. Rasch, B. Schölkopf and A. Smola (2012). A kernel
    two-sample test. Journal of Machine Learning Research 13.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest import MMDTwoSample, stack_samples
    >>> rng = np.random.default_rng(0)
    >>> before, after = rng.normal(size=(80, 3)), rng.normal(0, 2, size=(50, 3))
    >>> MMDTwoSample(random_state=0).fit(*stack_samples(before, after)).reject_
    True
    """

    _methods = ("auto", "permutation", "pearson3")
    _title = "Maximum mean discrepancy test"
    _hypothesis = "all groups come from one distribution"
    _statistic_name = "Squared MMD"

    __metadata_request__fit, __metadata_request__score = metadata_requests(
        "strata", "clusters"
    )

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> "MMDTwoSample":
        """Run the test.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows of all groups, or a precomputed kernel matrix.
        y : array-like of shape (n_samples,)
            The group of each row.
        strata : array-like of shape (n_samples,), default=None
            Labels of rows that may be compared, such as batches or matched pairs:
            groups are permuted within each stratum.
        clusters : array-like of shape (n_samples,), default=None
            Labels of rows that belong together, such as visits of one subject. Each
            cluster lies in one group and counts as one unit.

        Returns
        -------
        self : MMDTwoSample
            The fitted test.
        """
        return self._fit(X, y, strata=strata, clusters=clusters)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> float:
        """Return the signal-to-noise ratio of the fitted kernel on these rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows of all groups.
        y : array-like of shape (n_samples,)
            The group of each row.
        strata, clusters : array-like, default=None
            As in :meth:`fit`.

        Returns
        -------
        snr : float
            The statistic over its null standard deviation.
        """
        return rescore(self, X, y, strata=strata, clusters=clusters)[0]

    def witness(self, X: ArrayLike) -> np.ndarray:
        """Evaluate the witness function, which shows where the groups differ.

        It is the mean of ``kernel_(x, ·)`` over one group, minus its mean over the
        other rows. Regularisation and `n_components` play no part in it.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_points, n_features)
            Where to evaluate it. For a precomputed kernel, the kernel between these
            points and the fitted rows.

        Returns
        -------
        witness : ndarray of shape (n_points,) or (n_points, n_groups)
            For two groups, positive where ``classes_[0]`` has more of its mass. For
            more, a column for each group.
        """
        check_is_fitted(self)
        values = self._embedding_(self, X)
        return values[:, 0] if len(self.classes_) <= 2 else values

    def _problem(
        self,
        X: Features,
        y: Frame,
        settings: Settings,
        strata: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
    ) -> Problem:
        """The association of the kernel with the groups' indicators, scaled to MMD²."""
        self._require(y)
        _check_one_label_per_row(y, X.n_rows)
        groups = read_columns(y, "y", X.n_rows)[0].as_classes()
        response = model_response([groups], None, strata)
        design = choose_design(X, response, settings, clusters)
        return Problem(design, kernel_matrix, _to_squared_mmd)

    def _read(self, X: Frame, reset: bool, schema: Schema | None) -> Features:
        try:
            return super()._read(X, reset, schema)
        except ValueError as error:
            if reset and np.ndim(X) == 1:
                raise ValueError(f"{error} {_STACK}") from None
            raise

    def _set_own_attributes(self, fitted: Fitted) -> None:
        design = fitted.evaluation.problem.design
        units, classes, levels = (
            design.units,
            design.response.classes,
            design.response.levels,
        )
        assert classes is not None and levels is not None
        order = np.argsort(levels)
        self.classes_ = levels[order]
        inside = classes[:, None] == order[: 1 if len(order) == 2 else None]
        sizes = inside.sum(axis=0)
        contrast = inside / sizes.clip(1) - ~inside / (units.count - sizes).clip(1)
        weights = np.zeros((fitted.features.n_rows, len(sizes)))
        weights[units.all_rows()] = (contrast / units.all_sizes()[:, None])[
            units.labels()
        ]
        self._embedding_ = Embedding.of(self.kernel_, fitted.features, weights)
        self._sizes = np.bincount(classes, units.all_sizes(), len(order))[order]

    def _setting_rows(self) -> list[tuple[str, str]]:
        # A second sample of a few whole numbers, passed as y, shows here as its groups.
        shown = zip(self.classes_[:6].tolist(), self._sizes, strict=False)
        groups = ", ".join(f"{name!r} ({size:,.0f} rows)" for name, size in shown)
        if len(self.classes_) > 6:
            groups += f" and {len(self.classes_) - 6:,} more"
        return [("Groups in y", groups), *super()._setting_rows()]


def _to_squared_mmd(design: Design) -> float:
    """Turns the form in standardised indicators into a weighted mean of MMD²."""
    assert design.response.classes is not None
    n, sizes = design.units.count, np.bincount(design.response.classes).astype(float)
    sizes = sizes[sizes > 0]
    # With z the standardised indicator of a group of m against the other k rows,
    # z'Az = MMD² · n(m − 1)(k − 1) / (n − 2).
    weights = n * (sizes - 1) * (n - sizes - 1) / (n - 2)
    total = weights[0] if len(sizes) == 2 else weights.sum()
    return 1 / total if total > 0 else 0.0


def _check_one_label_per_row(y: Frame, n_rows: int) -> None:
    shape = tuple(y.shape if hasattr(y, "shape") else np.asarray(y).shape)
    if getattr(getattr(y, "dtype", None), "names", None) is not None:
        raise ValueError("y must be labels. For survival, use KernelAssociationTest.")
    if shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"y must hold one group label for each of the {n_rows} samples in X; got "
            f"shape {shape}. {_STACK}"
        )
