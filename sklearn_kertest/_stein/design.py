"""The design of a goodness-of-fit test: which rows share a random sign."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from .._design import Design
from .._engine.arrays import Array
from .._engine.caching import cached_property
from .._engine.nulls import SignNull
from .._engine.serial import autocorrelations, is_autocorrelated, separated_blocks

# With fewer blocks, no pattern of signs is rare enough to reject at 0.05.
_MIN_BLOCKS = 6
# Fisher's z of a lag-1 correlation that independent rows never reach.
_BEYOND_CHANCE = 6
# scikit-learn requires that a default estimator fits iris, whose rows stand in groups.
_SMALL_TABLE = 200


@dataclass(frozen=True, kw_only=True)
class SteinDesign(Design):
    """A design with the gradients at all rows of X, if these were given."""

    gradients: Array | None = None
    chain: bool = False

    @cached_property
    def null(self) -> SignNull:
        return SignNull(self.n_units, self.seed)

    @property
    def scale(self) -> float:
        """One over the number of ordered pairs of rows in different units."""
        if self.sizes is None:
            return 1 / (self.n_units * (self.n_units - 1))
        return 1 / float(self.sizes.sum() ** 2 - self.sizes @ self.sizes)

    def deal(self, n_parts: int, rng: np.random.Generator, blind: bool) -> np.ndarray:
        """A chain is cut into contiguous parts, starting anywhere on a circle."""
        if not self.chain:
            return super().deal(n_parts, rng, blind)
        parts = np.arange(self.n_units) * n_parts // self.n_units
        return np.roll(parts, rng.integers(self.n_units))


def chain_blocks(
    X: np.ndarray, certain: bool, lenient: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Nearly independent blocks of a chain: the rows that are kept, and their block.

    Unless it is `certain` that X is a chain, return None where it does not look it.
    If `lenient`, a small table with too few blocks gets a warning in place of an error.
    """
    if not (certain or is_autocorrelated(X)):
        return None
    n, (correlation, time) = len(X), autocorrelations(X)
    length = math.ceil(2 * time)
    if math.ceil(n / (2 * length)) >= _MIN_BLOCKS:
        return separated_blocks(n, length)

    steps = np.diff(X, axis=0)
    monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    certain = certain or bool(np.any(monotone & steps.any(axis=0)))
    if not certain and correlation < math.tanh(_BEYOND_CHANCE / math.sqrt(n)):
        # Independent rows look like this now and then, and must not be refused.
        return separated_blocks(n, max(1, n // (2 * _MIN_BLOCKS - 1)))
    message = (
        f"Neighbouring rows of X are so alike (autocorrelation time {time:.0f}) that "
        f"{n} rows leave too few independent blocks. If X is a chain, run it longer. "
        "If its rows are independent but sorted, set serial=False."
    )
    if certain or not lenient or n >= _SMALL_TABLE:
        raise ValueError(message)
    warnings.warn(f"{message} The p-value is at least 0.125.", stacklevel=6)
    # Four blocks, so that the test is defined and rejects at no usual level.
    return separated_blocks(n - n % 7, n // 7)
