"""Random permutations, signs and uniforms, addressed by their index in a stream.

Draw number b is the same whichever batch, thread or worker asks for it.
"""

import itertools
import math
from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.special import gammaln

from .caching import cached_property

Draws = range | np.ndarray


class Stream(IntEnum):
    """The independent uses of one seed."""

    RESAMPLES = 0
    LANDMARKS = 1
    SPLITS = 2
    FOLDS = 3
    THINNING = 4
    BINS = 5
    REFITS = 6


def seed_sequence(seed: int, *key: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=tuple(map(int, key)))


def generator(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(seed, *key))


def child_seed(seed: int, *key: int) -> int:
    return int(seed_sequence(seed, *key).generate_state(1)[0])


class Source(ABC):
    """Arrangements of `n_rows` rows, one for each draw."""

    #: How many distinct arrangements there are.
    count: float = math.inf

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


def _exp(logarithm: float) -> float:
    return round(math.exp(logarithm)) if logarithm < 700 else math.inf


class Shuffles(Source):
    """Permutations within strata. Rows with equal `values` are interchangeable."""

    def __init__(
        self, values: np.ndarray, seed: int, strata: np.ndarray | None = None
    ) -> None:
        super().__init__(len(values), seed)
        self.values, self.strata = values, strata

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


class Signs(Source):
    """Rademacher signs. A pattern and its negative are one arrangement."""

    def __init__(self, n_rows: int, seed: int) -> None:
        super().__init__(n_rows, seed)
        self.count = _exp((n_rows - 1) * math.log(2))

    def draw(self, draws: Draws) -> np.ndarray:
        packed = self._bits(draws, np.uint8, -(-self.n_rows // 8))
        return 1 - 2 * np.unpackbits(packed, axis=1, count=self.n_rows).view(np.int8)

    def enumerate(self) -> np.ndarray:
        bits = np.arange(int(self.count))[:, None] >> np.arange(self.n_rows) & 1
        return 1 - 2 * bits.astype(np.int8)


class Categories(Source):
    """Independent classes, from probabilities of shape (n_classes, n_rows)."""

    def __init__(self, probabilities: np.ndarray, seed: int) -> None:
        super().__init__(probabilities.shape[1], seed)
        cumulative = np.cumsum(probabilities[:-1], axis=0).clip(max=1)
        self._thresholds = (cumulative * (2**32 - 1)).astype(np.uint32)

    def draw(self, draws: Draws) -> np.ndarray:
        bits = self._bits(draws, np.uint32, self.n_rows)
        return np.add.reduce(bits > self._thresholds[:, None], dtype=np.int16)


class Enumeration(Source):
    """All the arrangements of another source, in a fixed order."""

    def __init__(self, source: Source) -> None:
        self._table = source.enumerate()
        self.count, self.n_rows = self._table.shape

    def draw(self, draws: Draws) -> np.ndarray:
        return self._table[np.asarray(draws)]
