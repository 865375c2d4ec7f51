"""Running a test or a search on batches of feature sets, here or on workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from .._engine.arrays import (
    Array,
    cast,
    memory_budget,
    namespace,
    spans,
    take,
    to_device,
)
from .._engine.step_down import Intervals, merge_intervals, reach_intervals
from .._engine.storage import DENSE_ROWS
from .._engine.tasks import blas_threads, for_each, map_jobs
from .._procedure import Outcome, Request
from .._sample import Sample
from ..kernels import Linear
from .feature_sets import FeatureSets


@dataclass(frozen=True)
class Joint:
    """What Westfall–Young needs of the resamples of some sets."""

    intervals: Intervals
    n_draws: int
    exhaustive: bool


@dataclass(frozen=True)
class _Batch:
    """Some sets, with only the columns of X that they need."""

    procedure: Callable[[Sample, Request], Outcome]
    request: Request
    #: With its rows last. Pickling may reorder a transposed array, and so its sums.
    transposed: Sample

    def run(self) -> tuple[Outcome, np.ndarray | None, Joint | None]:
        sample = replace(self.transposed, values=self.transposed.values.mT)
        outcome = self.procedure(sample, self.request)
        resampled, outcome.resampled = outcome.resampled, None
        if not self.request.complete:
            return outcome, None, None
        assert resampled is not None and resampled.excess is not None
        observed, excess = resampled.observed, resampled.excess
        # Sets can tie with each other too, to the precision of the resamples.
        lowered = observed - 1e-5 * (1 + np.abs(observed))
        pieces = (
            reach_intervals(lowered[some], observed[some, None] + excess[some])
            for some in spans(0, len(observed), 2**20 // excess.shape[1])
        )
        joint = Joint(
            reduce(merge_intervals, pieces), excess.shape[1], resampled.exhaustive
        )
        return outcome, lowered, joint


class BatchRunner:
    """Cuts sets into batches that are the same for any number of jobs."""

    def __init__(
        self, procedure: Any, sample: Sample, sets: FeatureSets, n_jobs: int | None
    ) -> None:
        self.procedure, self.sample, self.sets, self.n_jobs = (
            procedure,
            sample,
            sets,
            n_jobs,
        )
        self._matrix = sample.values.tocsc() if sample.is_sparse else sample.matrix()

    def _capacity(self, width: int) -> int:
        """Enough sets to share the resamples, and few enough for the memory."""
        n, tests = self.sample.n_rows, self.procedure.tests
        # About how many float64 numbers one set keeps alive.
        numbers = n * 8 * self.procedure.n_candidates
        for test in tests:
            linear = isinstance(test.kernel, Linear)
            rank = width if linear else test.n_components
            numbers += n * width * (2 if linear else 3)
            numbers += (
                3 * n * n if n <= DENSE_ROWS or rank is None else n * min(rank, n)
            )
        # At least two batches of any real work, since each has one thread.
        wanted = max(2**22 // numbers, min(200, -(-len(self.sets.sizes) // 2)))
        return max(1, min(wanted, memory_budget() // (8 * numbers)))

    def _gather(self, batch: np.ndarray, columns: np.ndarray) -> Sample:
        matrix, sizes = self._matrix, self.sets.sizes[batch]
        if self.sample.is_sparse:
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
        return replace(self.sample, values=stacked, n_features=sizes, columns=columns)

    def run(
        self, chosen: np.ndarray, request: Request, label: str
    ) -> tuple[Outcome, np.ndarray, Joint | None]:
        """Test the `chosen` sets, given in increasing order."""
        batches = self.sets.batches(chosen, self._capacity)
        outcomes, lowered, joint = [], np.zeros(len(self.sets.sizes)), None

        def prepare(batch: tuple[np.ndarray, np.ndarray]) -> _Batch:
            return _Batch(self.procedure, request, self._gather(*batch))

        def collect(batch: tuple[np.ndarray, np.ndarray], result: Any) -> None:
            nonlocal joint
            outcome, observed, found = result
            outcomes.append(outcome)
            if found is not None:
                lowered[batch[0]] = observed
                if joint is not None:
                    found = replace(
                        found,
                        intervals=merge_intervals(joint.intervals, found.intervals),
                    )
                joint = found

        if effective_n_jobs(self.n_jobs) == 1:
            with blas_threads.held(firmly=True):
                for_each(lambda batch: prepare(batch).run(), batches, collect, label)
        else:
            results: Iterator[Any] = map_jobs(
                _Batch.run, map(prepare, batches), self.n_jobs, label, len(batches)
            )
            for batch, result in zip(batches, results, strict=True):
                collect(batch, result)
        return (
            Outcome.assemble(outcomes, [sets for sets, _ in batches]),
            lowered[chosen],
            joint,
        )
