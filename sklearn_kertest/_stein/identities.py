"""Scores of single columns and pairs that have mean zero under the target.

With u minus the gradient of the log density and ``v = Cu`` for any fixed C, Stein's
identity is ``E[g(x_j) v_j] = C_jj E[g′(x_j)]``. Where C is the target's covariance, v
is about x less its mean, and so speaks of a single column.
"""

from dataclasses import replace
from typing import TypeAlias

import numpy as np

from .._engine.arrays import to_host
from .._engine.gram import Clusters
from .._nulls.units import Units
from .._subsets.scores import (
    LOCATION,
    PAIR,
    SKEW,
    SPREAD,
    TAILS,
    Kind,
    Scores,
    affords_pairs,
)
from ..distributions import Measure
from .targets import Target
from .whitening import Coupling, NormalFit, fit_normal

#: g and g′, each of shape (n_kinds, n_rows, n_columns).
_Shapes: TypeAlias = tuple[np.ndarray, np.ndarray]

_OF_ONE = [
    replace(LOCATION, share=0.3),
    replace(SPREAD, share=0.2),
    replace(SKEW, share=0.05),
    replace(TAILS, share=0.05),
]
# The same four in all columns alike, and the correlations of all.
_OF_ALL = [Kind(0.9), Kind(0.2), Kind(0.06), Kind(0.1), Kind(0.06)]
# In a coupled target, these may be about any of the columns that one is tied to.
_GIVEN_OTHERS = [Kind(0.15), Kind(0.15)]
_PAIR = replace(PAIR, share=0.08)
_COUPLED_PAIR = replace(_PAIR, words=None)


def identity_scores(target: Target, coupling: Coupling, units: Units) -> list[Scores]:
    """The target's rows are those of the units, in their order."""
    x = to_host(target.features.matrix()) / coupling.scale
    u, (n, width) = to_host(target.negative_score), x.shape
    z, slope = _standardised_by_others(x, units)
    shapes = _shapes(z, slope)
    # With few rows to a column, its shape would cost more than the kernels do.
    of_one = _OF_ONE if n >= 4 * width else _OF_ONE[:2]
    if isinstance(measure := target.distribution, Measure):
        # Its drift is v already. Where the curves are pinned, that is only rounding.
        variances = measure.operator.diagonal() / measure.root_weights**2
        is_free = variances > 1e-12 * variances.max()
        v, variances = u / coupling.scale, variances / coupling.scale**2
        return _of_columns(of_one, _identities(shapes, v, variances) * is_free)

    u = u * coupling.scale
    values = _identities(shapes, u, 1.0)
    if coupling.exists:
        found = _of_columns(_GIVEN_OTHERS, values)
        found += _of_columns(of_one, _marginal(x, u, shapes, coupling.normal, units))
    else:
        found = _of_columns(of_one, values)
    if width > 1:
        diagonal = _shapes(z.sum(axis=1) / width**0.5, slope.mean(axis=1))
        along = _identities(diagonal, u.sum(axis=1) / width**0.5, 1.0)[1]
        for kind, total in zip(_OF_ALL, [*values.sum(axis=2), along], strict=True):
            found.append(Scores(kind, total[None], np.zeros(1, int)))
    if affords_pairs(np.array(width), n):
        j, k = np.triu_indices(width, 1)
        z, u = z.T.astype(np.float32), u.T.astype(np.float32)
        kind = _COUPLED_PAIR if coupling.exists else _PAIR
        found.append(Scores(kind, z[j] * u[k] + z[k] * u[j], 0 * j, j, k))
    return found


def _of_columns(kinds: list[Kind], values: np.ndarray) -> list[Scores]:
    places = np.arange(values.shape[2])
    return [
        Scores(kind, own.T, 0 * places, places)
        for kind, own in zip(kinds, values, strict=False)
    ]


def _standardised_by_others(
    x: np.ndarray, units: Units
) -> tuple[np.ndarray, np.ndarray]:
    """z and dz/dx, by the mean and deviation of the other units: so g is fixed."""
    x, sizes = x - x.mean(axis=0), units.all_sizes()

    def others(values: np.ndarray) -> np.ndarray:
        own = values
        if units.sizes is not None:
            own = Clusters(sizes, summed=True).averaging @ values
        return ((values.sum(axis=0) - own) / (len(x) - sizes)[:, None])[units.labels()]

    mean = others(x)
    variance = others(x * x) - mean * mean
    slope = np.where(variance > 1e-12, variance, 1.0) ** -0.5
    return (x - mean) * slope, slope


def _shapes(z: np.ndarray, slope: np.ndarray) -> _Shapes:
    """g and g′ for location, spread, skewness and tails.

    They are bounded, since random signs miss the skewness of terms such as z² − 1. By
    the constants, a normal's shift or stretch moves neither of the last two.
    """
    t = np.tanh(z)
    squares, step = t * t, slope * (1 - t * t)
    g = np.ones_like(t), t, squares - 0.3943, t * (squares - 0.6999)
    derivatives = np.zeros_like(t), step, 2 * t * step, (3 * squares - 0.6999) * step
    return np.stack(g), np.stack(derivatives)


def _identities(
    shapes: _Shapes, v: np.ndarray, variances: np.ndarray | float
) -> np.ndarray:
    """Of shape (n_kinds, n_rows, n_columns)."""
    return shapes[0] * v - shapes[1] * variances


def _marginal(
    x: np.ndarray,
    u: np.ndarray,
    shapes: _Shapes,
    normal: NormalFit | None,
    units: Units,
) -> np.ndarray:
    """The identities with C the target's covariance; none if that is not known."""
    none = shapes[0][:0]
    if normal is None:
        return none
    if normal.misfit * x.shape[1] < 0.02 * units.count**0.5:
        return _identities(shapes, u @ normal.covariance, normal.covariance.diagonal())
    # A C with noise must come from other rows than those that it is used on.
    v, variances, is_odd = np.empty_like(u), np.empty_like(u), units.labels() % 2 == 1
    for half in is_odd, ~is_odd:
        if (other := fit_normal(x[~half], u[~half])) is None:
            return none
        v[half], variances[half] = (
            u[half] @ other.covariance,
            other.covariance.diagonal(),
        )
    values = _identities(shapes, v, variances)
    means, deviations = values.mean(axis=1), values.std(axis=1)
    shift = np.abs(means[0] / deviations[0]).max()
    margins = deviations * _leaks(shapes, u, normal, shift)
    # A trace of each mean is left, for its sign.
    return values - (0.98 * means).clip(-margins, margins)[:, None]


def _leaks(
    shapes: _Shapes, u: np.ndarray, normal: NormalFit, shift: float
) -> np.ndarray:
    """How far the errors of other columns may move each kind, in its deviations.

    Only a normal target has a v that is free of them. The multiples are from
    simulations of t, logistic and skewed targets; `shift` is a column's largest.
    """
    (n, width), (g, derivatives) = u.shape, (a[:2] for a in shapes)
    errors = g.mT @ u / n - derivatives.mean(axis=1)[..., None] * np.eye(width)
    squares = np.vecdot(errors @ normal.covariance, errors) / np.mean(g * g, axis=1)
    misfit, size = normal.misfit, squares.max()
    direct = misfit * size**0.5 * (width**-0.5 + 2 * n**-0.5)
    # Far from its centre the target has another curvature, which passes for a spread.
    offset = min(20 * misfit, 1) * squares[0, 0] / width
    curved = misfit * size / width + offset / 3 + 6 * offset**2
    return direct + np.array([misfit * min(shift**2, 1), *[curved] * 3])[:, None]
