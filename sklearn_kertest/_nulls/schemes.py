"""Schemes of resampling: the weights at an arrangement, and the kernel's centring."""

from abc import ABC, abstractmethod

import numpy as np

from .._engine import moments
from .._engine.arrays import ALL, Index
from .._engine.caching import cached_property
from .._engine.forms import Form
from .._engine.storage import DENSE_ROWS, Storage
from .arrangements import Arrangements, Classes, Shuffles, Signs
from .logistic import newton_step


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
    scale : ndarray of shape (n_rows,), optional
        What the residuals were multiplied by to make their spread even, and so what
        both sides of the kernel are.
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
        self.scale = None if scale is None else scale / np.sqrt(np.mean(scale**2))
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

    def rescaling(self, energy: np.ndarray) -> np.ndarray:
        return self.energy / np.where(energy > 1e-20, energy, np.inf)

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
        super().__init__(weights, Signs(n_rows, seed, blocks), basis, scale)

    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        return (
            _by_column(self.weights[:, rows].astype(dtype), arrangements) * arrangements
        )

    def deviation(self, form: Form) -> np.ndarray | None:
        return (
            moments.sign_deviation(form, self.weights) if self.basis is None else None
        )

    def skewness(self, form: Form, sets: np.ndarray) -> np.ndarray:
        return moments.sign_skewness(form, sets, self.weights)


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
        n_classes, n_rows = probabilities.shape
        # One column describes two classes.
        self._kept = np.arange(1 if n_classes == 2 else 0, n_classes)[:, None]
        self._fitted = probabilities[self._kept[:, 0]]
        self.steps = newton_step(self._fitted, basis)
        residuals = remove_covariates(self.arranged(classes[None]), basis, self.steps)
        weights = residuals[:, 0] / residuals.std(axis=2, ddof=1).mean()
        super().__init__(weights, Classes(classes, probabilities, seed), basis)
        self._duals = self._covariates
        if n_classes == 2:
            self._duals = slice(len(self.probes), None)
        # With more classes only a table of bins needs their products with the kernel.
        if n_classes == 2 or n_rows > DENSE_ROWS:
            self.probes = np.vstack([self.probes, self.steps.reshape(-1, n_rows)])

    def arranged(
        self, arrangements: np.ndarray, dtype: str = "float64", rows: Index = ALL
    ) -> np.ndarray:
        members = arrangements == _by_column(self._kept, arrangements)
        return members - _by_column(self._fitted[:, rows], arrangements)

    def form(self, storage: Storage) -> Form:
        form = Form.of(storage, self.probes)
        return form.projected(self._covariates, self._duals, storage.diagonal)


def _by_column(values: np.ndarray, arrangements: np.ndarray) -> np.ndarray:
    """Rows of values, shaped to meet each arrangement."""
    return values.reshape(len(values), *(1,) * (arrangements.ndim - 1), -1)
