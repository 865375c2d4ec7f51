"""The search's use of subsets of the columns: when, as what kernel, and the report."""

from contextlib import suppress

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel
from sklearn.preprocessing import StandardScaler

from .._base import BaseKernelTest, kernel_of
from .._curves import nested
from .._data.features import Features, read_features
from .._data.frames import Frame
from .._data.scaling import TableScaler
from .._data.smoothness import are_on_grid
from .._data.tables import INFER
from .._engine.storage import DENSE_ROWS
from .._goodness_of_fit import KSDGoodnessOfFit
from .._inference.carriers import CarrierStatistic
from .._inference.problem import Problem
from .._inference.statistic import Statistic
from .._inference.tables import BinnedNull
from .._matrices import KernelResolver, is_precomputed
from .._subsets.changes import Findings, describe, resampled_pvalues, rough_pvalues
from .._subsets.evidence import Evidence
from .._subsets.statistic import WithSubsets
from .._subsets.variants import variant_results
from ..kernels import Distance


def sees_every_column(test: BaseKernelTest) -> bool:
    """Whether subsets ask what the test's kernel does: it maps or weights nothing."""
    if test.kernel is None:
        return True
    plain = type(None), StandardScaler, TableScaler
    is_whole = is_precomputed(test.kernel) or isinstance(test.kernel, Distance)
    return not is_whole and all(
        isinstance(getattr(part, "transform", None), plain)
        and getattr(part, "weights", None) is None
        and getattr(getattr(part, "transform", None), "columns", None) is None
        for part in nested(kernel_of(test))
        if isinstance(part, Kernel)
    )


def users_columns(test: BaseKernelTest, X: Frame, seen: Features) -> Features:
    """X as it came to a pipeline, if that is a table that y can be compared with."""
    if not isinstance(test, KSDGoodnessOfFit):
        with suppress(TypeError, ValueError):
            features = read_features(BaseEstimator(), X, schema=INFER)
            features.check_finite(allow_nan=True)
            return features
    return seen


def feature_results(
    features: Features,
    problem: Problem,
    known: Statistic | None,
    pvalue: float,
    alpha: float,
) -> dict[str, np.ndarray]:
    """A row for each column. `known` is a statistic of these very columns and rows."""
    design, width = problem.design, len(features.labels)
    if isinstance(known, CarrierStatistic) and len(design.nulls) == 1:
        return variant_results(features, design, known, pvalue, alpha)
    tested = features.take_rows(design.units.rows)
    adjusted, scores = np.full(width, pvalue), None
    for null in design.nulls[: None if pvalue <= alpha else 1][::-1]:
        if isinstance(known, WithSubsets) and known.null is null:
            evidence = known.evidence
        else:
            scores = scores or problem.scores(KernelResolver(tested), problem)
            evidence = Evidence(scores, design.units, null, 1)
        findings = Findings.of(evidence, width)
        # Where the search does not reject, no column can be named in error.
        found = rough_pvalues(evidence, findings)
        if pvalue <= alpha:
            if isinstance(known, WithSubsets) and known.null is null:
                sums_at, law = known.sums_at, known.arrangements
            else:
                binned = (
                    BinnedNull(null, design.seed) if null.n_rows > DENSE_ROWS else None
                )
                sums_at, law = evidence.sums_at(binned), (binned or null).arrangements
            found = resampled_pvalues(evidence, findings, sums_at, law, alpha)
        adjusted = np.maximum(adjusted, np.where(findings.scores < 0, 1, found))
    shown = findings.scores
    if are_on_grid(features):
        # Along a curve, neighbours that may be chance should show one kind of effect.
        shown = np.where(adjusted <= alpha, shown, findings.of_levels(evidence))
    effects, words = describe(evidence, shown, features, design)
    names = np.fromiter(features.labels, dtype=object, count=width)
    return {
        "name": names,
        "effect": effects,
        "pvalue_adjusted": adjusted,
        "change": words,
    }
