"""Models of the response under the null hypothesis: each gives weights and a null."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from enum import Enum
from typing import Any, TypeVar

import numpy as np
from scipy import special

from .._data.columns import indicators
from .._engine.arrays import Array, standardised
from .._engine.caching import cached_property
from .._engine.gram import Clusters
from .adjustment import Adjustment
from .logistic import MAX_LOGISTIC_SIZE, fit_probabilities
from .regression import Regression, orthonormal, principal
from .schemes import LogisticNull, Null, PermutationNull, SignNull
from .units import Units

Self = TypeVar("Self", bound="Response")

# Limits on strata that enter a model. A logistic fit is biased if they are small.
_MAX_STRATA, _SMALL_STRATUM = 1000, 10
# Up to this many, weighted draws are centred in each stratum; beyond, p errs upwards.
_CENTRED_STRATA = 256
# So many classes, the largest, choose the non-linear terms.
_CHOOSING_CLASSES = 8


class Scheme(Enum):
    """How a response is resampled."""

    PERMUTATION = "permutation"
    STUDENTISED = "permutation of residuals over their spread"
    SIGNS = "random signs"
    FITTED_CLASSES = "classes drawn from a logistic model"
    FITTED_EVENTS = "events drawn from a Cox model"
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
    """What is known of each unit. By itself it is no response at all.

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
    blocks : ndarray of shape (count,) or None
        Stretches of a series whose units share a sign, numbered without gaps.
    is_flexible : bool
        Whether the covariates may act non-linearly, and on the spread.
    features : ndarray of shape (count, n_columns) or None
        Some columns of X, which help to choose such terms.
    kinship : array of shape (count, count) or None
    """

    count: int
    values: np.ndarray | None = None
    classes: np.ndarray | None = None
    levels: np.ndarray | None = None
    covariates: np.ndarray | None = None
    strata: np.ndarray | None = None
    blocks: np.ndarray | None = None
    is_flexible: bool = False
    features: np.ndarray | None = None
    kinship: Array = None

    def null(self, scheme: Scheme, seed: int) -> Null:
        return SignNull(self.count, seed)

    def take(self: Self, units: np.ndarray) -> Self:
        parts = {
            name: known[units]
            for name in (
                "values",
                "classes",
                "covariates",
                "strata",
                "blocks",
                "features",
            )
            if (known := getattr(self, name)) is not None
        }
        for name in parts.keys() & {"strata", "blocks"}:
            parts[name] = np.unique(parts[name], return_inverse=True)[1]
        if self.kinship is not None:
            parts["kinship"] = self.kinship[units][:, units]
        return replace(self, count=len(units), **parts)

    def as_kind(self, kind: type[Self], **more: Any) -> Self:
        """The same data under another model."""
        known = {field.name: getattr(self, field.name) for field in fields(self)}
        return kind(**known | more)

    def permuted(self: Self, order: np.ndarray) -> Self:
        other = self.take(order)
        return replace(self, values=other.values, classes=other.classes)

    def averaged(self: Self, clusters: Units) -> Self:
        """One unit for each cluster of rows, with the mean of its numbers."""
        rows, first = clusters.all_rows(), clusters.first_rows()
        if clusters.sizes is None:
            return self.take(rows)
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
            for name in ("values", "covariates", "features")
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
    """Numbers or indicators, whose mean is linear in some terms of the covariates."""

    #: Whether the model says how the rows depend on each other, or needs them single.
    has_own_units = False

    @property
    def wants_signs(self) -> bool:
        """Whether permuting the units would misjudge their spread."""
        return self.blocks is not None

    def own_scheme(self, method: str) -> Scheme | None:
        """The scheme, if the model leaves no choice."""
        return None

    def notes(self) -> list[str]:
        """What the summary should say of the fitted model."""
        if not (self.is_flexible and len(self.adjusted_for) and len(self.columns)):
            return []
        count = len(self.terms) - len(self.adjusted_for)
        return [f"The covariates enter with {count} non-linear term(s)."] * (count > 0)

    @property
    def why_constant(self) -> str:
        """What it means if the weights are all zero."""
        if self.is_flexible and len(self.adjusted_for) and len(self.columns):
            return "y is a function of the covariates"
        return "y is constant" + " in each stratum" * (self.strata is not None)

    @cached_property
    def columns(self) -> np.ndarray:
        """The response as standardised rows; none if it is constant."""
        if self.classes is None:
            assert self.values is not None
            return standardised(self.values)
        members = indicators(self.classes)
        return standardised(members[:, 1:] if members.shape[1] == 2 else members)

    @cached_property
    def adjusted_for(self) -> np.ndarray:
        """The covariates that vary, as standardised rows."""
        if self.covariates is None:
            return np.empty((0, self.count))
        return standardised(self.covariates)

    @cached_property
    def _adjustment(self) -> Adjustment | None:
        if not (len(self.adjusted_for) and len(self.columns)):
            return None
        return Adjustment(self.adjusted_for, self.strata, self.features)

    def averaged(self, clusters: Units) -> "LinearResponse":
        """With the means of the rows' terms, which are no terms of the means."""
        means = super().averaged(clusters)
        if not self.is_flexible or self._adjustment is None or clusters.sizes is None:
            return means
        assert self.covariates is not None
        rows, first = clusters.all_rows(), clusters.first_rows()[clusters.labels()]
        if np.array_equal(self.covariates[rows], self.covariates[first]):
            return means
        fit = Regression(self.columns, self.adjusted_for, self.strata)
        terms = self._adjustment.terms(
            lambda _: iter([(fit, fit.fitted[:1])]), means.count
        )
        return Response.averaged(replace(self, covariates=terms.T), clusters)

    def _regression(self, scale: np.ndarray | None = None) -> Regression:
        """On the terms that the response needs."""
        fit = Regression(self.columns, self.adjusted_for, self.strata, scale)
        if self.is_flexible and self._adjustment is not None:
            self._adjustment.terms(lambda _: iter([(fit, fit.fitted[:1])]), fit.freedom)
        return fit

    @cached_property
    def _unweighted(self) -> Regression:
        return self._regression()

    @cached_property
    def spread(self) -> np.ndarray | None:
        """Each unit's standard deviation, if it follows the covariates."""
        # Swapping the rows of a pair only changes a sign, whatever their spread.
        is_paired = self.strata is not None and np.bincount(self.strata).max() <= 2
        if self._adjustment is None or is_paired or not self._is_left(self._unweighted):
            return None
        return self._adjustment.spread(self._unweighted)

    @property
    def is_weighted(self) -> bool:
        return self.is_flexible and self.spread is not None

    @cached_property
    def _fit(self) -> Regression:
        if self.is_flexible and self.spread is not None:
            return self._regression(1 / self.spread)
        return self._unweighted

    @property
    def terms(self) -> np.ndarray:
        """The covariates, and the non-linear terms of them that are adjusted for."""
        return self._fit.terms

    @property
    def residuals(self) -> np.ndarray:
        """What the covariates and strata leave of `columns`."""
        return self.columns if self._is_plain else self._fit.residuals

    def contrasts(self) -> tuple[np.ndarray, list[str]]:
        """Residuals that rise with y, and words for what each is about."""
        rows = self.residuals
        if self.classes is None or self.levels is None:
            return rows, [
                f" with response {k}" * (len(rows) > 1) for k in range(len(rows))
            ]
        levels = self.levels[np.unique(self.classes)].tolist()
        if len(levels) > 2:
            return rows, [f" in {level!r}" for level in levels]
        return (rows if levels[1] > levels[0] else -rows), [""]

    @property
    def _is_plain(self) -> bool:
        return self.strata is None and not len(self.adjusted_for)

    def null(self, scheme: Scheme, seed: int) -> Null:
        if scheme is not Scheme.NONE and len(self.columns):
            try:
                return self._null(scheme, seed)
            except NoResidualError:
                if not self.is_flexible:
                    raise
            # Linear terms that explain y are a mistake. If it takes others, y is a
            # function of the covariates, and so independent of X given them.
            replace(self, is_flexible=False).null(scheme, seed)
        return PermutationNull(np.zeros((1, self.count)), seed)

    def _null(self, scheme: Scheme, seed: int) -> Null:
        if scheme is Scheme.PERMUTATION and not len(self.adjusted_for):
            # Left in, the strata's means would hide an effect that runs against them.
            return PermutationNull(
                _fewest_rows(self.residuals), seed, None, self.strata
            )
        if self._is_plain and self.blocks is None:
            return SignNull(self.count, seed, _fewest_rows(self.columns))
        fit, n_strata = self._fit, self._fit.intercepts.shape[0]
        spread = self.spread if scheme is Scheme.STUDENTISED else None
        if scheme is not Scheme.SIGNS:
            is_uneven = fit.scale is not None or spread is not None
            by_stratum = is_uneven and n_strata <= _CENTRED_STRATA
        elif by_stratum := not self.has_strata_in_blocks:
            self._check_strata(1)
        basis = self._basis(fit, by_stratum)
        weights = _fewest_rows(self._weights(fit, basis))
        if scheme is not Scheme.SIGNS:
            return PermutationNull(weights, seed, basis, self.strata, fit.scale, spread)
        return SignNull(self.count, seed, weights, basis, fit.scale, self.blocks)

    @property
    def has_strata_in_blocks(self) -> bool:
        """Whether each stratum gets one sign, and so stays centred."""
        if self.strata is None or self.blocks is None:
            return False
        pairs = self.strata * self.count + self.blocks
        return len(np.unique(pairs)) == self.strata.max() + 1

    def _basis(self, fit: Regression, by_stratum: bool = True) -> np.ndarray:
        """Orthonormal rows that span the terms, and the intercept or the strata's."""
        ones = np.full((1, self.count), self.count**-0.5)
        if fit.scale is None and (self.strata is None or not by_stratum):
            return np.concatenate([ones, fit.basis])
        # Scaled, the intercepts no longer span the ones, which every form centres on.
        own = ones if fit.scale is None else fit.scale * ones
        if by_stratum and self.strata is not None:
            own = fit.intercepts.toarray()
        return orthonormal(np.concatenate([ones, own, fit.basis]))

    def _check_strata(self, smallest: int) -> None:
        """For nulls that do not permute, to which strata are one more covariate."""
        sizes = np.bincount(self.strata) if self.strata is not None else [self.count]
        if len(sizes) > _MAX_STRATA or (len(sizes) > 1 and np.median(sizes) < smallest):
            raise ValueError(
                f"There are {len(sizes)} strata of about {np.median(sizes):.0f} rows, "
                "and here each needs a coefficient of its own, since y cannot be "
                "permuted (it is classes with covariates, or survival, or has kinship "
                "or random signs). That "
                f"needs at most {_MAX_STRATA} strata, of {_SMALL_STRATUM} rows or more "
                "for classes. Merge strata, or leave out the covariates."
            )

    @staticmethod
    def _is_left(fit: Regression) -> bool:
        return bool(np.abs(fit.residuals).max() > 1e-6)

    def _weights(self, fit: Regression, basis: np.ndarray) -> np.ndarray:
        """The residuals, orthogonal to `basis` and standardised."""
        residuals = fit.residuals - (fit.residuals @ basis.T) @ basis
        left = residuals.std(axis=1) > 1e-7
        if not left.any() or self.count - len(basis) < 2:
            raise NoResidualError(self.count)
        return standardised(residuals[left].T)

    @cached_property
    def score_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals, variances and covariates of SKAT's null model."""
        basis, n = self._basis(self._fit), self.count
        if self.classes is not None:
            members = self.classes == self.classes.max()
            fitted = fit_probabilities(members.astype(int), basis)[1]
            return members - fitted, fitted * (1 - fitted), basis
        residuals = self._weights(self._fit, basis)[0]
        return residuals * np.sqrt((n - len(basis)) / (n - 1)), np.ones(n), basis


class LogisticResponse(LinearResponse):
    """Classes whose log odds are linear in some terms of the covariates."""

    spread = None

    def own_scheme(self, method: str) -> Scheme:
        return Scheme.FITTED_CLASSES if self.blocks is None else Scheme.SIGNS

    @cached_property
    def _codes(self) -> np.ndarray:
        """The classes without gaps."""
        assert self.classes is not None
        return np.unique(self.classes, return_inverse=True)[1]

    @cached_property
    def _fits(self) -> dict[int, tuple[Regression, np.ndarray]]:
        return {}

    def _logistic(self, terms: np.ndarray) -> tuple[Regression, np.ndarray]:
        """The linear fit, and the probabilities. Terms are only ever added."""
        if len(terms) not in self._fits:
            self._check_strata(_SMALL_STRATUM)
            fit = Regression(self.columns, terms, self.strata)
            self._fits[len(terms)] = (
                fit,
                fit_probabilities(self._codes, self._basis(fit)),
            )
        return self._fits[len(terms)]

    def _scores(self, terms: np.ndarray) -> Iterator[tuple[Regression, np.ndarray]]:
        """For each class against the rest, the regression of a Newton step."""
        fitted, sizes = self._logistic(terms)[1], np.bincount(self._codes)
        for k in np.argsort(-sizes)[: 1 if len(sizes) == 2 else _CHOOSING_CLASSES]:
            chances = fitted[k, None].clip(1e-4, 1 - 1e-4)
            variances = chances * (1 - chances)
            steps = ((self._codes == k) - fitted[k]) / variances
            scale = np.sqrt(variances[0])
            yield (
                Regression(steps, terms, self.strata, scale, 1.0),
                special.logit(chances),
            )

    @cached_property
    def terms(self) -> np.ndarray:  # type: ignore[override]
        if not self.is_flexible or self._adjustment is None:
            return self.adjusted_for
        sizes = np.sort(np.bincount(self._codes))
        affordable = MAX_LOGISTIC_SIZE / (len(sizes) ** 2 * self.count)
        terms = self._adjustment.terms(self._scores, sizes[:-1].mean())
        n_strata = 1 if self.strata is None else self.strata.max() + 1
        if len(sizes) > 2:
            terms = terms[: max(len(self.adjusted_for), int(affordable) - n_strata)]
        # A few cases can be fenced off by chance, given terms enough.
        is_chance = 5 * len(terms) > sizes[0] and self._separates(terms)
        return self.adjusted_for if is_chance else terms

    def _separates(self, terms: np.ndarray) -> bool:
        fitted = self._logistic(terms)[1]
        return bool(fitted[self._codes, np.arange(self.count)].min() > 0.999)

    @property
    def residuals(self) -> np.ndarray:
        fitted = self._logistic(self.terms)[1]
        return (indicators(self._codes).T - fitted)[len(fitted) == 2 :]

    def _null(self, scheme: Scheme, seed: int) -> Null:
        fit, fitted = self._logistic(self.terms)
        basis = self._basis(fit)
        self._weights(fit, basis)
        if self._separates(self.terms):
            raise NoResidualError(self.count)
        if self.blocks is None:
            return LogisticNull(self._codes, fitted, seed, basis)
        weights = _fewest_rows(self.residuals / self.residuals.std(axis=1).mean())
        return SignNull(self.count, seed, weights, basis, None, self.blocks)


def _fewest_rows(weights: np.ndarray) -> np.ndarray:
    """Weights with the same ZZ'. einsum keeps those of equal units equal."""
    if len(weights) == 1 or not weights.any():
        return weights
    return np.einsum("kq,qn->kn", principal(weights), weights)
