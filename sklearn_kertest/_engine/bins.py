"""Permuting bins of rows, so that a resample costs the same at any number of rows.

The rows are dealt at random into bins of one size. Exchanging whole bins, position by
position, is a group of permutations, so the test stays exact. The products of each
bin's features with each bin's weights are computed once; a resample only adds them up.
"""

from collections.abc import Callable

import numpy as np

from .arrays import Index, cast, namespace, spans, take, to_device, to_host
from .draws import Shuffles, Stream, generator
from .forms import Form
from .nulls import PermutationNull
from .storage import Factored
from .tasks import map_threads

N_BINS = 32


def deal(n_rows: int, seed: int, strata: np.ndarray | None) -> np.ndarray:
    """Rows by position and bin. A position has one stratum; leftovers have none."""
    order = generator(seed, Stream.BINS).permutation(n_rows)
    groups = [order]
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
        groups = np.split(order, np.cumsum(np.bincount(strata))[:-1])
    return np.concatenate([rows[len(rows) % N_BINS :] for rows in groups]).reshape(
        -1, N_BINS
    )


class BinnedPermutationNull(PermutationNull):
    """A draw is a flattened permutation matrix of the bins, and a 1 for the rest."""

    def __init__(
        self, weights: np.ndarray, seed: int, strata: np.ndarray | None = None
    ) -> None:
        super().__init__(weights, seed, strata=strata)
        self.positions = deal(self.n_rows, seed, strata)
        self.source = Shuffles(np.arange(N_BINS)[:, None], seed)
        self.shape = (1, N_BINS**2 + 1)

    @property
    def n_arrangements(self) -> float:
        return self.source.count

    def _arrange(self, arrangements: np.ndarray, dtype: str) -> np.ndarray:
        pairings = np.zeros((len(arrangements), N_BINS**2 + 1), dtype)
        np.put_along_axis(pairings, arrangements * N_BINS + np.arange(N_BINS), 1, 1)
        pairings[:, -1] = 1
        return pairings[None]

    def _table(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """``values' weights`` for each pair of bins: (sets, pairs, weights, values)."""
        xp = namespace(values)
        (n_sets, n, width), n_columns = values.shape, len(weights)

        def products(rows: np.ndarray) -> np.ndarray:
            n_bins = rows.shape[1]
            left = weights[:, rows].transpose(2, 0, 1).reshape(n_bins * n_columns, -1)
            right = cast(take(values, rows.ravel(), axis=1), "float64")
            right = xp.reshape(right, (n_sets, len(rows), n_bins * width))
            table = to_host(to_device(left, values) @ right)
            table = table.reshape(n_sets, n_bins, n_columns, n_bins, width)
            return table.swapaxes(2, 3).reshape(n_sets, -1, n_columns, width)

        unmoved = np.ones(n, dtype=bool)
        unmoved[self.positions] = False
        pieces = spans(0, len(self.positions), max(128, len(self.positions) // 64))
        paired = sum(map_threads(lambda s: products(self.positions[s]), pieces))
        rest = np.zeros((n_sets, 1, n_columns, width))
        if unmoved.any():
            rest = products(np.flatnonzero(unmoved)[:, None])
        return np.concatenate([paired, rest], axis=1)

    def _evaluator(self, form: Form) -> Callable[[np.ndarray, Index], np.ndarray]:
        storage = form.storage
        assert isinstance(storage, Factored)
        loadings = self._table(storage.features, self.weights)
        diagonal = (storage.diagonal - 2 * form.half_diagonal).swapaxes(0, 1)
        diagonal = self._table(diagonal, (self.weights**2).sum(axis=0, keepdims=True))

        def evaluate(pairings: np.ndarray, sets: Index) -> np.ndarray:
            table = loadings[sets]
            sums = pairings[0] @ table.reshape(*table.shape[:2], -1)
            squares = (sums**2).reshape(*sums.shape[:2], *table.shape[2:]).sum(axis=2)
            values = storage.spectra[sets] @ squares.mT
            values -= (pairings[0] @ diagonal[sets, :, 0]).mT
            return values / storage.magnitude[sets][..., None]

        return evaluate
