"""The design of a test against a response: its weights, covariates and null model."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning

from ._clustering import by_cluster
from ._columns import Column, check_few_classes, indicators, read_columns, read_labels
from ._design import Design, Needs, check_enough
from ._engine import bins
from ._engine.arrays import standardised
from ._engine.caching import cached_property
from ._engine.nulls import LogisticNull, Null, PermutationNull, SignNull
from ._sample import Sample

# Above this many units, a test with n_components permutes bins of them.
_BINNED_UNITS = 4096
# Limits on strata that enter a model. A logistic fit is biased if they are small.
_MAX_STRATA, _SMALL_STRATUM = 1000, 10


class _NoResidualError(ValueError):
    """The covariates explain the response fully."""


def _principal(rows: np.ndarray) -> np.ndarray:
    """Directions that combine `rows` into orthogonal ones."""
    directions, norms, _ = np.linalg.svd(rows, full_matrices=False)
    # Leave out what collinear columns would add in rounding, even of float32.
    kept = norms > 1e-7 * norms[:1]
    return directions[:, kept].T


@dataclass(frozen=True, kw_only=True)
class ResponseDesign(Design):
    """The design of the association and two-sample tests.

    Attributes
    ----------
    response : ndarray of shape (n_units, n_columns) or None
        Numbers; None where the response is classes.
    classes : ndarray of shape (n_units,) or None
    levels : ndarray or None
        The label of each class code.
    covariates : ndarray of shape (n_units, n_columns) or None
    strata : ndarray of shape (n_units,) or None
    signs : bool
        Whether to resample by random signs.
    cautious : bool
        Whether the null is ours to choose, and so to check against another.
    binned : bool
        Whether permuting bins of units is allowed.
    """

    response: np.ndarray | None = None
    classes: np.ndarray | None = None
    levels: np.ndarray | None = None
    covariates: np.ndarray | None = None
    strata: np.ndarray | None = None
    signs: bool = False
    cautious: bool = False
    binned: bool = False

    _per_unit = ("sizes", "response", "classes", "covariates", "strata")

    @property
    def scale(self) -> float:
        return 1 / (self.n_units * (self.n_units - 1))

    @cached_property
    def second_opinion(self) -> "ResponseDesign | None":
        """Where the spread is uneven, signs and permutation must agree.

        Permutation then fails by its assumption. Signs fail where a few rows carry the
        statistic, as when a group happens to lack a rare value of X.
        """
        null = self.null
        if not self.cautious or not (
            isinstance(null, SignNull) or self._spread_is_uneven()
        ):
            return None
        return replace(self, signs=not self.signs, cautious=False)

    def _spread_is_uneven(self) -> bool:
        """Whether the size of the residuals follows the covariates (Glejser's test)."""
        null = self.null
        if (
            not isinstance(null, PermutationNull)
            or null.basis is None
            or self.strata is not None
        ):
            return False
        sizes = standardised(np.linalg.norm(null.weights, axis=0)[:, None])
        explained = np.sum((sizes @ null.basis.T) ** 2)
        return bool(explained > special.chdtri(len(null.basis) - 1, 0.05))

    def deal(self, n_parts: int, rng: np.random.Generator, blind: bool) -> np.ndarray:
        """Share out each class evenly, within each stratum."""
        keys: list[np.ndarray] = [rng.random(self.n_units)]
        if (strata := self._strata) is not None:
            sizes = np.bincount(strata)
            if np.median(sizes) < 4 * n_parts <= len(sizes):
                # Split up, small strata would leave nothing to permute.
                return (rng.permutation(len(sizes)) % n_parts)[strata]
            keys.append(strata)
        if self.classes is not None and not blind:
            keys.append(self.classes)
        return np.argsort(np.lexsort(keys)) % n_parts

    def permuted(self, order: np.ndarray) -> "ResponseDesign":
        """The design with its response in another order."""
        if self.classes is not None:
            return replace(self, classes=self.classes[order])
        assert self.response is not None
        return replace(self, response=self.response[order])

    @cached_property
    def columns(self) -> np.ndarray:
        """The response as standardised rows; none if it is constant."""
        if self.classes is None:
            assert self.response is not None
            return standardised(self.response)
        members = indicators(self.classes)
        return standardised(members[:, 1:] if members.shape[1] == 2 else members)

    @cached_property
    def _strata(self) -> np.ndarray | None:
        """Strata numbered without gaps, which a subset of the units may have."""
        return (
            None
            if self.strata is None
            else np.unique(self.strata, return_inverse=True)[1]
        )

    def _within_strata(self, rows: np.ndarray) -> np.ndarray:
        """Standardised rows less their means in each stratum."""
        if self._strata is None:
            return rows
        sums = np.array([np.bincount(self._strata, row) for row in rows])
        rows = rows - (sums / np.bincount(self._strata))[:, self._strata]
        return np.where(np.abs(rows) < 1e-12, 0.0, rows)

    @cached_property
    def _adjusted_for(self) -> np.ndarray:
        """The covariates that vary, as standardised rows."""
        if self.covariates is None:
            return np.empty((0, self.n_units))
        return standardised(self.covariates)

    def _basis(self, rows: np.ndarray) -> np.ndarray:
        """Orthonormal rows that span the intercept and some centred rows."""
        intercept = np.full((1, self.n_units), self.n_units**-0.5)
        if not rows.any():
            return intercept
        return np.linalg.qr(np.r_[intercept, _principal(rows) @ rows].T)[0].T

    def _basis_with_strata(self, logistic: bool) -> np.ndarray:
        """For nulls that do not permute, to which strata are one more covariate."""
        if self._strata is None:
            return self._basis(self._adjusted_for)
        sizes = np.bincount(self._strata)
        if len(sizes) > _MAX_STRATA or (logistic and np.median(sizes) < _SMALL_STRATUM):
            raise ValueError(
                f"There are {len(sizes)} strata of about {np.median(sizes):.0f} rows, "
                "and here each needs a coefficient of its own, since y cannot be "
                "permuted (it is classes with covariates, or gets random signs). That "
                f"needs at most {_MAX_STRATA} strata, of {_SMALL_STRATUM} rows or more "
                "for classes. Merge strata, or leave out the covariates."
            )
        members = standardised(indicators(self._strata))
        return self._basis(np.r_[self._adjusted_for, members])

    def _residuals(self, rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Rows less their regression on `basis`, standardised."""
        residuals = rows - (rows @ basis.T) @ basis
        left = residuals.std(axis=1) > 1e-7
        if not left.any() or self.n_units - len(basis) < 2:
            raise self._no_residual()
        return standardised(residuals[left].T)

    def _no_residual(self) -> ValueError:
        return _NoResidualError(
            f"The covariates or strata leave no residual in y: with {self.n_units} "
            "rows, they explain it fully. Use fewer of them, or merge rare categories."
        )

    def _probabilities(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes, and their probabilities under a logistic model on `basis`."""
        from sklearn.linear_model import LogisticRegression  # Slow to import.

        assert self.classes is not None
        self._residuals(self.columns, basis)
        classes = np.unique(self.classes, return_inverse=True)[1]
        # The slight penalty only keeps a category without cases from diverging.
        model = LogisticRegression(
            C=1e9, solver="newton-cholesky", fit_intercept=False, tol=1e-12
        )
        predictors = basis.T * self.n_units**0.5
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", RuntimeWarning)
            fitted = model.fit(predictors, classes).predict_proba(predictors).T
        if fitted[classes, np.arange(self.n_units)].min() > 0.999:
            raise self._no_residual()
        return classes, fitted

    @cached_property
    def score_model(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals, variances and covariates of SKAT's null model."""
        basis, n = self._basis(self._adjusted_for), self.n_units
        if not self.null.energy:
            return np.zeros(n), np.zeros(n), basis
        if self.classes is not None:
            classes, (_, fitted) = self._probabilities(basis)
            return classes - fitted, fitted * (1 - fitted), basis
        residuals = self._residuals(self.columns, basis)[0] * np.sqrt(
            (n - len(basis)) / (n - 1)
        )
        return residuals, np.ones(n), basis

    @cached_property
    def null(self) -> Null:
        try:
            if len(self.columns):
                return self._null_of_varying_response()
        except _NoResidualError:
            # A part can be explained fully by chance; then it shows nothing.
            if not self.is_part:
                raise
        return PermutationNull(np.zeros((1, self.n_units)), self.seed)

    def _null_of_varying_response(self) -> Null:
        seed, weights = self.seed, self.columns
        strata, basis, adjusted = self._strata, None, len(self._adjusted_for) > 0
        if adjusted and self.classes is not None:
            basis = self._basis_with_strata(logistic=True)
            return LogisticNull(*self._probabilities(basis), seed, basis)
        if not self.signs:
            # Left in, the strata's means would hide an effect that runs against them.
            weights = self._within_strata(weights)
            basis = (
                self._basis(self._within_strata(self._adjusted_for))
                if adjusted
                else None
            )
        elif adjusted or strata is not None:
            basis = self._basis_with_strata(logistic=False)
        if basis is not None:
            weights = self._residuals(weights, basis)
        if len(weights) > 1 and weights.any():
            # The same ZZ' from fewer columns. einsum keeps equal rows equal.
            weights = np.einsum("kq,qn->kn", _principal(weights), weights)
        if self.signs:
            return SignNull(self.n_units, seed, weights, basis)
        if basis is None and self._can_bin(weights[0], strata):
            return bins.BinnedPermutationNull(weights, seed, strata)
        return PermutationNull(weights, seed, basis, strata)

    def _can_bin(self, weights: np.ndarray, strata: np.ndarray | None) -> bool:
        if not self.binned or self.n_units <= _BINNED_UNITS:
            return False
        # Bins would leave few arrangements of a rare class, and small strata unmoved.
        common = np.count_nonzero(weights == np.median(weights))
        unmoved = 0 if strata is None else (np.bincount(strata) % bins.N_BINS).sum()
        return bool(
            self.n_units - common >= bins.N_BINS and unmoved <= self.n_units // 20
        )


def read_design(
    design_type: type[ResponseDesign],
    sample: Sample,
    response: list[Column],
    *,
    seed: int,
    method: str,
    needs: Needs,
    covariates: Any = None,
    strata: Any = None,
    clusters: Any = None,
) -> ResponseDesign:
    """Combine the response with what else is known of the rows."""
    n = len(response[0].values)
    check_enough(n, "sample")
    only = response[0] if len(response) == 1 else None
    known: dict[str, Any] = {}
    if only is not None and only.levels is not None:
        check_few_classes(only, "y")
        known.update(classes=only.values, levels=only.levels)
    else:
        known["response"] = np.hstack([column.as_matrix() for column in response])
    if covariates is not None:
        if only is None and any(column.levels is not None for column in response):
            raise ValueError(
                "With covariates, a binary or class column of y needs a logistic model "
                "of its own. Test that column by itself."
            )
        if columns := read_columns(covariates, "covariates", n):
            for column in columns:
                check_few_classes(column, "A column of covariates")
            known["covariates"] = np.hstack([column.as_matrix() for column in columns])
    if strata is not None:
        known["strata"] = read_labels(strata, "strata", n).values
    design = design_type(
        seed=seed, n_units=n, signs=method == "wild", cautious=method == "auto", **known
    )
    if clusters is not None:
        codes = read_labels(clusters, "clusters", n).values
        design = by_cluster(design, sample, codes, method, needs)
    ranks = [rank or design.n_units for rank in needs.ranks]
    return replace(
        design, binned=not needs.unit_weights and max(ranks) <= design.n_units // 4
    )
