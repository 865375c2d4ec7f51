"""Candidates that differ in their weights too, under one set of draws."""

from collections.abc import Sequence

import numpy as np

from .._engine.arrays import Index
from .._engine.storage import Evaluator
from .._nulls.schemes import Null
from .statistic import Statistic
from .ties import Ties


class Stacked(Statistic):
    """Some statistics side by side. `numbers` are the places of their candidates."""

    def __init__(
        self, members: Sequence[Statistic], numbers: np.ndarray, null: Null
    ) -> None:
        self.members, self.numbers, self.null = members, numbers, null
        self._order = np.argsort(numbers)
        self.parts = [part for member in members for part in member.parts]
        self.binned, self.arrangements = members[0].binned, members[0].arrangements
        self.width = sum(member.width for member in members)
        self.places = np.max([member.places for member in members], axis=0)
        for name in "snr", "observed", "deviation", "degrees_of_freedom":
            setattr(self, name, self._join([getattr(m, name) for m in members]))

    def snr_at(self, sets: Index, dtype: str, less: np.ndarray | int = 0) -> Evaluator:
        each = [member.snr_at(sets, dtype, less) for member in self.members]
        return lambda draws: self._join([evaluate(draws) for evaluate in each])

    def diagonals(self, which: int) -> np.ndarray:
        return np.concatenate([member.diagonals(which) for member in self.members])

    def for_tail(self) -> "Stacked":
        return Stacked([m.for_tail() for m in self.members], self.numbers, self.null)

    def ties(self, dtype: str) -> Ties:
        each = [member.ties(dtype) for member in self.members]
        absolute = np.max([ties.absolute for ties in each], axis=0)
        return Ties(absolute, max(ties.relative for ties in each))
