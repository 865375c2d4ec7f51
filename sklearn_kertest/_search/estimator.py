"""The search as an estimator: its arguments and its results."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base import (
    BaseKernelTest,
    BaseResponseTest,
    Metadata,
    as_rows,
    fitting,
    pose,
    read_x,
    record,
    request_of,
    suited_to,
)
from .._curves import evened_out, reconstructs
from .._data.columns import read_labels
from .._data.curves import curves_like, flatten_curves
from .._data.features import Features, record_variants
from .._data.frames import Frame, check_aligned, count_rows
from .._data.genotypes import Genotypes
from .._data.samples import matched
from .._data.smoothness import are_on_grid
from .._inference.limits import check_feasible
from .._inference.problem import Problem
from .._inference.resamplers import Refits
from .._matrices import is_precomputed
from .._notebook import ShowsVerdict
from .._nulls.choice import PUBLISHED_METHODS, RESAMPLING_METHODS
from .._routing import check_test, route, score_test, split_metadata, split_pipeline
from .._subsets.changes import direction
from .._validation import (
    Seed,
    check_auto_or_bool,
    check_number,
    check_option,
    draw_seed,
    same_value,
)
from ..metrics import _Scorer
from .calibration import Calibrated, Calibration
from .curve_grid import curve_grid
from .data import SearchData
from .default_grid import default_grid, subset_params
from .grid import ParamGrid, SearchGrid, parameter_columns
from .report import search_summary
from .selection import Scoring, SelectionRule, with_head
from .subsets import feature_results, sees_every_column, users_columns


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
            if _chooses_maps(self, test, data):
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
            data = _evened_out(grid, problem, data)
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
        return router.add(splitter=_splitter(self), method_mapping=splits)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        if isinstance(self.estimator, BaseKernelTest) and (kernels := _kernels(self)):
            own = [get_tags(type(self.estimator)(kernel=k)).input_tags for k in kernels]
            tags.input_tags.allow_nan = all(inputs.allow_nan for inputs in own)
            tags.input_tags.string = all(inputs.string for inputs in own)
        tags.target_tags = get_tags(split_pipeline(self.estimator)[1]).target_tags
        return tags


def suited_search(search: KernelSearchCV, X: Frame) -> KernelSearchCV:
    """A copy whose test has the default kernel for this kind of X."""
    search = copy(search)
    if isinstance(search.estimator, BaseKernelTest):
        search.estimator = suited_to(search.estimator, X)
    return search


def _kernels(search: KernelSearchCV) -> list[object]:
    """Those of the user's grid. Tags are read before `fit` has refused a bad grid."""
    grid, own = search.param_grid, [search.estimator.kernel]
    parts = grid if isinstance(grid, list | tuple) else [grid]
    lists = (part.get("kernel", own) for part in parts if isinstance(part, Mapping))
    return [
        k for kernels in lists if isinstance(kernels, list | tuple) for k in kernels
    ]


def _splitter(search: KernelSearchCV) -> object | None:
    """The search's `cv`, if it is a splitter that will be asked for folds."""
    is_used = search.selection == "stability" and hasattr(search.cv, "split")
    return search.cv if is_used else None


def route_fit(search: KernelSearchCV, params: Metadata) -> tuple[Metadata, Metadata]:
    """The metadata for a search's estimator, and those for its splitter."""
    params = {name: value for name, value in params.items() if value is not None}
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(search, "fit", **params)
        return dict(routed["estimator"]["fit"]), dict(routed["splitter"]["split"])
    for_cv = {"groups": params.pop("groups")} if "groups" in params else {}
    if for_cv and _splitter(search) is None:
        raise TypeError(
            "fit got groups, which nothing here uses: they are only for a splitter "
            'given as cv under selection="stability". Pass labels of rows that belong '
            "together as clusters."
        )
    return params, for_cv


def _chooses_maps(
    search: KernelSearchCV, test: BaseKernelTest, data: SearchData
) -> bool:
    """Whether the kernels are left to the search, and its test gets curves."""
    is_open = search.param_grid is None and test.kernel is None
    # The grid must not depend on y. Reconstruction heeds it only to even out gaps.
    is_blind = not data.learns_from_y or reconstructs([search.estimator]) is not None
    return (
        is_open
        and is_blind
        and isinstance(test, BaseResponseTest)
        and are_on_grid(data.first)
    )


def _has_subsets(search: KernelSearchCV, test: BaseKernelTest) -> bool:
    is_callable = callable(search.scoring) and not isinstance(search.scoring, _Scorer)
    check_auto_or_bool(search.subsets, "subsets")
    if isinstance(search.subsets, str):
        return search.param_grid is None and sees_every_column(test) and not is_callable
    if search.subsets and (is_callable or is_precomputed(test.kernel)):
        raise ValueError(
            'subsets=True needs the columns of X, and scoring="snr" or "power". Set '
            "subsets=False for a precomputed kernel or a scoring function."
        )
    return bool(search.subsets)


def make_grid(
    search: KernelSearchCV,
    n_rows: int,
    metadata: Metadata,
    curves: Features | None = None,
) -> SearchGrid:
    """Check the parameters of a search, and list its candidates."""
    check_option(search.selection, "selection", ("max", "stability"))
    check_option(
        search.calibration, "calibration", ("resampling", "split", "multisplit")
    )
    check_number(search.n_splits, "n_splits", kind=Integral)
    if not callable(search.scoring):
        check_option(search.scoring, "scoring", ("snr", "power"))
    _, test, prefix = split_pipeline(search.estimator)
    param_grid = search.param_grid
    if param_grid is None:
        # Regularised kernels would cut clusters of unequal size down to the
        # smallest.
        regularise = search.selection == "stability" or "clusters" not in metadata
        if not regularise:
            sizes = np.bincount(
                read_labels(metadata["clusters"], "clusters", n_rows).values
            )
            regularise = sizes.min() == sizes.max()
        candidates = default_grid if curves is None else partial(curve_grid, curves)
        param_grid = [
            {prefix + name: values for name, values in params.items()}
            for params in candidates(test, n_rows, regularise)
        ]
    subsets = subset_params(test, n_rows) if _has_subsets(search, test) else None
    grid = SearchGrid(search.estimator, param_grid, subsets)
    if search.selection == "stability" and len(grid.paths) == len(grid.params):
        raise ValueError(
            'selection="stability" chooses among values of regularization, and '
            "the grid has no kernel with several. Add some, or use "
            'selection="max".'
        )
    if search.selection == "stability" and not all(
        same_value(spec.response_kernel, grid.specs[0].response_kernel)
        for spec in grid.specs
    ):
        raise ValueError(
            'selection="stability" needs one response_kernel. Name it on the test, or '
            'use selection="max".'
        )
    heads = (split_pipeline(path.estimator)[0] for path in grid.paths)
    if "gradients" in metadata and any(
        step not in (None, "passthrough")
        for head in heads
        if head
        for _, step in head.steps
    ):
        raise ValueError(
            "gradients are those of X, and wrong for what a pipeline's "
            "transformer makes of it. Give the kernel a linear transform instead."
        )
    return grid


def plan_search(
    search: KernelSearchCV,
    grid: SearchGrid,
    data: SearchData,
    seed: int,
    for_cv: Metadata,
) -> tuple[Calibration, Problem]:
    """How a search chooses and calibrates, and the problem that it does so on."""
    scoring, test = search.scoring, grid.paths[0].test
    scoring = scoring.name if isinstance(scoring, _Scorer) else scoring
    resamples = search.calibration == "resampling"
    folds = (
        None if search.selection == "max" else _folds(search, data, resamples, for_cv)
    )
    if resamples and test.method not in RESAMPLING_METHODS:
        model = {"adjustment": "linear"} if test.method in PUBLISHED_METHODS else {}
        test.set_params(method="auto", **model)
    rule = SelectionRule(grid, scoring, folds, blind=resamples)
    problem = pose(test, data.first, data.y, data.metadata, seed, grid.specs)
    return Calibration(
        rule, search.calibration, search.n_splits, search.n_jobs
    ), problem


def count_fits(calibration: Calibration, data: SearchData) -> int:
    """About how often a search computes its kernels, in passes over all rows."""
    if calibration.kind == "multisplit":
        return max(1, calibration.n_splits // 3)
    refits = data.learns_from_y or callable(calibration.rule.scoring)
    return Refits.n_resamples if refits and calibration.kind == "resampling" else 1


def _folds(
    search: KernelSearchCV, data: SearchData, blind: bool, for_cv: Metadata
) -> int | list[np.ndarray]:
    splitter, n = check_cv(search.cv), data.first.n_rows
    if search.cv is None or isinstance(search.cv, Integral):
        return splitter.get_n_splits()
    # Folds that depend on y would have to be made anew in every resample.
    y = np.zeros(n) if blind else data.y
    splits = splitter.split(np.zeros((n, 1)), y, **for_cv)
    return [np.isin(np.arange(n), kept) for kept, _ in splits]


def _evened_out(grid: SearchGrid, problem: Problem, data: SearchData) -> SearchData:
    """Even out how groups of curves were observed, before any step sees X."""
    estimators: list[object] = [path.estimator for path in grid.paths]
    if not reconstructs(estimators):
        return data
    given = read_x(grid.paths[0].test, data.X, grid.specs)
    if (features := evened_out(given, problem.design, estimators)) is given:
        return data
    X, seed = curves_like(data.X, features.matrix()), problem.design.seed
    return SearchData.read(grid, X, data.y, seed, data.head_params, data.metadata)
