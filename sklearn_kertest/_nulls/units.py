"""The rows, or the clusters or blocks of rows, that are independent of each other."""

from dataclasses import dataclass, replace

import numpy as np

from .._engine.arrays import Array
from .._engine.gram import Clusters

MIN_UNITS = 4


@dataclass(frozen=True)
class Units:
    """Which rows of X make each unit of a test.

    Attributes
    ----------
    count : int
    rows : ndarray or None
        The rows of X that are used, unit by unit. None is all, in order.
    sizes : ndarray or None
        The number of rows in each unit. None is one.
    in_series : bool
        Whether the rows are a series, or chains.
    """

    count: int
    rows: np.ndarray | None = None
    sizes: np.ndarray | None = None
    in_series: bool = False

    @classmethod
    def labelled(cls, labels: np.ndarray, rows: np.ndarray | None = None) -> "Units":
        """A unit for each label, which count from 0; `rows` are those that have one."""
        sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
        check_enough(len(sizes), "cluster")
        rows = order if rows is None else rows[order]
        return cls(len(sizes), rows, sizes if sizes.max() > 1 else None)

    @property
    def n_rows(self) -> int:
        return self.count if self.rows is None else len(self.rows)

    @property
    def differ_in_size(self) -> bool:
        return self.sizes is not None and bool(np.ptp(self.sizes))

    def all_rows(self) -> np.ndarray:
        return np.arange(self.count) if self.rows is None else self.rows

    def all_sizes(self) -> np.ndarray:
        return np.ones(self.count, int) if self.sizes is None else self.sizes

    def labels(self) -> np.ndarray:
        """The unit of each of `all_rows`."""
        return np.repeat(np.arange(self.count), self.all_sizes())

    def first_rows(self) -> np.ndarray:
        return self.all_rows()[np.cumsum(self.all_sizes()) - self.all_sizes()]

    def averaged(self, values: Array) -> Array:
        """From a column for each row of X to one for each unit, dense or sparse."""
        if self.rows is not None:
            values = values[:, self.rows]
        return (
            values if self.sizes is None else values @ Clusters(self.sizes).averaging.T
        )

    def take(self, units: np.ndarray) -> "Units":
        """Some units, given in increasing order."""
        if self.sizes is None:
            return replace(self, count=len(units), rows=self.all_rows()[units])
        rows = self.all_rows()[np.isin(self.labels(), units)]
        return replace(self, count=len(units), rows=rows, sizes=self.sizes[units])


def check_enough(count: int, noun: str) -> None:
    if count < MIN_UNITS:
        raise ValueError(
            f"A test needs at least {MIN_UNITS} {noun}s; got {count} {noun}(s)."
        )


def deal(count: int, n_parts: int, rng: np.random.Generator) -> np.ndarray:
    """A random part for each of `count` items, in equal shares."""
    return rng.permutation(count) % n_parts
