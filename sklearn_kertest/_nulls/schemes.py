"""Schemes of resampling: the weights at an arrangement, and the kernel's centring."""

from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np
from scipy import stats

from .._engine import moments
from .._engine.arrays import ALL, Index, whitened
from .._engine.caching import cached_property
from .._engine.forms import Form
from .._engine.gram import Clusters
from .._engine.storage import Storage
from .arrangements import Arrangements, Classes, Shuffles, Signs
from .logistic import newton_step

Moments: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]


class Null(ABC):
    """The distribution of the weights when the null hypothesis holds.

    Parameters
    ----------
    weights : ndarray of shape (n_columns, n_rows)
        The observed weights.
    arrangements : Arrangements
    basis : ndarray of shape (rank, n_rows), optional
        An orthonormal basis of the intercept and covariates, which the weights are
        orthogonal to.
    scale : array of shape (n_rows,) or (n_rows, n_rows), optional
        What the residuals were multiplied by to make them even and uncorrelated, and
        so what both sides of the kernel are.
    """

    name: str
    #: Whether adding ``a_i + a_j`` to the kernel changes nothing.
    centres = True
    #: Whether the weights of every draw add up to zero.
    sums_to_zero = True
    #: What each unit of score on `basis` takes from each column, if not `basis` itself:
    #: (n_columns, n_columns × rank, n_rows). They are the last of the probes.
    steps: np.ndarray | None = None

    def __init__(
        self,
        weights: np.ndarray,
        arrangements: Arrangements,
        basis: np.ndarray | None = None,
        scale: np.ndarray | None = None,
    ) -> None:
        self.weights, self.arrangements, self.basis = weights, arrangements, basis
        self.n_rows = weights.shape[1]
        #: Up to this many rows, a draw visits each. Too few bins would blur the tail.
        self.dense_rows = 640 if len(weights) == 1 else 512
        self.scale = (
            None if scale is None else scale / np.sqrt((scale**2).sum() / self.n_rows)
        )
        self.energy = float(np.vdot(weights, weights))
        #: The vectors that a storage must multiply: ones, the weights, the basis.
        self.probes = np.vstack([np.ones(self.n_rows), weights])
        self.observed = slice(1, len(self.probes))
        if basis is not None:
            self._covariates = slice(len(self.probes), len(self.probes) + len(basis))
            self.probes = np.vstack([self.probes, basis])

    @property
    def n_values(self) -> float:
        """How many values the statistic can take, at most."""
        return self.arrangements.count

    @cached_property
    def n_carriers(self) -> float:
        """How many rows of equal weight would be as uneven as these weights are."""
        sizes = np.einsum("qn,qn->n", self.weights, self.weights)
        return self.energy**2 / (sizes @ sizes) if self.energy else 0.0

    @abstractmethod
    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        """Weights before any projection, with an axis of columns put first."""

    def weights_at(self, arrangements: np.ndarray, dtype: str) -> np.ndarray:
        if self.basis is None:
            return self.arranged(arrangements, dtype)
        return self.project(self.arranged(arrangements)).astype(dtype, copy=False)

    def project(self, weights: np.ndarray) -> np.ndarray:
        """Make any weights orthogonal to the covariates, with the observed norm."""
        flat = weights.reshape(len(weights), -1, self.n_rows)
        flat = remove_covariates(flat, self.basis, self.steps)
        flat *= np.sqrt(self.rescaling(np.vecdot(flat, flat).sum(axis=0)))[:, None]
        return flat.reshape(weights.shape)

    @property
    def gain(self) -> float:
        """What `project` multiplies a draw by, on average."""
        rank = 1 if self.basis is None else len(self.basis)
        return ((self.n_rows - 1) / (self.n_rows - rank)) ** 0.5

    def rescaling(self, energy: np.ndarray) -> np.ndarray:
        return self.energy / np.where(energy > 1e-20, energy, np.inf)

    def residuals(self, vectors: np.ndarray) -> np.ndarray:
        """What the weights can see of these rows."""
        vectors = whitened(vectors, self.scale)
        return remove_covariates(vectors, self.basis, None) if self.centres else vectors

    @cached_property
    def variances(self) -> np.ndarray:
        """Those of the weights, for each row or for all."""
        rank = 1 if self.basis is None else len(self.basis)
        return np.vecdot(self.weights, self.weights)[:, None] / (self.n_rows - rank)

    @cached_property
    def shape(self) -> np.ndarray:
        """The skewness and the excess kurtosis of each column of weights."""
        z = self.weights / np.sqrt(np.mean(self.weights**2, axis=1)[:, None] + 1e-300)
        squares = z * z
        return np.stack([squares * z, squares * squares - 3]).mean(axis=2)[..., None]

    def moments_of_sums(self, vectors: np.ndarray) -> Moments:
        """About the variance, skewness and excess kurtosis of ``weights @ vectors.T``.

        The vectors are `residuals` of norm 1.
        """
        squares, variance = vectors * vectors, self.variances
        variance = variance if variance.shape[1] == 1 else variance @ squares.T
        skewness = self.shape[0] * np.vecdot(squares, vectors)
        kurtosis = self.shape[1] * (np.vecdot(squares, squares) - 3 / self.n_rows)
        return variance * squares.any(axis=1), skewness, kurtosis

    def form(self, storage: Storage) -> Form:
        form = Form.of(storage, self.probes)
        if self.basis is not None:
            return form.adjusted(self._covariates)
        return form.u_centred() if self.centres else form

    def deviation(self, form: Form) -> np.ndarray | None:
        """The form's standard deviation about a mean of 0, where a formula gives it."""
        return None

    def skewness(self, form: Form, sets: np.ndarray) -> np.ndarray:
        raise NotImplementedError


def remove_covariates(
    weights: np.ndarray, basis: np.ndarray | None, steps: np.ndarray | None
) -> np.ndarray:
    """What a refit would leave of weights of shape (n_columns, n_draws, n_rows)."""
    if basis is None:
        return weights - weights.mean(axis=-1, keepdims=True)
    scores = weights @ basis.T
    if steps is None:
        return weights - scores @ basis
    return weights - scores.swapaxes(0, 1).reshape(weights.shape[1], -1) @ steps


class PermutationNull(Null):
    """Permute the weights: exact for exchangeable rows.

    With covariates the weights are residuals, which are permuted, projected again
    and rescaled (Freedman and Lane, 1983). Given their `spread`, what is permuted is
    their ratios to it.
    """

    name = "permutation"

    def __init__(
        self,
        weights: np.ndarray,
        seed: int,
        basis: np.ndarray | None = None,
        strata: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        spread: np.ndarray | None = None,
    ) -> None:
        self.strata, self._spread = strata, spread
        self._even = weights if spread is None else weights / spread
        super().__init__(weights, Shuffles(self._even.T, seed, strata), basis, scale)

    @property
    def n_values(self) -> float:
        # Two groups of one size give the same statistic when they change places.
        values = self.weights[0]
        mirrored = len(self.weights) == 1 and np.allclose(abs(values), abs(values[0]))
        return max(1, self.arrangements.count / (2 if mirrored else 1))

    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        even = self._even.astype(dtype, copy=False)
        weights = even.take(arrangements, axis=1, mode="wrap")
        if self._spread is not None:
            weights *= self._spread[rows]
        return weights

    def residuals(self, vectors: np.ndarray) -> np.ndarray:
        vectors = super().residuals(vectors)
        if self.strata is None:
            return vectors
        # A sum is the same about any mean of a stratum, but its variance is not.
        if self.scale is None and self._spread is None:
            return vectors - _means(vectors, self.strata)[:, self.strata]
        return vectors

    @cached_property
    def variances(self) -> np.ndarray:
        if self.strata is None:
            return super().variances
        sizes = np.bincount(self.strata)
        variances = _means(self.weights**2, self.strata) * sizes / (sizes - 1).clip(1)
        return variances[:, self.strata]

    @cached_property
    def _response(self) -> Form:
        return moments.response_form(self.weights)

    def deviation(self, form: Form) -> np.ndarray | None:
        if self.strata is not None or self._spread is not None:
            return None
        # Projecting and rescaling a permutation puts its norm in fewer directions.
        n, rank = self.n_rows, 1 if self.basis is None else len(self.basis)
        return (
            moments.permutation_deviation(form, self._response) * (n - 1) / (n - rank)
        )

    @cached_property
    def _response_sums(self) -> np.ndarray:
        return moments.cubic_sums(self._response, np.array([0]))

    def skewness(self, form: Form, sets: np.ndarray) -> np.ndarray:
        sums = moments.cubic_sums(form, sets)
        return moments.permutation_skewness(self.n_rows, sums, self._response_sums)


class SignNull(Null):
    """Give each row a random sign: the wild bootstrap, for rows of unequal spread.

    Without `weights`, the matrix is one that has mean zero as it stands. The rows of
    each of `blocks` share a sign, which keeps the dependence among them.
    """

    name = "wild"

    def __init__(
        self,
        n_rows: int,
        seed: int,
        weights: np.ndarray | None = None,
        basis: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        blocks: np.ndarray | None = None,
    ) -> None:
        self.centres, self.sums_to_zero = weights is not None, basis is not None
        weights = np.ones((1, n_rows)) if weights is None else weights
        self._blocks = blocks
        super().__init__(weights, Signs(n_rows, seed, blocks), basis, scale)

    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        return (
            _by_column(self.weights[:, rows].astype(dtype), arrangements) * arrangements
        )

    def moments_of_sums(self, vectors: np.ndarray) -> Moments:
        """Random signs make every sum symmetric, which the observed one need not be.

        So a sum that could be large for want of a few rare terms counts for less.
        """
        terms = self.weights[:, None] * vectors
        if self._blocks is not None:
            terms = _means(terms, self._blocks) * np.bincount(self._blocks)
        variance = np.vecdot(terms, terms)
        ratios = terms.sum(axis=2) / np.sqrt(variance + 1e-300)
        terms -= terms.mean(axis=2, keepdims=True)
        skewness = np.vecdot(terms * terms, terms) / (
            np.vecdot(terms, terms) ** 1.5 + 1e-300
        )
        variance *= 1 + np.maximum(-ratios * skewness, 0)
        even = super().moments_of_sums(vectors)[0] * self.centres
        return np.maximum(variance, even), 0 * variance, 0 * variance

    def deviation(self, form: Form) -> np.ndarray | None:
        return (
            moments.sign_deviation(form, self.weights) if self.basis is None else None
        )

    def skewness(self, form: Form, sets: np.ndarray) -> np.ndarray:
        return moments.sign_skewness(form, sets, self.weights)


class FittedNull(Null):
    """Draw the response from its fitted model, given covariates.

    One Newton step from the fit, which is a projection, stands in for refitting the
    model to each draw.
    """

    name = "bootstrap"

    def __init__(
        self, law: Classes, variances: np.ndarray, steps: np.ndarray, basis: np.ndarray
    ) -> None:
        self.steps, n_rows = steps, law.n_rows
        residuals = remove_covariates(self.arranged(law.observed[None]), basis, steps)
        self._gain = 1 / residuals.std(axis=2, ddof=1).mean()
        super().__init__(residuals[:, 0] * self._gain, law, basis)
        self.variances = variances * self.energy / variances.sum()
        self._duals = self._covariates
        if len(steps) == 1:
            self._duals = slice(len(self.probes), None)
        # With more columns only a table of bins needs their products with the kernel.
        if len(steps) == 1 or n_rows > self.dense_rows:
            self.probes = np.vstack([self.probes, steps.reshape(-1, n_rows)])

    @property
    def gain(self) -> float:
        return self._gain

    def form(self, storage: Storage) -> Form:
        form = Form.of(storage, self.probes)
        return form.projected(self._covariates, self._duals, storage.diagonal)


class LogisticNull(FittedNull):
    """Classes, from `probabilities` of shape (n_classes, n_rows)."""

    def __init__(
        self,
        classes: np.ndarray,
        probabilities: np.ndarray,
        seed: int,
        basis: np.ndarray,
    ) -> None:
        n_classes = len(probabilities)
        # One column describes two classes.
        self._kept = np.arange(1 if n_classes == 2 else 0, n_classes)[:, None]
        self._fitted = fitted = probabilities[self._kept[:, 0]]
        law = Classes(classes, probabilities, seed)
        super().__init__(law, fitted * (1 - fitted), newton_step(fitted, basis), basis)

    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        members = arrangements == _by_column(self._kept, arrangements)
        return members - _by_column(self._fitted[:, rows].astype(dtype), arrangements)


class EventNull(FittedNull):
    """Events that fall on the rows at risk, by the hazards of a Cox model.

    Redrawn from their risk sets, they give each row about a Poisson number. So a row
    that is followed for longer varies more, whatever made it so. But an event also ends
    a row's follow-up, so one that falls on a censored row takes back what was expected
    of it. Otherwise no drawn event would count for as much as an observed one.
    """

    def __init__(
        self, events: np.ndarray, expected: np.ndarray, seed: int, basis: np.ndarray
    ) -> None:
        # Either way, a weight has mean 0 and the expected number as its variance.
        self._expected, self._jumps = expected, np.where(events, 1, 1 + expected)
        most = stats.poisson.isf(1e-8, expected.max(where=events > 0, initial=1e-3))
        counts = np.arange(most + 2)[:, None]
        chances = np.where(
            events,
            stats.poisson.pmf(counts, expected),
            stats.bernoulli.pmf(counts, expected / (1 + expected)),
        )
        weighted = basis * expected
        steps = np.linalg.pinv(weighted @ basis.T, 1e-12, hermitian=True) @ weighted
        # A score's scale must not follow its rows' own times, which are outcomes.
        variances = np.ones((1, len(events)))
        super().__init__(Classes(events, chances, seed), variances, steps[None], basis)

    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        jumps, expected = (a[rows].astype(dtype) for a in (self._jumps, self._expected))
        return (arrangements * jumps - expected)[None]


def _means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Over the entries of the last axis that have each label."""
    averaging, order = Clusters(np.bincount(labels)).averaging, np.argsort(labels)
    means = values.reshape(-1, len(labels))[:, order] @ averaging.T
    return means.reshape(*values.shape[:-1], -1)


def _by_column(values: np.ndarray, arrangements: np.ndarray) -> np.ndarray:
    """Rows of values, shaped to meet each arrangement."""
    return values.reshape(len(values), *(1,) * (arrangements.ndim - 1), -1)
