"""Which columns differ, or where along the grid curves do."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.grid import is_grid
from .._data.layout import Layout
from .._routing import split_pipeline
from .._search import KernelSearchCV
from .._search.report import stretches, strongest_first
from .._summary import one_line, pvalue_number
from .._validation import check_level, check_number
from ._base import LITERAL, MARKERS, Display, last_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Results = dict[str, np.ndarray]


class FeatureDisplay(Display):
    """The columns that differ most, how they do, and which of them beyond chance.

    Where the columns are a grid, the effects are drawn along it, and the stretches
    that differ are shaded. A column that is not marked may still differ.

    Parameters
    ----------
    results : mapping of str to array-like
        The `feature_results_` of a :class:`~sklearn_kertest.KernelSearchCV`, or a data
        frame of them.
    alpha : float, default=0.05
        The family-wise level at which a column is marked.
    direction : str, default=None
        What "higher" compares, such as "in 'b' than in 'a'".
    on_grid : bool, default=None
        Whether the names are a grid to draw along. None is whether they are numbers or
        times in order.

    Attributes
    ----------
    artists_ : list of matplotlib Artist
        The bars of the columns that differ, then those of the others. For curves, the
        effects of each channel.
    spans_ : list of matplotlib Rectangle
        The shaded stretches of curves.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_kertest import KernelAssociationTest, KernelSearchCV
    >>> from sklearn_kertest.plot import FeatureDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> search = KernelSearchCV(KernelAssociationTest()).fit(X[:100], y[:100])
    >>> FeatureDisplay.from_estimator(search)
    <...FeatureDisplay object at ...>
    """

    def __init__(
        self,
        *,
        results: Mapping[str, Any],
        alpha: float = 0.05,
        direction: str | None = None,
        on_grid: bool | None = None,
    ) -> None:
        self.results = results
        self.alpha = alpha
        self.direction = direction
        self.on_grid = on_grid

    def plot(self, ax: Axes | None = None, *, n_features: int = 10) -> FeatureDisplay:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        n_features : int, default=10
            How many of the strongest columns to draw; for curves, how many channels.

        Returns
        -------
        display : FeatureDisplay
            This display.
        """
        check_number(n_features, "n_features", kind=Integral)
        check_level(self.alpha)
        keys = ("effect", "pvalue_adjusted", "change")
        results = {key: np.asarray(self.results[key]) for key in keys}
        names, ax = list(self.results["name"]), self._start(ax)
        self.artists_: list[Any] = []
        self.spans_: list[Any] = []
        title = f"Effect, {self.direction}" if self.direction else "Effect"
        if is_grid(names) if self.on_grid is None else self.on_grid:
            entries = self._draw_curves(
                results, Layout.of(names, len(names)), n_features
            )
            ax.set_ylabel(title, **LITERAL)
        else:
            entries = self._draw_bars(results, names, n_features)
            ax.set_xlabel(title, **LITERAL)
        self._legend_above(entries, f"At the family-wise level {self.alpha:g}")
        return self

    def _draw_bars(
        self, results: _Results, names: list[Any], count: int
    ) -> list[tuple[Any, str]]:
        ax, order, entries = self.ax_, strongest_first(results)[:count], []
        effects, pvalues = results["effect"][order], results["pvalue_adjusted"][order]
        for chosen, color, label in (
            (pvalues <= self.alpha, "C3", "Differs"),
            (pvalues > self.alpha, "0.75", "May be chance"),
        ):
            bars = ax.barh(np.flatnonzero(chosen), effects[chosen], color=color)
            self.artists_.append(bars)
            entries += [(bars, label)] * bool(chosen.any())
        ax.axvline(0, color="0.3", linewidth=1)
        changes = (one_line(results["change"][j] or "constant", 40) for j in order)
        self._name_rows(
            [
                f"{one_line(names[j], 30)}: {change}"
                for j, change in zip(order, changes, strict=True)
            ]
        )
        right = ax.secondary_yaxis("right", ylabel="Adjusted p")
        right.set_ticks(range(len(order)), map(pvalue_number, pvalues), size="small")
        return entries

    def _draw_curves(
        self, results: _Results, layout: Layout, count: int
    ) -> list[tuple[Any, str]]:
        from matplotlib.patches import Patch

        ax, x = self.ax_, self._along(layout)
        entries: list[tuple[Any, str]] = []
        ax.axhline(0, color="0.3", linewidth=1)
        ranks = np.argsort(strongest_first(results))[layout.columns].min(axis=1)
        colors = {k: f"C{i}" for i, k in enumerate(np.sort(np.argsort(ranks)[:count]))}
        differs = results["pvalue_adjusted"] <= self.alpha
        # Each correlation names another point.
        changes = np.array([text.split(" with ")[0] for text in results["change"]])
        markers = dict(zip(np.unique(changes[differs]), cycle(MARKERS), strict=False))
        for channel, color in colors.items():
            own = layout.columns[channel]
            effects = results["effect"][own]
            # Neighbours may change in different ways, so no line joins them.
            self.artists_ += ax.plot(x, effects, ".", color=color, alpha=0.4)
            for change, marker in markers.items():
                at = differs[own] & (changes[own] == change)
                ax.plot(x[at], effects[at], marker, color=color, mec="k", mew=0.5)
            if len(layout.channels) > 1:
                entries.append((Patch(color=color), layout.channels[channel]))
        edges = np.r_[x[0], (x[1:] + x[:-1]) / 2, x[-1]]
        self.spans_ = [
            ax.axvspan(*edges[[run.start, run.stop]], fc=colors[channel], alpha=0.12)
            for channel, run in stretches(results, layout, self.alpha)
            if channel in colors
        ]
        for change, marker in markers.items():
            entries.append((ax.plot([], [], f"k{marker}", mfc="none")[0], change))
        return [*entries, (ax.plot([], [], "k.", alpha=0.4)[0], "may be chance")]

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, n_features: int = 10, ax: Axes | None = None
    ) -> FeatureDisplay:
        """Draw the `feature_results_` of a fitted search.

        Parameters
        ----------
        estimator : KernelSearchCV or Pipeline
            A fitted search, or a pipeline that ends in one.
        n_features : int, default=10
            As in :meth:`plot`.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : FeatureDisplay
            The drawn display.
        """
        search = last_step(estimator, KernelSearchCV, "a KernelSearchCV")
        if not hasattr(search, "feature_results_"):
            raise ValueError(
                'With kernel="precomputed" there are no columns to draw. Fit the '
                "search to the features."
            )
        return cls(
            results=search.feature_results_,
            alpha=split_pipeline(search.best_estimator_)[1].alpha,
            direction=search._direction,
            on_grid=search._on_grid,
        ).plot(ax, n_features=n_features)
