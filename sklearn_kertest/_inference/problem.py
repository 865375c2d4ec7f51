"""A test as the engine takes it: a design, a rule for its matrices, and a scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.features import Features
from .._engine.arrays import ALL
from .._engine.caching import cached_property
from .._engine.gram import Block, Gram
from .._engine.points import Points
from .._engine.storage import DENSE_ROWS
from .._matrices import Attributes, KernelResolver, KernelSpec, ResolvedKernel
from .._nulls.design import Design
from .._nulls.embedded import EmbeddedResponse
from .._nulls.schemes import Null, SignNull
from .._subsets.evidence import Evidence
from .._subsets.scores import Scores, table_scores
from .._subsets.statistic import WithSubsets
from ..kernels import Variants
from .carriers import CarrierStatistic
from .result import Result
from .stacked import Stacked
from .statistic import Statistic

# Bins lose the tail where fewer rows than this are unusual both in X and in y.
_FEW_CARRIERS = 300


def _scores_of_columns(resolver: KernelResolver, problem: "Problem") -> list[Scores]:
    return table_scores(resolver.features)


def _as_they_are(rows: np.ndarray | None, points: Points) -> Points:
    return points


@dataclass(frozen=True)
class Problem:
    """Everything about a test but its kernels and the columns of X."""

    design: Design
    #: The matrix of the form under one kernel, with a row for each unit.
    matrix: Callable[[KernelSpec, KernelResolver, "Problem"], ResolvedKernel]
    #: What turns the form into the test's statistic.
    scale: Callable[[Design], float]
    #: Where the null is a fitted model: the features of a numbered sample from it.
    simulate: Callable[[Features, Attributes, int, int], Features] | None = None
    #: What the subsets of a search look at, with an entry for each row.
    scores: Callable[[KernelResolver, "Problem"], list[Scores]] = _scores_of_columns
    #: Whether so few rows carry the form that they are better not put in bins.
    prefers_rows: bool = False
    #: Where the resampled form is approximate: the true one for a kernel, if known.
    exact: Callable[[Design, KernelSpec, Gram], np.ndarray | None] | None = None
    #: What becomes of some rows after a kernel's transform.
    adjust: Callable[[np.ndarray | None, Points], Points] = _as_they_are

    def take(self, units: np.ndarray) -> "Problem":
        return replace(self, design=self.design.take(units))

    @property
    def draws_rows_of_lines(self) -> bool:
        """Whether sets of one column, whose rank is low, are quicker without bins."""
        null = self.design.nulls[0]
        most = DENSE_ROWS if len(null.weights) == 1 else null.dense_rows
        return null.n_rows <= most

    def by_kind(self, features: Features) -> list[tuple[np.ndarray, "Problem"]]:
        """The sets that few rows carry, and the others, each with its problem.

        This looks at X and at y by themselves, so a permutation test stays exact.
        """
        few, null = np.zeros(features.n_sets, dtype=bool), self.design.nulls[0]
        if null.n_rows > null.dense_rows and not self.design.by_carriers:
            few = features.unusual_share() * null.n_carriers < _FEW_CARRIERS
            few |= (features.n_features == 1) & self.draws_rows_of_lines
        return [
            (np.flatnonzero(few == kind), replace(self, prefers_rows=kind))
            for kind in set(few.tolist())
        ]


class Evaluation:
    """A problem with some kernels, each on its stack of sets.

    The last may stand for the subsets of the columns.
    """

    def __init__(
        self, problem: Problem, kernels: Sequence[tuple[KernelSpec, Features]]
    ) -> None:
        self.problem, self.kernels, self.whole = problem, kernels, Block(ALL, ALL)
        rows = problem.design.units.rows
        adjust = partial(problem.adjust, rows)
        self._resolvers = {
            features: KernelResolver(features.take_rows(rows), self.whole, None, adjust)
            for features in dict.fromkeys(features for _, features in kernels)
        }

    @cached_property
    def resolved(self) -> list[ResolvedKernel]:
        return [
            self.problem.matrix(spec, self._resolvers[features], self.problem)
            for spec, features in self.kernels
            if not spec.is_subsets
        ]

    @cached_property
    def _scores(self) -> list[Scores]:
        return self.problem.scores(self._resolvers[self.kernels[-1][1]], self.problem)

    @cached_property
    def statistic(self) -> Statistic:
        """Under the design's first null, which also describes the data."""
        return self.under(self.problem.design.nulls[0])

    def under(self, null: Null) -> Statistic:
        design, has_subsets = self.problem.design, self.kernels[-1][0].is_subsets
        if design.by_carriers and len(self._resolvers) == 1:
            return self._of_carriers(null, has_subsets)
        nulls, prefers_rows = design.part_nulls[null], self.problem.prefers_rows
        if len(nulls) == 1:
            return self._of_kernels(null, range(len(self.kernels)), prefers_rows)
        assert isinstance(design.response, EmbeddedResponse)
        owners = np.array(
            [design.response.number(s.response_kernel) for s, _ in self.kernels]
        )
        # All must draw alike, and none can tell if the others afford to draw rows.
        prefers_rows &= null.n_rows <= DENSE_ROWS
        members = [
            self._of_kernels(
                nulls[owner], np.flatnonzero(owners == owner).tolist(), prefers_rows
            )
            for owner in np.unique(owners)
        ]
        return Stacked(
            members, np.argsort(owners[self._kernel_of], kind="stable"), null
        )

    @cached_property
    def _kernel_of(self) -> np.ndarray:
        """For each candidate, its place in `kernels`."""
        sizes = [spec.regularization.shape[-1] for spec, _ in self.kernels]
        return np.arange(len(sizes)).repeat(sizes)

    def _of_kernels(
        self, null: Null, numbers: Sequence[int], prefers_rows: bool
    ) -> Statistic:
        design, (last, features) = self.problem.design, self.kernels[numbers[-1]]
        grams = [
            (self.resolved[k].gram, self.kernels[k][0].regularization)
            for k in numbers[: len(numbers) - last.is_subsets]
        ]
        # Random signs leave the diagonal as it is.
        sees_own = design.is_resampled and not isinstance(null, SignNull)
        settings = self.whole, design.seed, prefers_rows, sees_own
        if not last.is_subsets:
            return Statistic(grams, null, *settings)
        evidence = Evidence(self._scores, design.units, null, features.n_sets)
        return WithSubsets(grams, evidence, *settings)

    def _of_carriers(self, null: Null, has_singles: bool) -> Statistic:
        design, features = self.problem.design, self.kernels[0][1]
        kernels = [s.kernel for s, _ in self.kernels if isinstance(s.kernel, Variants)]
        weights = [
            k._weights(features.calls, features.labels, features.columns)
            for k in kernels
        ]
        return CarrierStatistic(
            design.units.averaged(features.calls.counts),
            np.stack(weights, axis=1),
            [kernel.rho for kernel in kernels],
            design.variant_models[null],
            has_singles,
        )

    def describe(
        self, statistic: Statistic, chosen: np.ndarray | None = None
    ) -> Result:
        """Each set's chosen candidate, by default that of largest SNR, untested."""
        chosen = statistic.snr.argmax(axis=1) if chosen is None else chosen
        at, scale = (np.arange(len(chosen)), chosen), self.problem.scale
        observed, exact = statistic.observed[at], self.problem.exact
        if exact is not None and not self.problem.design.by_carriers:
            for k in set(self._kernel_of[chosen].tolist()) - {len(self.resolved)}:
                spec, own = self.kernels[k][0], self._kernel_of[chosen] == k
                found = exact(self.problem.design, spec, self.resolved[k].gram)
                observed[own] = observed[own] if found is None else found[own]
        return Result.untested(
            chosen,
            observed * scale(self.problem.design),
            statistic.deviation[at] * scale(self.problem.design),
            statistic.snr[at],
            statistic.degrees_of_freedom[at],
        )
