"""A test as the engine takes it: a design, a rule for its matrices, and a scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._data.features import Features
from .._engine.arrays import ALL
from .._engine.caching import cached_property
from .._engine.gram import Block
from .._engine.storage import DENSE_ROWS
from .._matrices import Attributes, KernelResolver, KernelSpec, ResolvedKernel
from .._nulls.design import Design
from .._nulls.schemes import Null, SignNull
from .._subsets.evidence import Evidence
from .._subsets.scores import Scores, table_scores
from .._subsets.statistic import WithSubsets
from ..kernels import Variants
from .carriers import CarrierStatistic
from .result import Result
from .statistic import Statistic

# Bins lose the tail where fewer rows than this are unusual both in X and in y.
_FEW_CARRIERS = 300


def _scores_of_columns(resolver: KernelResolver, problem: "Problem") -> list[Scores]:
    return table_scores(resolver.features)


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

    def take(self, units: np.ndarray) -> "Problem":
        return replace(self, design=self.design.take(units))

    def by_kind(self, features: Features) -> list[tuple[np.ndarray, "Problem"]]:
        """The sets that few rows carry, and the others, each with its problem.

        This looks at X and at y by themselves, so a permutation test stays exact.
        """
        few = np.zeros(features.n_sets, dtype=bool)
        if self.design.units.count > DENSE_ROWS and not self.design.by_carriers:
            n_carriers = self.design.nulls[0].n_carriers
            few = features.unusual_share() * n_carriers < _FEW_CARRIERS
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
        resolvers = {
            features: KernelResolver(features.take_rows(rows), self.whole)
            for features in dict.fromkeys(features for _, features in kernels)
        }
        self._resolvers = resolvers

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
        grams = [
            (resolved.gram, spec.regularization)
            for resolved, (spec, _) in zip(self.resolved, self.kernels, strict=False)
        ]
        # Random signs leave the diagonal as it is.
        sees_own = design.is_resampled and not isinstance(null, SignNull)
        settings = self.whole, design.seed, self.problem.prefers_rows, sees_own
        if not has_subsets:
            return Statistic(grams, null, *settings)
        evidence = Evidence(
            self._scores, design.units, null, self.kernels[-1][1].n_sets
        )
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
            design.variant_models[design.nulls.index(null)],
            has_singles,
        )

    def describe(
        self, statistic: Statistic, chosen: np.ndarray | None = None
    ) -> Result:
        """Each set's chosen candidate, by default that of largest SNR, untested."""
        chosen = statistic.snr.argmax(axis=1) if chosen is None else chosen
        at, scale = (np.arange(len(chosen)), chosen), self.problem.scale
        return Result.untested(
            chosen,
            statistic.observed[at] * scale(self.problem.design),
            statistic.deviation[at] * scale(self.problem.design),
            statistic.snr[at],
            statistic.degrees_of_freedom[at],
        )
