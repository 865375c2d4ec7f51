"""Everything about the rows but X: which belong together, and what they are tested for.

A design turns that into the engine's null model. Its units are the rows, or the
clusters of rows, that are independent of each other.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np

from ._engine.nulls import Null

Self = TypeVar("Self", bound="Design")

MIN_UNITS = 4


@dataclass(frozen=True)
class Needs:
    """What the kernels that share a design ask of it."""

    regularised: bool = False
    #: Each kernel's n_components.
    ranks: tuple[int | None, ...] = (None,)
    #: Whether each resample must be a weight for every unit.
    unit_weights: bool = False


@dataclass(frozen=True, kw_only=True)
class Design(ABC):
    """The units of a test, and their null model.

    Attributes
    ----------
    seed : int
    n_units : int
    rows : ndarray or None
        The rows of X that are used, unit by unit. None is all, in order.
    sizes : ndarray or None
        The number of rows in each unit. None is one.
    """

    seed: int
    n_units: int
    rows: np.ndarray | None = None
    sizes: np.ndarray | None = None
    #: Whether this is a fold or a half of what the user gave.
    is_part: bool = False

    #: The fields that have an entry for each unit.
    _per_unit: ClassVar[tuple[str, ...]] = ("sizes",)

    @property
    @abstractmethod
    def null(self) -> Null: ...

    @property
    @abstractmethod
    def scale(self) -> float:
        """What turns the quadratic form into the test's statistic."""

    @property
    def second_opinion(self) -> "Design | None":
        """The same units under another null, where the larger p-value must be taken."""
        return None

    def deal(self, n_parts: int, rng: np.random.Generator, blind: bool) -> np.ndarray:
        """A random part for each unit; `blind` forbids a look at the response."""
        return rng.permutation(self.n_units) % n_parts

    def take(self: Self, units: np.ndarray) -> Self:
        """The design of some units, given in increasing order."""
        positions = units
        if self.sizes is not None:
            chosen = np.zeros(self.n_units, dtype=bool)
            chosen[units] = True
            positions = np.flatnonzero(np.repeat(chosen, self.sizes))
        changes = {
            name: value[units]
            for name in self._per_unit
            if (value := getattr(self, name)) is not None
        }
        rows = positions if self.rows is None else self.rows[positions]
        return replace(self, n_units=len(units), rows=rows, is_part=True, **changes)

    def all_rows(self) -> np.ndarray:
        return np.arange(self.n_units) if self.rows is None else self.rows

    def first_rows(self) -> np.ndarray:
        """One row of X from each unit."""
        positions = np.arange(self.n_units)
        if self.sizes is not None:
            positions = np.cumsum(self.sizes) - self.sizes
        return positions if self.rows is None else self.rows[positions]


def check_enough(count: int, noun: str) -> None:
    if count < MIN_UNITS:
        raise ValueError(
            f"A test needs at least {MIN_UNITS} {noun}s; got {count} {noun}(s)."
        )


def group_rows(clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows cluster by cluster, and the size of each cluster."""
    sizes = np.bincount(clusters)
    check_enough(len(sizes), "cluster")
    return np.argsort(clusters, kind="stable"), sizes
