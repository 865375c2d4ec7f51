"""The p-values of a scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from .._scan import FeatureSetScan
from .._validation import check_number, check_option
from ._base import Display, last_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXIS = "−log₁₀ p"


class ScanDisplay(Display):
    """The strongest sets of a scan, or a quantile-quantile plot of all its p-values.

    Parameters
    ----------
    results : mapping of str to array-like
        The `results_` of a :class:`~sklearn_kertest.FeatureSetScan`, or a data frame
        of some of its rows. It needs ``name``, ``snr``, ``pvalue``, ``pvalue_adjusted``
        and ``reject``. Skipped sets are left out.
    alpha : float, default=None
        The level of the adjusted p-values, to draw as a line across the bars.

    Attributes
    ----------
    artists_ : list of matplotlib Artist
        The bars or points of the rejected sets, then those of the others.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_kertest import FeatureSetScan
    >>> from sklearn_kertest.plot import ScanDisplay
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> scan = FeatureSetScan(random_state=0).fit(X[:100], y[:100])
    >>> ScanDisplay.from_estimator(scan, kind="qq")
    <...ScanDisplay object at ...>
    """

    def __init__(
        self, *, results: Mapping[str, Any], alpha: float | None = None
    ) -> None:
        self.results = results
        self.alpha = alpha

    def plot(
        self, ax: Axes | None = None, *, kind: str = "top", n_sets: int = 15
    ) -> ScanDisplay:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        kind : {"top", "qq"}, default="top"
            "top" is a bar for each of the smallest adjusted p-values. "qq" sets all raw
            p-values against uniform quantiles, with the pointwise 95% band of
            independent null sets. Sets that share or correlate in features stray
            beyond it.
        n_sets : int, default=15
            The number of bars.

        Returns
        -------
        display : ScanDisplay
            This display.
        """
        check_option(kind, "kind", ("top", "qq"))
        check_number(n_sets, "n_sets", kind=Integral)
        names, snr, pvalues, reject = (
            np.asarray(self.results[key]) for key in ("name", "snr", "pvalue", "reject")
        )
        order = np.lexsort([-snr, pvalues])[: np.count_nonzero(~np.isnan(pvalues))]
        if not order.size:
            raise ValueError("Every set was skipped; see results_['skipped'].")
        ax = self._start(ax)
        draw: Callable[..., Any]
        entries: list[tuple[Any, str]] = []
        if kind == "top":
            # The bars show what the decision was taken on.
            pvalues = np.asarray(self.results["pvalue_adjusted"])
            order = order[np.argsort(pvalues[order], kind="stable")[:n_sets]]
            positions, draw = np.arange(order.size), ax.barh
            self._name_rows([str(name) for name in names[order]])
            ax.set_xlabel("−log₁₀ adjusted p")
            if self.alpha is not None:
                line = ax.axvline(-np.log10(self.alpha), color="k", ls="--", lw=1)
                entries.append((line, f"Level {self.alpha:g}"))
        else:
            positions, draw = self._draw_uniform(order.size), ax.scatter
        heights, self.artists_ = -np.log10(pvalues[order]), []
        for chosen, color, label in (
            (reject[order], "C3", "Rejected"),
            (~reject[order], "C0", "Not rejected"),
        ):
            self.artists_.append(draw(positions[chosen], heights[chosen], color=color))
            if chosen.any():
                entries.append((self.artists_[-1], label))
        self._legend(entries, loc="lower right" if kind == "top" else "upper left")
        return self

    def _draw_uniform(self, count: int) -> np.ndarray:
        """Draw where `count` sorted null p-values lie, and return their medians."""
        ranks = np.arange(1, count + 1)
        quantiles = stats.beta.ppf([[0.975], [0.5], [0.025]], ranks, count + 1 - ranks)
        low, median, high = -np.log10(quantiles)
        self.ax_.fill_between(median, low, high, color="0.9", zorder=0)
        self.ax_.plot(median, median, color="0.4", linewidth=1, zorder=0.5)
        self.ax_.set(xlabel=f"Expected {_AXIS}", ylabel=f"Observed {_AXIS}")
        return median

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        kind: str = "top",
        n_sets: int = 15,
        ax: Axes | None = None,
    ) -> ScanDisplay:
        """Draw the results of a fitted scan.

        Parameters
        ----------
        estimator : FeatureSetScan or Pipeline
            A fitted scan, or a pipeline that ends in one.
        kind : {"top", "qq"}, default="top"
            As in :meth:`plot`.
        n_sets : int, default=15
            The number of bars.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : ScanDisplay
            The drawn display.
        """
        scan = last_step(estimator, FeatureSetScan, "a FeatureSetScan")
        return cls(results=scan.results_, alpha=scan.alpha).plot(
            ax, kind=kind, n_sets=n_sets
        )
