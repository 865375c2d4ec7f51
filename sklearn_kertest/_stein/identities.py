"""Scores of single columns and pairs that have mean zero under the target.

With u minus the gradient of the log density, ``E[u] = 0`` and ``E[(x − m)u'] = I`` for
any fixed m. So ``v = Cu`` has ``E[(x − m)v'] = C`` for any fixed symmetric C. Where C
is the target's covariance, v is about x less its mean, and speaks of a single column.
"""

from dataclasses import replace

import numpy as np

from .._engine.arrays import to_host
from .._engine.gram import Clusters
from .._nulls.units import Units
from .._subsets.scores import (
    ALL_LOCATIONS,
    ALL_SPREADS,
    LOCATION,
    PAIR,
    SPREAD,
    Kind,
    Scores,
    affords_pairs,
)
from ..distributions import Measure
from .targets import Target

# In a coupled target, these may be about any of the columns that one is tied to.
_GIVEN_OTHERS = replace(LOCATION, share=0.1, words=None), replace(SPREAD, words=None)
_COUPLED_PAIR = replace(PAIR, words=None)


def identity_scores(target: Target, units: Units) -> list[Scores]:
    """The target's rows are those of the units, in their order."""
    x, u = to_host(target.features.matrix()), to_host(target.negative_score)
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    z = _less_the_others(x, units) / scale
    if isinstance(measure := target.distribution, Measure):
        variances = measure.operator.diagonal() / (measure.root_weights * scale) ** 2
        return _of_columns((LOCATION, SPREAD), u / scale, z * u / scale - variances)
    u = u * scale
    stretch, is_coupled = z * u - 1, _is_coupled(x, u)
    found = _of_columns(_GIVEN_OTHERS if is_coupled else (LOCATION, SPREAD), u, stretch)
    if is_coupled:
        found += _marginal(x / scale, u, units)
    if x.shape[1] > 2:
        for kind, values in (ALL_LOCATIONS, u), (ALL_SPREADS, stretch):
            found.append(Scores(kind, values.sum(axis=1)[None], np.zeros(1, int)))
    if affords_pairs(np.array(x.shape[1]), len(x)):
        j, k = np.triu_indices(x.shape[1], 1)
        z, u = z.T.astype(np.float32), u.T.astype(np.float32)
        kind = _COUPLED_PAIR if is_coupled else PAIR
        found.append(Scores(kind, z[j] * u[k] + z[k] * u[j], 0 * j, j, k))
    return found


def _of_columns(kinds: tuple[Kind, Kind], *values: np.ndarray) -> list[Scores]:
    places = np.arange(values[0].shape[1])
    return [
        Scores(kind, own.T, 0 * places, places)
        for kind, own in zip(kinds, values, strict=True)
    ]


def _less_the_others(x: np.ndarray, units: Units) -> np.ndarray:
    """The rows less the mean of the other units, of which they are independent."""
    x, sizes = x - x.mean(axis=0), units.all_sizes()
    sums = Clusters(sizes, summed=True).averaging @ x
    return x + (sums / (len(x) - sizes)[:, None])[units.labels()]


def _is_coupled(x: np.ndarray, u: np.ndarray) -> bool:
    """Whether some column's gradient is no smooth function of that column alone."""
    steps = np.diff(np.take_along_axis(u, np.argsort(x, axis=0), axis=0), axis=0)
    return bool(np.any(np.median(np.abs(steps), axis=0) > 8 / len(x) * u.std(axis=0)))


def _marginal(x: np.ndarray, u: np.ndarray, units: Units) -> list[Scores]:
    """Scores of the later units, with m and C from the first: exact for a normal."""
    (n, width), ends = x.shape, np.cumsum(units.all_sizes())
    count = ends[np.searchsorted(ends, min(max(n // 8, 2 * width + 4), n // 2))]
    if count <= width + 2:
        return []
    x = x - x[:count].mean(axis=0)
    precision = np.linalg.lstsq(x[:count], u[:count] - u[:count].mean(axis=0))[0]
    covariance = np.linalg.pinv((precision + precision.T) / 2, hermitian=True)
    v, is_later = u @ covariance, np.arange(n)[:, None] >= count
    stretch = x * v - covariance.diagonal()
    return _of_columns((LOCATION, SPREAD), v * is_later, stretch * is_later)
