"""Making clusters of rows the units of a test against a response."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._design import Needs, group_rows
from ._engine.arrays import standardised
from ._engine.draws import Stream, generator
from ._engine.gram import Clusters
from ._sample import Sample

# Random signs are far too conservative for a group of fewer clusters than this.
_FEW_CLUSTERS = 10
# The z-score of a correlation that sizes unrelated to the response seldom reach.
_BY_CHANCE = 2.6


def by_cluster(
    design: Any, sample: Sample, clusters: np.ndarray, method: str, needs: Needs
) -> Any:
    """Make each cluster one unit, with the mean of its rows' numbers."""
    rows, sizes = group_rows(clusters)
    first = rows[np.cumsum(sizes) - sizes]
    known: dict[str, Any] = {}
    for name, argument in (("classes", "y"), ("strata", "strata")):
        if (labels := getattr(design, name)) is not None:
            known[name] = labels[first]
            if np.any(mixed := labels != labels[first][clusters]):
                raise ValueError(
                    f"{argument} changes within a cluster, first at row "
                    f"{mixed.argmax()}. To compare rows within subjects, as in a "
                    "paired design, pass the subjects as strata and not as clusters."
                )
    for name in ("response", "covariates"):
        if (values := getattr(design, name)) is not None:
            # Averaging deviations from one row keeps a constant exactly as it is.
            deviations = (values - values[first][clusters])[rows]
            known[name] = values[first] + Clusters(sizes).averaging @ deviations
    if design.response is not None and (
        np.ptp(known["response"], axis=0).max()
        < 1e-9 * np.ptp(design.response, axis=0).max()
    ):
        raise ValueError(
            "y varies only within clusters, and clusters are compared by their means. "
            "Pass the subjects as strata and not as clusters."
        )
    design = replace(design, n_units=len(sizes), **known)
    kept = sizes
    if sizes.min() < sizes.max() and not design.signs:
        # Clusters of different sizes are not exchangeable. Signs allow for that, given
        # many clusters and no regularisation; equal subsamples of them always do.
        counts = (
            len(sizes) // 2 if design.classes is None else np.bincount(design.classes)
        )
        if (
            np.min(counts) < _FEW_CLUSTERS
            or needs.regularised
            or method not in ("auto", "pearson3")
        ):
            kept = np.full_like(sizes, sizes.min())
        elif sample.has_rare_values():
            kept = _unrelated_sizes(sizes, design.columns)
        if kept.min() < kept.max():
            design = replace(design, signs=True, cautious=True)
    if np.any(kept < sizes):
        shuffled = generator(design.seed, Stream.THINNING).permutation(len(rows))
        rows = shuffled[np.argsort(clusters[shuffled], kind="stable")]
        place = np.arange(len(rows)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        rows = rows[place < np.repeat(kept, sizes)]
    return replace(design, rows=rows, sizes=kept if kept.max() > 1 else None)


def _unrelated_sizes(sizes: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The sizes under the highest cap that leaves no clear relation to the response.

    Signs and permutation fail together where small clusters gather in one group and
    all happen to lack a rare value.
    """
    n, patterns = len(sizes), standardised(np.r_[response, response**2].T)
    for cap in np.unique(np.geomspace(sizes.min(), sizes.max(), 30).round())[::-1]:
        capped = np.minimum(sizes, int(cap))
        correlations = patterns @ standardised(1 / capped[:, None]).T / (n - 1)
        if np.all(np.abs(correlations) < _BY_CHANCE / n**0.5):
            break
    return capped
