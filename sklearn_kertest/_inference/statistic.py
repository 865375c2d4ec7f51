"""The forms of many candidate kernels under one null, at any of its arrangements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._engine.arrays import ALL, Index, memory_budget, spans, whitened
from .._engine.bins import Bins
from .._engine.caching import cached_property
from .._engine.forms import Form
from .._engine.gram import FEW_ROWS, MAX_DENSE_ROWS, Block, Gram
from .._engine.spectral import Eigensystem
from .._engine.storage import (
    DENSE_ROWS,
    Dense,
    Evaluator,
    Factored,
    Storage,
    diagonal_form,
)
from .._engine.tiled import SPARSE_ROWS, Tiled
from .._nulls.arrangements import Arrangements
from .._nulls.patterns import Patterns
from .._nulls.schemes import Null, PermutationNull
from . import tails
from .tables import N_BINS, BinnedNull
from .ties import Ties, rounding_error

# Where no formula gives the mean and deviation, they come from these draws, which lie
# far beyond any that a p-value uses.
_PILOT = range(2**40, 2**40 + 500)
# Beyond these, permuting rows costs too much even where a few carry the form.
_MOST_ROWS, _MOST_FEATURES, _MOST_ENTRIES = 2**16, 2**23, 2**25


@dataclass(frozen=True)
class _Part:
    """The candidates that share a storage."""

    form: Form
    candidates: list[int]
    #: What was left out of the kernels with their factors: (n_rows, sets, candidates).
    shift: np.ndarray | float = 0.0


class Statistic:
    """Kernels, each at several regularisations, for a stack of sets.

    Arrays have shape (n_sets, n_candidates). The signal-to-noise ratio (SNR) is a form
    less its null mean, over its null standard deviation.

    Parameters
    ----------
    kernels : sequence of (Gram, ndarray)
        Each kernel with its values of γ, of shape (n_values,) or (n_sets, n_values).
        Infinity stands for no regularisation. Candidates are numbered in this order.
    null : Null
    whole : Block
        All rows against all rows, with whatever is already known of them.
    seed : int
    prefers_rows : bool
        Whether bins would lose power, since a few rows carry the form.
    sees_own : bool
        Whether the SNR has the kernels' `own` diagonals, which `observed` never has.
    """

    #: Where the candidates are to be judged each by its own tail, their shares.
    shares: np.ndarray | None = None

    def __init__(
        self,
        kernels: Sequence[tuple[Gram, np.ndarray]],
        null: Null,
        whole: Block,
        seed: int,
        prefers_rows: bool = False,
        sees_own: bool = False,
    ) -> None:
        self.null = null
        self.parts: list[_Part] = []
        with np.errstate(over="ignore", invalid="ignore"):
            has_bins = null.n_rows > null.dense_rows and not prefers_rows
            matrices = list(self._store_factors(kernels, whole, has_bins))
            self.binned: BinnedNull | Patterns | None = None
            by_rows = prefers_rows and self._affords_rows(len(matrices))
            if null.n_rows > null.dense_rows and not by_rows:
                self.binned = BinnedNull(null, seed)
            if matrices:
                self._store_matrices(matrices, whole)
        self._order = np.argsort([c for part in self.parts for c in part.candidates])
        if not np.isfinite(self.gather(lambda form: form.squared_norm)).all():
            raise ValueError(
                "The kernel's values overflow or are NaN. Rescale X, or the gradients."
            )
        self.arrangements: Arrangements = (self.binned or null).arrangements
        self.varies = self.gather(lambda form: form.norm > 0)
        self.observed = self.gather(lambda form: form.at(null.observed)) * self.varies
        self._squares = np.einsum("qn,qn->n", null.weights, null.weights)
        self._own = self._own_diagonals(kernels) if sees_own else None
        tested = self.observed
        if self._own is not None:
            tested, self.varies = (
                tested + self._own @ self._squares,
                self.varies | self._own.any(axis=2),
            )
        self.mean, self.deviation = self._moments()
        #: One over the deviation, or 0 where resampling changes nothing.
        self.precision = 1 / np.where(self.deviation > 0, self.deviation, np.inf)
        self.snr = (tested - self.mean) * self.precision
        #: About how many numbers it takes to evaluate one set at one draw.
        self.width = self.snr.shape[1]
        #: The columns of each set's strongest subset, where a search has subsets.
        self.places = np.full((len(self.snr), 2), -1)

    def _own_diagonals(
        self, kernels: Sequence[tuple[Gram, np.ndarray]]
    ) -> np.ndarray | None:
        """Centred, of shape (sets, candidates, rows); none if no draw moves them."""
        null, squares = self.null, self._squares
        is_fixed = isinstance(null, PermutationNull) and np.ptp(squares) < 1e-9
        if is_fixed or all(gram.own is None for gram, _ in kernels):
            return None
        own, first = np.zeros((*self.observed.shape, null.n_rows)), 0
        for gram, values in kernels:
            plain = first + np.flatnonzero(np.isinf(np.atleast_2d(values)[0]))
            first += values.shape[-1]
            if gram.own is not None:
                found = whitened(
                    gram.own, None if null.scale is None else null.scale**2
                )
                centred = found - found.mean(axis=1, keepdims=True)
                own[:, plain] = (centred * (abs(centred) > 1e-12 * found))[:, None]
        return own

    def _store_factors(
        self, kernels: Sequence[tuple[Gram, np.ndarray]], whole: Block, has_bins: bool
    ) -> Iterator[tuple[int, Gram]]:
        """Store the candidates that are best held as factors, and yield the others."""
        null, first = self.null, 0
        for gram, values in kernels:
            numbers = first + np.arange(values.shape[-1])
            first += len(numbers)
            plain = np.isinf(np.atleast_2d(values)[0])
            for number in numbers[plain].tolist():
                if gram.factor is None or not is_low_rank(gram.rank, null.n_rows):
                    yield number, gram
                    continue
                factor = gram.factor()
                ones = np.ones((len(factor.shift), 1, gram.rank))
                form = self._factored(factor.features, ones)
                self.parts.append(_Part(form, [number], factor.shift.T[..., None]))
            if plain.all():
                continue
            system = Eigensystem.of(gram, whole)
            values, others = values[..., ~plain], numbers[~plain].tolist()
            # In bins, a draw costs a factor its whole rank, and a matrix much less.
            rank = system.features.shape[2]
            is_wide = has_bins and not is_low_rank(rank, null.n_rows)
            if len(others) <= 4 and (null.n_rows <= FEW_ROWS or is_wide):
                yield from zip(others, system.grams(values), strict=True)
                continue
            spectra = system.shrinkage(values)
            form = self._factored(system.features, spectra, system.eigenvalues)
            self.parts.append(_Part(form, others))

    def _factored(
        self, features: np.ndarray, spectra: np.ndarray, norms: np.ndarray | None = None
    ) -> Form:
        null = self.null
        if null.scale is not None:
            scale, norms = null.scale.astype(features.dtype), None
            features = np.stack([whitened(own.T, scale).T for own in features])
        return null.form(Factored(features, spectra, null.probes, norms))

    def _store_matrices(self, numbered: list[tuple[int, Gram]], whole: Block) -> None:
        null, grams, shifts = self.null, [], {}
        for place, (_, gram) in enumerate(numbered):
            if gram.factor is not None:
                factor = gram.factor()
                gram, shifts[place] = Gram.from_factor(factor), factor.shift.T
            grams.append(gram if null.scale is None else gram.scaled(null.scale))
        storage: Storage
        needs_whole = self.binned is None and self._usual_weights is None
        if (null.n_rows <= DENSE_ROWS and self.binned is None) or (
            needs_whole and len(grams) * null.n_rows**2 <= _MOST_ENTRIES
        ):
            storage = Dense(grams, null.probes, null.centres, whole)
        else:
            bins = (
                self.binned.bins
                if isinstance(self.binned, BinnedNull)
                else Bins.without_patterns(null.n_rows)
            )
            storage = Tiled(grams, null.probes, null.centres, bins)
        shift = np.zeros(storage.diagonal.shape)
        for place, values in shifts.items():
            shift[:, :, place] = values
        self.parts.append(_Part(null.form(storage), [n for n, _ in numbered], shift))

    def _affords_rows(self, n_matrices: int) -> bool:
        """Whether drawing the rows is cheap enough, for what bins would lose."""
        n, storages = self.null.n_rows, [part.form.storage for part in self.parts]
        rank = sum(s.features.shape[2] for s in storages if isinstance(s, Factored))
        if n <= DENSE_ROWS:
            return True
        if n > _MOST_ROWS or n * rank > _MOST_FEATURES:
            return False
        if not n_matrices or self._usual_weights is not None:
            return True
        if n_matrices * n * n <= _MOST_ENTRIES:
            return self.null.n_carriers < 2 * N_BINS
        # Each batch of draws then takes a pass over the kernel.
        return self.null.n_carriers < N_BINS / 2 and n <= MAX_DENSE_ROWS

    @cached_property
    def _usual_weights(self) -> np.ndarray | None:
        """The weights that all but a few rows have in every draw, if there are such."""
        null = self.null
        is_plain = isinstance(null, PermutationNull) and null.basis is None
        if null.n_rows <= DENSE_ROWS or not is_plain:
            return None
        usual = np.median(null.weights, axis=1, keepdims=True)
        n_others = np.count_nonzero((null.weights != usual).any(axis=0))
        return usual[..., None, None] if n_others <= SPARSE_ROWS else None

    def gather(self, compute: Callable[[Form], np.ndarray]) -> np.ndarray:
        """Something of each form, with the candidates in order on axis 1."""
        return self._join([compute(part.form) for part in self.parts])

    def _join(self, found: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(found, axis=1).take(self._order, axis=1)

    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        null = self.null
        known = [null.deviation(part.form) for part in self.parts]
        if len(exact := [d for d in known if d is not None]) == len(known):
            deviation = self._join(exact)
            if self._own is not None:
                # Under permutation, the diagonal is uncorrelated with the rest.
                spread = self._squares.var(ddof=1) * np.vecdot(self._own, self._own)
                deviation = np.hypot(deviation, np.sqrt(spread))
            return np.zeros(self.observed.shape), deviation
        # In float64, so that a set's result does not depend on its neighbours.
        evaluate = self._forms(ALL, "float64")
        pieces = spans(0, len(_PILOT), self.largest_batch)
        draws = (self.arrangements.draw(_PILOT[piece])[None] for piece in pieces)
        pilot = np.concatenate(list(map(evaluate, draws)), axis=2)
        magnitude = self.gather(lambda form: form.storage.magnitude)
        deviation = pilot.std(axis=2) * magnitude
        # Draws that all tie say nothing of the scale, but the test is still valid.
        scale = (
            (self.gather(lambda form: form.norm) + self._own_norm)
            * null.energy
            / null.n_rows
        )
        deviation = np.where(deviation > 1e-6 * scale, deviation, scale)
        return pilot.mean(axis=2) * magnitude, deviation * self.varies

    @property
    def _own_norm(self) -> np.ndarray | float:
        return 0.0 if self._own is None else np.linalg.norm(self._own, axis=2)

    @property
    def largest_batch(self) -> int:
        """How many draws to evaluate together: few enough to stay in cache."""
        size = self.null.weights.size
        if self.binned is not None:
            return 512
        return max(1, min(max(128, 2**18 // size), memory_budget() // (32 * size)))

    @cached_property
    def _tables(self) -> list[Callable[[Index, str], Evaluator]]:
        assert isinstance(self.binned, BinnedNull)
        own = self._own
        return [
            self.binned.tabulate(
                part.form, 0.0 if own is None else own[:, part.candidates]
            )
            for part in self.parts
        ]

    def _forms_at_weights(self, sets: Index, dtype: str) -> Evaluator:
        def prepare(form: Form) -> Evaluator:
            if isinstance(form.storage, Tiled) and self._usual_weights is not None:
                # The form is centred, so it is the same at weights that are mostly 0.
                usual = self._usual_weights.astype(dtype)
                evaluate = form.evaluator(sets, dtype, centred=False)
                return lambda weights: evaluate(weights - usual)
            return form.evaluator(sets, dtype, self.null.sums_to_zero)

        each = [prepare(part.form) for part in self.parts]
        own = None
        if self._own is not None:
            magnitude = self.gather(lambda form: form.storage.magnitude[sets])
            own = (self._own[sets] / magnitude[..., None]).astype(dtype)

        def evaluate(weights: np.ndarray) -> np.ndarray:
            values = self._join([form(weights) for form in each])
            return values if own is None else values + diagonal_form(own, weights)

        return evaluate

    def _forms_at_states(self, sets: Index, dtype: str) -> Evaluator:
        each = [table(sets, dtype) for table in self._tables]
        return lambda states: self._join([evaluate(states) for evaluate in each])

    def _at_arrangements(self, evaluate: Evaluator, dtype: str) -> Evaluator:
        return lambda draws: evaluate(self.null.weights_at(draws, dtype))

    def _forms(self, sets: Index, dtype: str) -> Evaluator:
        """The forms over their magnitudes, as a function of arrangements."""
        if self.binned is not None:
            return self._forms_at_states(sets, dtype)
        return self._at_arrangements(self._forms_at_weights(sets, dtype), dtype)

    def _as_snr(
        self, forms: Evaluator, sets: Index, less: np.ndarray | int
    ) -> Evaluator:
        precision = self.precision[sets]
        slope = self.gather(lambda form: form.storage.magnitude[sets]) * precision
        intercept = self.mean[sets] * precision + np.reshape(less, (-1, 1))

        def evaluate(draws: np.ndarray) -> np.ndarray:
            values = forms(draws)
            values *= slope.astype(values.dtype)[..., None]
            values -= intercept.astype(values.dtype)[..., None]
            return values

        return evaluate

    def _snr_at_weights(
        self, sets: Index, dtype: str, less: np.ndarray | int
    ) -> Evaluator:
        return self._as_snr(self._forms_at_weights(sets, dtype), sets, less)

    def _snr_at_states(
        self, sets: Index, dtype: str, less: np.ndarray | int
    ) -> Evaluator:
        return self._as_snr(self._forms_at_states(sets, dtype), sets, less)

    def snr_at(self, sets: Index, dtype: str, less: np.ndarray | int = 0) -> Evaluator:
        """The SNRs, less a number for each set, at arrangements (sets, draws, n)."""
        if self.binned is not None:
            return self._snr_at_states(sets, dtype, less)
        return self._at_arrangements(self._snr_at_weights(sets, dtype, less), dtype)

    def snr_at_weights(self, weights: np.ndarray, sets: Index) -> np.ndarray:
        """The SNRs at any weights of the rows, which are first projected."""
        return self._snr_at_weights(sets, "float64", 0)(self.null.project(weights))

    def weights_at(self, draws: np.ndarray) -> np.ndarray:
        if isinstance(self.binned, BinnedNull):
            draws = self.binned.by_row(draws)
        return self.null.weights_at(draws, "float64")

    def diagonals(self, which: int) -> np.ndarray:
        """Those of one set's kernels, of shape (n_candidates, n_rows)."""
        return self.gather(lambda f: f.storage.diagonal[:, which].T[None])[0]

    def for_tail(self) -> "Statistic":
        """One with the same far tail, which may be quicker to evaluate."""
        return self

    def ties(self, dtype: str) -> Ties:
        if self.binned and any(isinstance(p.form.storage, Tiled) for p in self.parts):
            dtype = "float32"
        error = self.gather(partial(rounding_error, null=self.null, dtype=dtype))
        error += (
            (1e-13 if dtype == "float64" else 1e-5)
            * self._own_norm
            * self._squares.max()
        )
        return Ties.of((error * self.precision).max(axis=1), self.null.n_rows, dtype)

    @cached_property
    def degrees_of_freedom(self) -> np.ndarray:
        """Those of the chi-square that matches the form with its diagonal put back."""
        n = self.null.n_rows
        trace = self.gather(lambda form: form.storage.diagonal.sum(axis=0))
        if self.null.centres:
            trace -= self.gather(lambda f: f.storage.products[0].sum(axis=0)) / (n - 1)
        return tails.chi_square_df(trace * self.null.energy / n, self.precision)


def is_low_rank(rank: int, n_rows: int) -> bool:
    """Whether a factor of this rank serves better than its matrix."""
    return n_rows > FEW_ROWS and rank <= n_rows // 2
