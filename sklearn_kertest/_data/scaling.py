"""The transform of the default kernel, which gives each column a variance near 1.

It looks at X alone, so a permutation test stays exact.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._engine.arrays import Array, cast, namespace, spans, to_device, to_host
from .._engine.points import Points, make_points
from .features import Features, read_features
from .smoothness import are_on_grid
from .tables import INFER, Schema

# With more than this share within half a standard deviation of the mean, where a normal
# has 0.38, a column's deviation comes from a few of its cells.
_CROWDED = 0.55
# How far a missing cell lies from the mean, in standard deviations.
_MISSING = 2.0
# Beyond this many, categories share their indicators.
_MOST_INDICATORS = 64


@dataclass(frozen=True)
class Scaling:
    """What is learnt from a stack of sets. Arrays have shape (n_sets, width)."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    #: One over the standard deviation, and 0 for categories.
    factor: np.ndarray
    #: For a set and a place in it, a row of numbers for each code, the last for NaN.
    categories: dict[tuple[int, int], np.ndarray]

    @classmethod
    def of(cls, features: Features, clip: bool) -> "Scaling":
        points = make_points(features.values, features.n_features)
        with np.errstate(over="ignore", invalid="ignore"):
            mean, variance = points.moments()
            suspects = _sparse_suspects if features.is_sparse else _suspects
            sets, places = np.nonzero(suspects(features, mean, variance))
        low, high = np.full(mean.shape, -np.inf), np.full(mean.shape, np.inf)
        for some in spans(0, len(sets), 2**20 // features.n_rows):
            at = sets[some], places[some]
            values = features.cells(*at)
            if clip:
                low[at], high[at] = _limits(values)
            changes = (
                np.isfinite(high[at]) | ~np.isfinite(variance[at]) | features.is_sparse
            )
            at = at[0][changes], at[1][changes]
            values = values[changes].clip(low[at][:, None], high[at][:, None])
            mean[at], variance[at] = _moments_of_known(values)
        # StandardScaler's test for a column that is constant but for rounding.
        varies = variance > (points.n_rows * np.finfo(float).eps * mean) ** 2
        factor, categories = np.where(varies, variance, 1.0) ** -0.5, {}
        for which, place, n_levels in features.categories():
            codes = features.cells([which], [place])[0]
            categories[which, place] = _category_vectors(codes, n_levels + 2)
            factor[which, place] = 0
        return cls(low, high, mean, factor, categories)

    def first(self) -> "Scaling":
        arrays = (a[:1] for a in (self.low, self.high, self.mean, self.factor))
        categories = {at: v for at, v in self.categories.items() if at[0] == 0}
        return Scaling(*arrays, categories)  # type: ignore[call-arg,arg-type]

    def apply(self, features: Features, centre: bool, is_fixed: bool = False) -> Points:
        """The rows. With `is_fixed`, their width does not depend on what is missing."""
        values = features.values
        has_gaps = not features.are_finite()
        if has_gaps or np.isfinite(self.high).any():
            values = self._filled(values, has_gaps)
        points = make_points(values, features.n_features)
        points = points.scaled(self.factor, self.mean if centre else None)
        if has_gaps or is_fixed or self.categories:
            points = points.with_columns(self._indicators(features, is_fixed))
        return points

    def _filled(self, values: Array, has_gaps: bool) -> Array:
        if sparse.issparse(values):
            values, at = values.copy(), (0, values.indices)
            clipped = values.data.clip(self.low[at], self.high[at])
            values.data = np.where(clipped == clipped, clipped, self.mean[at])
            return values
        xp = namespace(values)
        low, high, mean = (
            to_device(a[:, None], values) for a in (self.low, self.high, self.mean)
        )
        values = xp.clip(values, low, high)
        return xp.where(xp.isnan(values), mean, values) if has_gaps else values

    def _indicators(self, features: Features, is_fixed: bool) -> Array:
        """Those of missing numbers and of categories, for each set."""
        if features.is_sparse:
            gaps = features.values.copy()
            gaps.data = _MISSING * np.isnan(gaps.data)
            gaps.eliminate_zeros()
            return gaps
        values = to_host(features.values)
        gaps = np.isnan(values) & (self.factor[:, None] > 0)
        shown = gaps.any(axis=1) | is_fixed
        parts = [[_MISSING * own[:, k]] for own, k in zip(gaps, shown, strict=True)]
        for (which, place), vectors in self.categories.items():
            codes = np.nan_to_num(values[which, :, place], nan=-1).astype(int)
            parts[which].append(vectors[codes])
        joined = list(map(np.hstack, parts))
        padded = np.zeros((*values.shape[:2], max(own.shape[1] for own in joined)))
        for target, own in zip(padded, joined, strict=True):
            target[:, : own.shape[1]] = own
        return to_device(padded, features.values)


def _suspects(features: Features, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The columns that have gaps or may have wild cells."""
    values, xp = features.values, namespace(features.values)
    some = values[:, :: 1 + features.n_rows // 2048, :]
    centre, reach = (to_device(a[:, None], some) for a in (mean, variance**0.5 / 2))
    low, high, counts = centre - reach, centre + reach, 0
    # In pieces, which stay in cache and whose counts fit in a byte.
    for rows in spans(0, some.shape[1], min(127, max(32, 2**16 // mean.size))):
        inside = cast((some[:, rows, :] > low) & (some[:, rows, :] < high), "int8")
        counts += to_host(xp.sum(inside, axis=1, dtype=xp.int8)).astype(int)
    return (counts > _CROWDED * some.shape[1]) | ~np.isfinite(variance)


def _sparse_suspects(
    features: Features, mean: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    """The same, but for columns so nearly empty that `_limits` leaves them alone."""
    matrix, width = features.values, mean.shape[1]
    squares, largest = matrix.data**2, np.zeros(width)
    np.maximum.at(largest, matrix.indices, squares)
    counts = np.bincount(matrix.indices, minlength=width)
    rest = np.bincount(matrix.indices, squares, width) - largest
    suspect = (largest * (counts - 1) > 99 * rest) & (counts > 4) | ~np.isfinite(rest)
    suspect |= counts > features.n_rows // 20
    columns = np.flatnonzero(suspect)
    for some in spans(0, len(columns), 2**20 // features.n_rows):
        at = columns[some]
        dense = features.with_matrix(matrix[:, at].toarray())
        suspect[at] = _suspects(dense, *make_points(dense.values).moments())[0]
    return suspect[None]


def _limits(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where to clip each of these rows, or infinity if that would change none."""
    ordered, last = np.sort(columns), np.count_nonzero(columns == columns, axis=1) - 1

    def ends(count: np.ndarray | int) -> np.ndarray:
        places = np.stack([count + 0 * last, last - count], axis=1).clip(0)
        return np.take_along_axis(ordered, places, axis=1).T

    # Half of the range from 5% to 95% beyond that range.
    low, high = ends(np.maximum((last + 1) // 20, last > 4))
    usual, is_rare = low, low == high
    low, high = low - (high - low) / 2, high + (high - low) / 2
    # A code such as 999 may be more frequent, unless the column is mostly one value.
    (outer_low, outer_high), inner = ends(last * 3 // 20), ends(last * 3 // 10)
    middle = ends(last // 2)[0]
    reach = np.where((inner != middle).all(axis=0), 3, np.nan) * (
        outer_high - outer_low
    )
    low, high = np.fmax(low, outer_low - reach), np.fmin(high, outer_high + reach)
    # Of rare values, only one that dwarfs all others is wild.
    second, first = np.sort(np.abs(np.r_[ends(0), ends(1)] - usual), axis=0)[2:]
    is_wild = is_rare & (first > 10 * second)
    gaps = np.abs(columns[is_wild] - usual[is_wild, None])
    is_wild[is_wild] = np.count_nonzero(gaps > 0, axis=1) > 4
    reach = np.where(is_wild, second, np.inf)
    low, high = np.where(is_rare, [usual - reach, usual + reach], [low, high])
    is_clipped = (ends(0)[0] < low) | (ends(0)[1] > high)
    return np.where(is_clipped, low, -np.inf), np.where(is_clipped, high, np.inf)


def _moments_of_known(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = columns == columns
    count = known.sum(axis=1).clip(1)
    mean = np.where(known, columns, 0).sum(axis=1) / count
    deviations = np.where(known, columns - mean[:, None], 0)
    return mean, np.vecdot(deviations, deviations) / count


def _category_vectors(codes: np.ndarray, count: int) -> np.ndarray:
    """An indicator for each code, centred and with a variance of 1 in all."""
    codes = np.nan_to_num(codes, nan=count - 1).astype(int)
    shares = np.bincount(codes, minlength=count) / len(codes)
    turn, place = np.divmod(np.argsort(np.argsort(-shares)), _MOST_INDICATORS)
    vectors = np.zeros((count, min(count, _MOST_INDICATORS)))
    vectors[np.arange(count), place] = 1 - 2 * (turn % 2)
    vectors -= shares @ vectors
    variance = shares @ np.vecdot(vectors, vectors)
    return vectors / (variance**0.5 if variance > 1e-20 else 1)


class TableScaler(TransformerMixin, BaseEstimator):
    """Turn numbers, categories, times and missing cells into columns of one scale.

    Parameters
    ----------
    columns : sequence, default=None
        The only columns to use: strings are names, and integers positions.
    with_mean : bool, default=False
        Whether to centre the numbers.
    clip : bool, default=True
        Whether to draw in wild cells and heavy tails before scaling.
    """

    scaling_: Scaling
    schema_: Schema

    def __init__(
        self,
        columns: Sequence[Hashable] | None = None,
        with_mean: bool = False,
        clip: bool = True,
    ) -> None:
        self.columns = columns
        self.with_mean = with_mean
        self.clip = clip

    def fit(self, X: ArrayLike, y: None = None) -> "TableScaler":
        """Find the kind and the scale of each column."""
        features = read_features(self, X, schema=INFER)
        self.keep(features, Scaling.of(self.selected(features), self.clip))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Return the scaled numbers, then the indicators of gaps and categories."""
        check_is_fitted(self)
        features = read_features(self, X, reset=False, schema=self.schema_)
        points = self.scaling_.apply(self.selected(features), self.with_mean, True)
        is_sparse = sparse.issparse(points.values) and not self.with_mean
        return points.values if is_sparse else points.dense()[0, ...]

    def selected(self, features: Features) -> Features:
        """The features that this uses, checked."""
        if not features.are_finite():
            features.check_finite(allow_nan=not are_on_grid(features))
        if self.columns is None:
            return features
        names = list(features.names())
        places = [names.index(c) if isinstance(c, str) else c for c in self.columns]
        return features.take_columns(np.array([places]))

    def keep(self, features: Features, scaling: Scaling) -> "TableScaler":
        """Become fitted, to the first of these sets."""
        self.scaling_, self.schema_ = scaling.first(), features.schema
        self.n_features_in_ = len(features.labels)
        if all(isinstance(label, str) for label in features.labels):
            self.feature_names_in_ = np.array(features.labels, dtype=object)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags
