"""P-values that allow for the choice of a candidate."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .._base import BaseKernelTest
from .._binding import Bound
from .._design import MIN_UNITS, Design
from .._engine.draws import Stream, child_seed, generator
from .._engine.resamplers import Refits
from .._engine.tasks import map_jobs
from .._procedure import Evaluation, Family, Outcome, Request
from .._response_design import ResponseDesign
from .._sample import Sample
from ..multitest import aggregate_split_pvalues
from .data import SearchData, View, take_rows
from .selection import Selector


@dataclass
class Calibrated:
    """A search's outcome, with what a fitted search reports of its one set."""

    outcome: Outcome
    #: Of shape (n_splits, n_sets, n_candidates).
    scores: np.ndarray
    #: The data and design on which the outcome's statistic was computed.
    data: SearchData
    design: Design
    #: The chosen candidate of the first set.
    bound: Bound
    #: How often each candidate was chosen: (n_sets, n_candidates).
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Calibration:
    """A search, ready to run on any stack of sets."""

    selector: Selector
    design: Design
    kind: str
    n_splits: int
    n_jobs: int | None = None

    @property
    def tests(self) -> list[BaseKernelTest]:
        return [group.test for group in self.selector.grid.groups]

    @property
    def n_candidates(self) -> int:
        return len(self.selector.grid.params)

    @property
    def params(self) -> list[dict[str, Any]]:
        """The candidates, in the order that an outcome's `chosen` refers to."""
        grid = self.selector.grid
        return [grid.params[position] for position in grid.position]

    def __call__(self, sample: Sample, request: Request) -> Outcome:
        return self.run(SearchData({(): View(sample)}), request).outcome

    def run(self, data: SearchData, request: Request) -> Calibrated:
        if self.kind == "resampling":
            result = self._resample(data, request)
        elif self.kind == "split":
            result = self._split(data, request, 0)
        else:
            return self._multisplit(data, request)
        result.shares = result.outcome.chosen[:, None] == np.arange(self.n_candidates)
        return result

    def _bound(self, evaluation: Evaluation, chosen: np.ndarray) -> Bound:
        return evaluation.bounds[self.selector.grid.group_of[chosen[0]]]

    def _resample(self, data: SearchData, request: Request) -> Calibrated:
        """Repeat the whole choice in every resample."""
        evaluation = self.selector.evaluate(data, self.design)
        result = self._resample_under(evaluation, data, request)
        if (second := self.design.second_opinion) is not None:
            other = self._resample_under(evaluation.under(second), data, request)
            result.outcome = result.outcome.or_larger(other.outcome, request)
        return result

    def _resample_under(
        self, evaluation: Evaluation, data: SearchData, request: Request
    ) -> Calibrated:
        selector, design = self.selector, evaluation.design
        resampler: Any = evaluation.bootstrap(self.n_jobs)
        if resampler is not None and not (
            selector.is_largest_snr and len(data.views) == 1
        ):
            raise ValueError(
                'With a family of mixtures, calibration="resampling" needs '
                'scoring="snr" and one set of earlier steps. Use calibration="split".'
            )
        if data.learns_from_y or callable(selector.scoring):
            scores, chosen = selector.choose(data, evaluation)
            resampler = self._refits(data, evaluation.describe(chosen).snr)
        else:
            scores, chosen = replace(selector, folds=None).choose(data, evaluation)
            if not selector.is_largest_snr:
                resampler = selector.in_every_resample(data, evaluation)
                chosen = resampler.chosen
        outcome = evaluation.resample(request, resampler, chosen)
        return Calibrated(
            outcome, scores[None], data, design, self._bound(evaluation, chosen)
        )

    def _refits(self, data: SearchData, observed: np.ndarray) -> Refits:
        design = self.design
        if not (
            isinstance(design, ResponseDesign)
            and design.covariates is None
            and design.rows is None
            and not design.signs
        ):
            cause = (
                "A step that learns from y"
                if data.learns_from_y
                else "A scoring function"
            )
            raise ValueError(
                f"{cause} must be refitted to a permuted y under "
                'calibration="resampling", and here y cannot be permuted: there are '
                'covariates, clusters or random signs. Use calibration="split" or '
                '"multisplit".'
            )
        refit, count = partial(self._refit, data), design.null.n_arrangements
        return Refits(observed, refit, "permutation", self.n_jobs, count)

    def _refit(self, data: SearchData, draw: int) -> np.ndarray:
        assert isinstance(self.design, ResponseDesign)
        order = self.design.null.source.draw(range(draw, draw + 1))[0]
        data = data.learnt_from(self.selector.grid, order)
        data = replace(data, y=take_rows(data.y, order))
        evaluation = self.selector.evaluate(data, self.design.permuted(order))
        chosen = self.selector.choose(data, evaluation)[1]
        return evaluation.candidates.snr[np.arange(len(chosen)), chosen]

    def _split(self, data: SearchData, request: Request, number: int) -> Calibrated:
        """Choose on one half of the units, and test on the other."""
        selector, grid = self.selector, self.selector.grid
        design = replace(
            self.design, seed=child_seed(self.design.seed, Stream.SPLITS, number)
        )
        half = design.deal(2, generator(design.seed, Stream.SPLITS), blind=False)
        if np.bincount(half, minlength=2).min() < MIN_UNITS:
            raise ValueError(
                f"calibration={self.kind!r} needs at least {MIN_UNITS} samples or "
                f"clusters in each half; got {design.n_units} in all. Use "
                'calibration="resampling".'
            )
        choosing, testing = (design.take(np.flatnonzero(half == k)) for k in (1, 0))
        data = data.learnt_on(grid, choosing.all_rows())
        scores, chosen = selector.choose(data, selector.evaluate(data, choosing))

        # Sets that chose one kernel are tested together, each at its own γ.
        regularization = grid.regularization[chosen]
        kinds = 2 * grid.group_of[chosen] + np.isinf(regularization)
        pieces: list[Outcome] = []
        members = []
        for kind in dict.fromkeys(kinds.tolist()):
            sets, group = np.flatnonzero(kinds == kind), grid.groups[kind // 2]
            sample = data.views[group.head_key].sample.take_sets(sets)
            evaluation = Evaluation(
                [Family(group.test, sample, regularization[sets, None])], testing
            )
            if not pieces:
                bound = evaluation.bounds[0]
            pieces.append(evaluation.run(request))
            members.append(sets)
        outcome = replace(Outcome.assemble(pieces, members), chosen=chosen)
        return Calibrated(outcome, scores[None], data, testing, bound)

    def _one_of_many(
        self, data: SearchData, request: Request, number: int
    ) -> tuple[Outcome, np.ndarray]:
        result = self._split(data, request, number)
        # Only a search on its own reports the scores.
        return result.outcome, result.scores[0, :1]

    def _multisplit(self, data: SearchData, request: Request) -> Calibrated:
        """Combine the p-values of many splits, and describe the usual choice."""
        split = partial(self._one_of_many, data, replace(request, keep=False))
        numbers = range(self.n_splits)
        outcomes, scores = zip(
            *map_jobs(split, numbers, self.n_jobs, "splits", self.n_splits), strict=True
        )
        votes = np.zeros((data.first.n_sets, self.n_candidates))
        for outcome in outcomes:
            votes[np.arange(len(votes)), outcome.chosen] += 1
        # The kernel that won most often, and of its values of γ the one that did.
        grid = self.selector.grid
        by_kernel = np.add.reduceat(
            votes, [group.span.start for group in grid.groups], axis=1
        )
        chosen = np.where(
            grid.group_of == by_kernel.argmax(axis=1)[:, None], votes, -1
        ).argmax(axis=1)
        evaluation = self.selector.evaluate(data, self.design)
        pvalue = np.asarray(aggregate_split_pvalues([o.pvalue for o in outcomes]))
        outcome = evaluation.describe(chosen).with_pvalue(pvalue, "multisplit")
        outcome.unresolved = np.any(
            [outcome.unresolved for outcome in outcomes], axis=0
        )
        bound = self._bound(evaluation, chosen)
        return Calibrated(
            outcome, np.array(scores), data, self.design, bound, votes / self.n_splits
        )
