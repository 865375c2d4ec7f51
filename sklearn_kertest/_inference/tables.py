"""Resampling many rows through tables of their bins."""

from collections.abc import Callable

import numpy as np

from .._engine.arrays import Index, take
from .._engine.bins import Bins
from .._engine.forms import Form
from .._engine.seeds import Stream, generator
from .._engine.storage import Evaluator, Factored, rows_last
from .._engine.tiled import Tiled
from .._nulls.arrangements import Choices
from .._nulls.schemes import Null

N_BINS = N_PATTERNS = 32


class BinnedNull:
    """A null whose arrangements pick, for each bin of rows, one of a few variants."""

    def __init__(self, null: Null, seed: int) -> None:
        rng = generator(seed, Stream.BINS)
        blocks, variants = null.arrangements.variants(N_PATTERNS, rng)
        sizes = np.bincount(blocks)
        # Dealt in order of size, the blocks make bins that are nearly equal.
        order = np.argsort(sizes + rng.random(len(sizes)))
        bin_of_block = np.empty_like(order)
        bin_of_block[order] = np.arange(len(order)) % N_BINS
        self.null, self._labels, self._variants = null, bin_of_block[blocks], variants
        self.bins = Bins(
            self._labels, lambda rows: null.arranged(variants.take(rows, 1), rows=rows)
        )
        self.arrangements = Choices(len(self.bins.first_pieces), N_PATTERNS, seed)

    def by_row(self, states: np.ndarray) -> np.ndarray:
        """The null's own arrangements for those of the bins."""
        return self._variants[states[..., self._labels], np.arange(self.null.n_rows)]

    def tabulate(
        self, form: Form, own: np.ndarray | float
    ) -> Callable[[Index, str], Evaluator]:
        """What `Form.evaluator` is for weights, for states of the bins.

        With u the weights before any projection, ``u'Au`` is ``u'K₀u`` and corrections
        that are made of sums over the bins. So is what projecting u changes in it.
        `own` is a diagonal to add, of shape (n_sets, n_candidates, n_rows).
        """
        null, bins, storage = self.null, self.bins, form.storage
        n_columns, (rank, n, n_sets, n_candidates) = bins.n_columns, form.right.shape
        left = np.broadcast_to(form.left.T, (n_sets, n, rank))
        right = form.right.transpose(2, 1, 3, 0).reshape(n_sets, n, -1)
        linear = [left, right]
        diagonal = np.broadcast_to(2 * form.half_diagonal, storage.diagonal.shape)
        if isinstance(storage, Factored):
            linear.append(storage.features)
            diagonal = diagonal - storage.diagonal
        # The last candidate is the identity matrix, whose form is the squared norm.
        diagonal = np.dstack([(rows_last(diagonal) + own).mT, np.ones((n_sets, n, 1))])
        steps, curvature = self._steps(form)

        def terms(patterns: np.ndarray, rows: np.ndarray) -> np.ndarray:
            shape = (n_sets, len(rows), N_PATTERNS, -1)
            squares = np.einsum("ptqm,ptqm->ptm", patterns, patterns)
            found = [squares @ diagonal[:, rows]]
            found.append((patterns.transpose(2, 0, 1, 3) @ steps[:, :, rows]).sum(1))
            flat = patterns.reshape(len(rows), -1, rows.shape[1])
            found += [(flat @ vectors[:, rows]).reshape(shape) for vectors in linear]
            return np.concatenate(found, axis=3)

        widths = [diagonal.shape[2], steps.shape[3]]
        ends = np.cumsum(widths + [n_columns * v.shape[2] for v in linear]).tolist()
        whole = bins.tabulate(terms, [n_sets, ends[-1]])

        def evaluator(sets: Index, dtype: str) -> Evaluator:
            table, magnitude = take(whole, sets), storage.magnitude[sets]

            def evaluate(states: np.ndarray) -> np.ndarray:
                sums = bins.look_up(table, states)
                values, along_steps, lefts, rights, *loadings = (
                    sums[..., a:b] for a, b in zip([0, *ends], ends, strict=False)
                )
                draws = sums.shape[:2]
                if isinstance(storage, Factored):
                    squares = np.square(loadings[0]).reshape(*draws, n_columns, -1)
                    values[..., :-1] += squares.sum(axis=2) @ storage.spectra[sets].mT
                else:
                    assert isinstance(storage, Tiled)
                    values[..., :-1] += (
                        2 * magnitude * bins.look_up_pairs(storage.table, states)
                    )
                values[..., :-1] -= 2 * np.einsum(
                    "sdqk,sdqck->sdc",
                    lefts.reshape(*draws, n_columns, rank),
                    rights.reshape(*draws, n_columns, n_candidates, rank),
                )
                if null.steps is not None:
                    slopes = (lefts[:, None] @ curvature[sets]).swapaxes(1, 2)
                    slopes -= 2 * along_steps.reshape(slopes.shape)
                    values += np.vecdot(slopes, lefts[:, :, None])
                elif null.basis is not None:
                    values[..., -1] -= np.vecdot(lefts, lefts)
                if null.basis is not None:
                    values *= null.rescaling(values[..., -1:])
                return values[..., :-1].mT / magnitude[..., None]

            return evaluate

        return evaluator

    def tabulate_sums(self, vectors: np.ndarray) -> Callable[[Index, str], Evaluator]:
        """For vectors (sets, k, rows), their sums (columns, sets, k, draws) likewise.

        The vectors are orthogonal to the null's basis.
        """
        null, bins, n_columns = self.null, self.bins, self.bins.n_columns

        def table_of(vectors: np.ndarray) -> np.ndarray:
            def terms(patterns: np.ndarray, rows: np.ndarray) -> np.ndarray:
                flat = patterns.reshape(len(rows), -1, rows.shape[1])
                found = flat @ vectors.take(rows, axis=2).transpose(0, 2, 3, 1)
                return found.reshape(len(vectors), len(rows), N_PATTERNS, -1)

            return bins.tabulate(terms, [len(vectors), n_columns * vectors.shape[1]])

        def sums(table: np.ndarray, states: np.ndarray) -> np.ndarray:
            found = bins.look_up(table, states)
            return found.reshape(*found.shape[:2], n_columns, -1).transpose(2, 0, 3, 1)

        whole, basis, steps = table_of(vectors), null.basis, null.steps
        if basis is not None:
            by_basis = table_of(basis[None])
            squares = bins.tabulate(
                lambda p, _: np.sum(p * p, axis=(2, 3))[None, ..., None], [1, 1]
            )
        if steps is not None:
            by_steps = table_of(steps.reshape(1, -1, null.n_rows))
            loadings, curvature = vectors @ steps[:, None].mT, (steps @ steps.mT).sum(0)

        def evaluator(sets: Index, dtype: str) -> Evaluator:
            table = take(whole, sets)

            def evaluate(states: np.ndarray) -> np.ndarray:
                values = sums(table, states)
                if basis is not None:
                    energy = bins.look_up(squares, states)[..., 0]
                    scores = np.concatenate(sums(by_basis, states), axis=1)
                    slopes = scores
                    if steps is not None:
                        values = values - loadings[:, sets] @ scores
                        along = sums(by_steps, states).reshape(
                            n_columns, len(states), n_columns, *scores.shape[1:]
                        )
                        slopes = 2 * np.einsum("qsqjd->sjd", along) - curvature @ scores
                    energy = energy - (slopes * scores).sum(axis=1)
                    values = values * np.sqrt(null.rescaling(energy))[:, None]
                return values.astype(dtype, order="C")

            return evaluate

        return evaluator

    def _steps(self, form: Form) -> tuple[np.ndarray, np.ndarray]:
        """A and I times the null's steps, and the steps' products through them."""
        (_, n, n_sets, n_candidates), steps = form.right.shape, self.null.steps
        if steps is None:
            return np.empty((n_sets, self.bins.n_columns, n, 0)), np.empty(0)
        mapped = np.empty((*steps.shape, n_sets, n_candidates + 1))
        mapped[..., -1] = steps[..., None]
        products = form.times(slice(-steps[..., 0].size, None))
        mapped[..., :-1] = products.reshape(*steps.shape, n_sets, n_candidates)
        curvature = np.einsum("qjn,qknsc->scjk", steps, mapped, optimize=True)
        by_set = mapped.transpose(3, 0, 2, 4, 1)
        return by_set.reshape(n_sets, len(steps), n, -1), curvature
