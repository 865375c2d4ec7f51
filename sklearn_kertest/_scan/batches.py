"""Running a test or a search on batches of feature sets, here or on workers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
from joblib import effective_n_jobs

from .._data.features import Features
from .._data.genotypes import BedFile
from .._engine.arrays import (
    Array,
    cast,
    memory_budget,
    namespace,
    spans,
    take,
    to_device,
)
from .._engine.caching import cached_property
from .._engine.cores import serial_blas
from .._engine.lines import LINE_RANK, LINE_ROWS
from .._engine.storage import DENSE_ROWS
from .._engine.tasks import for_each, map_jobs
from .._inference.problem import Problem
from .._inference.result import Request, Resamples, Result
from .._inference.statistic import is_low_rank
from .._inference.step_down import Intervals, merge_intervals, reach_intervals
from .._matrices import KernelSpec, factors_on_a_line, takes_calls
from .._search.grid import SearchGrid
from ..kernels import Variants
from ..kernels._genetic import used_variants
from .feature_sets import FeatureSets
from .leading import Contrasts


@dataclass(frozen=True)
class Plan:
    """A test or a search, ready to run on any stack of sets."""

    run: Callable[[Problem, Features, Request], Result]
    problem: Problem
    request: Request
    specs: Sequence[KernelSpec]
    grid: SearchGrid | None = None
    n_fits: int = 1
    #: The fewest and the most usable members of a set, where only reading it tells.
    limits: tuple[int, float] | None = None

    @cached_property
    def variants(self) -> list[Variants]:
        """The kernels, if they are all of variants."""
        kernels = [s.kernel for s in self.specs if isinstance(s.kernel, Variants)]
        return kernels if len(kernels) == len(self.specs) else []

    def count(self, features: Features) -> dict[str, np.ndarray]:
        """What can be used of each set."""
        if self.limits is None:
            return {"n_matched": features.n_features}
        is_used = (
            used_variants(features, self.variants)
            if self.variants
            else features.calls.varies
        )
        sizes, carriers = is_used.sum(axis=1), features.calls.n_carriers(is_used)
        return {"n_matched": sizes, "n_variants": sizes, "n_carriers": carriers}

    def leading(
        self, contrasts: Contrasts, features: Features, result: Result
    ) -> list[dict[Hashable, str]]:
        if not self.variants:
            are_calls = any(takes_calls(spec.kernel) for spec in self.specs)
            return contrasts.leading_columns(features, are_calls or bool(self.limits))
        chosen = (
            result.chosen if self.grid is None else self.grid.path_of[result.chosen]
        )
        return contrasts.leading_variants(
            features, self.variants, chosen, result.places[:, 0]
        )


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


@dataclass
class Scanned:
    """What was found of some sets, each part with the numbers of those it is about."""

    counts: list[tuple[np.ndarray, dict[str, np.ndarray]]] = field(default_factory=list)
    members: list[np.ndarray] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    leading: list[dict[Hashable, str]] = field(default_factory=list)
    joint: Joint | None = None

    def add(self, other: "Scanned") -> None:
        for name in ("counts", "members", "results", "leading"):
            getattr(self, name).extend(getattr(other, name))
        if other.joint is not None:
            self.joint = (
                self.joint.followed_by(other.joint) if self.joint else other.joint
            )

    @property
    def tested(self) -> np.ndarray:
        """In the order of `leading` and `joint`."""
        return np.concatenate([np.empty(0, int), *self.members])


@dataclass(frozen=True)
class _Batch:
    """Some sets, with only the columns of X that they need."""

    sets: np.ndarray
    sizes: np.ndarray
    columns: np.ndarray
    #: Of shape (sets × width, rows), unless they are still in their file. Pickling may
    #: reorder a transposed array, and so its sums.
    cells: Array


@dataclass(frozen=True)
class _Worker:
    """What every batch needs."""

    plan: Plan
    request: Request
    contrasts: Contrasts
    #: Without their values.
    features: Features
    file: BedFile | None

    def _stack(self, batch: _Batch) -> Features:
        columns = batch.columns
        cells = batch.cells if self.file is None else self.file.cells(columns.ravel())
        if not self.plan.problem.design.by_carriers:
            cells = cast(cells, "float64")
        stacked = namespace(cells).reshape(cells, (*columns.shape, -1))
        real = np.arange(columns.shape[1]) < batch.sizes[:, None]
        if not isinstance(stacked, np.ndarray):
            stacked = stacked * to_device(real[..., None], stacked, "float64")
        elif not real.all():
            # A worker may get its arrays read-only.
            stacked = np.require(stacked, requirements="W")
            stacked[~real] = 0
        return replace(
            self.features, values=stacked.mT, n_features=batch.sizes, columns=columns
        )

    def __call__(self, batches: list[_Batch]) -> Scanned:
        scanned, plan = Scanned(), self.plan
        for batch in batches:
            features, sets = self._stack(batch), batch.sets
            counts = plan.count(features)
            scanned.counts.append((sets, counts))
            (low, high), sizes = plan.limits or (0, np.inf), counts["n_matched"]
            if not len(kept := np.flatnonzero((low <= sizes) & (sizes <= high))):
                continue
            features, sets = features.take_sets(kept), sets[kept]
            for some, problem in plan.problem.by_kind(features):
                own = features.take_sets(some)
                result = plan.run(problem, own, self.request)
                joint = None if result.resamples is None else Joint.of(result.resamples)
                leading = plan.leading(self.contrasts, own, result)
                result = replace(result, resamples=None)
                scanned.add(Scanned([], [sets[some]], [result], leading, joint))
        return scanned


@dataclass(frozen=True)
class BatchRunner:
    """Cuts sets into batches that are the same for any number of jobs."""

    plan: Plan
    features: Features
    sets: FeatureSets
    n_jobs: int | None
    #: Where the columns are, if `features` has only a few of them.
    file: BedFile | None = None

    def _capacity(self, width: int) -> int:
        """Enough sets to share the resamples, and few enough for the memory."""
        problem, n, numbers = self.plan.problem, self.features.n_rows, 0
        if problem.design.by_carriers:
            # The calls; among few rows, the tables of those sets that are followed far.
            return max(1, min(2**24, memory_budget() // 16) // (width * max(n, 4096)))
        null = problem.design.nulls[0]
        is_line = width == 1 and problem.draws_rows_of_lines
        for spec in self.plan.specs:
            rank = int(min(spec.rank(np.array([width]))[0], n))
            # Tiles hold one set. Even a fold of a half has over a third of the units.
            if n > (DENSE_ROWS if is_line else null.dense_rows) and not is_low_rank(
                rank, null.n_rows // 3
            ):
                return 1
            if is_line and n >= LINE_ROWS and factors_on_a_line(spec.kernel):
                rank = LINE_RANK
            # About how many float64 numbers one set keeps alive.
            numbers += n * (8 * spec.regularization.size + 2 * width)
            numbers += n * (rank if is_low_rank(rank, n) else 3 * n + width)
        if self.plan.grid is not None and self.plan.grid.has_subsets:
            numbers += (n + 256) * (4 * width + min(width**2 // 2, 2 * n)) // 2
        # At least two batches of any real work, since each has one thread.
        wanted = max(2**22 // numbers, min(200, -(-len(self.sets.sizes) // 2)))
        return max(1, min(wanted, memory_budget() // (8 * numbers)))

    def _gather(self, matrix: Array, batch: tuple[np.ndarray, np.ndarray]) -> _Batch:
        sets, columns = batch
        if self.file is not None:
            return _Batch(sets, self.sets.sizes[sets], columns, None)
        if self.features.is_sparse:
            cells = matrix[:, columns.ravel()].T.toarray(order="C")
        elif not isinstance(matrix, np.ndarray):
            cells = take(matrix.mT, columns.ravel())
        elif self.plan.problem.design.by_carriers and matrix.flags.c_contiguous:
            # Carriers are found in either order, so the calls need not be transposed.
            cells = matrix.take(columns.ravel(), axis=1).T
        else:
            cells = np.ascontiguousarray(matrix.T[columns.ravel()])
        return _Batch(sets, self.sets.sizes[sets], columns, cells)

    def run(self, chosen: np.ndarray, request: Request, label: str) -> Scanned:
        """Test the `chosen` sets, given in increasing order."""
        batches, features = self.sets.batches(chosen, self._capacity), self.features
        matrix, design = features.matrix(), self.plan.problem.design
        gather = partial(self._gather, matrix.tocsc() if features.is_sparse else matrix)
        contrasts, scanned = Contrasts.of(design, features.n_rows), Scanned()
        work = _Worker(
            self.plan, request, contrasts, replace(features, values=None), self.file
        )
        if design.by_carriers:
            for model in design.variant_models.values():
                model.prepare()
        with serial_blas():
            if (n_jobs := effective_n_jobs(self.n_jobs)) == 1:
                for_each(
                    lambda batch: work([gather(batch)]),
                    batches,
                    lambda _, found: scanned.add(found),
                    label,
                )
                return scanned
            # A task that reads for itself is small beside what every task is sent.
            size = 1 if self.file is None else -(-len(batches) // (8 * n_jobs))
            groups = [batches[some] for some in spans(0, len(batches), size)]
            tasks = (list(map(gather, group)) for group in groups)
            for found in map_jobs(work, tasks, self.n_jobs, label, len(groups)):
                scanned.add(found)
        return scanned
