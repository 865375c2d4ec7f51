"""Which variants of a set stand out by themselves."""

import numpy as np

from .._data.features import Features
from .._engine.arrays import spans
from .._inference.carriers import CarrierStatistic
from .._nulls.design import Design
from .changes import adjusted_pvalues, count_draws, effects_along
from .evidence import log_tail


def variant_results(
    features: Features,
    design: Design,
    statistic: CarrierStatistic,
    pvalue: float,
    alpha: float,
) -> dict[str, np.ndarray]:
    """A search's `feature_results_`, in terms of minor alleles."""
    width = len(features.labels)
    effects, adjusted = np.zeros(width), np.ones(width)
    words = np.full(width, "", dtype=object)
    if (found := statistic.sets.get(0)) is not None:
        used, n_columns = statistic.used[0], len(statistic.null.weights)

        def evidence(sums: np.ndarray) -> np.ndarray:
            return log_tail(found.chi_squares(sums), n_columns)

        observed = evidence(found.sums)[:, 0]
        adjusted[used] = rough = -np.expm1(-len(used) * np.exp(-observed.clip(-30, 30)))
        if pvalue <= alpha:
            maxima = [
                evidence(next(statistic.sums_at(np.array([0]), draws[None]))).max(
                    axis=0
                )
                for some in spans(0, count_draws(alpha), 256)
                for draws in [statistic.arrangements.draw(range(some.start, some.stop))]
            ]
            adjusted[used] = adjusted_pvalues(observed, np.concatenate(maxima), rough)
        for some in spans(0, len(used), 2**22 // design.units.count):
            counts = design.units.averaged(features.calls.counts[used[some]]).toarray()
            vectors = statistic.null.residuals(counts)
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
            effects[used[some]], endings = effects_along(vectors, design)
            words[used[some]] = [
                f"minor allele is {'rarer' if effect < 0 else 'commoner'}{ending}"
                for effect, ending in zip(effects[used[some]], endings, strict=True)
            ]
    return {
        "name": np.fromiter(features.labels, dtype=object, count=width),
        "effect": effects,
        "pvalue_adjusted": np.maximum(adjusted, pvalue),
        "change": words,
    }
