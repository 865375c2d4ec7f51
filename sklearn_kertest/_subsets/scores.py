"""Scores of the rows that each look at one column, one pair, or all columns alike.

They depend on X alone, and so does how much each is favoured.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._data.features import Features
from .._engine.arrays import spans
from .._engine.storage import DENSE_ROWS

#: In place of a column, for a score of all columns or of no second one.
NO_COLUMN = -1

# Columns beyond this many cells in all are left out, and so are pairs beyond theirs.
_MOST_CELLS, _MOST_PAIR_CELLS = 2**26, 2**24
_MOST_LEVELS, _MOST_PAIRED = 255, 512


@dataclass(frozen=True)
class Kind:
    """A way in which a column can differ."""

    #: What the scores of this kind share of the level, where one kernel has 1.
    share: float
    #: Words for a rise and for a fall; none if a finding is about no one column.
    words: tuple[str, str] | None = None
    #: What their columns share, each for all of its scores together.
    joint: float = 0.0


# The shares were chosen for their power on the problems of benchmarks/power.py.
LOCATION = Kind(1.2, ("higher", "lower"), joint=0.3)
VALUE = Kind(0.12, ("higher", "lower"))
SPREAD = Kind(0.3, ("wider", "narrower"))
SKEW = Kind(0.0, ("more skewed to the right", "more skewed to the left"))
TAILS = Kind(0.0, ("heavier tails", "lighter tails"))
POLYNOMIALS = LOCATION, SPREAD, SKEW, TAILS
LEVEL = Kind(0.3, ("more of {value}", "less of {value}"), joint=0.25)
POINT_MASS = Kind(0.06, LEVEL.words)
MISSING = Kind(0.15, ("more missing", "less missing"))
PAIR = Kind(0.1, ("higher correlation with {other}", "lower correlation with {other}"))
LINKED_PAIR = Kind(0.12, PAIR.words)
ALL_LOCATIONS, ALL_SPREADS, ALL_MISSING = Kind(0.25), Kind(0.12), Kind(0.05)


@dataclass(frozen=True)
class Scores:
    """Scores of one kind. Each array has an entry for each of the rows of `values`."""

    kind: Kind
    #: Of shape (n_scores, n_rows).
    values: np.ndarray
    sets: np.ndarray
    #: Places in the set.
    first: np.ndarray | int = NO_COLUMN
    second: np.ndarray | int = NO_COLUMN
    #: The value or the code that a score marks.
    marks: np.ndarray | float = np.nan
    #: The degrees of freedom that it adds to the joint chi-square of its column.
    freedom: np.ndarray | float = 0.0


def table_scores(features: Features) -> list[Scores]:
    """The scores of every set, in float32."""
    sets, places = _usable_columns(features)
    is_category = np.isin(
        features.places_in_x()[sets, places], [*features.schema.levels]
    )
    found = list(_category_scores(features, sets[is_category], places[is_category]))
    sets, places = sets[~is_category], places[~is_category]
    for some in spans(0, len(sets), 2**16 // features.n_rows):
        found += _number_scores(
            features.cells(sets[some], places[some]), sets[some], places[some]
        )
    for kind, total in (LOCATION, ALL_LOCATIONS), (SPREAD, ALL_SPREADS):
        found.append(summed(_of_kind(found, kind), total, features))
    found += _pair_scores(_of_kind(found, LOCATION), features)
    return [*found, summed(_of_kind(found, MISSING), ALL_MISSING, features)]


def missing_scores(features: Features) -> list[Scores]:
    """Those that say where the first set has gaps."""
    found = []
    sets, places = _usable_columns(features)
    for some in spans(0, len(sets), 2**20 // features.n_rows):
        found.append(
            _gaps(features.cells(sets[some], places[some]), sets[some], places[some])
        )
    return [*found, summed(found, ALL_MISSING, features)]


def _of_kind(found: list[Scores], kind: Kind) -> list[Scores]:
    return [scores for scores in found if scores.kind is kind]


def _usable_columns(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """All columns that there is room for; of sparse ones, the fullest."""
    width, n = features.values.shape[-1], features.n_rows
    if not features.is_sparse:
        widths = features.n_features.clip(max=_MOST_CELLS // n)
        sets, places = np.nonzero(np.arange(width) < widths[:, None])
        return sets, places
    counts = np.bincount(features.values.indices, minlength=width)
    room = min(max(2**22, 8 * features.values.nnz), _MOST_CELLS) // n
    places = np.sort(np.argsort(-counts, kind="stable")[:room])
    return np.zeros_like(places), places


def _gaps(cells: np.ndarray, sets: np.ndarray, places: np.ndarray) -> Scores:
    gaps = np.isnan(cells)
    some = gaps.any(axis=1)
    return Scores(MISSING, gaps[some].astype(np.float32), sets[some], places[some])


def _category_scores(
    features: Features, sets: np.ndarray, places: np.ndarray
) -> Iterator[Scores]:
    for at in zip(sets[:, None], places[:, None], strict=True):
        cells = features.cells(*at)
        codes, counts = np.unique(cells[cells == cells], return_counts=True)
        kept = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        values = (cells == codes[kept, None]).astype(np.float32)
        # So weighted, their squares add up to Pearson's chi-square.
        freedom = 1 - counts[kept] / features.n_rows
        owners = at[0].repeat(len(kept)), at[1]
        yield Scores(LEVEL, values, *owners, marks=codes[kept], freedom=freedom)
        yield _gaps(cells, *at)


def _number_scores(
    cells: np.ndarray, sets: np.ndarray, places: np.ndarray
) -> Iterator[Scores]:
    """Polynomials of the ranks, the values themselves, and a value that stands out."""
    yield _gaps(cells, sets, places)
    known, n = cells == cells, cells.shape[1]
    order = np.argsort(cells) + n * np.arange(len(cells))[:, None]
    ordered = cells.take(order)
    is_new = np.ones(cells.shape, dtype=bool)
    is_new[:, 1:] = _steps(ordered)
    starts = np.flatnonzero(is_new)
    counts = np.diff(starts, append=cells.size)
    ranks = np.empty(cells.shape)
    ranks.put(order, np.repeat(starts % n + counts / 2, counts))
    # Near the normal scores, but bounded, which suits heavy tails too.
    ranks = (ranks * known) / known.sum(axis=1, keepdims=True).clip(1)
    ranks = np.log((ranks + 0.05) / (1.05 - ranks))

    polynomials = _polynomials(ranks, known)
    for kind, values in zip(POLYNOMIALS, polynomials, strict=True):
        varies = values.any(axis=1)
        values = values[varies].astype(np.float32)
        yield Scores(kind, values, sets[varies], places[varies], freedom=1.0)

    values = np.where(known, cells - ordered[:, :1], 0)
    values /= np.maximum(values.max(axis=1, keepdims=True), 1e-300)
    values = _polynomials(values, known, 1)[0]
    differ = (np.vecdot(values, polynomials[0]) < 0.93 * n) & polynomials[0].any(axis=1)
    yield Scores(VALUE, values[differ].astype(np.float32), sets[differ], places[differ])

    beside = np.maximum(
        np.r_[0, counts[:-1]] * (starts % n > 0),
        np.r_[counts[1:], 0] * ((starts + counts) % n > 0),
    )
    runs = np.flatnonzero((counts > 3 * beside + 1) & (counts < 0.8 * n))
    runs = runs[np.argsort(-counts[runs], kind="stable")]
    owners, first = np.unique(starts[runs] // n, return_index=True)
    # Among few values, the polynomials have said it all.
    is_fine = is_new[owners].sum(axis=1) > 5
    owners, at = owners[is_fine], order.take(starts[runs[first[is_fine]]])
    values = (ranks[owners] == ranks.take(at)[:, None]).astype(np.float32)
    marks = cells.take(at)
    yield Scores(POINT_MASS, values, sets[owners], places[owners], marks=marks)


def _steps(ordered: np.ndarray) -> np.ndarray:
    """Where sorted rows rise by more than rounding, which ranks would magnify."""
    low, high = ordered[:, :-1], ordered[:, 1:]
    rises = low != high
    near = np.nonzero(rises & (high - low <= 1e-7 * np.abs(high)))
    low, high = low[near], high[near]
    with np.errstate(over="ignore"):
        is_cast = (low == high.astype(np.float32)) | (high == low.astype(np.float32))
    is_whole = (low == np.rint(low)) & (high == np.rint(high))
    rises[near] = is_whole | ~(is_cast | (high - low <= 1e-15 * np.abs(high)))
    return rises


def _polynomials(x: np.ndarray, known: np.ndarray, degree: int = 4) -> list[np.ndarray]:
    """Orthogonal over the known cells, of mean square 1; 0 if x has too few values."""
    n = x.shape[1]
    found = [known * np.sqrt(n / known.sum(axis=1, keepdims=True).clip(1))]
    for _ in range(degree):
        values = x * found[-1]
        before = np.vecdot(values, values)
        for earlier in found[-2:]:
            values -= (np.vecdot(values, earlier) / n)[:, None] * earlier
        after = np.vecdot(values, values)
        values *= np.sqrt(n / np.where(after > 1e-12 * before, after, np.inf))[:, None]
        found.append(values)
    return found[1:]


def summed(parts: list[Scores], kind: Kind, features: Features) -> Scores:
    """For each set with over two such scores, their sum: a change in all alike."""
    sums = np.zeros((features.n_sets, features.n_rows))
    counts = np.zeros(features.n_sets, int)
    for scores in parts:
        sets, starts, sizes = np.unique(
            scores.sets, return_index=True, return_counts=True
        )
        if len(sets):
            sums[sets] += np.add.reduceat(scores.values, starts, dtype=float)
            counts[sets] += sizes
    sets = np.flatnonzero(counts > 2)
    return Scores(kind, sums[sets].astype(np.float32), sets)


def _most_pairs(n_rows: int) -> int:
    # In each resample, n pairs cost about as much as one kernel.
    return min(n_rows, DENSE_ROWS, _MOST_PAIR_CELLS // n_rows)


def affords_pairs(widths: np.ndarray, n_rows: int) -> np.ndarray:
    """Whether every pair of so many columns can be tried."""
    return widths * (widths - 1) // 2 <= _most_pairs(n_rows)


def _pair_scores(locations: list[Scores], features: Features) -> Iterator[Scores]:
    """Products: of the pairs that are correlated, and of all if they are few."""
    n, width = features.n_rows, min(features.values.shape[-1], _MOST_PAIRED)
    stack = np.zeros((features.n_sets, width, n), np.float32)
    is_used = np.zeros(stack.shape[:2], dtype=bool)
    for scores in locations:
        fits = features.n_features[scores.sets] <= _MOST_PAIRED
        at = scores.sets[fits], np.asarray(scores.first)[fits]
        stack[at], is_used[at] = scores.values[fits], True
    widths = is_used.sum(axis=1)
    if widths.max() < 2:
        return
    is_pair = np.triu(is_used[..., None] & is_used[:, None], 1)
    correlations = np.where(is_pair, stack @ stack.mT / n, 0).round(5)

    # A correlation that one group has shows among all rows too.
    sizes = np.abs(correlations)
    ranked = -np.sort(-sizes.reshape(len(sizes), -1))
    strongest = ranked[np.arange(len(sizes)), widths.clip(max=_most_pairs(n) // 2)]
    by_chance = np.sqrt(2 * np.log(widths**2 / 4 + 10) / n)
    is_linked = (sizes > np.maximum(strongest, by_chance)[:, None, None]) & (
        sizes < 0.999
    )
    sets, first, second = np.nonzero(is_linked)
    a, b, r = stack[sets, first], stack[sets, second], correlations[is_linked, None]
    # Less what a change of either's spread would do to the product.
    yield Scores(LINKED_PAIR, a * b - r / 2 * (a * a + b * b), sets, first, second)

    sets, first, second = np.nonzero(
        is_pair & ~is_linked & affords_pairs(widths, n)[:, None, None]
    )
    products = stack[sets, first]
    products *= stack[sets, second]
    yield Scores(PAIR, products, sets, first, second)
