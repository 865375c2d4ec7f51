"""The search as an estimator: its arguments and its results."""

from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base import (
    BaseKernelTest,
    Metadata,
    as_rows,
    fitting,
    read_x,
    record,
    request_of,
)
from .._data.curves import flatten_curves
from .._data.features import record_variants
from .._data.frames import Frame, check_aligned, count_rows
from .._data.genotypes import Genotypes
from .._data.samples import matched
from .._data.smoothness import are_on_grid
from .._inference.limits import check_feasible
from .._inference.problem import Problem
from .._notebook import ShowsVerdict
from .._routing import check_test, route, score_test, split_metadata, split_pipeline
from .._subsets.changes import direction
from .._validation import (
    Seed,
    draw_seed,
)
from .calibration import Calibrated, Calibration
from .data import SearchData
from .grid import ParamGrid, parameter_columns
from .planning import (
    chooses_maps,
    count_fits,
    evened_out_data,
    make_grid,
    plan_search,
    route_fit,
    splitter_of,
    suited_search,
)
from .report import search_summary
from .selection import Scoring, with_head
from .subsets import feature_results, users_columns


class KernelSearchCV(MetaEstimatorMixin, ShowsVerdict):
    """Choose a kernel, and test with a p-value that allows for the choice.

    Choosing a kernel and testing it on the same rows rejects far too often. Every
    p-value on a fitted search is calibrated against that.

    Parameters
    ----------
    estimator : test or Pipeline
        Any of the tests, or a pipeline that ends in one. The search takes its
        `alpha` and `n_resamples`. Steps that learn from y are refitted in every
        resample (199 by default), or kept to the choosing half.
    param_grid : dict, list of dict or None, default=None
        The candidates, as for :class:`~sklearn.model_selection.GridSearchCV`. None is
        a grid of kernels and regularisations chosen for the test; if the test names a
        kernel, a grid of that kernel's `factor` and `regularization`. Where the
        columns are a grid, the default has maps of curves too (:doc:`/curves`). Around
        `Variants`, it is a grid of `rho`, as in SKAT-O.
    subsets : "auto" or bool, default="auto"
        Whether to try single columns and pairs of columns too, and all columns moving
        alike. The strongest is one more candidate. "auto" does so with the default
        grid, unless the test's kernel maps or weights the columns.
    scoring : "snr", "power" or callable, default="snr"
        What ranks the candidates, on the rows that do the choosing. A callable is
        ``scoring(fitted_estimator, X, y)``, and costs a fit for each candidate in each
        resample or split.
    selection : {"max", "stability"}, default="max"
        "max" takes the best score. "stability" first settles each kernel's
        `regularization` as the median of the choices made with each fold dropped.
    calibration : {"resampling", "split", "multisplit"}, default="resampling"
        "resampling" repeats the choice in every resample, whatever the test's `method`,
        and is the most powerful. "split" chooses on one half of the rows and tests on
        the other. "multisplit" combines the p-values of `n_splits` such splits.
    cv : int, splitter or iterable, default=5
        The folds of stability selection.
    n_splits : int, default=50
        The number of splits under "multisplit".
    n_jobs : int, default=None
        The number of jobs for splits and refits. It does not change the result.
    random_state : int, RandomState, Generator or None, default=None
        Seeds everything. If None, the test's `random_state` is used.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    pvalue_ : float
        The calibrated p-value.
    pvalue_method_ : str
        What gave it: as for the test, or "multisplit".
    reject_ : bool
        Whether `pvalue_` is at most the test's `alpha`.
    best_params_ : dict
        The chosen candidate; under "multisplit", the one chosen most often.
    best_score_ : float
        Its score on the choosing rows, which the choice has inflated.
    best_index_ : int
        Its place in `cv_results_`.
    best_estimator_ : test or Pipeline
        The fitted candidate, whose `pvalue_` is the calibrated one. Under "split", its
        test is fitted to the testing half. It has the `method` and `random_state` that
        the search used: "resampling" turns an approximation into "auto".
    cv_results_ : dict of ndarray
        A row for each candidate: ``params``, a ``param_<name>`` for each parameter,
        ``mean_test_score``, ``std_test_score`` (over splits), ``rank_test_score``,
        ``chosen`` (the share of splits) and ``pvalue``. Under the default scoring,
        selection and calibration, that is each candidate's p-value adjusted for all
        others. Otherwise only the chosen candidate is tested, and the rest have 1. A
        candidate whose statistic is the same in every resample is ranked last. The
        last row is any subset, with the SNR that would be as surprising in a kernel.
    feature_results_ : dict of ndarray
        A row for each column of X, before any pipeline's steps: ``name``, ``change``
        (in words), ``effect`` and ``pvalue_adjusted``, which holds the family-wise
        error and is never below `pvalue_`. The effect is in standard deviations: of
        the second of two sorted classes against the first, or as a correlation
        with a numeric y. A precomputed kernel has none.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_kertest import KernelAssociationTest, KernelSearchCV
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-3, 3, size=(100, 1))
    >>> y = np.sin(6 * X[:, 0]) + rng.normal(0, 0.5, size=100)
    >>> grid = {"kernel__factor": [0.1, 1.0]}
    >>> search = KernelSearchCV(KernelAssociationTest(), grid, random_state=0).fit(X, y)
    >>> search.best_params_, search.reject_
    ({'kernel__factor': 0.1}, True)
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: ParamGrid | None = None,
        *,
        subsets: str | bool = "auto",
        scoring: Scoring = "snr",
        selection: str = "max",
        calibration: str = "resampling",
        cv: object = 5,
        n_splits: int = 50,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.subsets = subsets
        self.scoring = scoring
        self.selection = selection
        self.calibration = calibration
        self.cv = cv
        self.n_splits = n_splits
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: ArrayLike, y: ArrayLike | None = None, **params: Frame
    ) -> "KernelSearchCV":
        """Choose a candidate and run the test.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As for the estimator.
        y : array-like, default=None
            As for the estimator.
        **params : dict
            What the test takes, such as `covariates`; metadata for earlier steps as a
            pipeline takes them; and `groups` for the `cv` of stability selection.
            Metadata that nothing uses are refused.

        Returns
        -------
        self : KernelSearchCV
            The fitted search.
        """
        with fitting(self, X):
            search = suited_search(self, X)
            test, (params, for_cv) = (
                check_test(search.estimator),
                route_fit(self, params),
            )
            head_params, metadata = split_metadata(self.estimator, "fit", params)
            X, y, metadata = matched(X, y, metadata)
            X, metadata = as_rows(test, X, metadata)
            check_aligned(X=X, y=y, **metadata)
            state = (
                test.random_state if self.random_state is None else self.random_state
            )
            # With an integer, a clone of the best estimator has the same landmarks.
            state = state if isinstance(state, Integral) else draw_seed(state)
            grid, seed = make_grid(search, count_rows(X), metadata), draw_seed(state)
            data = SearchData.read(grid, X, y, seed, head_params, metadata)
            if chooses_maps(self, test, data):
                grid = make_grid(self, count_rows(X), metadata, data.first)
            grid.paths[0].test.set_params(random_state=state)
            if isinstance(X, Genotypes):
                record_variants(self, X, reset=True)
            else:
                table = X
                with suppress(ValueError):  # A pipeline may take what no test would.
                    table = flatten_curves(X)[0]
                validate_data(self, table, skip_check_array=True)
            calibration, problem = plan_search(self, grid, data, seed, for_cv)
            n_fits = count_fits(calibration, data)
            check_feasible(
                problem, grid.specs, data.first.n_features, n_fits, self.n_jobs
            )
            data = evened_out_data(grid, problem, data)
            ((_, problem),) = problem.by_kind(data.first)
            request = request_of(grid.paths[0].test, keep=True)
            found = calibration.run(problem, data, request)
            self._record(calibration, found, data, metadata)
            if data.first.kernel_rows is None:
                self._record_features(test, problem, found, data)
        return self

    def score(self, X: ArrayLike, y: ArrayLike | None = None, **params: Frame) -> float:
        """Return the signal-to-noise ratio of the chosen kernel on these rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As for the estimator.
        y : array-like, default=None
            As for the estimator.
        **params : dict
            Metadata for the test's `score`.

        Returns
        -------
        snr : float
            The statistic over its null standard deviation.
        """
        check_is_fitted(self)
        return score_test(self, X, y, route(self, "score", params))[0]

    def summary(self) -> str:
        """Describe the result and the best candidates in a few lines.

        Returns
        -------
        summary : str
            Text to print.
        """
        check_is_fitted(self)
        return search_summary(self)

    def _record_features(
        self,
        test: BaseKernelTest,
        problem: Problem,
        found: Calibrated,
        data: SearchData,
    ) -> None:
        features, known = found.view.features, found.statistic
        if found.view.head is not None:
            features, known = users_columns(test, data.X, features), None
        alpha = split_pipeline(self.best_estimator_)[1].alpha
        self.feature_results_ = feature_results(
            features, problem, known, self.pvalue_, alpha
        )
        self._direction = direction(problem.design)
        self._on_grid = are_on_grid(features)

    def _record(
        self,
        calibration: Calibration,
        found: Calibrated,
        data: SearchData,
        metadata: Metadata,
    ) -> None:
        grid, result = calibration.rule.grid, found.fitted.result
        params, self._estimator = list(grid.params), grid.estimator
        if grid.has_subsets:
            labels = data.views[grid.paths[-1].head_key].features.labels
            params[-1] = grid.on_subset(labels, result.places[0].tolist())
        self.best_index_ = int(grid.position[result.chosen[0]])
        self.best_params_ = params[self.best_index_]
        best = with_head(grid.as_tested(self.best_params_), found.view.head)
        self.best_estimator_, test = best, split_pipeline(best)[1]
        read_x(test, found.view.output, grid.specs)
        record(test, found.fitted, metadata)
        self.pvalue_, self.pvalue_method_ = test.pvalue_, test.pvalue_method_
        self.reject_ = test.reject_

        order = np.argsort(grid.position)
        scores, pvalues = found.scores.data[:, order], np.ones(len(order))
        mean, degenerate = scores.mean(axis=0), found.scores.count(axis=0)[order] == 0
        is_joint = self.calibration == "resampling" and calibration.rule.is_largest_snr
        if is_joint:
            assert result.resamples is not None
            pvalues = np.maximum(result.resamples.pvalues(mean), self.pvalue_)
        pvalues[degenerate] = 1.0
        pvalues[self.best_index_] = self.pvalue_
        self.best_score_ = float(mean[self.best_index_])
        # A subset is not compared with the resamples by its own statistic.
        self._null_scores = None
        is_subset = grid.has_subsets and self.best_index_ == len(params) - 1
        if is_subset and is_joint and result.resamples is not None:
            self._null_scores = self.best_score_ + result.resamples.excess[0]
        ranks = rankdata(np.where(degenerate | np.isnan(mean), np.inf, -mean), "min")
        self.cv_results_ = {
            **parameter_columns(params),
            "params": params,
            "mean_test_score": mean,
            "std_test_score": scores.std(axis=0),
            "rank_test_score": ranks.astype(np.int32),
            "chosen": found.shares[order].astype(float),
            "pvalue": pvalues,
        }

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the metadata routing of this search.

        Returns
        -------
        routing : MetadataRouter
            Routes `fit` and `score` to the estimator, and `fit` to the splitter of
            stability selection.
        """
        methods = (
            MethodMapping()
            .add(caller="fit", callee="fit")
            .add(caller="score", callee="score")
        )
        router = MetadataRouter(owner=type(self).__name__)
        router.add(estimator=self.estimator, method_mapping=methods)
        splits = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=splitter_of(self), method_mapping=splits)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        if isinstance(self.estimator, BaseKernelTest) and (kernels := _kernels(self)):
            own = [get_tags(type(self.estimator)(kernel=k)).input_tags for k in kernels]
            tags.input_tags.allow_nan = all(inputs.allow_nan for inputs in own)
            tags.input_tags.string = all(inputs.string for inputs in own)
        tags.target_tags = get_tags(split_pipeline(self.estimator)[1]).target_tags
        return tags


def _kernels(search: KernelSearchCV) -> list[object]:
    """Those of the user's grid. Tags are read before `fit` has refused a bad grid."""
    grid, own = search.param_grid, [search.estimator.kernel]
    parts = grid if isinstance(grid, list | tuple) else [grid]
    lists = (part.get("kernel", own) for part in parts if isinstance(part, Mapping))
    return [
        k for kernels in lists if isinstance(kernels, list | tuple) for k in kernels
    ]
