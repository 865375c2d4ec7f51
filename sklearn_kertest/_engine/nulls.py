"""Null models: how the kernel is centred, and how the weights are resampled."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import moments
from .arrays import ALL, Index, spans
from .caching import cached_property
from .draws import Categories, Draws, Shuffles, Signs, Source
from .forms import Form
from .storage import Storage
from .tasks import for_each

# Where no formula gives the mean and deviation, they come from these draws, which lie
# far beyond any that a p-value uses.
_PILOT = range(2**40, 2**40 + 500)


@dataclass
class Statistic:
    """A stack of forms under one null; arrays have shape (n_sets, n_candidates).

    The statistic at weights w is ``evaluate(w) * form.storage.magnitude``.
    """

    form: Form
    evaluate: Callable[[np.ndarray, Index], np.ndarray]
    observed: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    skewness: Callable[[np.ndarray], np.ndarray] | None

    @cached_property
    def precision(self) -> np.ndarray:
        """One over the deviation, or 0 where resampling changes nothing."""
        with np.errstate(divide="ignore"):
            return np.where(self.deviation > 0, 1 / self.deviation, 0.0)

    @cached_property
    def snr(self) -> np.ndarray:
        return (self.observed - self.mean) * self.precision

    def resampled_snr(
        self, weights: np.ndarray, sets: Index, less: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Each draw's SNR, less a number for each set: (sets, candidates, draws)."""
        precision = self.precision[sets]
        slope = self.form.storage.magnitude[sets] * precision
        intercept = self.mean[sets] * precision + np.reshape(less, (-1, 1))
        values = self.evaluate(weights, sets)
        values *= slope.astype(values.dtype)[..., None]
        values -= intercept.astype(values.dtype)[..., None]
        return values


class Null(ABC):
    """The distribution of the weights when the null hypothesis holds.

    Parameters
    ----------
    weights : ndarray of shape (n_columns, n_rows)
        The observed weights.
    source : Source
    basis : ndarray of shape (rank, n_rows), optional
        An orthonormal basis of the intercept and covariates, which the weights are
        orthogonal to.
    """

    name: str
    #: Whether adding ``a_i + a_j`` to the kernel changes nothing.
    centres = True

    def __init__(
        self, weights: np.ndarray, source: Source, basis: np.ndarray | None = None
    ) -> None:
        self.weights, self.source, self.basis = weights, source, basis
        self.n_rows = weights.shape[1]
        self.energy = float(np.vdot(weights, weights))
        #: The vectors that a storage must multiply: ones, the weights, the basis.
        self.probes = np.vstack([np.ones(self.n_rows), weights])
        self.observed = slice(1, len(self.probes))
        if basis is not None:
            self._covariates = self._add_probes(basis)
        #: The shape of one draw.
        self.shape = weights.shape

    def _add_probes(self, vectors: np.ndarray) -> slice:
        self.probes = np.r_[self.probes, vectors]
        return slice(len(self.probes) - len(vectors), len(self.probes))

    @property
    def n_arrangements(self) -> float:
        """How many values the statistic can take, at most."""
        return self.source.count

    @abstractmethod
    def _arrange(self, arrangements: np.ndarray, dtype: str) -> np.ndarray:
        """Weights of shape (n_columns, n_draws, n_rows), before any projection."""

    @abstractmethod
    def statistic(self, storage: Storage) -> Statistic: ...

    def project(self, weights: np.ndarray) -> np.ndarray:
        """Make any weights orthogonal to the covariates, with the observed norm."""
        weights = self._remove_covariates(weights)
        energy = np.vecdot(weights, weights).sum(axis=0)
        scale = np.sqrt(self.energy / np.where(energy > 1e-20, energy, np.inf))
        weights *= scale[:, None]
        return weights

    def _remove_covariates(self, weights: np.ndarray) -> np.ndarray:
        if self.basis is None:
            return weights - weights.mean(axis=-1, keepdims=True)
        return weights - (weights @ self.basis.T) @ self.basis

    def draw(
        self, draws: Draws, dtype: str, source: Source | None = None
    ) -> np.ndarray:
        """Resampled weights, of shape (n_columns, len(draws), n_rows)."""
        source = source or self.source

        def some(piece: slice) -> np.ndarray:
            arrangements = source.draw(draws[piece])
            if self.basis is None:
                return self._arrange(arrangements, dtype)
            weights = self.project(self._arrange(arrangements, "float64"))
            return weights.astype(dtype, copy=False)

        pieces = spans(0, len(draws), 2**18 // math.prod(self.shape))
        if len(pieces) == 1:
            return some(pieces[0])
        weights = np.empty((self.shape[0], len(draws), self.shape[1]), dtype)
        for_each(lambda piece: np.copyto(weights[:, piece], some(piece)), pieces)
        return weights

    def _centred(self, storage: Storage) -> Form:
        form = Form.of(storage, self.probes)
        if self.basis is not None:
            return form.adjusted(self._covariates)
        return form.u_centred() if self.centres else form

    def _statistic(
        self,
        form: Form,
        deviation: np.ndarray | None,
        skewness: Callable[[np.ndarray], np.ndarray] | None = None,
        evaluate: Callable[[np.ndarray, Index], np.ndarray] | None = None,
    ) -> Statistic:
        evaluate = evaluate or (lambda w, sets: form.quadratic(w, sets, True))
        mean = np.zeros_like(form.norm)
        if deviation is None:
            # float64, so that a set's result does not depend on its neighbours.
            pieces = spans(0, len(_PILOT), 2**24 // math.prod(self.shape))
            pilot = np.concatenate(
                [evaluate(self.draw(_PILOT[p], "float64"), ALL) for p in pieces],
                axis=-1,
            )
            magnitude = form.storage.magnitude
            mean = pilot.mean(axis=-1) * magnitude
            deviation = pilot.std(axis=-1) * magnitude
            # Draws that all tie say nothing of the scale, but the test is still valid.
            scale = form.norm * self.energy / self.n_rows
            deviation = np.where(deviation > 1e-6 * scale, deviation, scale)
            deviation *= form.norm > 0
        observed = np.where(form.norm > 0, form.at(self.observed), 0.0)
        return Statistic(form, evaluate, observed, mean, deviation, skewness)


class PermutationNull(Null):
    """Permute the weights: exact for exchangeable rows.

    With covariates the weights are residuals, which are permuted, projected again
    and rescaled (Freedman and Lane, 1983).
    """

    name = "permutation"

    def __init__(
        self,
        weights: np.ndarray,
        seed: int,
        basis: np.ndarray | None = None,
        strata: np.ndarray | None = None,
    ) -> None:
        super().__init__(weights, Shuffles(weights.T, seed, strata), basis)
        self.strata = strata

    @property
    def n_arrangements(self) -> float:
        # Two groups of one size give the same statistic when they change places.
        values = self.weights[0]
        mirrored = len(self.weights) == 1 and np.allclose(abs(values), abs(values[0]))
        return max(1, self.source.count / (2 if mirrored else 1))

    def _arrange(self, arrangements: np.ndarray, dtype: str) -> np.ndarray:
        return self.weights.astype(dtype).take(arrangements, axis=1, mode="wrap")

    @cached_property
    def response(self) -> Form:
        return moments.response_form(self.weights)

    @cached_property
    def _response_sums(self) -> np.ndarray:
        return moments.cubic_sums(self.response, np.array([0]))

    def statistic(self, storage: Storage) -> Statistic:
        n, form = self.n_rows, self._centred(storage)
        if self.strata is not None:
            return self._statistic(form, None, evaluate=self._evaluator(form))

        def skewness(sets: np.ndarray) -> np.ndarray:
            sums = moments.cubic_sums(form, sets)
            return moments.permutation_skewness(n, sums, self._response_sums)

        deviation = moments.permutation_deviation(form, self.response)
        if self.basis is not None:
            # Projecting and rescaling a permutation puts its norm in fewer directions.
            deviation = deviation * (n - 1) / (n - len(self.basis))
        return self._statistic(form, deviation, skewness, self._evaluator(form))

    def _evaluator(
        self, form: Form
    ) -> Callable[[np.ndarray, Index], np.ndarray] | None:
        return None


class SignNull(Null):
    """Give each row a random sign: the wild bootstrap, for rows of unequal spread.

    Without `weights`, the matrix is one that has mean zero as it stands.
    """

    name = "wild"

    def __init__(
        self,
        n_rows: int,
        seed: int,
        weights: np.ndarray | None = None,
        basis: np.ndarray | None = None,
    ) -> None:
        self.centres = weights is not None
        weights = np.ones((1, n_rows)) if weights is None else weights
        super().__init__(weights, Signs(n_rows, seed), basis)

    def _arrange(self, arrangements: np.ndarray, dtype: str) -> np.ndarray:
        return self.weights.astype(dtype)[:, None, :] * arrangements

    def statistic(self, storage: Storage) -> Statistic:
        form, deviation = self._centred(storage), None
        if self.basis is None:
            deviation = moments.sign_deviation(form, self.weights)
        return self._statistic(
            form,
            deviation,
            lambda sets: moments.sign_skewness(form, sets, self.weights),
            evaluate=lambda w, sets: form.quadratic(w, sets, self.basis is not None),
        )


class LogisticNull(Null):
    """Draw classes from their fitted probabilities, given covariates.

    One Newton step from the fit, which is a projection, stands in for refitting the
    logistic model to each draw. `probabilities` has shape (n_classes, n_rows).
    """

    name = "bootstrap"

    def __init__(
        self,
        classes: np.ndarray,
        probabilities: np.ndarray,
        seed: int,
        basis: np.ndarray,
    ) -> None:
        n_classes = len(probabilities)
        # One column describes two classes.
        self._kept = np.arange(1 if n_classes == 2 else 0, n_classes)
        self._fitted = fitted = probabilities[self._kept]
        covariance = np.eye(len(fitted))[..., None] * fitted - fitted[:, None] * fitted
        # How each column's mean moves with each coefficient: (g, h × rank, n_rows).
        slopes = (covariance[:, :, None] * basis).reshape(len(fitted), -1, len(classes))
        information = (slopes @ basis.T).swapaxes(0, 1).reshape(slopes.shape[1], -1)
        self._step = np.linalg.pinv(information, rtol=1e-12, hermitian=True) @ slopes
        self.basis = basis
        residuals = self._remove_covariates(self._arrange(classes[None], "float64"))[
            :, 0
        ]
        weights = residuals / residuals.std(axis=1, ddof=1).mean()
        super().__init__(weights, Categories(probabilities, seed), basis)
        self._duals = (
            self._add_probes(self._step[0]) if n_classes == 2 else self._covariates
        )

    def _arrange(self, arrangements: np.ndarray, dtype: str) -> np.ndarray:
        return (arrangements == self._kept[:, None, None]) - self._fitted[:, None]

    def _remove_covariates(self, weights: np.ndarray) -> np.ndarray:
        assert self.basis is not None
        scores = (weights @ self.basis.T).swapaxes(0, 1).reshape(weights.shape[1], -1)
        return weights - scores @ self._step

    def statistic(self, storage: Storage) -> Statistic:
        form = Form.of(storage, self.probes)
        form = form.projected(self._covariates, self._duals, storage.diagonal)
        return self._statistic(form, None)
