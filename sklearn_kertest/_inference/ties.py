"""The rule for ties: a value that is within rounding error of another reaches it."""

import math
from dataclasses import dataclass

import numpy as np

from .._engine.forms import Form
from .._nulls.schemes import Null

_EPSILON32 = float(np.finfo(np.float32).eps)


def rounding_error(form: Form, null: Null, dtype: str) -> np.ndarray:
    """How far rounding can move a form that is computed in this precision."""
    size = np.maximum(form.storage.magnitude, form.norm)
    # By Cauchy-Schwarz, all terms together are at most ‖A‖·‖w‖².
    error = (1e-13 * size + 1e-15 * form.shift_norm) * null.energy
    if dtype == "float64":
        return error
    # Errors add up like a random walk over the rows, unless one pair carries the form.
    largest = (null.weights**2).sum(axis=0).max()
    spread = null.energy / math.sqrt(null.n_rows) + largest
    return error + 16 * _EPSILON32 * size * spread


@dataclass(frozen=True)
class Ties:
    """The rounding error of each set's SNRs: a part that is fixed, and a share."""

    absolute: np.ndarray
    relative: float

    @classmethod
    def of(cls, absolute: np.ndarray, n_rows: int, dtype: str) -> "Ties":
        single = 16 * math.sqrt(n_rows) * _EPSILON32
        return cls(absolute, 1e-11 + single * (dtype == "float32"))

    def margin(self, snr: np.ndarray) -> np.ndarray:
        """How near a value must be to tie with each of `snr`, whose rows are sets."""
        return (self.absolute + self.relative * np.abs(snr.T)).T

    def lowest_reaching(self, snr: np.ndarray) -> np.ndarray:
        return snr - self.margin(snr)


def settle(excess: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """Make exactly 0, in place, each excess over a set's statistic that is a tie."""
    excess[np.abs(excess) <= margin[:, None]] = 0
    return excess
