"""A statistic against its null distribution."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._base import BaseKernelTest
from .._routing import split_pipeline
from .._summary import pvalue_number
from ._base import LITERAL, Display, fitted_steps, last_step

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A statistic this many times the null's range away would squeeze the histogram flat.
_FAR = 4


class NullDisplay(Display):
    """A histogram of the resampled statistics, with the observed one marked.

    Parameters
    ----------
    null_distribution : array-like of shape (n_draws,)
        The resampled statistics.
    statistic : float
        The observed statistic.
    pvalue : float, default=None
        The p-value, for the legend.
    statistic_name : str, default="Statistic"
        The label of the axis.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
        The histogram.
    line_ : matplotlib Line2D
        The observed statistic: a line or, far beyond the resamples, an arrowhead at
        the edge of the axes.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_kertest import KernelAssociationTest
    >>> from sklearn_kertest.plot import NullDisplay
    >>> X, y = load_diabetes(return_X_y=True)
    >>> test = KernelAssociationTest(random_state=0).fit(X[:, :1], y)
    >>> NullDisplay.from_estimator(test)
    <...NullDisplay object at ...>
    """

    def __init__(
        self,
        *,
        null_distribution: ArrayLike,
        statistic: float,
        pvalue: float | None = None,
        statistic_name: str = "Statistic",
    ) -> None:
        self.null_distribution = null_distribution
        self.statistic = statistic
        self.pvalue = pvalue
        self.statistic_name = statistic_name

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> NullDisplay:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to :meth:`matplotlib.axes.Axes.hist`.

        Returns
        -------
        display : NullDisplay
            This display.
        """
        ax, null = self._start(ax), np.asarray(self.null_distribution)
        style = {"bins": int(np.clip(np.sqrt(null.size), 10, 50)), **kwargs}
        self.bars_ = ax.hist(null, **style)[2]
        label = f"Observed: {self.statistic:.3g}"
        if self.pvalue is not None:
            label += f", p = {pvalue_number(self.pvalue)}".replace("= <", "<")
        if self.statistic > null.max() + _FAR * np.ptp(null):
            (self.line_,) = ax.plot(
                0.98, 0.05, ">", color="C3", markersize=10, transform=ax.transAxes
            )
            label += " (off the scale)"
        else:
            self.line_ = ax.axvline(self.statistic, color="C3")
        ax.set_xlabel(self.statistic_name, **LITERAL)
        ax.set_ylabel("Resamples")
        ax.margins(y=0.2)
        ax.locator_params(axis="x", nbins=6)
        resamples = f"{null.size:,} resamples under the null"
        self._legend(
            [(ax.patches[-1], resamples), (self.line_, label)], loc="upper right"
        )
        return self

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, ax: Axes | None = None, **kwargs: Any
    ) -> NullDisplay:
        """Draw the null distribution of a fitted test.

        Parameters
        ----------
        estimator : test, KernelSearchCV or Pipeline
            A fitted test that resampled. The resamples of a search allow for its
            choice, and are on the scale of the chosen candidate's statistic; if that
            is a subset of the columns, on the scale of the search's scores.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        **kwargs : dict
            Passed to :meth:`plot`.

        Returns
        -------
        display : NullDisplay
            The drawn display.
        """
        test = last_step(
            fitted_steps(estimator)[-1], BaseKernelTest, "a test or a KernelSearchCV"
        )
        if not hasattr(test, "null_distribution_"):
            raise ValueError(
                f"The p-value came from {test.pvalue_method_!r}, which leaves no "
                'resamples to draw. Fit with method="auto" and, in a search, '
                'calibration="resampling" or "split".'
            )
        search = split_pipeline(estimator)[1]
        if (scores := getattr(search, "_null_scores", None)) is not None:
            return cls(
                null_distribution=scores,
                statistic=search.best_score_,
                pvalue=search.pvalue_,
                statistic_name="Best score of the search",
            ).plot(ax, **kwargs)
        return cls(
            null_distribution=test.null_distribution_,
            statistic=test.statistic_,
            pvalue=test.pvalue_,
        ).plot(ax, **kwargs)
