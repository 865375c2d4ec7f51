"""P-values that allow for the choice of a candidate."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._base import Fitted
from .._data.features import Features
from .._engine.seeds import Stream, child_seed, generator
from .._engine.tasks import map_jobs
from .._inference.carriers import CarrierStatistic
from .._inference.methods import describe, resample, run_test, under_every_null
from .._inference.monte_carlo import monte_carlo
from .._inference.problem import Evaluation, Problem
from .._inference.resamplers import Refits
from .._inference.result import Request, Result
from .._inference.statistic import Statistic
from .._nulls.units import MIN_UNITS
from ..multitest import aggregate_split_pvalues
from .data import SearchData, View, take_rows
from .selection import SelectionRule


@dataclass(frozen=True)
class Calibrated:
    """A search's result, with what a fitted search reports of its first set."""

    fitted: Fitted
    #: The chosen candidate's view of the data on which the statistic was computed.
    view: View
    #: Of shape (n_splits, n_candidates), and masked for degenerate candidates.
    scores: np.ma.MaskedArray
    #: How often each candidate was chosen.
    shares: np.ndarray
    #: That of all candidates on all rows, if there was one.
    statistic: Statistic | None = None


@dataclass(frozen=True)
class Calibration:
    """A search, ready to run on any stack of sets."""

    rule: SelectionRule
    kind: str
    n_splits: int
    n_jobs: int | None = None

    def __call__(
        self, problem: Problem, features: Features, request: Request
    ) -> Result:
        return self.run(
            problem, SearchData({(): View(features)}), request
        ).fitted.result

    def run(self, problem: Problem, data: SearchData, request: Request) -> Calibrated:
        if self.kind == "resampling":
            return self._resample(problem, data, request)
        if self.kind == "split":
            return self._split(problem, data, request, 0)
        return self._multisplit(problem, data, request)

    def _calibrated(
        self,
        result: Result,
        evaluation: Evaluation,
        data: SearchData,
        scores: np.ma.MaskedArray,
    ) -> Calibrated:
        grid, chosen = self.rule.grid, result.chosen[0]
        view = data.views[grid.paths[grid.path_of[chosen]].head_key]
        # The evaluation of a testing half has the chosen kernel alone.
        kernel = grid.path_of[chosen] if len(evaluation.kernels) > 1 else 0
        fitted = Fitted(result, view.features, evaluation, kernel)
        return Calibrated(fitted, view, scores, np.arange(len(grid.params)) == chosen)

    def _resample(
        self, problem: Problem, data: SearchData, request: Request
    ) -> Calibrated:
        """Repeat the whole choice in every resample."""
        rule, rows = self.rule, problem.design.units.rows
        if rows is not None and problem.design.permutes_y:
            # A row that is not tested is not permuted, so no step may learn its label.
            data = data.learnt_on(rule.grid, rows)
        evaluation = rule.evaluate(problem, data)
        if problem.simulate is not None and not (
            rule.is_largest_snr and len(data.views) == 1
        ):
            raise ValueError(
                'With a family to refit, calibration="resampling" needs scoring="snr" '
                'and one set of earlier steps. Use calibration="split".'
            )
        needs_refits = data.learns_from_y or callable(rule.scoring)
        once = rule if needs_refits else replace(rule, folds=None)
        scores, chosen = once.choose(data, evaluation)

        def test(_: Evaluation, statistic: Statistic, request: Request) -> Result:
            if needs_refits:
                result = evaluation.describe(statistic, chosen)
                refits = self._refits(problem, data, statistic, result.snr)
                return monte_carlo(refits, result, request)
            # The plain maximum is faster, and the same unless it is a degenerate 0.
            is_plain = np.array_equal(chosen, statistic.snr.argmax(axis=1))
            # Variants share one scale, on which power ranks them as the SNR does.
            is_largest = rule.is_largest_snr or isinstance(statistic, CarrierStatistic)
            if is_largest and (is_plain or problem.simulate is not None):
                return resample(evaluation, statistic, request, self.n_jobs)
            choice = rule.in_every_resample(data, problem, statistic)
            result = evaluation.describe(statistic, choice.chosen)
            return monte_carlo(choice, result, request)

        result = under_every_null(evaluation, test, request)
        statistic = evaluation.statistic
        result = replace(result, places=statistic.places)
        is_subset = rule.grid.has_subsets & (result.chosen == len(rule.grid.params) - 1)
        if is_subset.any():
            # What is reported of a subset is what a kernel on its columns gives.
            untested = partial(describe, request=request)
            found, first = self._apply(
                untested, problem, data, result.chosen, result.places, is_subset
            )
            evaluation = first if is_subset[0] else evaluation
            for name in ("statistic", "deviation", "snr", "degrees_of_freedom"):
                values = getattr(result, name).copy()
                values[is_subset] = getattr(found, name)
                result = replace(result, **{name: values})
        calibrated = self._calibrated(result, evaluation, data, scores[:1])
        return replace(calibrated, statistic=statistic)

    def _refits(
        self, problem: Problem, data: SearchData, statistic: Statistic, snr: np.ndarray
    ) -> Refits:
        if not problem.design.permutes_y:
            cause = (
                "A step that learns from y"
                if data.learns_from_y
                else "A scoring function"
            )
            raise ValueError(
                f"{cause} must be refitted to a permuted y under "
                'calibration="resampling", and here y cannot be permuted: there are '
                "covariates, averaged clusters or random signs. Use "
                'calibration="split" or "multisplit".'
            )
        refit = partial(self._refit, problem, data)
        return Refits(statistic, snr, refit, "permutation", self.n_jobs)

    def _refit(self, problem: Problem, data: SearchData, draw: int) -> np.ndarray:
        design = problem.design
        order = design.nulls[0].arrangements.draw(range(draw, draw + 1))[0]
        units, sources = design.units, np.arange(data.first.n_rows)
        sources[units.all_rows()] = units.first_rows()[order][units.labels()]
        data = replace(data, y=take_rows(data.y, sources))
        data = data.learnt_on(self.rule.grid, units.rows)
        design = replace(design, response=design.response.permuted(order))
        evaluation = self.rule.evaluate(replace(problem, design=design), data)
        chosen = self.rule.choose(data, evaluation)[1]
        return evaluation.statistic.snr[np.arange(len(chosen)), chosen]

    def _split(
        self, problem: Problem, data: SearchData, request: Request, number: int
    ) -> Calibrated:
        """Choose on one half of the units, and test on the other."""
        rule, grid = self.rule, self.rule.grid
        if problem.design.response.kinship is not None:
            raise ValueError(
                "With kinship, two halves of the samples are not independent. Use "
                'calibration="resampling".'
            )
        seed = child_seed(problem.design.seed, Stream.SPLITS, number)
        problem = replace(problem, design=replace(problem.design, seed=seed))
        half = problem.design.deal(2, generator(seed, Stream.SPLITS), blind=False)
        if np.bincount(half, minlength=2).min() < MIN_UNITS:
            raise ValueError(
                f"calibration={self.kind!r} needs at least {MIN_UNITS} samples or "
                f"clusters in each half; got {len(half)} in all. Use "
                'calibration="resampling".'
            )
        choosing, testing = (problem.take(np.flatnonzero(half == k)) for k in (1, 0))
        data = data.learnt_on(grid, choosing.design.units.all_rows())
        evaluation = rule.evaluate(choosing, data)
        scores, chosen = rule.choose(data, evaluation)
        test, places = partial(run_test, request=request), evaluation.statistic.places
        result, first = self._apply(test, testing, data, chosen, places)
        return self._calibrated(result, first, data, scores[:1])

    def _apply(
        self,
        test: Callable[[Evaluation], Result],
        problem: Problem,
        data: SearchData,
        chosen: np.ndarray,
        places: np.ndarray,
        wanted: np.ndarray | bool = True,
    ) -> tuple[Result, Evaluation]:
        """Each wanted set's result for its candidate, and the first's evaluation."""
        grid = self.rule.grid
        # Sets that chose one kernel are tested together, each at its own γ.
        regularization, paths = grid.regularization[chosen], grid.path_of[chosen]
        sizes = np.count_nonzero(places >= 0, axis=1) * (paths == len(grid.specs))
        kinds = np.where(wanted, 8 * paths + 2 * sizes + np.isinf(regularization), -1)
        pieces: list[Result] = []
        members = []
        for kind in dict.fromkeys(kinds[kinds >= 0].tolist()):
            sets, path = np.flatnonzero(kinds == kind), grid.paths[kind // 8]
            spec = replace(path.spec, regularization=regularization[sets, None])
            features = data.views[path.head_key].features.take_sets(sets)
            if spec.is_subsets:
                own = places[sets, : sizes[sets[0]]]
                if features.columns is not None and own.size:
                    features, own = features.take_columns(own), own[:, :0]
                kernel = grid.kernel_on(features.names(), own[0].tolist())
                spec = replace(spec, kernel=kernel)
            evaluation = Evaluation(problem, [(spec, features)])
            if not pieces:
                first = evaluation
            pieces.append(
                replace(test(evaluation), chosen=chosen[sets], places=places[sets])
            )
            members.append(sets)
        return Result.assemble(pieces, members), first

    def _one_of_many(
        self, problem: Problem, data: SearchData, request: Request, number: int
    ) -> tuple[Result, np.ndarray]:
        calibrated = self._split(problem, data, replace(request, keep=False), number)
        return calibrated.fitted.result, calibrated.scores

    def _multisplit(
        self, problem: Problem, data: SearchData, request: Request
    ) -> Calibrated:
        """Combine the p-values of many splits, and describe the usual choice."""
        split, count = partial(self._one_of_many, problem, data, request), self.n_splits
        found = map_jobs(split, range(count), self.n_jobs, "splits", count)
        (results, scores), grid = zip(*found, strict=True), self.rule.grid
        votes = np.zeros((data.first.n_sets, len(grid.params)))
        for result in results:
            votes[np.arange(len(votes)), result.chosen] += 1
        # The kernel that won most often, and of its values of γ the one that did.
        by_kernel = np.add.reduceat(votes, [p.span.start for p in grid.paths], axis=1)
        is_winner = grid.path_of == by_kernel.argmax(axis=1)[:, None]
        chosen = np.where(is_winner, votes, -1).argmax(axis=1)
        untested = partial(describe, request=replace(request, keep=False))
        by_split = np.stack([result.places for result in results], axis=1).tolist()
        places = [Counter(map(tuple, own)).most_common(1)[0][0] for own in by_split]
        result, first = self._apply(untested, problem, data, chosen, np.array(places))
        pvalue = np.asarray(aggregate_split_pvalues([r.pvalue for r in results]))
        is_rough = np.any([result.is_rough for result in results], axis=0)
        result = replace(result, is_rough=is_rough).with_pvalue(pvalue, "multisplit")
        calibrated = self._calibrated(result, first, data, np.ma.vstack(scores))
        return replace(calibrated, shares=votes[0] / count)
