"""The members that drive each set, with their directions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from .._data.features import Features
from .._engine.arrays import to_host, whitened
from .._nulls.design import Design
from .._nulls.responses import LinearResponse
from .._subsets.changes import name_of_value
from ..kernels import Variants

# So many at most are named, of those that have this share of the strongest's part.
_MOST, _SHARE = 5, 0.25
# A change of spread must be this much stronger, in chi-square, than one of level.
_HANDICAP = 3.0
_WORDS = "higher", "lower", "wider", "narrower"


@dataclass(frozen=True)
class Contrasts:
    """The response as weights of norm 1 on the rows of X, and what each is about."""

    weights: np.ndarray
    endings: list[str]

    @classmethod
    def of(cls, design: Design, n_rows: int) -> "Contrasts":
        response, units, null = design.response, design.units, design.nulls[0]
        if not (null.energy and isinstance(response, LinearResponse)):
            return cls(np.zeros((1, n_rows)), [""])
        found, endings = response.contrasts()
        found = whitened(found, None if null.scale is None else null.scale.T)
        if response.levels is not None and endings == [""]:
            # Of "case" and "control", neither is the larger.
            last = max(response.levels.tolist())
            endings = [f" in {last!r}" * isinstance(last, str)]
        weights = np.zeros((len(found), n_rows))
        weights[:, units.all_rows()] = (found / units.all_sizes())[:, units.labels()]
        weights -= weights.mean(axis=1, keepdims=True)
        return cls(
            weights / (np.linalg.norm(weights, axis=1)[:, None] + 1e-300), endings
        )

    def leading_columns(
        self, features: Features, are_calls: bool
    ) -> list[dict[Hashable, str]]:
        """By how far each column, or its square, goes with the response."""
        x, n = to_host(features.values).mT, features.n_rows
        with np.errstate(all="ignore"):
            if np.isnan(mean := x @ np.full(n, 1 / n)).any():
                mean = np.nansum(x, axis=2) / (x == x).sum(axis=2)
                x = np.nan_to_num(x - mean[..., None], copy=False)
            else:
                x = x - mean[..., None]
            squares = x * x
            second, third = np.vecdot(x, x), np.vecdot(squares, x)
            left = np.vecdot(squares, squares) - second**2 / n - third**2 / second
            level, spread = x @ self.weights.T, squares @ self.weights.T
            spread -= level * (third / second)[..., None]
            spread *= (
                np.where(left > 1e-9 * second**2 / n, n / left, 0)[..., None] ** 0.5
            )
            level *= (n / second)[..., None] ** 0.5
        if are_calls:
            level, spread = np.where(mean[..., None] > 1, -level, level), 0 * spread
        z = np.nan_to_num(np.dstack([level, spread]), posinf=0, neginf=0)
        count = len(self.endings)
        parts = z * z - _HANDICAP * (np.arange(2 * count) >= count)
        best = parts.argmax(axis=2)[..., None]
        parts, z = (np.take_along_axis(a, best, 2)[..., 0] for a in (parts, z))
        words = self._words(best[..., 0] // count, z, best[..., 0] % count)
        for which, place, _ in features.categories():
            parts[which, place], words[which, place] = self._category(
                features, which, place
            )
        return _strongest(features, parts, words)

    def _category(
        self, features: Features, which: int, place: int
    ) -> tuple[float, str]:
        codes = features.cells([which], [place])[0]
        levels, codes = np.unique(codes, return_inverse=True)
        shares = np.bincount(codes) / len(codes)
        sums = np.array([np.bincount(codes, weights) for weights in self.weights])
        z = sums / np.sqrt(shares * (1 - shares) + 1e-300)
        column, level = np.unravel_index(z.argmax(), z.shape)
        value = "gaps"
        if levels[level] == levels[level]:
            value = name_of_value(
                features, features.places_in_x()[which, place], levels[level]
            )
        return (z * z).max(), f"more of {value}{self.endings[column]}"

    def leading_variants(
        self,
        features: Features,
        kernels: Sequence[Variants],
        chosen: np.ndarray,
        singles: np.ndarray,
    ) -> list[dict[Hashable, str]]:
        """By their parts in the form of each set's chosen kernel, or single variant."""
        calls, parts = features.calls, np.zeros(features.calls.varies.shape)
        sums = (calls.counts @ self.weights.T).reshape(*parts.shape, -1)
        for number in np.unique(chosen[chosen < len(kernels)]):
            kernel, own = kernels[number], chosen == number
            weights = kernel._weights(calls, features.labels, features.columns)
            s = weights[own, :, None] * sums[own]
            mixed = (1 - kernel.rho) * s + kernel.rho * s.sum(axis=1, keepdims=True)
            parts[own] = np.vecdot(s, mixed)
        alone = np.flatnonzero(chosen >= len(kernels))
        parts[alone, singles[alone]] = 1
        column = np.abs(sums).argmax(axis=2)
        signs = np.take_along_axis(sums, column[..., None], 2)[..., 0]
        return _strongest(features, parts, self._words(0, signs, column))

    def _words(
        self, kind: np.ndarray | int, signs: np.ndarray, column: np.ndarray
    ) -> np.ndarray:
        table = np.array(
            [[w + end for end in self.endings] for w in _WORDS], dtype=object
        )
        return table[2 * kind + (signs < 0), column]


def _strongest(
    features: Features, parts: np.ndarray, words: np.ndarray
) -> list[dict[Hashable, str]]:
    order = np.argsort(-parts, axis=1, kind="stable")[:, :_MOST]
    parts, words, columns = (
        np.take_along_axis(a, order, axis=1)
        for a in (parts, words, features.places_in_x())
    )
    counts = np.count_nonzero((parts >= _SHARE * parts[:, :1]) & (parts > 0), axis=1)
    name = features.labels.__getitem__
    return [
        dict(zip(map(name, own[:count]), directions, strict=False))
        for own, directions, count in zip(
            columns.tolist(), words.tolist(), counts.tolist(), strict=True
        )
    ]
