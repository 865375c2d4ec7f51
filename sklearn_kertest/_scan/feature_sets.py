"""Matching named sets of features to the columns of X."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import chain, islice, repeat

import numpy as np

from .._data.frames import Frame, Labels


@dataclass(frozen=True)
class FeatureSets:
    """Sets of columns, end to end in one array, each sorted and without repeats."""

    names: np.ndarray
    n_listed: np.ndarray
    #: The number of matched columns in each set.
    sizes: np.ndarray
    columns: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        """The set of each entry of `columns`."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def keeping(self, usable: np.ndarray) -> "FeatureSets":
        """The sets with only the columns that are `usable`."""
        kept = usable[self.columns]
        sizes = np.bincount(self.owners[kept], minlength=len(self.sizes))
        return FeatureSets(self.names, self.n_listed, sizes, self.columns[kept])

    def batches(
        self, sets: np.ndarray, capacity: Callable[[int], int]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Groups of sets of like size, with their columns padded by repeating the last.

        ``capacity(width)`` is the most sets in a group. The groups depend on what the
        sets hold, and not on their order.
        """
        ends = np.cumsum(self.sizes)
        starts = ends - self.sizes
        # Integers that overflow make a hash, which is exact in any order.
        hashes = np.r_[0, np.cumsum((self.columns * 2654435761 % 2**31) ** 2)]
        fingerprints = hashes[ends] - hashes[starts]
        sets = sets[np.lexsort([fingerprints[sets], -self.sizes[sets]])]
        batches = []
        while len(sets):
            width = self.sizes[sets[0]]
            # Padding may double the columns of a set; a few columns cost nothing, but
            # single ones have a quicker way.
            too_few = width // 2 if width > 8 else min(width - 1, 1)
            alike = np.searchsorted(-self.sizes[sets], -too_few)
            count = -(-alike // -(-alike // capacity(width)))
            batch, sets = sets[:count], sets[count:]
            offsets = np.minimum(np.arange(width), self.sizes[batch, None] - 1)
            batches.append((batch, self.columns[starts[batch, None] + offsets]))
        return batches


def match_sets(sets: object, labels: Labels) -> FeatureSets:
    """Find the members of each set among the columns; None makes each column a set."""
    n_columns = len(labels)
    if not isinstance(labels, range) and len(set(labels)) < n_columns:
        repeated = Counter(labels).most_common(1)[0][0]
        raise ValueError(
            f"X has several columns named {repeated!r}. Average or rename them, so "
            "that each name means one column."
        )
    if sets is None:
        ones = np.ones(n_columns, dtype=int)
        return FeatureSets(_objects(labels), ones, ones, np.arange(n_columns))
    if not isinstance(sets, Mapping) or not sets:
        raise ValueError(
            "sets must be a non-empty mapping of names to features, or None; got "
            f"{sets!r:.60}. To read a GMT file, use sklearn_kertest.io.read_gmt."
        )
    names, members = _objects(sets), list(sets.values())
    for kind in set(map(type, members)):
        if issubclass(kind, str | bytes) or not hasattr(kind, "__len__"):
            name = next(name for name in sets if type(sets[name]) is kind)
            raise ValueError(
                f"Set {name!r} must be a list of features; got {sets[name]!r}."
            )

    members = [np.asarray(m) if hasattr(m, "__array__") else m for m in members]
    counts = np.fromiter(map(len, members), int, len(members))
    codes, found = _locate(members, labels)
    owners = np.repeat(np.arange(len(members)), counts)
    owners, codes = _distinct(owners, codes, len(found))
    n_listed, columns = np.bincount(owners, minlength=len(members)), found[codes]
    if not np.any(columns >= 0):
        listed = [*islice(chain.from_iterable(members), 3)]
        raise ValueError(
            f"No set matches any column of X. The sets list {listed}, and the columns "
            f"are {list(labels[:3])}. Pass a data frame with samples as rows, and "
            "features as columns under the same identifiers as in the sets. For "
            "regions of a genome, pass genotypes.sets(regions)."
        )
    owners, columns = _distinct(owners[columns >= 0], columns[columns >= 0], n_columns)
    return FeatureSets(
        names, n_listed, np.bincount(owners, minlength=len(members)), columns
    )


def _objects(items: Collection[object]) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items))


def _distinct(
    owners: np.ndarray, values: np.ndarray, bound: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs, in order."""
    pairs = np.sort(owners * bound + values)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(bound, 1))


def _locate(members: list[Frame], labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """A code for each listed feature, and the column of each code, or -1."""
    if isinstance(labels, range) and all(
        getattr(m, "dtype", np.dtype("O")).kind in "iu" for m in members
    ):
        indices = np.concatenate(members, dtype=np.intp)
        return _checked(indices, len(labels)), np.arange(len(labels))
    listed = list(chain.from_iterable(members))
    code_of = dict(zip(dict.fromkeys(listed), range(len(listed)), strict=False))
    codes = np.fromiter(map(code_of.__getitem__, listed), np.intp, len(listed))
    kinds = set(map(type, code_of))
    if kinds & {bool, np.bool_}:
        raise ValueError(
            "sets must list features, not masks: use np.flatnonzero(mask)."
        )
    is_array = isinstance(labels, range)
    named = np.full(len(code_of), -1) if is_array else _by_name(code_of, labels)
    are_integers = all(issubclass(kind, int | np.integer) for kind in kinds)
    if are_integers and (is_array or isinstance(labels[0], str)):
        numbers = np.array(list(code_of), dtype=np.intp)
        return codes, _names_or_indices(numbers, named, len(labels))
    return codes, named


def _names_or_indices(
    numbers: np.ndarray, named: np.ndarray, n_columns: int
) -> np.ndarray:
    """The columns that integers mean, given those that have them as their names."""
    is_name = named >= 0
    if is_name.any() and (numbers.min() < 0 or numbers.max() >= n_columns):
        return named
    if not len(clashing := numbers[is_name & (named != numbers)]):
        return _checked(numbers, n_columns)
    both = (
        f"sets lists integers, such as {clashing[0]}, that are the "
        "name of one column of X and the index of another"
    )
    way_out = "List names as strings; for indices, list np.array(X.columns)[indices]."
    if not is_name.all():
        raise ValueError(f"{both}, and others that are only indices. {way_out}")
    warnings.warn(f"{both}. They are read as names. {way_out}", stacklevel=5)
    return named


def _by_name(features: Collection[object], labels: Labels) -> np.ndarray:
    # Text on both sides lets numeric identifiers in a frame match those in a file.
    wanted, names = list(map(str, features)), list(map(str, labels))
    exact = dict(zip(names, range(len(names)), strict=True))
    found = np.fromiter(map(exact.get, wanted, repeat(-1)), np.intp, len(wanted))
    if len(missing := np.flatnonzero(found < 0)):
        folded: dict[str, int] = {}
        for column, name in enumerate(map(str.casefold, names)):
            folded[name] = -1 if name in folded else column
        found[missing] = [folded.get(wanted[i].casefold(), -1) for i in missing]
    return found


def _checked(indices: np.ndarray, n_columns: int) -> np.ndarray:
    if len(outside := indices[(indices < 0) | (indices >= n_columns)]):
        raise ValueError(
            f"sets lists the column index {outside[0]}, but X has columns 0 to "
            f"{n_columns - 1}. Are the samples its rows?"
        )
    return indices
