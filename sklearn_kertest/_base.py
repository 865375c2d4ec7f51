"""The flow of `fit` that all tests share."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from . import _summary
from ._binding import Binder, Bound, is_precomputed, unit_scaler
from ._design import Design, Needs
from ._engine import tails
from ._engine.arrays import ALL, to_host
from ._engine.gram import Block
from ._engine.tasks import blas_threads, verbosity
from ._procedure import Evaluation, Family, Outcome, Request
from ._sample import Sample, read_sample
from ._validation import (
    check_aligned,
    check_level,
    check_number,
    check_option,
    draw_seed,
    fresh_fit,
)
from .kernels import Gaussian


class KernelMixin(BaseEstimator):
    """An estimator whose `kernel` may be None."""

    kernel: Any

    def _default_kernel(self) -> Any:
        return Gaussian(transform=unit_scaler())

    def _kernel(self) -> Any:
        return self._default_kernel() if self.kernel is None else self.kernel

    def set_params(self, **params: Any) -> Any:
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
        nested = {k: params.pop(k) for k in list(params) if k.startswith("kernel__")}
        super().set_params(**params)
        if nested:
            self.kernel = self._kernel()
        return super().set_params(**nested)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags


class BaseKernelTest(KernelMixin, metaclass=ABCMeta):
    """Validate, resolve the kernel, compare a form with its null, and keep the result.

    A subclass says how its arguments make a design, and how its kernel makes a matrix.
    """

    _methods: ClassVar[tuple[str, ...]]
    #: The arguments of `fit` besides X and y.
    _metadata: ClassVar[tuple[str, ...]]
    _title: ClassVar[str]
    _hypothesis: ClassVar[str]
    _statistic_name: ClassVar[str]

    method: str
    n_resamples: int | None
    n_components: int | None
    alpha: float
    random_state: Any
    verbose: int

    @abstractmethod
    def _design(
        self, sample: Sample, y: Any, seed: int, needs: Needs, **metadata: Any
    ) -> Design: ...

    @abstractmethod
    def _bind(self, binder: Binder, design: Any) -> Bound:
        """The matrix of the form, with a row for each unit of the design."""

    def _check_for_fit(self, design: Any) -> None:
        """Refuse, or warn of, a design that can be scored but not tested."""

    def _reconstructs(self, estimators: list[Any]) -> bool:
        """Whether `_comparable` has work to do for these kernels or pipelines."""
        return False

    def _comparable(self, sample: Sample, design: Any, estimators: list[Any]) -> Sample:
        """The sample, changed if that is needed for the null hypothesis to hold."""
        return sample

    def _simulator(
        self, sample: Sample, bound: Bound, design: Design
    ) -> Callable[[int], Sample] | None:
        """A function that draws a sample from a fitted model, if the null needs it."""
        return None

    def _check_parameters(self) -> None:
        check_option(self.method, "method", self._methods)
        check_level(self.alpha)
        if isinstance(self.kernel, type):
            raise ValueError(
                f"kernel is a class; make an instance, as in {self.kernel.__name__}()."
            )
        for name in ("n_resamples", "n_components"):
            if getattr(self, name) is not None:
                check_number(getattr(self, name), name, "None or ", Integral)

    def _regularization(self) -> float:
        return regularization_value(getattr(self, "regularization", None))

    def _needs(self) -> Needs:
        return Needs(np.isfinite(self._regularization()), (self.n_components,))

    def _read(self, X: Any, reset: bool = True) -> Sample:
        return read_sample(
            self, X, reset=reset, precomputed=is_precomputed(self.kernel)
        )

    def _evaluate(self, sample: Sample, design: Design) -> Evaluation:
        family = Family(self, sample, np.array([self._regularization()]))
        return Evaluation([family], design)

    def _procedure(
        self, sample: Sample, y: Any, seed: int, metadata: dict[str, Any]
    ) -> "SingleKernel":
        design = self._design(sample, y, seed, self._needs(), **metadata)
        self._check_for_fit(design)
        return SingleKernel(self, design)

    def _fit(self, X: Any, y: Any, **metadata: Any) -> Any:
        with fresh_fit(self), verbosity(self.verbose), blas_threads.held():
            self._check_parameters()
            check_aligned(X=X, y=y, **metadata)
            sample, seed = self._read(X), draw_seed(self.random_state)
            design = self._procedure(sample, y, seed, metadata).design
            sample = self._comparable(sample, design, [self.kernel])
            evaluation = self._evaluate(sample, design)
            outcome = evaluation.run(Request(level=self.alpha, keep=True))
            self._record(outcome, evaluation.bounds[0], sample, design)
        return self

    def _record(
        self, outcome: Outcome, bound: Bound, sample: Sample, design: Any
    ) -> None:
        """Set the fitted attributes from the outcome of one set."""
        self.statistic_ = float(outcome.statistic[0])
        self.snr_ = float(outcome.snr[0])
        self.pvalue_ = float(outcome.pvalue[0])
        self.pvalue_method_ = str(outcome.method[0])
        self.kernel_ = bound.kernel()
        for name, value in bound.attributes.items():
            setattr(self, name, value)
        if outcome.resampled is not None and outcome.resampled.excess is not None:
            excess = outcome.resampled.excess[0].astype(np.float64)
            self.null_distribution_ = self.statistic_ + excess * outcome.deviation[0]
        if reason := _why_uninformative(outcome, bound, sample, design):
            warnings.warn(f"{reason}, so the p-value is 1.", UserWarning, stacklevel=5)
            self.pvalue_ = 1.0
        self.reject_ = bool(self.pvalue_ <= self.alpha)
        self._seed, self._n_units = design.seed, design.n_units
        self._n_rows, self._n_used = sample.n_rows, len(design.all_rows())
        self._required = [
            name
            for name in ("covariates", "gradients")
            if getattr(design, name, None) is not None
        ]

    def _as_fitted(self) -> "BaseKernelTest":
        """An unfitted test with all that `fit` resolved as its parameters."""
        return type(self)(**{**self.get_params(deep=False), "kernel": self.kernel_})

    def _score(self, X: Any, y: Any, **metadata: Any) -> tuple[float, float]:
        """The SNR and the estimated power of the fitted kernel on these rows."""
        check_is_fitted(self)
        for name in self._required:
            if metadata.get(name) is None:
                raise ValueError(
                    f"This test was fitted with {name}, so score needs them too. In "
                    "scikit-learn's searches, route them there with "
                    "sklearn.set_config(enable_metadata_routing=True)."
                )
        check_aligned(X=X, y=y, **metadata)
        sample, test = self._read(X, reset=False), self._as_fitted()
        design = test._design(sample, y, self._seed, self._needs(), **metadata)
        sample = test._comparable(sample, design, [self.kernel_])
        with blas_threads.held():
            outcome = test._evaluate(sample, design).run(None)
        return float(outcome.snr[0]), self._power(outcome)

    def _power(self, outcome: Outcome) -> float:
        return float(
            tails.power(outcome.snr, outcome.degrees_of_freedom, self.alpha)[0]
        )

    def _summary_rows(self) -> list[tuple[str, str]]:
        columns = "column" if self.n_features_in_ == 1 else "columns"
        rows = f"{self._n_rows:,} rows, {self.n_features_in_:,} {columns}"
        if self._n_used != self._n_rows:
            rows += f", {self._n_used:,} rows tested"
        if self._n_units != self._n_used:
            rows += f", in {self._n_units:,} independent units"
        given = ", given the covariates" if "covariates" in self._required else ""
        n_resamples = len(getattr(self, "null_distribution_", ()))
        verdict = "rejected" if self.reject_ else "not rejected"
        setting = [("Data", rows), ("Kernel", _summary.describe(self.kernel_, 110))]
        if np.isfinite(regularization := self._regularization()):
            setting.append(("Regularization", f"{regularization:g}"))
        pvalue = _summary.pvalue_text(self.pvalue_, self.pvalue_method_, n_resamples)
        return [
            ("Null hypothesis", self._hypothesis + given),
            *setting,
            (self._statistic_name, f"{self.statistic_:.4g}"),
            ("Signal to noise", f"{self.snr_:.3g}"),
            ("p-value", pvalue),
            ("Decision", f"null hypothesis {verdict} at level {self.alpha:g}"),
        ]

    def summary(self) -> str:
        """Describe the test and its result in a few lines.

        Returns
        -------
        summary : str
            Text to print.
        """
        check_is_fitted(self)
        return _summary.fields(self._title, self._summary_rows())


@dataclass(frozen=True)
class SingleKernel:
    """A test, ready to run on any stack of sets."""

    test: BaseKernelTest
    design: Design

    @property
    def tests(self) -> list[BaseKernelTest]:
        return [self.test]

    n_candidates: ClassVar[int] = 1
    params: ClassVar[tuple[dict[str, Any], ...]] = ()

    def __call__(self, sample: Sample, request: Request) -> Outcome:
        return self.test._evaluate(sample, self.design).run(request)


def metadata_requests(names: tuple[str, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The default requests of `fit` and of `score`."""
    requested = dict.fromkeys(names, True)
    # Pipeline.score routes sample_weight=None, and fails if no step knows the name.
    return requested, {**requested, "sample_weight": None}


def regularization_value(regularization: Any) -> float:
    """γ as a number, with infinity for none."""
    if regularization is None:
        return np.inf
    check_number(regularization, "regularization", "None or ")
    return float(regularization)


def _why_uninformative(
    outcome: Outcome, bound: Bound, sample: Sample, design: Design
) -> str | None:
    if not design.null.energy and design.is_part:
        return "y has no variation left in the testing half"
    if not design.null.energy:
        within = "" if getattr(design, "strata", None) is None else " in each stratum"
        return f"y is constant{within}"
    if outcome.deviation[0] > 0 and design.null.centres:
        return None
    if sample.kernel_rows is None and not sample.varying_columns().any():
        return "X is constant: all its rows are equal"
    if outcome.deviation[0] > 0:
        return None
    first = np.abs(to_host(bound.gram.block(Block(slice(0, 1), ALL)))[0, 0])
    if first[1:].max() < 1e-12 * first[0]:
        return "The kernel is all but zero between rows: its length scale is too small"
    return None
