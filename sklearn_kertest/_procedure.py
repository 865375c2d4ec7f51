"""From kernels and a design to statistics and p-values, for a stack of sets.

A single test is one kernel on one set, a search is many kernels, and a scan many sets.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ._binding import Binder, Bound
from ._design import Design
from ._engine import tails
from ._engine.arrays import ALL
from ._engine.caching import cached_property
from ._engine.candidates import Candidates
from ._engine.chi_square_mixture import mixture_tail
from ._engine.gram import Block
from ._engine.nulls import PermutationNull
from ._engine.resamplers import Maximum, Refits
from ._engine.resampling import Resampled, Resampler, resample
from ._engine.spectral import regularised
from ._response_design import ResponseDesign
from ._sample import Sample

RESAMPLING_METHODS = ("auto", "permutation", "wild")
N_RESAMPLES, N_REFITS = 9999, 199


@dataclass(frozen=True)
class Family:
    """One test's kernel on a sample, at values of γ where infinity stands for none.

    `regularization` has shape (n_values,), or (n_sets, 1) for a value in each set.
    """

    test: Any
    sample: Sample
    regularization: np.ndarray


@dataclass(frozen=True)
class Request:
    """How a caller wants its p-values."""

    #: The level in force, if known; the default method draws enough to decide at it.
    level: float | None = None
    #: Whether to return the resampled statistics.
    keep: bool = False
    #: Whether to give every set all of the resamples, as Westfall–Young needs.
    complete: bool = False


@dataclass
class Outcome:
    """The result for each set."""

    statistic: np.ndarray
    snr: np.ndarray
    degrees_of_freedom: np.ndarray
    #: The null standard deviation of `statistic`.
    deviation: np.ndarray
    chosen: np.ndarray
    pvalue: np.ndarray = field(default_factory=lambda: np.empty(0))
    method: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: Whether more resamples than the request allowed could change a decision.
    unresolved: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=bool))
    resampled: Resampled | None = None

    @classmethod
    def assemble(
        cls, pieces: Sequence["Outcome"], sets: Sequence[np.ndarray]
    ) -> "Outcome":
        """One outcome, in the order of the sets' numbers, from those of some each."""
        order = np.argsort(np.concatenate(sets))
        joined = {
            name: np.concatenate([getattr(piece, name) for piece in pieces])[order]
            for name in vars(pieces[0])
            if name != "resampled"
        }
        return cls(**joined, resampled=pieces[0].resampled if len(order) == 1 else None)

    def or_larger(self, other: "Outcome", request: Request) -> "Outcome":
        """The outcome with each set's p-value raised to that of another."""
        raised = other.pvalue > self.pvalue
        names = ("pvalue", "method", "unresolved", "deviation")
        changes = {
            n: np.where(raised, getattr(other, n), getattr(self, n)) for n in names
        }
        source = other if raised.all() and not request.complete else self
        return replace(self, **changes, resampled=source.resampled)

    def with_pvalue(self, pvalue: np.ndarray, method: Any) -> "Outcome":
        methods = np.full(len(pvalue), method, dtype=object)
        unresolved = np.zeros(len(pvalue), dtype=bool)
        return replace(self, pvalue=pvalue, method=methods, unresolved=unresolved)


class Evaluation:
    """Families of kernels under one design. Their tests share a method."""

    def __init__(self, families: Sequence[Family], design: Design) -> None:
        self.families, self.design, self.test = families, design, families[0].test
        self._whole = Block(ALL, ALL)
        binders = {
            sample: Binder(sample.take_rows(design.rows), self._whole)
            for sample in dict.fromkeys(family.sample for family in families)
        }
        self.bounds: list[Bound] = [
            family.test._bind(binders[family.sample], design) for family in families
        ]

    @cached_property
    def candidates(self) -> Candidates:
        kernels = [
            (bound.gram, family.regularization)
            for bound, family in zip(self.bounds, self.families, strict=True)
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            candidates = Candidates(kernels, self.design.null, self._whole)
        norms = candidates.gather(lambda statistic: statistic.form.squared_norm)
        if not np.isfinite(norms).all():
            raise ValueError(
                "The kernel's values overflow or are NaN. Rescale X, or the gradients."
            )
        return candidates

    def describe(self, chosen: np.ndarray | None = None) -> Outcome:
        """The statistic of each set's chosen candidate; by default, of largest SNR."""
        candidates, scale = self.candidates, self.design.scale
        chosen = candidates.snr.argmax(axis=1) if chosen is None else chosen
        at = np.arange(len(chosen)), chosen
        return Outcome(
            candidates.gather(lambda statistic: statistic.observed)[at] * scale,
            candidates.snr[at],
            candidates.degrees_of_freedom[at],
            candidates.gather(lambda statistic: statistic.deviation)[at] * scale,
            chosen,
        )

    def run(self, request: Request | None) -> Outcome:
        """Test one candidate by its own method. With no request, give no p-value."""
        outcome, second = self._run(request), self.design.second_opinion
        if request is None or second is None:
            return outcome
        return outcome.or_larger(self.under(second)._run(request), request)

    def under(self, design: Design) -> "Evaluation":
        """The same matrices under another null."""
        other = copy(self)
        other.design = design
        vars(other).pop("candidates", None)
        return other

    def _run(self, request: Request | None) -> Outcome:
        if self.test.method in RESAMPLING_METHODS:
            return self.describe() if request is None else self.resample(request)
        outcome = self._analytic()
        if request is not None and request.complete:
            outcome.resampled = self.resample(request).resampled
        return outcome

    def _analytic(self) -> Outcome:
        method = self.test.method
        if method == "skat":
            return self._skat()
        if method in ("satterthwaite", "normal"):
            return self._he(method)
        outcome = self.describe()
        tail = self.candidates.pearson_tail(np.arange(len(outcome.snr)), outcome.snr)
        assert tail is not None
        return outcome.with_pvalue(tail, method)

    def resample(
        self,
        request: Request,
        resampler: Resampler | None = None,
        chosen: np.ndarray | None = None,
    ) -> Outcome:
        """Compare the largest SNR, or another resampler's statistic, with its null."""
        resampler = resampler or self.bootstrap() or Maximum(self.candidates)
        refits = isinstance(resampler, Refits)
        resampled = resample(
            resampler,
            self.test.n_resamples or (N_REFITS if refits else N_RESAMPLES),
            adaptive=self.test.method not in ("permutation", "wild"),
            early=not request.complete,
            level=request.level,
            keep=request.keep,
        )
        return replace(
            self.describe(chosen),
            pvalue=resampled.pvalue,
            method=resampled.method,
            unresolved=resampled.unresolved,
            resampled=resampled,
        )

    def bootstrap(self, n_jobs: int | None = None) -> Refits | None:
        """Where the test fits a model, refit it to samples of that model."""
        simulate = self.test._simulator(
            self.families[0].sample, self.bounds[0], self.design
        )
        if simulate is None:
            return None

        families, design = self.families, self.design

        def refit(draw: int) -> np.ndarray:
            sample = simulate(draw)
            simulated = [replace(family, sample=sample) for family in families]
            return Evaluation(simulated, design).candidates.snr.max(axis=1)

        return Refits(self.candidates.snr.max(axis=1), refit, "bootstrap", n_jobs)

    def _he(self, method: str) -> Outcome:
        outcome, null = self.describe(), self.design.null
        constant = outcome.deviation == 0
        # He et al. give formulas for one response without covariates. Elsewhere, and
        # where their variance fails, the exact permutation moments take their place.
        if (
            isinstance(null, PermutationNull)
            and null.basis is None
            and len(null.weights) == 1
        ):
            (part,) = self.candidates.parts
            moments = tails.he_moments(part.statistic, null.weights[0], part.shift)
            form, deviation, df = (moment[:, 0] for moment in moments)
            usable = np.isfinite(deviation) & ~constant
            outcome.statistic[usable] = form[usable] * self.design.scale
            outcome.snr[usable] = form[usable] / deviation[usable]
            outcome.degrees_of_freedom[usable] = df[usable]
        if method == "normal":
            pvalue = tails.normal_tail(outcome.snr)
        else:
            pvalue = tails.chi_square_tail(outcome.snr, outcome.degrees_of_freedom)
        return outcome.with_pvalue(np.where(constant, 1.0, pvalue), method)

    def _skat(self) -> Outcome:
        assert isinstance(self.design, ResponseDesign)
        gram, regularization = self.bounds[0].gram, self.families[0].regularization
        if np.isfinite(regularization).all():
            gram = regularised(gram, regularization, self._whole)
        statistic, weights = tails.score_statistic(gram, *self.design.score_model)
        mean, deviation = weights.sum(axis=1), np.sqrt(2 * np.vecdot(weights, weights))
        precision = 1 / np.where(deviation > 0, deviation, np.inf)
        outcome = Outcome(
            statistic,
            (statistic - mean) * precision,
            tails.chi_square_df(mean, precision),
            deviation,
            np.zeros(len(statistic), dtype=int),
        )
        return outcome.with_pvalue(mixture_tail(statistic, weights), "skat")
