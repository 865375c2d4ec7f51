"""Running a test or a search on batches of feature sets, here or on workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from joblib import effective_n_jobs

from .._data.features import Features
from .._engine.arrays import (
    Array,
    cast,
    memory_budget,
    namespace,
    spans,
    take,
    to_device,
)
from .._engine.cores import serial_blas
from .._engine.lines import LINE_RANK, LINE_ROWS
from .._engine.storage import DENSE_ROWS
from .._engine.tasks import for_each, map_jobs
from .._inference.problem import Problem
from .._inference.result import Request, Resamples, Result
from .._inference.statistic import is_low_rank
from .._inference.step_down import Intervals, merge_intervals, reach_intervals
from .._matrices import KernelSpec, factors_on_a_line
from .._search.grid import SearchGrid
from .feature_sets import FeatureSets


@dataclass(frozen=True)
class Plan:
    """A test or a search, ready to run on any stack of sets."""

    run: Callable[[Problem, Features, Request], Result]
    problem: Problem
    request: Request
    specs: Sequence[KernelSpec]
    grid: SearchGrid | None = None
    n_fits: int = 1


@dataclass(frozen=True)
class Joint:
    """What Westfall–Young needs of the resamples of some sets."""

    #: The least that reaches each set's statistic; sets can tie with each other too.
    observed: np.ndarray
    intervals: Intervals
    n_draws: int
    exhaustive: bool

    @classmethod
    def of(cls, resamples: Resamples) -> "Joint":
        observed, excess = resamples.observed, resamples.excess
        lowered = resamples.ties.lowest_reaching(observed)
        pieces = (
            reach_intervals(lowered[some], observed[some, None] + excess[some])
            for some in spans(0, len(observed), 2**20 // excess.shape[1])
        )
        intervals = reduce(merge_intervals, pieces)
        return cls(lowered, intervals, excess.shape[1], resamples.exhaustive)

    def followed_by(self, other: "Joint") -> "Joint":
        observed = np.concatenate([self.observed, other.observed])
        intervals = merge_intervals(self.intervals, other.intervals)
        return replace(self, observed=observed, intervals=intervals)


#: Places in a batch, and what was found for the sets there.
_Found = list[tuple[np.ndarray, Result, Joint | None]]


@dataclass(frozen=True)
class _Batch:
    """Some sets, with only the columns of X that they need."""

    plan: Plan
    request: Request
    #: With its rows last. Pickling may reorder a transposed array, and so its sums.
    transposed: Features

    def run(self) -> _Found:
        features, found = replace(self.transposed, values=self.transposed.values.mT), []
        for sets, problem in self.plan.problem.by_kind(features):
            result = self.plan.run(problem, features.take_sets(sets), self.request)
            joint = None if result.resamples is None else Joint.of(result.resamples)
            found.append((sets, replace(result, resamples=None), joint))
        return found


@dataclass(frozen=True)
class BatchRunner:
    """Cuts sets into batches that are the same for any number of jobs."""

    plan: Plan
    features: Features
    sets: FeatureSets
    n_jobs: int | None

    def _capacity(self, width: int) -> int:
        """Enough sets to share the resamples, and few enough for the memory."""
        n, numbers = self.features.n_rows, 0
        for spec in self.plan.specs:
            rank = int(min(spec.rank(np.array([width]))[0], n))
            # Tiles hold one set. Even a fold of a half has over a third of the units.
            if n > DENSE_ROWS and not is_low_rank(
                rank, self.plan.problem.design.units.count // 3
            ):
                return 1
            if (
                width == 1
                and LINE_ROWS <= n <= DENSE_ROWS
                and factors_on_a_line(spec.kernel)
            ):
                rank = LINE_RANK
            # About how many float64 numbers one set keeps alive.
            numbers += n * (8 * spec.regularization.size + 2 * width)
            numbers += n * (rank if is_low_rank(rank, n) else 3 * n + width)
        if self.plan.grid is not None and self.plan.grid.has_subsets:
            numbers += (n + 256) * (4 * width + min(width**2 // 2, 2 * n)) // 2
        # At least two batches of any real work, since each has one thread.
        wanted = max(2**22 // numbers, min(200, -(-len(self.sets.sizes) // 2)))
        return max(1, min(wanted, memory_budget() // (8 * numbers)))

    def _gather(
        self, matrix: Array, batch: np.ndarray, columns: np.ndarray
    ) -> Features:
        sizes = self.sets.sizes[batch]
        if self.features.is_sparse:
            rows: Array = matrix[:, columns.ravel()].T.toarray(order="C")
        elif isinstance(matrix, np.ndarray):
            rows = np.ascontiguousarray(matrix.T[columns.ravel()])
        else:
            rows = take(matrix.mT, columns.ravel())
        stacked = namespace(rows).reshape(cast(rows, "float64"), (*columns.shape, -1))
        real = np.arange(columns.shape[1]) < sizes[:, None]
        if isinstance(stacked, np.ndarray):
            stacked[~real] = 0
        else:
            stacked *= to_device(real[..., None], stacked, "float64")
        return replace(self.features, values=stacked, n_features=sizes, columns=columns)

    def run(
        self, chosen: np.ndarray, request: Request, label: str
    ) -> tuple[Result, Joint | None]:
        """Test the `chosen` sets, given in increasing order."""
        batches, matrix = (
            self.sets.batches(chosen, self._capacity),
            self.features.matrix(),
        )
        matrix = matrix.tocsc() if self.features.is_sparse else matrix
        members: list[np.ndarray] = []
        results: list[Result] = []
        joint: Joint | None = None

        def prepare(batch: tuple[np.ndarray, np.ndarray]) -> _Batch:
            features = self._gather(matrix, *batch)
            return _Batch(self.plan, request, features)

        def collect(batch: tuple[np.ndarray, np.ndarray], found: _Found) -> None:
            nonlocal joint
            for places, result, more in found:
                members.append(batch[0][places])
                results.append(result)
                joint = joint.followed_by(more) if joint and more else more

        with serial_blas():
            if effective_n_jobs(self.n_jobs) == 1:
                for_each(lambda batch: prepare(batch).run(), batches, collect, label)
            else:
                tasks, count = map(prepare, batches), len(batches)
                done = map_jobs(_Batch.run, tasks, self.n_jobs, label, count)
                for batch, found in zip(batches, done, strict=True):
                    collect(batch, found)
        if joint is not None:
            order = np.argsort(np.concatenate(members))
            joint = replace(joint, observed=joint.observed[order])
        return Result.assemble(results, members), joint
