"""The flow of `fit` that all tests share, in steps that searches and scans call too."""

import inspect
import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from . import _summary
from ._curves import evened_out, reconstructs
from ._data.features import Features, read_features
from ._data.frames import Frame, check_aligned
from ._data.genotypes import Genotypes
from ._data.samples import matched
from ._data.scaling import TableScaler
from ._data.tables import Schema
from ._engine.arrays import ALL, is_on_device, to_host
from ._engine.cores import this_thread_only
from ._engine.gram import Block
from ._engine.tasks import verbosity
from ._inference import methods, tails
from ._inference.limits import check_feasible
from ._inference.problem import Evaluation, Problem
from ._inference.result import Request, Result
from ._matrices import KernelLike, KernelSpec, is_precomputed, schema_for, takes_calls
from ._notebook import ShowsVerdict
from ._nulls.choice import Settings
from ._nulls.design import Design
from ._subsets.changes import missing_text
from ._validation import (
    Seed,
    check_auto_or_bool,
    check_level,
    check_number,
    check_option,
    draw_seed,
    fresh_fit,
    same_value,
)
from .kernels import Gaussian, Variants
from .kernels._genetic import count_variants

Self = TypeVar("Self", bound="KernelMixin")
#: The arguments of `fit` besides X and y, by name.
Metadata: TypeAlias = dict[str, Frame]


class KernelMixin(BaseEstimator):
    """An estimator whose `kernel` may be None."""

    kernel: KernelLike

    def _default_kernel(self) -> Kernel:
        return Gaussian(transform=TableScaler())

    def _default_kernels(self) -> dict[str, KernelLike]:
        return {"kernel": self._default_kernel()}

    def set_params(self: Self, **params: object) -> Self:
        """Set parameters. Those of a `kernel` that is None go to the default kernel.

        Parameters
        ----------
        **params : dict
            Parameter names and their new values.

        Returns
        -------
        self : estimator instance
            The estimator.
        """
        nested = {k: params.pop(k) for k in list(params) if "kernel__" in k}
        super().set_params(**params)
        for name in {key.split("__")[0] for key in nested}:
            if getattr(self, name, "") is None and name in self._default_kernels():
                setattr(self, name, self._default_kernels()[name])
        return super().set_params(**nested)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = bool(is_precomputed(self.kernel))
        inputs, is_raw = tags.input_tags, schema_for([kernel_of(self)]) is not None
        inputs.allow_nan = is_raw or reconstructs([self.kernel]) is not None
        inputs.allow_nan |= takes_calls(self.kernel)
        inputs.string, inputs.three_d_array = is_raw, not inputs.pairwise
        return tags


def kernel_of(estimator: KernelMixin) -> KernelLike:
    return estimator._default_kernel() if estimator.kernel is None else estimator.kernel


@contextmanager
def fitting(estimator: BaseEstimator, X: Frame) -> Iterator[None]:
    """What surrounds every `fit`: a clean slate, progress bars and the cores."""
    with (
        fresh_fit(estimator),
        verbosity(getattr(estimator, "verbose", 0)),
        this_thread_only(is_on_device(X)),
    ):
        yield


@dataclass(frozen=True)
class Fitted:
    """A result for one set, with what a test needs to report it."""

    result: Result
    features: Features
    evaluation: Evaluation
    #: Which of the evaluation's kernels the result is about.
    kernel: int = 0


class BaseKernelTest(KernelMixin, ShowsVerdict, metaclass=ABCMeta):
    """Validate, compare a form with its null, and keep the result.

    A subclass defines its test in `_problem`.
    """

    _methods: ClassVar[tuple[str, ...]]
    _title: ClassVar[str]
    _hypothesis: ClassVar[str]
    _statistic_name: ClassVar[str]

    method: str
    n_resamples: int | None
    serial: str | bool
    n_components: int | None
    alpha: float
    random_state: Seed
    verbose: int
    kernel_: KernelLike
    serial_: bool

    @abstractmethod
    def _problem(self, X: Features, y: Frame, settings: Settings) -> Problem:
        """The test's definition. It takes the metadata of `fit` as keywords."""

    def _check_parameters(self) -> None:
        check_option(self.method, "method", self._methods)
        check_level(self.alpha)
        check_auto_or_bool(self.serial, "serial")
        if isinstance(self.kernel, type):
            raise ValueError(
                f"kernel is a class; make an instance, as in {self.kernel.__name__}()."
            )
        for name in ("n_resamples", "n_components"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name, "None or ", Integral)

    def _as_rows(self, X: Frame, metadata: Metadata) -> tuple[Frame, Metadata]:
        """X and its metadata with a row for each sample, if they come otherwise."""
        return X, metadata

    def _read(self, X: Frame, reset: bool, schema: Schema | None) -> Features:
        precomputed = is_precomputed(self.kernel)
        return read_features(
            self, X, reset=reset, precomputed=precomputed, schema=schema
        )

    def _fit(self: Self, X: Frame, y: Frame, **metadata: Frame) -> Self:
        with fitting(self, X):
            specs = [kernel_spec(suited_to(self, X))]
            X, y, metadata = matched(X, y, metadata)
            X, metadata = as_rows(self, X, metadata)
            check_aligned(X=X, y=y, **metadata)
            features, seed = read_x(self, X, specs), draw_seed(self.random_state)
            problem = pose(self, features, y, metadata, seed, specs)
            check_feasible(problem, specs, features.n_features)
            features = evened_out(features, problem.design, [self.kernel])
            ((_, problem),) = problem.by_kind(features)
            evaluation = Evaluation(problem, [(specs[0], features)])
            result = methods.run_test(evaluation, request_of(self, keep=True))
            record(self, Fitted(result, features, evaluation), metadata)
        return self

    def _set_own_attributes(self, fitted: Fitted) -> None:
        """Set the fitted attributes that only this test has."""

    def _resolved_params(self) -> dict[str, object]:
        """The parameters that `fit` resolved."""
        return {"kernel": self.kernel_, "serial": self.serial_ and self.serial}

    def _null_hypothesis(self, design: Design) -> str:
        return self._hypothesis

    def _setting_rows(self) -> list[tuple[str, str]]:
        """What the summary says of this test's own parameters."""
        gamma = getattr(self, "regularization", None)
        return [] if gamma is None else [("Regularization", f"{gamma:g}")]

    def summary(self) -> str:
        """Describe the test and its result in a few lines.

        Returns
        -------
        summary : str
            Text to print.
        """
        check_is_fitted(self)
        return _summary.fields(*report(self))


def metadata_names(test: BaseKernelTest) -> list[str]:
    parameters = inspect.signature(test.fit).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def metadata_requests(*names: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The default requests of `fit` and of `score`."""
    requested = dict.fromkeys(names, True)
    # Pipeline.score routes sample_weight=None, and fails if no step knows the name.
    return requested, {**requested, "sample_weight": None}


def regularization_value(regularization: float | None) -> float:
    """γ as a number, with infinity for none."""
    if regularization is None:
        return np.inf
    check_number(regularization, "regularization", "None or ")
    return float(regularization)


def kernel_spec(test: BaseKernelTest) -> KernelSpec:
    """Check a test's parameters, and return those that make its matrix."""
    test._check_parameters()
    gamma = regularization_value(getattr(test, "regularization", None))
    on_y = getattr(test, "response_kernel", None)
    return KernelSpec(kernel_of(test), test.n_components, np.array([gamma]), on_y)


def suited_to(test: BaseKernelTest, X: Frame) -> BaseKernelTest:
    """The test, or a copy with the default kernel for genotypes from a file."""
    is_open = test.kernel is None and isinstance(test, BaseResponseTest)
    if is_open and isinstance(X, Genotypes):
        test = copy(test)
        test.kernel = Variants()
    return test


def request_of(test: BaseKernelTest, keep: bool = False) -> Request:
    return Request(test.method, test.n_resamples, test.alpha, keep)


def as_rows(
    test: BaseKernelTest, X: Frame, metadata: Metadata
) -> tuple[Frame, Metadata]:
    return test._as_rows(X, metadata)


def read_x(test: BaseKernelTest, X: Frame, specs: Sequence[KernelSpec]) -> Features:
    """Validate X for these kernels, and record its columns on the test."""
    return test._read(X, True, schema_for(spec.kernel for spec in specs))


def pose(
    test: BaseKernelTest,
    features: Features,
    y: Frame,
    metadata: Metadata,
    seed: int,
    specs: Sequence[KernelSpec],
) -> Problem:
    """A test's problem for these kernels. Refuse it, or warn, as its design says."""
    problem = test._problem(
        features, y, _settings(test, seed, specs, features), **metadata
    )
    if problem.design.refusal is not None:
        raise ValueError(problem.design.refusal)
    for note in problem.design.notes:
        if note.warns:
            warnings.warn(note.text, UserWarning, stacklevel=4)
    return problem


def _settings(
    test: BaseKernelTest, seed: int, specs: Sequence[KernelSpec], features: Features
) -> Settings:
    regularised = any(np.isfinite(spec.regularization).any() for spec in specs)
    approximate = any(spec.n_components for spec in specs)
    serial = test.serial if isinstance(test.serial, str) else bool(test.serial)
    on_y = [spec.response_kernel for spec in specs]
    return Settings(
        seed,
        test.method,
        serial,
        test.alpha,
        regularised,
        approximate,
        features.samples is not None
        or any(isinstance(s.kernel, Variants) for s in specs),
        all(spec.is_plain_variants for spec in specs),
        tuple(
            kernel
            for k, kernel in enumerate(on_y)
            if not any(same_value(kernel, earlier) for earlier in on_y[:k])
        ),
    )


def record(test: BaseKernelTest, fitted: Fitted, metadata: Metadata) -> None:
    """Set a test's fitted attributes."""
    result, design = fitted.result, fitted.evaluation.problem.design
    test.statistic_, test.snr_ = float(result.statistic[0]), float(result.snr[0])
    test.pvalue_, test.pvalue_method_ = float(result.pvalue[0]), str(result.method[0])
    test.serial_, test._samples = design.units.in_series, fitted.features.samples
    kernel = fitted.evaluation.kernels[fitted.kernel][0].kernel
    if isinstance(kernel, Variants):
        test.kernel_, counts = clone(kernel), count_variants(fitted.features, [kernel])
        test.n_variants_, test.n_carriers_ = (int(count[0]) for count in counts)
    else:
        resolved = fitted.evaluation.resolved[fitted.kernel]
        test.kernel_ = resolved.kernel()
        for name, value in resolved.attributes.items():
            setattr(test, name, value)
    if result.resamples is not None:
        excess = result.resamples.excess[0].astype(np.float64)
        test.null_distribution_ = test.statistic_ + excess * result.deviation[0]
    if reason := _why_uninformative(fitted):
        warnings.warn(f"{reason}, so the p-value is 1.", UserWarning, stacklevel=4)
        test.pvalue_ = 1.0
    test.reject_ = bool(test.pvalue_ <= test.alpha)
    test._seed, test._notes = design.seed, [note.text for note in design.notes]
    test._counts = fitted.features.n_rows, design.units.n_rows, design.units.count
    needed = ("covariates", "gradients", "kinship")
    test._required = [name for name in needed if metadata.get(name) is not None]
    test._tested = test._null_hypothesis(design)
    test._tested += ", given the covariates" * ("covariates" in test._required)
    test._tested += ", within each stratum" * (design.response.strata is not None)
    test._missing, features = None, fitted.features
    if test.reject_ and schema_for([test.kernel_]) and not features.are_finite():
        test._missing = missing_text(features, design, test.alpha)
    test._set_own_attributes(fitted)


def _why_uninformative(fitted: Fitted) -> str | None:
    features, design = fitted.features, fitted.evaluation.problem.design
    null, varies = design.nulls[0], fitted.result.deviation[0] > 0
    if not null.energy:
        return design.why_constant
    if varies and null.centres:
        return None
    if features.kernel_rows is None and not features.varying_columns().any():
        return "X is constant: all its rows are equal"
    if varies:
        return None
    kernel = fitted.evaluation.kernels[fitted.kernel][0].kernel
    if isinstance(kernel, Variants) and not count_variants(features, [kernel])[0][0]:
        return "No variant passes the kernel's filters"
    gram = fitted.evaluation.resolved[fitted.kernel].gram
    if gram.own is not None and not (design.is_resampled and null.name != "wild"):
        return 'No two rows share a value, and only method="auto" sees single carriers'
    first = np.abs(to_host(gram.block(Block(slice(0, 1), ALL)))[0, 0])
    if first[1:].max() < 1e-12 * first[0]:
        return "The kernel is all but zero between rows: its length scale is too small"
    return None


def rescore(
    test: BaseKernelTest, X: Frame, y: Frame, **metadata: Frame
) -> tuple[float, float]:
    """The SNR and the estimated power of a fitted test's kernel on these rows."""
    check_is_fitted(test)
    for name in test._required:
        if metadata.get(name) is None:
            raise ValueError(
                f"This test was fitted with {name}, so score needs them too. In "
                "scikit-learn's searches, route them there with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
    X, y, metadata = matched(X, y, metadata)
    X, metadata = as_rows(test, X, metadata)
    check_aligned(X=X, y=y, **metadata)
    features = test._read(X, False, schema_for([test.kernel_]))
    resolved = type(test)(**test.get_params(deep=False) | test._resolved_params())
    specs = [kernel_spec(resolved)]
    with this_thread_only(is_on_device(X)):
        settings = _settings(test, test._seed, specs, features)
        problem = resolved._problem(features, y, settings, **metadata)
        check_feasible(problem, specs, features.n_features)
        features = evened_out(features, problem.design, [test.kernel_])
        ((_, problem),) = problem.by_kind(features)
        evaluation = Evaluation(problem, [(specs[0], features)])
        result = methods.describe(evaluation, request_of(test))
    return float(result.snr[0]), power_of(result, test.alpha)


def power_of(result: Result, alpha: float) -> float:
    return float(tails.power(result.snr, result.degrees_of_freedom, alpha)[0])


def report(test: BaseKernelTest) -> tuple[str, list[tuple[str, str]]]:
    """The title and the rows of a fitted test's summary."""
    (n_rows, n_used, n_units), width = test._counts, test.n_features_in_
    data = f"{n_rows:,} rows, {width:,} column{'s' * (width != 1)}"
    data += f", {n_used:,} rows tested" * (n_used != n_rows)
    data += f", in {n_units:,} independent units" * (n_units != n_used)
    if hasattr(test, "n_variants_"):
        data += f"; {test.n_variants_:,} variant(s) in {test.n_carriers_:,} carrier(s)"
    n_resamples = len(getattr(test, "null_distribution_", ()))
    verdict = "rejected" if test.reject_ else "not rejected"
    return test._title, [
        ("Null hypothesis", test._tested),
        *[("Samples", test._samples)] * bool(test._samples),
        ("Data", data),
        *(("Design", note) for note in test._notes),
        ("Kernel", _summary.describe(test.kernel_, 110)),
        *test._setting_rows(),
        (test._statistic_name, f"{test.statistic_:.4g}"),
        ("Signal to noise", f"{test.snr_:.3g}"),
        (
            "p-value",
            _summary.pvalue_text(test.pvalue_, test.pvalue_method_, n_resamples),
        ),
        ("Decision", f"null hypothesis {verdict} at level {test.alpha:g}"),
        *[("Missing values", test._missing)] * bool(test._missing),
    ]


class BaseResponseTest(BaseKernelTest):
    """The parameters of the tests against a response."""

    def __init__(
        self,
        kernel: KernelLike = None,
        *,
        regularization: float | None = None,
        method: str = "auto",
        n_resamples: int | None = None,
        serial: str | bool = "auto",
        n_components: int | None = None,
        alpha: float = 0.05,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.regularization = regularization
        self.method = method
        self.n_resamples = n_resamples
        self.serial = serial
        self.n_components = n_components
        self.alpha = alpha
        self.random_state = random_state
        self.verbose = verbose

    def _require(self, y: Frame) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
