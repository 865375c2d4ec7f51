"""Refusing, before it starts, a job that would run for hours or exhaust the memory."""

from collections.abc import Sequence

import numpy as np
from joblib import cpu_count, effective_n_jobs

from .._engine.gram import MAX_DENSE_ROWS
from .._matrices import KernelSpec
from .problem import Problem
from .resamplers import Refits
from .tables import N_PATTERNS

MAX_EXACT_ROWS = 500_000
# The numbers in a low-rank factor, which take four bytes each.
MAX_FACTOR_SIZE = 2**31
# What a core does in about two hours.
MAX_MULTIPLICATIONS = 2e14
# Evaluating a kernel costs about as much as this many, besides those for the columns.
_PER_ENTRY = 50


def check_feasible(
    problem: Problem,
    specs: Sequence[KernelSpec],
    widths: np.ndarray,
    n_fits: int = 1,
    n_jobs: int | None = 1,
) -> None:
    """`widths` has the number of columns in each set."""
    units, response = problem.design.units, problem.design.response
    if units.n_rows**2 * int(widths.sum()) * len(specs) < 10**7:
        return
    n, widths, total = float(units.n_rows), widths.astype(float), 0.0
    has_response = response.values is not None or response.classes is not None
    n_columns = len(problem.design.nulls[0].weights) if n <= MAX_EXACT_ROWS else 1
    if problem.design.by_carriers:
        specs, total = (), n * widths.sum() * _PER_ENTRY
    for spec in specs:
        rank = spec.rank(widths)
        if spec.n_components is not None and not has_response:
            # Random frequencies are summed as they come, and never held.
            total += np.sum(n * spec.n_components * (_PER_ENTRY + 3 * widths))
        elif np.all(rank < n):
            if rank.max() > MAX_DENSE_ROWS or n * rank.max() > MAX_FACTOR_SIZE:
                most = min(MAX_DENSE_ROWS, MAX_FACTOR_SIZE // int(n))
                raise ValueError(
                    f"A factor of rank {rank.max():,.0f} on {n:,.0f} rows is too large "
                    f"to hold. Set n_components to at most {most:,} (say 200)."
                )
            total += np.sum(n * rank * (2 * rank + widths + N_PATTERNS * n_columns))
        elif n > MAX_EXACT_ROWS:
            raise ValueError(
                f"The exact test visits every pair of rows, and is limited to "
                f"{MAX_EXACT_ROWS:,} rows; got {n:,.0f}. Set the test's n_components "
                "(say 200), which makes the time linear and keeps the level."
            )
        else:
            tables = units.count**2 * N_PATTERNS * n_columns
            total += np.sum(n**2 * (_PER_ENTRY + widths) + tables) / 2
    total *= n_fits * (1 if problem.simulate is None else Refits.n_resamples)
    if total <= MAX_MULTIPLICATIONS:
        return
    n_cores = max(cpu_count(), effective_n_jobs(n_jobs))
    if (hours := 2 * total / (MAX_MULTIPLICATIONS * n_cores)) > 2:
        raise ValueError(
            f"This job would take about {hours:,.0f} hours on {n_cores} core(s), and "
            "the limit is two. Set the test's n_components (say 200), use a Linear "
            "kernel, or run it in parts or on more jobs."
        )
