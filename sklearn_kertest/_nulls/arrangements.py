"""Arrangements of the units: permutations, signs or classes, drawn and nudged.

Draws are addressed by their index in a stream, so draw number b is the same whichever
batch, thread or worker asks for it.
"""

import itertools
import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp, softmax

from .._engine.arrays import ALL, Index, take
from .._engine.caching import cached_property
from .._engine.seeds import Stream, seed_sequence

Draws = range | np.ndarray


class Arrangements(ABC):
    """A distribution of vectors of `n_rows` small integers."""

    #: How many distinct arrangements there are.
    count: float = math.inf
    #: The smallest type that holds one.
    dtype: np.dtype = np.dtype(np.int8)

    def __init__(self, n_rows: int, seed: int) -> None:
        self.n_rows = n_rows
        self._seed = seed_sequence(seed, Stream.RESAMPLES)

    def _bits(self, draws: Draws, dtype: type, length: int) -> np.ndarray:
        """`length` random unsigned integers for each draw."""
        words = -(-length * np.dtype(dtype).itemsize // 8)
        stream = np.random.PCG64DXSM(self._seed)
        if isinstance(draws, range):
            raw = stream.advance(draws.start * words).random_raw((len(draws), words))
        else:
            gaps = (np.diff(draws, prepend=-1) - 1) * words
            raw = np.stack([stream.advance(int(g)).random_raw(words) for g in gaps])
        return raw.view(dtype)[:, :length]

    @abstractmethod
    def draw(self, draws: Draws) -> np.ndarray:
        """An array of shape (len(draws), n_rows); `draws` are in increasing order."""

    def enumerate(self) -> np.ndarray:
        """Every distinct arrangement, once."""
        raise NotImplementedError

    def tied_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        """A label that rows share if they are drawn as one; and any strata."""
        return np.arange(self.n_rows), None

    def nudge(
        self, states: np.ndarray, shares: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Change a share of the rows, by a reversible move that keeps this law.

        `states` has shape (n_sets, n_chains, n_rows), and `shares` (n_sets,). The sets
        use the same random numbers, so none depends on which others are there.
        """
        others, turns = self._changed(states, rng)
        # Each chain takes the rows whose turn comes first from a point of its own.
        n_turns, n_chains = turns.max() + 1, states.shape[1]
        places = (turns * (2**16 / n_turns)).astype(np.uint16)
        places = places + rng.integers(2**16, size=(n_chains, 1), dtype=np.uint16)
        ends = np.maximum(shares, 1 / n_turns) * (2**16 - 1)
        return np.where(places <= ends.astype(np.uint16)[:, None, None], others, states)

    def _changed(
        self, states: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """New values of all rows, and a random order; rows that tie change together."""
        first = 2**48 + int(rng.integers(2**40))
        fresh = self.draw(range(first, first + states.shape[1]))
        return fresh.astype(self.dtype), rng.permutation(self.n_rows)

    def variants(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Blocks of rows, and `count` arrangements of which the first is the observed.

        Under the null hypothesis the arrangements are exchangeable, in each block
        independently. So taking any one of them in each block gives an exact test. They
        are spread evenly over what a row can be, which keeps nearly all of the power.
        """
        raise NotImplementedError

    def tilted(
        self,
        rows: np.ndarray,
        heavy: np.ndarray,
        tilt: float,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Draws, each ``exp(tilt·j)`` times as likely if j `rows` get a `heavy` value.

        Both are masks. Also return each j, and the log of that factor's null mean.
        """
        raise NotImplementedError


def _orders(n_orders: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random orders of ``range(count)``, as columns."""
    every = np.tile(np.arange(count, dtype=np.uint8), (n_orders, 1))
    return np.ascontiguousarray(rng.permuted(every, axis=1, out=every).T)


def ranks_within(labels: np.ndarray) -> np.ndarray:
    """0, 1, ... along each run of sorted labels."""
    sizes = np.bincount(labels)
    return np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _exp(logarithm: float) -> float:
    return round(math.exp(logarithm)) if logarithm < 700 else math.inf


class Shuffles(Arrangements):
    """Permutations within strata. Rows with equal `values` are interchangeable."""

    def __init__(
        self, values: np.ndarray, seed: int, strata: np.ndarray | None = None
    ) -> None:
        super().__init__(len(values), seed)
        self.values, self.strata = values, strata
        self.dtype = np.min_scalar_type(self.n_rows - 1)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The stratum of each row, and a code for its value within the stratum."""
        strata = np.zeros(self.n_rows, int) if self.strata is None else self.strata
        codes = strata
        for column in self.values.T:
            distinct, ranks = np.unique(column, return_inverse=True)
            codes = codes * len(distinct) + ranks
            if codes.max() >= self.n_rows:
                codes = np.unique(codes, return_inverse=True)[1]
            if len(distinct) == self.n_rows:
                break
        return strata, codes

    @cached_property
    def count(self) -> float:  # type: ignore[override]
        strata, codes = self._cells
        whole, repeats = (gammaln(np.bincount(c) + 1).sum() for c in (strata, codes))
        return _exp(whole - repeats)

    def draw(self, draws: Draws) -> np.ndarray:
        # Sorting random keys that carry their row in the low bits is several times
        # faster than shuffling. At least 24 random bits make ties negligible.
        n = self.n_rows
        dtype: Any = np.uint32 if n <= 256 and self.strata is None else np.uint64
        keys = self._bits(draws, dtype, n)
        mask = dtype(2 ** (n - 1).bit_length() - 1)
        fixed = np.arange(n, dtype=dtype)
        if self.strata is not None:
            width = int(self.strata.max()).bit_length()
            keys >>= dtype(width)
            fixed |= self.strata.astype(dtype) << dtype(64 - max(width, 1))
        keys &= ~mask
        keys |= fixed
        keys.sort(axis=1)
        keys &= mask
        rows = keys.view(np.int64) if dtype is np.uint64 else keys.astype(np.intp)
        return rows if self.strata is None else rows.take(self._ranks, axis=1)

    def tied_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        return np.arange(self.n_rows), self.strata

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.argsort(np.argsort(self._cells[0], kind="stable"))

    def enumerate(self) -> np.ndarray:
        strata, codes = self._cells
        table = np.arange(self.n_rows)[None]
        for stratum in np.unique(strata):
            rows = np.flatnonzero(strata == stratum)
            rows = rows[np.argsort(codes[rows], kind="stable")]
            sizes = np.unique(codes[rows], return_counts=True)[1]
            if len(sizes) > 1:
                options = rows[np.argsort(_placements(sizes), axis=1)]
                n_so_far = len(table)
                table = np.repeat(table, len(options), axis=0)
                table[:, rows] = np.tile(options, (n_so_far, 1))
        return table

    def _by_stratum(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows stratum by stratum, otherwise in this order; and their strata."""
        if self.strata is None:
            return order, np.zeros(self.n_rows, int)
        order = order[np.argsort(self.strata[order], kind="stable")]
        return order, self.strata[order]

    def _changed(
        self, states: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pair up the rows of each stratum, and swap each pair."""
        order, strata = self._by_stratum(rng.permutation(self.n_rows))
        odd = np.flatnonzero(ranks_within(strata) & 1)
        pairs = np.stack([order[odd - 1], order[odd]])
        partners, turns = np.arange(self.n_rows), np.zeros(self.n_rows, int)
        partners[pairs], turns[pairs] = pairs[::-1], rng.permutation(len(odd))
        return states.take(partners, axis=2), turns

    def variants(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rotations of rings of up to `count` rows, each like its stratum in values."""
        order = rng.permutation(self.n_rows)
        order = order[np.argsort(self.values[order, 0], kind="stable")]
        order, strata = self._by_stratum(order)
        n_rings = -(-np.bincount(strata) // count)
        # Rings that share out evenly among `count` bins save padding them.
        evenly = -(-n_rings // count) * count
        n_rings = np.where(evenly <= 1.15 * n_rings, evenly, n_rings)
        rings = np.empty(self.n_rows, int)
        rings[order] = (np.cumsum(n_rings) - n_rings)[strata] + (
            ranks_within(strata) % n_rings[strata]
        )
        sizes, filled = np.bincount(rings), np.argsort(rings + rng.random(self.n_rows))
        turns = (_orders(len(sizes), count, rng) + rng.random(len(sizes))) / count
        turns = (turns * sizes).astype(int)
        turns = (turns - turns[0]) % sizes
        # With each ring written out twice, a rotation is an offset.
        ring, place = rings[filled], ranks_within(rings[filled])
        first = 2 * (np.cumsum(sizes) - sizes)[ring] + place
        twice, start = np.empty(2 * self.n_rows, self.dtype), np.empty_like(first)
        twice[first] = twice[first + sizes[ring]] = filled
        start[filled] = first
        return rings, np.stack([twice[start + turn[rings]] for turn in turns])

    def tilted(
        self,
        rows: np.ndarray,
        heavy: np.ndarray,
        tilt: float,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        strata = self._cells[0]
        keys, landed, log_mean = rng.random((count, self.n_rows)), np.zeros(count), 0.0
        for stratum in np.unique(strata[heavy]):
            inside = strata == stratum
            n_heavy, own = np.sum(heavy & inside), np.flatnonzero(rows & inside)
            j = np.arange(min(n_heavy, len(own)) + 1)
            logs = stats.hypergeom.logpmf(j, inside.sum(), n_heavy, len(own)) + tilt * j
            j = rng.choice(j, count, p=softmax(logs))
            # The rows that get the heavy values are put first in their stratum.
            for group, number in (
                (own, j),
                (np.flatnonzero(inside & ~rows), n_heavy - j),
            ):
                ranks = rng.permuted(np.tile(np.arange(len(group)), (count, 1)), axis=1)
                keys[:, group] -= ranks < number[:, None]
            landed, log_mean = landed + j, log_mean + logsumexp(logs)
        draws = np.empty(keys.shape, self.dtype)
        places = np.argsort(keys + 2 * strata, axis=1)
        np.put_along_axis(draws, places, np.lexsort([~heavy, strata])[None], axis=1)
        return draws, landed, log_mean


def _placements(sizes: np.ndarray) -> np.ndarray:
    """All ways to deal positions out to consecutive groups of these sizes."""
    total = int(sizes.sum())
    if len(sizes) == 1:
        return np.arange(total)[None]
    chosen = np.array(list(itertools.combinations(range(total), sizes[0])))
    taken = np.zeros((len(chosen), total), dtype=bool)
    np.put_along_axis(taken, chosen, True, axis=1)
    free = np.nonzero(~taken)[1].reshape(len(chosen), -1)
    rest = free[:, _placements(sizes[1:])]
    first = np.broadcast_to(chosen[:, None], (*rest.shape[:2], sizes[0]))
    return np.concatenate([first, rest], axis=2).reshape(-1, total)


class Signs(Arrangements):
    """A Rademacher sign for each row, or for each of some blocks of rows.

    A pattern and its negative are one arrangement.
    """

    def __init__(
        self, n_rows: int, seed: int, blocks: np.ndarray | None = None
    ) -> None:
        super().__init__(n_rows, seed)
        self._blocks: Index = ALL if blocks is None else blocks
        self._n_signs = n_rows if blocks is None else int(blocks.max()) + 1
        self.count = _exp((self._n_signs - 1) * math.log(2))

    def tied_rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        return np.arange(self._n_signs)[self._blocks], None

    def _signs(self, bits: np.ndarray) -> np.ndarray:
        return take(1 - 2 * bits.view(np.int8), self._blocks, axis=1)

    def draw(self, draws: Draws) -> np.ndarray:
        packed = self._bits(draws, np.uint8, -(-self._n_signs // 8))
        return self._signs(np.unpackbits(packed, axis=1, count=self._n_signs))

    def enumerate(self) -> np.ndarray:
        bits = np.arange(int(self.count))[:, None] >> np.arange(self._n_signs) & 1
        return self._signs(bits.astype(np.int8))

    def _changed(
        self, states: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return -states, rng.permutation(self._n_signs)[self._blocks]

    def variants(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        halves = _orders(self._n_signs, count, rng) & 1
        return np.arange(self._n_signs)[self._blocks], self._signs(halves ^ halves[0])


class Classes(Arrangements):
    """Independent classes, from probabilities of shape (n_classes, n_rows)."""

    dtype = np.dtype(np.int16)

    def __init__(
        self, observed: np.ndarray, probabilities: np.ndarray, seed: int
    ) -> None:
        super().__init__(len(observed), seed)
        self.observed, self.probabilities = observed, probabilities
        self._ends = np.cumsum(probabilities, axis=0).clip(max=1)
        self._thresholds = (self._ends[:-1] * (2**32 - 1)).astype(np.uint32)

    def _at(self, bits: np.ndarray) -> np.ndarray:
        classes = np.zeros(bits.shape, self.dtype)
        for thresholds in self._thresholds:
            classes += bits > thresholds
        return classes

    def draw(self, draws: Draws) -> np.ndarray:
        return self._at(self._bits(draws, np.uint32, self.n_rows))

    def variants(
        self, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Even steps around a circle, from a uniform that gives the observed class."""
        rows = np.arange(self.n_rows)
        own = self.observed, rows
        uniform = self._ends[own] - rng.random(self.n_rows) * self.probabilities[own]
        steps = _orders(self.n_rows, count, rng).astype(np.uint32)
        bits = (uniform.clip(0) * (2**32 - 1)).astype(np.uint32)
        classes = self._at(bits + (steps - steps[0]) * np.uint32(2**32 // count))
        classes[0] = self.observed
        return rows, classes

    def tilted(
        self,
        rows: np.ndarray,
        heavy: np.ndarray,
        tilt: float,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """A row's heavy values are the classes that are unlikely for it."""
        favoured = rows & (self.probabilities < 0.1)
        chances = self.probabilities * np.exp(tilt * favoured)
        means = chances.sum(axis=0)
        law = Classes(self.observed, chances / means, int(rng.integers(2**31)))
        draws = law.draw(range(count))
        landed = favoured[draws, np.arange(self.n_rows)].sum(axis=1)
        return draws, landed, np.log(means).sum()


class Choices(Arrangements):
    """One of 2, 4, ... or 128 options for each row, independently."""

    def __init__(self, n_rows: int, n_options: int, seed: int) -> None:
        super().__init__(n_rows, seed)
        self._mask = np.int8(n_options - 1)

    def draw(self, draws: Draws) -> np.ndarray:
        return self._bits(draws, np.int8, self.n_rows) & self._mask
