"""A response that is seen through kernels: its columns are their leading features."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._engine.arrays import standardised, to_device, to_host
from .._engine.caching import cached_property
from .._engine.gram import Gram
from .._engine.points import Points
from .._engine.seeds import Stream, generator
from .._engine.spectral import smooth_functions
from .._validation import same_value
from .regression import Regression
from .responses import LinearResponse, NoResidualError, Scheme
from .schemes import Null

# One smooth function of the covariates for so many rows, up to so many.
_ROWS_PER_FUNCTION, _MOST_FUNCTIONS = 30, 128
# The residuals of a column with fewer values would mostly show the covariates.
_CONTINUOUS = 12
# A larger sparse matrix stays as it is, since its residuals would fill it.
_MOST_CELLS = 2**26


@dataclass(frozen=True)
class Part:
    """One kernel on y."""

    kernel: object
    resolved: object
    #: Which of the response's values are its features.
    columns: slice
    #: Its matrix on some rows, unless the features make all of it.
    whole: Callable[[np.ndarray | None], Gram] | None


@dataclass(frozen=True)
class EmbeddedResponse(LinearResponse):
    """`values` are the features of each part, and then y as it was given."""

    parts: tuple[Part, ...] = ()
    seed: int = 0

    spread = None

    @property
    def wants_signs(self) -> bool:
        # The spread of a kernel's features follows the covariates, each in its own way.
        return super().wants_signs or len(self.adjusted_for) > 0

    def number(self, kernel: object) -> int:
        """That of the part with this kernel, or else of the first."""
        found = (k for k, p in enumerate(self.parts) if same_value(p.kernel, kernel))
        return next(found, 0)

    @cached_property
    def columns(self) -> np.ndarray:
        """Centred, but not scaled: their sizes are the kernels' spectra."""
        assert self.values is not None
        rows = self.values[
            :, self.parts[0].columns.start : self.parts[-1].columns.stop
        ].T
        rows = rows[np.ptp(rows, axis=1) > 0]
        return rows - rows.mean(axis=1, keepdims=True)

    def _regression(self, scale: np.ndarray | None = None) -> Regression:
        fit = super()._regression(scale)
        if self.is_flexible and len(self.adjusted_for):
            count = min(self.count // _ROWS_PER_FUNCTION, _MOST_FUNCTIONS)
            rng = generator(self.seed, Stream.LANDMARKS, 2)
            fit.admit_all(smooth_functions(self.adjusted_for.T, count, rng), 1.0)
        return fit

    def _weights(self, fit: Regression, basis: np.ndarray) -> np.ndarray:
        residuals = fit.residuals - (fit.residuals @ basis.T) @ basis
        if residuals.std() <= 1e-7 * self.columns.std() or self.count - len(basis) < 2:
            raise NoResidualError(self.count)
        return residuals

    def part_null(self, number: int, whole: Null, scheme: Scheme) -> Null:
        """The null of one part, with the terms and the draws of all."""
        if len(self.parts) == 1:
            return whole
        terms = self.terms.T if whole.energy and len(self.adjusted_for) else None
        own = replace(
            self, parts=(self.parts[number],), covariates=terms, is_flexible=False
        )
        try:
            null = own.null(scheme if whole.energy else Scheme.NONE, self.seed)
        except NoResidualError:
            null = own.null(Scheme.NONE, self.seed)
        null.arrangements, null.dense_rows = whole.arrangements, whole.dense_rows
        return null

    def contrasts(self) -> tuple[np.ndarray, list[str]]:
        """Features have no direction, so these are y's columns and their squares."""
        assert self.values is not None
        y = standardised(self.values[:, self.parts[-1].columns.stop :])
        rows = standardised(np.concatenate([y, (y * y).round(9)]).T)
        rows = Regression(rows, self.terms, self.strata).residuals
        names = ["y"] if len(y) == 1 else [f"response {k}" for k in range(len(y))]
        endings = [f" with {name}" * (len(y) > 1) for name in names]
        varies = np.ptp((y * y).round(9), axis=1) > 0
        return rows, endings + [
            f" where {name} is extreme" for name in np.array(names)[varies]
        ]


def residual_points(
    known: LinearResponse, rows: np.ndarray | None, points: Points
) -> Points:
    """The continuous columns, less the mean and the spread that covariates give them.

    A kernel on these sees a dependence alike at all values of the covariates.
    """
    known = known if rows is None else known.take(rows)
    is_vast = points.values.ndim == 2 and math.prod(points.values.shape) > _MOST_CELLS
    if not (known.is_flexible and len(known.adjusted_for)) or is_vast:
        return points
    values = to_host(points.dense()).copy()
    for columns in values:
        steps = np.diff(np.sort(columns, axis=0), axis=0) > 1e-9
        own = np.flatnonzero(steps.sum(axis=0) >= _CONTINUOUS)
        if len(own):
            left = replace(known, values=columns[:, own]).residuals
            left = left * (left.std(axis=1, keepdims=True) > 1e-7)
            columns[:, own] = left.T * columns[:, own].std(axis=0)
    return Points(to_device(values, points.values), points.n_features)
