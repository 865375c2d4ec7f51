"""The scan as an estimator: its arguments, corrections and results."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from .._association import KernelAssociationTest
from .._base import (
    BaseResponseTest,
    Metadata,
    fitting,
    kernel_spec,
    pose,
    request_of,
    suited_to,
)
from .._curves import evened_out, nested
from .._data.features import Features, read_features, record_variants
from .._data.frames import Frame, Labels, check_aligned, count_rows
from .._data.genotypes import BedFile, Genotypes
from .._data.samples import matched
from .._inference.limits import check_feasible
from .._inference.methods import run_test
from .._inference.problem import Evaluation, Problem
from .._inference.result import Request, Result
from .._inference.step_down import step_down_pvalues
from .._matrices import KernelSpec, is_precomputed, schema_for, takes_calls
from .._notebook import ShowsVerdict
from .._routing import route, split_metadata
from .._search import KernelSearchCV
from .._search.data import SearchData, View
from .._search.grid import SearchGrid, parameter_columns
from .._search.planning import (
    count_fits,
    make_grid,
    plan_search,
    route_fit,
    suited_search,
)
from .._validation import Seed, check_level, check_number, check_option, draw_seed
from ..kernels import Variants
from ..multitest import adjust_pvalues
from .batches import BatchRunner, Plan, Scanned
from .feature_sets import FeatureSets, match_sets
from .report import CORRECTIONS, scan_summary

# Among more sets than this, a p-value far below the threshold may be a rough one.
_MANY_SETS = 64
_FAR_BELOW = 1e-3


class FeatureSetScan(SelectorMixin, MetaEstimatorMixin, ShowsVerdict):
    """Test many sets of features, and correct for their number.

    Each set gets the p-value that the estimator gives on its columns alone; among over
    64 sets, one that is 1,000 times below the threshold gets a rougher one, which errs
    on the large side. As a transformer, the scan keeps the columns of the sets that it
    rejects.

    Parameters
    ----------
    estimator : test or KernelSearchCV, default=None
        A :class:`KernelAssociationTest` (the default), :class:`HSICIndependence` or
        :class:`MMDTwoSample`, or a search around one.
    sets : mapping, default=None
        The features of each set, as column names or column indices. Names match
        exactly or, where that is unique, ignoring case; integers are names where the
        columns have them as names. None makes each column a set, whatever `min_size`
        is. Columns outside the tested sets may hold NaN.
    min_size : int, default=1
        Sets with fewer matched columns are skipped. Constant columns do not count.
    max_size : int, default=None
        Sets with more matched columns are skipped.
    correction : str, default="fdr_bh"
        For the false discovery rate, "fdr_bh", "fdr_by" (under any dependence) or
        "storey". For the family-wise error rate, "holm" or "westfall_young", which
        gains from overlapping sets but gives every set all the resamples.
    alpha : float, default=0.05
        The level of the adjusted p-values. It replaces the estimator's.
    n_jobs : int, default=None
        The number of joblib jobs. One job uses as many threads as BLAS may. Results
        are the same for any number, and for any back end.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples, which all sets share. If None, the estimator's is used.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    results_ : dict of ndarray
        A row for each set, in the order of `sets`, ready for ``pandas.DataFrame``:
        ``name``, ``n_listed``, ``n_matched``, ``statistic``, ``snr``, ``pvalue``,
        ``pvalue_adjusted``, ``pvalue_method``, ``reject``, ``leading``, ``skipped``
        (the reason, or "") and, under a search, a ``param_<name>`` for each chosen
        parameter. Skipped sets have NaN for their numbers, and do not count as tests.
        ``leading`` maps up to five members that drive the set, the strongest first,
        to how they differ where y is larger: "higher", "lower", "wider" or "narrower".
        Genotypes also get ``n_variants``, those that pass the kernel's filters, and
        ``n_carriers``; their directions are those of the minor allele.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, where these are all strings.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_kertest import FeatureSetScan
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> sets = {"body": ["bmi", "bp"], "lipids": ["s1", "s2", "s3"], "sex": ["sex"]}
    >>> scan = FeatureSetScan(sets=sets, random_state=0).fit(X, y)
    >>> scan.results_["reject"]
    array([ True,  True, False])
    >>> scan.get_feature_names_out()
    array(['bmi', 'bp', 's1', 's2', 's3'], dtype=object)
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        sets: Mapping[Hashable, Frame] | None = None,
        *,
        min_size: int = 1,
        max_size: int | None = None,
        correction: str = "fdr_bh",
        alpha: float = 0.05,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.sets = sets
        self.min_size = min_size
        self.max_size = max_size
        self.correction = correction
        self.alpha = alpha
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, **params: Frame) -> "FeatureSetScan":
        """Test every set.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            All features; a data frame, if the sets give names. The genotypes of
            :func:`~sklearn_kertest.io.read_plink` are read a few sets at a time.
        y : array-like of shape (n_samples,) or (n_samples, n_responses)
            The response or the groups.
        **params : dict
            What the test takes, such as `covariates`.

        Returns
        -------
        self : FeatureSetScan
            The fitted scan.
        """
        with fitting(self, X):
            estimator, test = self._checked_estimator(X)
            params = route(self, "fit", params)
            for_cv: Metadata = {}
            if isinstance(estimator, KernelSearchCV):
                params, for_cv = route_fit(estimator, params)
            metadata = split_metadata(test, "fit", params)[1]
            X, y, metadata = matched(X, y, metadata)
            check_aligned(X=X, y=y, **metadata)
            grid = None
            if isinstance(estimator, KernelSearchCV):
                grid = make_grid(estimator, count_rows(X), metadata)
            specs = [kernel_spec(test)] if grid is None else grid.specs
            features, file = self._read(X, specs)
            listed = match_sets(self.sets, features.labels)
            sets = listed if file else listed.keeping(features.varying_columns())
            is_genetic = bool(file) or all(
                isinstance(s.kernel, Variants) for s in specs
            )
            skipped = self._reasons_to_skip(listed, sets.sizes, not is_genetic)
            tested = np.flatnonzero(skipped == "")
            if not is_genetic:
                features = features.finite_outside(
                    sets.columns[skipped[sets.owners] == ""]
                )
            seed = draw_seed(
                self.random_state, estimator.random_state, test.random_state
            )
            plan = _plan(estimator, grid, features, y, metadata, seed, for_cv)
            kernels: list[object] = [spec.kernel for spec in plan.specs]
            if any(map(is_precomputed, kernels)):
                raise ValueError(
                    'A scan needs features, so kernel cannot be "precomputed".'
                )
            if is_genetic:
                fewest = 1 if self.sets is None else self.min_size
                plan = replace(plan, limits=(fewest, self.max_size or np.inf))
            else:
                features.check_finite(allow_nan=any(map(_takes_nan, kernels)))
            features = evened_out(features, plan.problem.design, kernels)
            if not plan.problem.design.nulls[0].energy:
                warnings.warn("y is constant, so every p-value is 1.", stacklevel=2)

            widths = sets.sizes[tested]
            check_feasible(plan.problem, plan.specs, widths, plan.n_fits, self.n_jobs)
            runner = BatchRunner(plan, features, sets, self.n_jobs, file)
            scanned, result, adjusted = self._test(runner, tested)
            tested = np.sort(scanned.tested)
            self._record(listed, sets, scanned, result, adjusted)
            self._samples = features.samples or ""
            self._notes = [note.text for note in plan.problem.design.notes]
            if grid is not None:
                self._record_choices(grid, sets, tested, features.labels, result)
        return self

    def _read(
        self, X: Frame, specs: Sequence[KernelSpec]
    ) -> tuple[Features, BedFile | None]:
        """X; or the file of genotypes, with a few columns to judge the rows by."""
        if not isinstance(X, Genotypes):
            schema = schema_for(spec.kernel for spec in specs)
            return read_features(self, X, convert=False, schema=schema), None
        record_variants(self, X, reset=True)
        some = np.linspace(0, X.shape[1] - 1, min(X.shape[1], 32)).astype(int)
        features = read_features(BaseEstimator(), X[:, some])
        return replace(features, labels=X.variants.tolist()), X._file

    def transform(self, X: ArrayLike) -> Frame:
        """Keep the columns of the rejected sets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`fit`.

        Returns
        -------
        selected : array-like of shape (n_samples, n_selected)
            Genotypes stay in their file.
        """
        if not isinstance(X, Genotypes):
            return super().transform(X)
        support = self.get_support()
        record_variants(self, X, reset=False)
        return X[:, support]

    def _estimator(self) -> BaseEstimator:
        return KernelAssociationTest() if self.estimator is None else self.estimator

    def _checked_estimator(self, X: Frame) -> tuple[BaseEstimator, BaseResponseTest]:
        check_option(self.correction, "correction", CORRECTIONS)
        check_level(self.alpha)
        check_number(self.min_size, "min_size", kind=Integral)
        if self.max_size is not None:
            check_number(self.max_size, "max_size", "None or ", Integral)
            if self.sets is not None and self.max_size < self.min_size:
                raise ValueError(
                    f"max_size={self.max_size} is below min_size={self.min_size}."
                )
        estimator = self._estimator()
        is_search = isinstance(estimator, KernelSearchCV)
        if not isinstance(
            estimator.estimator if is_search else estimator, BaseResponseTest
        ):
            raise ValueError(
                "estimator must be a KernelAssociationTest, HSICIndependence or "
                f"MMDTwoSample, or a KernelSearchCV around one; got {estimator!r}. Put "
                "transformers before the scan, or make them the kernel's transform."
            )
        if (
            self.correction == "westfall_young"
            and is_search
            and estimator.calibration != "resampling"
        ):
            raise ValueError(
                'correction="westfall_young" compares the sets within each resample, '
                'so the search needs calibration="resampling".'
            )
        estimator = clone(estimator)
        estimator = (suited_search if is_search else suited_to)(estimator, X)
        test = estimator.estimator if is_search else estimator
        return estimator, test.set_params(alpha=self.alpha)

    def _reasons_to_skip(
        self, listed: FeatureSets, sizes: np.ndarray, are_final: bool = True
    ) -> np.ndarray:
        """`sizes` count the usable members, or else may yet fall."""
        reasons = np.full(len(sizes), "", dtype=object)
        if self.sets is not None:
            reasons[sizes < self.min_size] = (
                f"fewer than min_size={self.min_size} features"
            )
        if self.max_size is not None and are_final:
            reasons[sizes > self.max_size] = (
                f"more than max_size={self.max_size} features"
            )
        reasons[sizes == 0] = "all features are constant"
        reasons[listed.sizes == 0] = "no feature matches a column"
        reasons[listed.n_listed == 0] = "empty set"
        return reasons

    def _test(
        self, runner: BatchRunner, chosen: np.ndarray
    ) -> tuple[Scanned, Result | None, np.ndarray]:
        """With the result of the sets that were tested, and their adjusted p-values."""
        request = runner.plan.request
        if self.correction == "westfall_young":
            request = replace(request, keep=True, complete=True)
        # The threshold depends on how many sets are rejected, so test all of them
        # first, and then refine those that are not far below it.
        rough = replace(request, rough=len(chosen) > _MANY_SETS)
        scanned = runner.run(chosen, rough, "batches")
        if not scanned.results:
            warnings.warn(
                "Every set was skipped; see results_['skipped'].", stacklevel=3
            )
            return scanned, None, np.empty(0)
        result, order = (
            Result.assemble(scanned.results, scanned.members),
            scanned.tested.argsort(),
        )
        if result.is_rough.any():
            lowest = _FAR_BELOW * self._level_in_force(result.pvalue)
            if len(near := np.flatnonzero(result.is_rough & (result.pvalue > lowest))):
                sets = scanned.tested[order[near]]
                again = runner.run(sets, replace(request, keep=False), "refining")
                refined = Result.assemble(again.results, again.members)
                result.pvalue[near], result.method[near] = (
                    refined.pvalue,
                    refined.method,
                )
        if (joint := scanned.joint) is None:
            return scanned, result, adjust_pvalues(result.pvalue, self.correction)
        adjusted = step_down_pvalues(
            joint.observed[order], joint.intervals, joint.n_draws, joint.exhaustive
        )
        return scanned, result, np.maximum(adjusted, result.pvalue)

    def _level_in_force(self, pvalues: np.ndarray) -> float:
        """The threshold that the correction holds the smallest p-values to."""
        count = len(pvalues)
        if self.correction in ("holm", "westfall_young"):
            return self.alpha / count
        n_rejected = np.count_nonzero(
            adjust_pvalues(pvalues, self.correction) <= self.alpha
        )
        level = self.alpha * max(int(n_rejected), 1) / count
        if self.correction == "fdr_by":
            level /= np.sum(1 / np.arange(1, count + 1))
        return float(level)

    def _record(
        self,
        listed: FeatureSets,
        sets: FeatureSets,
        scanned: Scanned,
        result: Result | None,
        adjusted: np.ndarray,
    ) -> None:
        counts = {"n_matched": sets.sizes.copy()}
        for members, found in scanned.counts:
            for name, values in found.items():
                counts.setdefault(name, np.zeros_like(sets.sizes))[members] = values
        skipped = self._reasons_to_skip(listed, counts["n_matched"])
        skipped[(counts["n_matched"] == 0) & (sets.sizes > 0)] = (
            "no variant passes the filters"
        )
        tested = skipped == ""
        leading = np.fromiter(({} for _ in tested), object)
        leading[scanned.tested] = np.fromiter(scanned.leading, object)

        def column(
            values: ArrayLike, missing: object = np.nan, dtype: type = float
        ) -> np.ndarray:
            filled: np.ndarray = np.full(len(tested), missing, dtype=dtype)
            filled[tested] = values
            return filled

        self.results_ = {
            "name": sets.names,
            "n_listed": sets.n_listed,
            **counts,
            **{
                name: column(getattr(result, name, ()))
                for name in ("statistic", "snr", "pvalue")
            },
            "pvalue_adjusted": column(adjusted),
            "pvalue_method": column(getattr(result, "method", ()), "", object),
            "reject": column(adjusted <= self.alpha, False, bool),
            "leading": leading,
            "skipped": skipped,
        }
        self._support = np.zeros(self.n_features_in_, dtype=bool)
        self._support[sets.columns[self.results_["reject"][sets.owners]]] = True

    def _record_choices(
        self,
        grid: SearchGrid,
        sets: FeatureSets,
        tested: np.ndarray,
        labels: Labels,
        result: Result | None,
    ) -> None:
        chosen = (
            [grid.params[p] for p in grid.position[result.chosen]] if result else []
        )
        starts = np.cumsum(sets.sizes) - sets.sizes
        for row, (which, params) in enumerate(zip(tested, chosen, strict=True)):
            if grid.has_subsets and params is grid.params[-1]:
                assert result is not None
                columns = sets.columns[starts[which] :][: sets.sizes[which]].tolist()
                names = [labels[column] for column in columns]
                chosen[row] = grid.on_subset(names, result.places[row].tolist())
        for name, values in parameter_columns(grid.params + chosen).items():
            self.results_[name] = np.full(len(sets.sizes), None, dtype=object)
            self.results_[name][tested] = values.data[len(grid.params) :]

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self._support

    def summary(self) -> str:
        """Describe the scan and its ten strongest sets.

        Returns
        -------
        summary : str
            Text to print.
        """
        check_is_fitted(self)
        return scan_summary(self)

    def set_params(self, **params: object) -> "FeatureSetScan":
        """Set parameters. Those of an `estimator` that is None go to the default test.

        Parameters
        ----------
        **params : dict
            Parameter names and their new values.

        Returns
        -------
        self : FeatureSetScan
            The scan.
        """
        if any(name.startswith("estimator__") for name in params):
            self.estimator = params.pop("estimator", self.estimator)
            self.estimator = self._estimator()
        return super().set_params(**params)

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the metadata routing of this scan.

        Returns
        -------
        routing : MetadataRouter
            Routes `fit` and `fit_transform` to the estimator's `fit`.
        """
        methods = MethodMapping().add(caller="fit", callee="fit")
        methods.add(caller="fit_transform", callee="fit")
        router = MetadataRouter(owner=type(self).__name__)
        return router.add(estimator=self._estimator(), method_mapping=methods)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._estimator()).input_tags
        tags.input_tags = replace(inner, pairwise=False, three_d_array=False)
        tags.input_tags.allow_nan |= self.sets is not None
        tags.target_tags.required = True
        return tags


def _takes_nan(kernel: object) -> bool:
    """A kernel's transform may fill in what is missing; if not, it says so."""
    return any(
        getattr(part, "transform", None) or takes_calls(part) for part in nested(kernel)
    )


def _plan(
    estimator: BaseEstimator,
    grid: SearchGrid | None,
    X: Features,
    y: Frame,
    metadata: Metadata,
    seed: int,
    for_cv: Metadata,
) -> Plan:
    if grid is None:
        spec = kernel_spec(estimator)
        problem = pose(estimator, X, y, metadata, seed, [spec])
        return Plan(partial(_test_one, spec), problem, request_of(estimator), [spec])
    data = SearchData({(): View(X)}, y=y, metadata=metadata)
    calibration, problem = plan_search(estimator, grid, data, seed, for_cv)
    if callable(calibration.rule.scoring):
        raise ValueError(
            'A scan tests its sets in batches, so scoring must be "snr" or "power".'
        )
    return Plan(
        # The scan spreads its sets over the jobs.
        replace(calibration, n_jobs=1),
        problem,
        request_of(grid.paths[0].test),
        grid.specs,
        grid,
        count_fits(calibration, data),
    )


def _test_one(
    spec: KernelSpec, problem: Problem, features: Features, request: Request
) -> Result:
    return run_test(Evaluation(problem, [(spec, features)]), request)
