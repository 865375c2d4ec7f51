"""What the displays share: the axes, literal text, and finding the fitted test."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._data.layout import Layout
from .._routing import split_pipeline
from .._search import KernelSearchCV

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

#: Text properties under which a name such as "$5_to_$10" is drawn as typed.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MARKERS = "os^Dv<>P"


class Display:
    """Data that `plot` draws on one set of axes."""

    def _start(self, ax: Axes | None) -> Axes:
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError(
                    f"{type(self).__name__} needs matplotlib. Install it, or install "
                    'sklearn-kertest with its "plot" extra: pip install ".[plot]".'
                ) from error
            ax = pyplot.subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _legend(self, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
        # matplotlib may drop a label that starts with "_", so set the text later.
        handles = [handle for handle, _ in entries]
        legend = self.ax_.legend(handles, [" "] * len(entries), **options)
        for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
            text.set(text=label, **LITERAL)

    def _legend_above(self, entries: Sequence[tuple[Any, str]], title: str) -> None:
        """A legend that hides no data."""
        where = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
        self._legend(entries, title=title, ncols=4, fontsize="small", **where)

    def _along(self, layout: Layout) -> np.ndarray:
        """Make the horizontal axis a grid, and return where its points lie."""
        points, axis = layout.points, self.ax_.xaxis
        if isinstance(points[0], date):
            # Draw the clock's time, whatever its zone.
            clock = (
                p.replace(tzinfo=None) if hasattr(p, "tzinfo") else p for p in points
            )
            return as_dates(axis, np.fromiter(clock, "M8[us]"))
        is_duration = isinstance(points[0], timedelta)
        axis.set_label_text("Days" if is_duration else "Grid")
        return np.array([p / timedelta(days=1) if is_duration else p for p in points])

    def _name_rows(self, names: Sequence[str]) -> None:
        """Label the heights 0, 1, ... from the top down."""
        self.ax_.set_yticks(range(len(names)), names, fontsize="small", **LITERAL)
        self.ax_.set_ylim(len(names) - 0.4, -0.6)


def as_dates(axis: Axis, dates: np.ndarray) -> np.ndarray:
    """Give an axis a few short labels of dates, and return where these dates lie."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

    axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    axis.set_major_formatter(ConciseDateFormatter(locator))
    return date2num(dates)


def last_step(estimator: Any, kind: type, wanted: str) -> Any:
    """The estimator or the end of its pipeline, which must be a fitted `kind`."""
    last = split_pipeline(estimator)[1]
    if not isinstance(last, kind):
        raise ValueError(f"estimator must be {wanted}; got {type(last).__name__}.")
    check_is_fitted(last)
    return last


def fitted_steps(estimator: Any) -> list[Any]:
    """The steps from X to the test, through pipelines and the choice of a search."""
    if isinstance(estimator, KernelSearchCV):
        check_is_fitted(estimator)
        return fitted_steps(estimator.best_estimator_)
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps]
        head = [step for step in steps[:-1] if step not in (None, "passthrough")]
        return head + fitted_steps(steps[-1])
    return [estimator]
