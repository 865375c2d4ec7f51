"""The summary of a fitted search."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from .. import _summary
from .._base import report
from .._data.layout import Layout
from .._routing import split_pipeline

if TYPE_CHECKING:
    from .estimator import KernelSearchCV

_SHOWN = 5


def search_summary(search: "KernelSearchCV") -> str:
    test, results = split_pipeline(search.best_estimator_)[1], search.cv_results_
    how = (
        f"{len(results['params'])} candidates, selection by {search.selection}, "
        f"calibration by {search.calibration}"
    )
    title, rows = report(test)
    parts = [_summary.fields(f"{title}, with kernel search", [("Search", how), *rows])]
    if search.reject_ and hasattr(search, "feature_results_"):
        parts.append(_columns(search, test.alpha))
    table = [
        [
            _summary.describe_params(results["params"][i]),
            results["mean_test_score"][i],
            results["pvalue"][i],
        ]
        for i in np.lexsort([results["rank_test_score"], -results["chosen"]])[:_SHOWN]
    ]
    parts.append(_summary.table(["Best candidates", "score", "p-value"], table))
    return "\n\n".join(parts)


def _columns(search: "KernelSearchCV", alpha: float) -> str:
    results, direction = search.feature_results_, search._direction
    names, pvalues, effects = (
        results[k] for k in ("name", "pvalue_adjusted", "effect")
    )
    if not np.any(pvalues <= alpha):
        return "  No single column stands out."
    if search._on_grid:
        layout, title = Layout.of(names, len(names)), "Along the grid"
        found = [
            (layout.describe(channel, run), layout.columns[channel, run])
            for channel, run in stretches(results, layout, alpha)
        ]
    else:
        found = [(names[j], np.array([j])) for j in np.flatnonzero(pvalues <= alpha)]
        title = "Columns"
    # A stretch is described by its strongest point.
    ranks = np.argsort(strongest_first(results))
    rows = []
    for name, own in sorted(found, key=lambda item: ranks[item[1]].min())[:_SHOWN]:
        j = own[ranks[own].argmin()]
        rows.append(
            [f"{name}: {results['change'][j]}", f"{effects[j]:+.2f}", pvalues[j]]
        )
    table = _summary.table([f"{title}, {direction}", "effect", "adjusted p"], rows)
    return table + f"\n  and {len(found) - _SHOWN:,} more" * (len(found) > _SHOWN)


def strongest_first(results: Mapping[str, np.ndarray]) -> np.ndarray:
    """The order of the rows of `feature_results_`."""
    return np.lexsort([-np.abs(results["effect"]), results["pvalue_adjusted"]])


def stretches(
    results: Mapping[str, np.ndarray], layout: Layout, alpha: float
) -> list[tuple[int, slice]]:
    """Where curves differ: runs of points that each do, and in one direction."""
    signs = np.where(results["effect"] < 0, -1, 1)
    return layout.stretches(signs * (results["pvalue_adjusted"] <= alpha))
