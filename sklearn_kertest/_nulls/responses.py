"""Models of the response under the null hypothesis: each gives weights and a null."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from .._data.columns import (
    Column,
    check_few_classes,
    indicators,
    read_columns,
    read_labels,
)
from .._engine.arrays import standardised
from .._engine.caching import cached_property
from .._engine.gram import Clusters
from .logistic import fit_probabilities
from .schemes import LogisticNull, Null, PermutationNull, SignNull
from .units import Units, check_enough

Self = TypeVar("Self", bound="Response")

# Limits on strata that enter a model. A logistic fit is biased if they are small.
_MAX_STRATA, _SMALL_STRATUM = 1000, 10


class Scheme(Enum):
    """How a response is resampled."""

    PERMUTATION = "permutation"
    SIGNS = "random signs"
    FITTED_CLASSES = "classes drawn from a logistic model"
    NONE = "none, since nothing varies"


class NoResidualError(ValueError):
    """The covariates explain the response fully."""

    def __init__(self, n_rows: int) -> None:
        super().__init__(n_rows)

    def __str__(self) -> str:
        return (
            f"The covariates or strata leave no residual in y: with {self.args[0]} "
            "rows, they explain it fully. Use fewer of them, or merge rare categories."
        )


@dataclass(frozen=True)
class Response:
    """What is known of each unit besides X. By itself it is no response at all.

    Attributes
    ----------
    count : int
        The number of units.
    values : ndarray of shape (count, n_columns) or None
        Numbers; None where the response is classes.
    classes : ndarray of shape (count,) or None
    levels : ndarray or None
        The label of each class code.
    covariates : ndarray of shape (count, n_columns) or None
    strata : ndarray of shape (count,) or None
        Numbered without gaps.
    """

    count: int
    values: np.ndarray | None = None
    classes: np.ndarray | None = None
    levels: np.ndarray | None = None
    covariates: np.ndarray | None = None
    strata: np.ndarray | None = None

    def null(self, scheme: Scheme, seed: int) -> Null:
        return SignNull(self.count, seed)

    def take(self: Self, units: np.ndarray) -> Self:
        parts = {
            name: known[units]
            for name in ("values", "classes", "covariates", "strata")
            if (known := getattr(self, name)) is not None
        }
        if "strata" in parts:
            parts["strata"] = np.unique(parts["strata"], return_inverse=True)[1]
        return replace(self, count=len(units), **parts)

    def permuted(self: Self, order: np.ndarray) -> Self:
        other = self.take(order)
        return replace(self, values=other.values, classes=other.classes)

    def averaged(self: Self, clusters: Units) -> Self:
        """One unit for each cluster of rows, with the mean of its numbers."""
        rows, first = clusters.all_rows(), clusters.first_rows()
        firsts = first[clusters.labels()]
        for labels, argument in ((self.classes, "y"), (self.strata, "strata")):
            if labels is not None and np.any(mixed := labels[rows] != labels[firsts]):
                raise ValueError(
                    f"{argument} changes within a cluster, first at row "
                    f"{rows[mixed].min()}. To compare rows within subjects, as in a "
                    "paired design, pass the subjects as strata and not as clusters."
                )
        averaging = Clusters(clusters.all_sizes()).averaging
        # Averaging deviations from one row keeps a constant exactly as it is.
        means = {
            name: known[first] + averaging @ (known[rows] - known[firsts])
            for name in ("values", "covariates")
            if (known := getattr(self, name)) is not None
        }
        if self.values is not None and (
            np.ptp(means["values"], axis=0).max()
            < 1e-9 * np.ptp(self.values, axis=0).max()
        ):
            raise ValueError(
                "y varies only within clusters, and clusters are compared by their "
                "means. Pass the subjects as strata and not as clusters."
            )
        return replace(self.take(first), **means)


class LinearResponse(Response):
    """Numbers or indicators, whose mean is linear in any covariates."""

    @cached_property
    def columns(self) -> np.ndarray:
        """The response as standardised rows; none if it is constant."""
        if self.classes is None:
            assert self.values is not None
            return standardised(self.values)
        members = indicators(self.classes)
        return standardised(members[:, 1:] if members.shape[1] == 2 else members)

    def null(self, scheme: Scheme, seed: int) -> Null:
        if scheme is Scheme.NONE or not len(self.columns):
            return PermutationNull(np.zeros((1, self.count)), seed)
        return self._null(scheme, seed)

    def _null(self, scheme: Scheme, seed: int) -> Null:
        if scheme is Scheme.PERMUTATION:
            weights, basis = self._permutable
            return PermutationNull(_fewest_rows(weights), seed, basis, self.strata)
        if not len(self.adjusted_for) and self.strata is None:
            return SignNull(self.count, seed, _fewest_rows(self.columns))
        basis = self._basis_with_strata(1)
        weights = self._residuals(self.columns, basis)
        return SignNull(self.count, seed, _fewest_rows(weights), basis)

    @cached_property
    def _permutable(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The residuals, and the basis that they are orthogonal to."""
        # Left in, the strata's means would hide an effect that runs against them.
        weights = self._within_strata(self.columns)
        if not len(self.adjusted_for):
            return weights, None
        basis = self._basis(self._within_strata(self.adjusted_for))
        return self._residuals(weights, basis), basis

    def spread_follows_covariates(self) -> bool:
        """Glejser's test, at 0.05, of the size of the residuals."""
        if not (len(self.adjusted_for) and len(self.columns)):
            return False
        weights, basis = self._permutable
        assert basis is not None
        sizes = standardised(np.linalg.norm(weights, axis=0)[:, None])
        return bool(
            np.sum((sizes @ basis.T) ** 2) > special.chdtri(len(basis) - 1, 0.05)
        )

    @cached_property
    def score_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals, variances and covariates of SKAT's null model."""
        basis, n = self._basis(self.adjusted_for), self.count
        if self.classes is not None:
            classes, (_, fitted) = self._logistic_fit
            return classes - fitted, fitted * (1 - fitted), basis
        residuals = self._residuals(self.columns, basis)[0]
        return residuals * np.sqrt((n - len(basis)) / (n - 1)), np.ones(n), basis

    @cached_property
    def adjusted_for(self) -> np.ndarray:
        """The covariates that vary, as standardised rows."""
        if self.covariates is None:
            return np.empty((0, self.count))
        return standardised(self.covariates)

    def _within_strata(self, rows: np.ndarray) -> np.ndarray:
        if self.strata is None:
            return rows
        sums = np.array([np.bincount(self.strata, row) for row in rows])
        rows = rows - (sums / np.bincount(self.strata))[:, self.strata]
        return np.where(np.abs(rows) < 1e-12, 0.0, rows)

    def _basis(self, rows: np.ndarray) -> np.ndarray:
        """Orthonormal rows that span the intercept and some centred rows."""
        intercept = np.full((1, self.count), self.count**-0.5)
        if not rows.any():
            return intercept
        return np.linalg.qr(np.r_[intercept, _principal(rows) @ rows].T)[0].T

    def _basis_with_strata(self, smallest: int) -> np.ndarray:
        """For nulls that do not permute, to which strata are one more covariate."""
        if self.strata is None:
            return self._basis(self.adjusted_for)
        sizes = np.bincount(self.strata)
        if len(sizes) > _MAX_STRATA or np.median(sizes) < smallest:
            raise ValueError(
                f"There are {len(sizes)} strata of about {np.median(sizes):.0f} rows, "
                "and here each needs a coefficient of its own, since y cannot be "
                "permuted (it is classes with covariates, or gets random signs). That "
                f"needs at most {_MAX_STRATA} strata, of {_SMALL_STRATUM} rows or more "
                "for classes. Merge strata, or leave out the covariates."
            )
        members = standardised(indicators(self.strata))
        return self._basis(np.r_[self.adjusted_for, members])

    def _residuals(self, rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Rows less their regression on `basis`, standardised."""
        residuals = rows - (rows @ basis.T) @ basis
        left = residuals.std(axis=1) > 1e-7
        if not left.any() or self.count - len(basis) < 2:
            raise NoResidualError(self.count)
        return standardised(residuals[left].T)

    @cached_property
    def _logistic_basis(self) -> np.ndarray:
        return self._basis_with_strata(_SMALL_STRATUM)

    @cached_property
    def _logistic_fit(self) -> tuple[np.ndarray, np.ndarray]:
        """The classes without gaps, and their probabilities."""
        assert self.classes is not None
        classes = np.unique(self.classes, return_inverse=True)[1]
        fitted = fit_probabilities(classes, self._logistic_basis)
        self._residuals(self.columns, self._logistic_basis)
        if fitted[classes, np.arange(self.count)].min() > 0.999:
            raise NoResidualError(self.count)
        return classes, fitted


class LogisticResponse(LinearResponse):
    """Classes whose log odds are linear in the covariates."""

    def _null(self, scheme: Scheme, seed: int) -> Null:
        classes, probabilities = self._logistic_fit
        return LogisticNull(classes, probabilities, seed, self._logistic_basis)


def _principal(rows: np.ndarray) -> np.ndarray:
    """Directions that combine `rows` into orthogonal ones."""
    directions, norms, _ = np.linalg.svd(rows, full_matrices=False)
    # Leave out what collinear columns would add in rounding, even of float32.
    return directions[:, norms > 1e-7 * norms[:1]].T


def _fewest_rows(weights: np.ndarray) -> np.ndarray:
    """Weights with the same ZZ'. einsum keeps those of equal units equal."""
    if len(weights) == 1 or not weights.any():
        return weights
    return np.einsum("kq,qn->kn", _principal(weights), weights)


def model_response(
    y: list[Column], covariates: ArrayLike | None, strata: ArrayLike | None
) -> LinearResponse:
    """The model that suits the columns of y, with what else is known of the rows."""
    if not y:
        raise ValueError("y has no columns.")
    n, values, adjusted = len(y[0].values), None, None
    check_enough(n, "sample")
    if len(y) == 1 and y[0].levels is not None:
        check_few_classes(y[0], "y")
        classes, levels = y[0].values, y[0].levels
    else:
        values, classes, levels = np.hstack([c.as_matrix() for c in y]), None, None
    if covariates is not None:
        if len(y) > 1 and any(column.levels is not None for column in y):
            raise ValueError(
                "With covariates, a binary or class column of y needs a logistic model "
                "of its own. Test that column by itself."
            )
        columns = read_columns(covariates, "covariates", n)
        for column in columns:
            check_few_classes(column, "A column of covariates")
        adjusted = np.hstack([c.as_matrix() for c in columns]) if columns else None
    labels = None if strata is None else read_labels(strata, "strata", n).values
    known = n, values, classes, levels, adjusted, labels
    response = LinearResponse(*known)
    is_logistic = classes is not None and len(response.adjusted_for)
    return LogisticResponse(*known) if is_logistic else response
