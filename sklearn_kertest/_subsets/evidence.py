"""How surprising the sums of many scores are, on one scale of log tails.

The scale rests on approximations. They only share out the power: resampling the largest
evidence gives the p-value, whatever the scale is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from .._engine.arrays import ALL, Index, spans, take
from .._engine.caching import cached_property
from .._engine.gram import Clusters
from .._engine.storage import Evaluator, times_draws
from .._inference.tables import BinnedNull
from .._nulls.schemes import Null
from .._nulls.units import Units
from .scores import NO_COLUMN, POLYNOMIALS, Kind, Scores

# A sum that is less skewed than this has a normal tail, as far as it matters.
_SKEWED = 0.06
_NEVER = -1e6


def log_tail(chi_square: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    """Nearly minus the log of a chi-square's tail (Inglot, 2010), and always rising."""
    excess = chi_square - df
    above = np.maximum(excess, 0)
    bound = np.log((above + 2) * (np.pi / df) ** 0.5) - df / 2 * np.log1p(above / df)
    return excess / 2 + bound


def normal_score(evidence: np.ndarray) -> np.ndarray:
    """The standard normal value that is as surprising."""
    return special.ndtri_exp(-np.exp(-evidence.clip(-6, 700, dtype=float)))


def heaviness(skewness: np.ndarray, kurtosis: np.ndarray) -> np.ndarray:
    """Heavy tails on both sides act about like this much skewness on each."""
    rest = np.maximum(kurtosis - skewness**2, 0)
    return np.minimum(rest, rest**0.5)


def bennett(z: np.ndarray, skewness: np.ndarray, heavy: np.ndarray) -> np.ndarray:
    """In place of z², twice the exponent of a Poisson count of this skewness."""
    rate = np.maximum(np.sign(z) * skewness + heavy, _SKEWED / 3)
    excess = rate * np.abs(z)
    return ((1 + excess) * np.log1p(excess) - excess) * (2 / rate**2)


def _dilution(values: np.ndarray, sizes: np.ndarray, centres: bool) -> np.ndarray:
    values = values - centres * values.mean(axis=1, keepdims=True)
    means = values @ Clusters(sizes).averaging.T
    return np.sqrt(means**2 @ sizes / (np.vecdot(values, values) + 1e-30))


@dataclass(frozen=True)
class Members:
    """What is known of each score, in arrays of shape (n_sets, n_scores)."""

    kind: np.ndarray
    first: np.ndarray
    second: np.ndarray
    marks: np.ndarray
    freedom: np.ndarray


class Evidence:
    """The scores of a stack of sets, under one null.

    Evidence is minus the log of a tail over its share of the level. A score has some by
    itself, and so have the scores of each column jointly.

    Attributes
    ----------
    kinds : list of Kind
        What `members.kind` counts in. Padding has -1.
    members : Members
    vectors : ndarray of shape (n_sets, n_scores, n_units)
        The scores, less what the covariates explain, and of norm 1.
    dilution : ndarray of shape (n_sets, n_scores)
        What turns a correlation among the units into one among their rows.
    """

    def __init__(
        self, parts: list[Scores], units: Units, null: Null, n_sets: int
    ) -> None:
        self.null, self._parts, self._units = null, parts, units
        # The residuals of k classes add up to nothing, and so have a rank of k − 1.
        self.rank = max(
            1, int(np.linalg.matrix_rank(null.weights @ null.weights.T, rtol=1e-9))
        )
        kinds: dict[int, Kind] = {id(scores.kind): scores.kind for scores in parts}
        self.kinds = list(kinds.values())
        sets = np.concatenate([scores.sets for scores in parts])
        order = np.argsort(sets, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(sets)) - np.searchsorted(sets[order], sets[order])
        shape = n_sets, places.max(initial=0) + 1
        self.vectors = np.zeros((*shape, units.count), np.float32)
        self.members = members = Members(
            *(np.full(shape, fill) for fill in (-1, NO_COLUMN, NO_COLUMN, np.nan, 0.0))
        )
        self.dilution = np.ones(shape)
        self._precision = np.zeros((len(null.weights), *shape))
        self._skew, self._heavy = np.zeros((2, *self._precision.shape))
        start = 0
        for scores in parts:
            at = scores.sets, places[start : start + len(scores.sets)]
            start += len(scores.sets)
            members.kind[at] = list(kinds).index(id(scores.kind))
            for name in ("first", "second", "marks", "freedom"):
                getattr(members, name)[at] = getattr(scores, name)
            for some in spans(0, len(scores.sets), 2**17 // units.n_rows):
                self._store(scores.values[some], units, (at[0][some], at[1][some]))
        members.kind[~self._precision.any(axis=0)] = -1
        self._share_out()

    def thinned(self, steps: np.ndarray, starts: np.ndarray) -> "Evidence":
        """With the polynomials of only every so-manieth column of each set.

        Those that are left take over the shares, so the far tail stays as it is.
        """
        parts = []
        for scores in self._parts:
            if any(scores.kind is kind for kind in POLYNOMIALS):
                kept = (scores.first - starts[scores.sets]) % steps[scores.sets] == 0
                names = "values", "sets", "first"
                scores = replace(scores, **{n: getattr(scores, n)[kept] for n in names})
            parts.append(scores)
        return Evidence(parts, self._units, self.null, len(steps))

    def _store(
        self, values: np.ndarray, units: Units, at: tuple[np.ndarray, np.ndarray]
    ) -> None:
        if units.sizes is not None:
            self.dilution[at] = _dilution(values, units.sizes, self.null.centres)
            values = values @ Clusters(units.sizes, not self.null.centres).averaging.T
        vectors = self.null.residuals(values).astype(np.float32, copy=False)
        norms = np.vecdot(vectors, vectors)
        varies = norms > 1e-9 * np.vecdot(values, values)
        norms[~varies] = np.inf
        self.vectors[at] = vectors = vectors / np.sqrt(norms)[:, None]
        variance, skewness, kurtosis = self.null.moments_of_sums(vectors)
        self._precision[ALL, at[0], at[1]] = (
            np.where(variance > 1e-12, variance, np.inf) ** -0.5
        )
        self._skew[ALL, at[0], at[1]] = skewness
        self._heavy[ALL, at[0], at[1]] = heaviness(skewness, kurtosis)

    def _share_out(self) -> None:
        """Give each score, and each column, its share of the level."""
        members, (n_sets, n_scores) = self.members, self.members.kind.shape
        self.width = members.first.max() + 1 or 1
        sets, scores = np.nonzero(members.freedom * (members.kind >= 0))
        owners = sets * self.width + members.first[sets, scores]
        self._joining = sparse.csr_array(
            (members.freedom[sets, scores], (owners, sets * n_scores + scores)),
            (n_sets * self.width, n_sets * n_scores),
        )
        freedom = self._joining.sum(axis=1).reshape(n_sets, -1)
        self._freedom = np.maximum(freedom, 1) * self.rank

        shares, joint = np.zeros(members.kind.shape), np.zeros(freedom.shape)
        self.named_share = 0.0
        for number, kind in enumerate(self.kinds):
            sets, scores = np.nonzero(members.kind == number)
            # Each column gets as much, however many categories it has.
            first = members.first[sets, scores].clip(0) * (
                members.second[sets, scores] < 0
            )
            counts = np.zeros(freedom.shape)
            np.add.at(counts, (sets, first), 1)
            n_columns = np.count_nonzero(counts, axis=1)[sets]
            shares[sets, scores] = kind.share / (n_columns * counts[sets, first])
            is_joint = (counts > 0) & (freedom > 1.5)
            joint += kind.joint * is_joint / is_joint.sum(axis=1, keepdims=True).clip(1)
            self.named_share += (kind.share + kind.joint) * bool(
                kind.words and 0 in sets
            )
        self._joint_offsets = np.log(joint, out=joint + _NEVER, where=joint > 0)
        # A share moves a chi-square by twice its log, near enough about a usual one.
        logs = np.log(shares, out=np.zeros(shares.shape), where=shares > 0)
        self._usual = logs.sum(axis=1) / np.count_nonzero(shares, axis=1).clip(1)
        self._offsets = np.where(shares > 0, 2 * (logs - self._usual[:, None]), _NEVER)
        self.has_any = shares.max(axis=1) > 0

    def _chi_squares(self, sets: Index, dtype: str) -> Evaluator:
        """From sums (columns, sets, scores, draws), to be overwritten."""
        precision = self._precision[:, sets, :, None].astype(dtype)
        skew, heavy = self._skew[:, sets], self._heavy[:, sets]
        odd = np.nonzero(np.abs(skew) + heavy > _SKEWED)
        skew, heavy = (a[odd][:, None].astype(dtype) for a in (skew, heavy))

        def evaluate(sums: np.ndarray) -> np.ndarray:
            sums *= precision
            z = sums[odd]
            sums *= sums
            sums[odd] = bennett(z, skew, heavy)
            return sums[0] if len(sums) == 1 else sums.mean(axis=0) * self.rank

        return evaluate

    def _joint(self, sets: Index, dtype: str) -> Evaluator:
        """The evidence of each column's scores together, from their chi-squares."""
        n_sets, n_scores = self.members.kind.shape
        joining = self._joining
        if not isinstance(sets, slice) and len(sets) < n_sets:
            rows, columns = (
                (sets[:, None] * size + np.arange(size)).ravel()
                for size in (self.width, n_scores)
            )
            joining = joining[rows][:, columns]
        joining = joining.astype(dtype)
        df, offsets = (
            a[sets, :, None].astype(dtype) for a in (self._freedom, self._joint_offsets)
        )

        def evaluate(squares: np.ndarray) -> np.ndarray:
            totals = joining @ squares.reshape(-1, squares.shape[2])
            return log_tail(totals.reshape(len(df), self.width, -1), df) + offsets

        return evaluate

    def _alone(self, squares: np.ndarray, sets: Index) -> np.ndarray:
        usual = self._usual[sets].reshape(-1, *(1,) * (squares.ndim - 1))
        return log_tail(squares, self.rank) + usual

    def largest(
        self, sets: Index, dtype: str, counted: np.ndarray | bool = True
    ) -> Evaluator:
        """Maps sums to the largest evidence, of shape (sets, draws)."""
        chi_squares, joint = self._chi_squares(sets, dtype), self._joint(sets, dtype)
        offsets = np.where(counted, self._offsets, _NEVER)[sets, :, None].astype(dtype)

        def evaluate(sums: np.ndarray) -> np.ndarray:
            squares = chi_squares(sums)
            together = joint(squares).max(axis=1)
            squares += offsets
            return np.maximum(together, self._alone(squares.max(axis=1), sets))

        return evaluate

    def sums_at_weights(self, sets: Index, dtype: str) -> Evaluator:
        vectors = take(self.vectors, sets)
        pieces = spans(0, vectors.shape[1], 2**22 // vectors[:, 0].size)

        def evaluate(weights: np.ndarray) -> np.ndarray:
            sums = np.empty((len(weights), *vectors.shape[:2], weights.shape[2]), dtype)
            for some in pieces:
                part = vectors[:, some].astype(dtype, copy=False)
                for own, column in zip(sums, weights, strict=True):
                    own[:, some] = times_draws(part, column)
            return sums

        return evaluate

    def sums_at(self, binned: BinnedNull | None) -> Callable[[Index, str], Evaluator]:
        """Makes functions from arrangements, or states of the bins, to sums."""
        if binned is not None:
            return binned.tabulate_sums(self.vectors)

        def evaluator(sets: Index, dtype: str) -> Evaluator:
            sums = self.sums_at_weights(sets, dtype)
            return lambda draws: sums(self.null.weights_at(draws, dtype))

        return evaluator

    @cached_property
    def observed(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each score's chi-square and evidence, and each column's joint evidence."""
        sums = self.sums_at_weights(ALL, "float64")(self.null.weights[:, None, None])
        squares = self._chi_squares(ALL, "float64")(sums)
        joint = self._joint(ALL, "float64")(squares)[..., 0]
        return squares[..., 0], self._alone(squares[..., 0] + self._offsets, ALL), joint

    def strongest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each set's largest evidence, and the two places that it is about."""
        (_, alone, joint), members = self.observed, self.members
        at = np.arange(len(alone)), alone.argmax(axis=1)
        places = np.stack([members.first[at], members.second[at]], axis=1)
        is_joint = joint.max(axis=1) > alone[at]
        places[is_joint] = NO_COLUMN
        places[is_joint, 0] = joint.argmax(axis=1)[is_joint]
        return np.maximum(alone[at], joint.max(axis=1)), places
