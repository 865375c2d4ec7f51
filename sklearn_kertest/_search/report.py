"""The summary of a fitted search."""

from typing import TYPE_CHECKING

import numpy as np

from .. import _summary
from .._base import report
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
        parts.append(_columns(search.feature_results_, search._direction, test.alpha))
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


def _columns(results: dict[str, np.ndarray], direction: str, alpha: float) -> str:
    pvalues, effects = results["pvalue_adjusted"], results["effect"]
    if not (count := int(np.count_nonzero(pvalues <= alpha))):
        return "  No single column stands out."
    rows = [
        [
            f"{results['name'][j]}: {results['change'][j]}",
            f"{effects[j]:+.2f}",
            pvalues[j],
        ]
        for j in np.lexsort([-np.abs(effects), pvalues])[: min(count, _SHOWN)]
    ]
    table = _summary.table([f"Columns, {direction}", "effect", "adjusted p"], rows)
    return table + f"\n  and {count - _SHOWN:,} more" * (count > _SHOWN)
