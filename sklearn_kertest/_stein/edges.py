"""Finding where a target ends, from the rows and the gradient of its log density.

A bound is put at the extreme row, wherever the true one lies. Given that row, the
others come from the target truncated there, which has the same gradient. So a needless
bound costs no level. It hides a missing tail, though, and so it needs evidence.
"""

import warnings

import numpy as np

from .._engine.arrays import spans
from .bounds import OUTWARDS, Bounds
from .gradients import Gradient


def infer_bounds(
    X: np.ndarray, gradients: np.ndarray, function: Gradient | None, n_units: int
) -> Bounds:
    """Bound each edge that the rows crowd against, unless the gradient holds them."""
    limits, last = Bounds.none(X.shape[1]).limits, len(X) - 1
    ordered, ranks = np.sort(X, axis=0), np.array([0, last // 4, last // 2])
    edge, quartile, median = ordered[np.array([ranks, last - ranks]).T]
    # The outer quarter of the rows takes up 1/2 of the way to the median under a flat
    # density, and 3/4 or more under a normal one. The rest is a margin for chance.
    share = 0.62 + 0.8 / n_units**0.5
    crowded = abs(quartile - edge) < share * abs(median - edge)
    if not crowded.any():
        return Bounds(limits)

    rows = np.argmax(np.stack([edge, quartile])[:, :, None] == X, axis=2)
    # From here on, a gradient is positive if it points inwards.
    at_edge, at_quartile = -OUTWARDS[:, None] * gradients[rows, np.arange(X.shape[1])]
    # A law on an interval may thin out towards its other end, as the gradient soars.
    soars = at_edge > 1.5 * abs(at_quartile)
    suspects = np.argwhere(crowded | (crowded[::-1] & soars))
    # Beyond a tail the gradient points back, about as hard as at the last row. Beyond
    # a bound it fails, points outwards, or has come down from a pole of either sign.
    needed = np.maximum(0.9 * at_edge, -0.2 * at_edge)
    for batch in spans(0, len(suspects), len(X)):
        sides, columns = suspects[batch].T
        inside, own = X[rows[0, sides, columns]], (np.arange(len(sides)), columns)
        probes = inside.copy()
        probes[own] += (edge - median)[sides, columns] / 2
        beyond = None if function is None else _probe(function, inside, probes)
        if beyond is None:
            ends = zip(probes, columns.tolist(), OUTWARDS[sides], strict=True)
            found = np.array([_extrapolate(X, gradients, *end) for end in ends])
        else:
            found = beyond[own]
        holds = np.isfinite(found) & (-OUTWARDS[sides] * found > needed[sides, columns])
        limits[columns[~holds], sides[~holds]] = inside[own][~holds]
    return Bounds(limits, inferred=True)


def _probe(
    function: Gradient, inside: np.ndarray, probes: np.ndarray
) -> np.ndarray | None:
    """The gradient at the probes, NaN where it fails; None if it fails inside too."""

    def attempt(rows: np.ndarray) -> np.ndarray:
        try:
            return np.reshape(function(rows), rows.shape).astype(float)
        except Exception:  # Outside its domain, a function may fail in any way.
            if len(rows) == 1:
                return np.full(rows.shape, np.nan)
            return np.concatenate([attempt(row[None]) for row in rows])

    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = attempt(probes)
        works = np.isfinite(found).all() or np.isfinite(attempt(inside)).all()
    return found if works else None


def _extrapolate(
    X: np.ndarray,
    gradients: np.ndarray,
    probe: np.ndarray,
    column: int,
    outwards: float,
) -> float:
    """A component of the gradient at the probe, from the nearer half of the rows."""
    n, d = X.shape
    near = np.argsort(-outwards * X[:, column])[: n // 2 + 1]
    # The column comes first, and the others follow if the rows are enough to fit them.
    used = np.roll(np.arange(d), -column) if 6 * d < n else np.array([column])
    offsets, values = X[near[:, None], used] - probe[used], gradients[near, column]
    offsets /= np.where(offsets.any(axis=0), abs(offsets).max(axis=0), 1)
    plane = np.column_stack([np.ones(len(near)), offsets])
    quintic = np.column_stack([plane, offsets[:, :1] ** [2, 3, 4, 5]])
    # The outermost rows are held out. A quintic foresees them in a steep tail, but not
    # at a pole or in noise, where a plane is the safer guess.
    outer, inner = slice(n // 8 + 1), slice(n // 8 + 1, None)
    for terms in (quintic, plane):
        coefficients = np.linalg.lstsq(terms[inner], values[inner])[0]
        errors = terms[outer] @ coefficients - values[outer]
        if np.linalg.norm(errors) < 0.01 * np.linalg.norm(values[outer]):
            break
    return coefficients[0]
