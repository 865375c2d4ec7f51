"""The kernels of a search, with the strongest subset of columns as one more."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np

from .._engine.arrays import ALL, Index
from .._engine.caching import cached_property
from .._engine.gram import Block, Gram
from .._engine.moments import cubic_sums
from .._engine.storage import Evaluator
from .._inference.statistic import Statistic
from .._inference.tables import BinnedNull
from .._inference.ties import Ties
from .evidence import Evidence, normal_score

# How far rounding can move the subsets' SNR. Their scores are held in float32.
_ROUNDING = {"float32": 2e-3, "float64": 2e-5}
# So many columns stand in for all in the far tail, where their chances add up.
_TAIL_COLUMNS = 24
# So many rows give the kernels' skewness well enough.
_SAMPLED_ROWS = 96


class WithSubsets(Statistic):
    """The last candidate's SNR is what a kernel would need to be as surprising."""

    def __init__(
        self,
        kernels: Sequence[tuple[Gram, np.ndarray]],
        evidence: Evidence,
        whole: Block,
        seed: int,
        prefers_rows: bool,
        sees_own: bool,
    ) -> None:
        super().__init__(kernels, evidence.null, whole, seed, prefers_rows, sees_own)
        self.evidence = evidence
        self.width += evidence.vectors.shape[1] * len(self.null.weights) // 4
        # The kernel with the heaviest tail sets the scale.
        cubes = partial(cubic_sums, sets=np.arange(len(self.snr)), size=_SAMPLED_ROWS)
        skew = self.gather(lambda form: cubes(form)[1] * (form.norm > 0)).max(axis=1)
        self._df = evidence.rank / skew.clip(0.01, 1)[:, None] ** 2
        self.degrees_of_freedom = np.hstack([self.degrees_of_freedom, self._df])
        # Among few columns, the kernels see most of what a subset would.
        self._widths = widths = (
            evidence.members.first.max(axis=1, keepdims=True).clip(0) + 1
        )
        self._weight = 2 * np.log(widths / (widths + 2.5))
        largest, self.places = evidence.strongest()
        snr = self._as_kernel(largest[:, None], ALL)
        self.snr, self.observed = (
            np.hstack([a, snr]) for a in (self.snr, self.observed)
        )
        self.deviation = np.hstack([self.deviation, evidence.has_any[:, None]])

    def _as_kernel(self, evidence: np.ndarray, sets: Index) -> np.ndarray:
        """A standardised chi-square's quantile, by Wilson and Hilferty's cube."""
        z = normal_score(evidence + self._weight[sets])
        step = np.sqrt(2 / (9 * self._df[sets]))
        return ((1 + step * (z - step)) ** 3 - 1) / (3 * step)

    def _beside(
        self,
        kernels: Evaluator,
        sums: Evaluator,
        sets: Index,
        dtype: str,
        less: np.ndarray | int,
    ) -> Evaluator:
        largest = self.evidence.largest(sets, dtype)

        def evaluate(draws: np.ndarray) -> np.ndarray:
            values = kernels(draws)
            own = self._as_kernel(largest(sums(draws)), sets) - np.reshape(
                less, (-1, 1)
            )
            return np.concatenate([values, own[:, None]], axis=1, dtype=values.dtype)

        return evaluate

    def _snr_at_weights(
        self, sets: Index, dtype: str, less: np.ndarray | int
    ) -> Evaluator:
        kernels = super()._snr_at_weights(sets, dtype, less)
        sums = self.evidence.sums_at_weights(sets, dtype)
        return self._beside(kernels, sums, sets, dtype, less)

    @cached_property
    def sums_at(self) -> Callable[[Index, str], Evaluator]:
        assert self.binned is None or isinstance(self.binned, BinnedNull)
        return self.evidence.sums_at(self.binned)

    def _snr_at_states(
        self, sets: Index, dtype: str, less: np.ndarray | int
    ) -> Evaluator:
        kernels = super()._snr_at_states(sets, dtype, less)
        return self._beside(kernels, self.sums_at(sets, dtype), sets, dtype, less)

    def for_tail(self) -> "WithSubsets":
        steps = -(-self._widths[:, 0] // _TAIL_COLUMNS)
        if steps.max() == 1:
            return self
        thinned = copy(self)
        vars(thinned).pop("sums_at", None)
        thinned.evidence = self.evidence.thinned(steps, self.places[:, 0].clip(0))
        return thinned

    def ties(self, dtype: str) -> Ties:
        ties = super().ties(dtype)
        return replace(ties, absolute=ties.absolute + _ROUNDING[dtype])
