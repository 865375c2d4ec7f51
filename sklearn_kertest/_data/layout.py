"""Which column of X is which point of which channel, for reports and plots."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import numpy as np

from .grid import as_point, channel_order, check_grid, grid_from_names, level_of_points


@dataclass(frozen=True)
class Layout:
    """Curves' columns, with the points in increasing order."""

    #: Of shape (n_channels, n_points).
    columns: np.ndarray
    #: Numbers, dates or durations.
    points: list[Any]
    channels: list[str]

    @classmethod
    def of(cls, labels: Iterable[Hashable], width: int) -> "Layout":
        """From the labels of all columns, or of one channel's."""
        names: list[Any] = list(labels)
        others = None
        if names and (level := level_of_points(names)) is not None:
            others = [name[:level] + name[level + 1 :] for name in names]
            names = [name[level] for name in names]
        grid = grid_from_names(names)
        grid, columns = np.array(names) if grid is None else grid, np.arange(width)
        if (order := channel_order(grid)) is not None and len(order) == width:
            grid, columns = grid[order], order
        grid = check_grid(grid, width)
        columns = columns.reshape(-1, grid.size)[:, np.argsort(grid)]
        channels = [
            f"channel {k}" if others is None else ", ".join(map(str, others[first]))
            for k, first in enumerate(columns[:, 0])
        ]
        return cls(columns, [as_point(names[j]) for j in columns[0]], channels)

    def stretches(self, signs: np.ndarray) -> list[tuple[int, slice]]:
        """The channel and the points of each run of columns with one sign, not 0."""
        found = []
        for channel, own in enumerate(signs[self.columns]):
            ends = np.flatnonzero(np.diff(own, prepend=0, append=0)).tolist()
            runs = map(slice, ends, ends[1:])
            found += [(channel, run) for run in runs if own[run.start]]
        return found

    def describe(self, channel: int, run: slice) -> str:
        ends = dict.fromkeys([self._texts[run.start], self._texts[run.stop - 1]])
        several = len(self.channels) > 1
        return f"{self.channels[channel]}, " * several + " to ".join(ends)

    @cached_property
    def _texts(self) -> list[str]:
        """The points, in no more detail than tells them apart."""
        if isinstance(self.points[0], timedelta):
            return [str(p).removesuffix(" 00:00:00") for p in self.points]
        if isinstance(self.points[0], date):
            forms = [
                "%Y-%m-%d" + t for t in ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f")
            ]
        else:
            whole = len(str(int(max(map(abs, self.points)))))
            forms = [f".{max(whole, digits)}g" for digits in range(4, 18)]
        for form in forms:
            if len(set(texts := [format(p, form) for p in self.points])) == len(texts):
                break
        return texts
