"""Censored times as a response: the martingale residuals of a Cox model."""

from collections.abc import Iterator

import numpy as np

from .._engine.arrays import standardised
from .._engine.caching import cached_property
from .cox import RiskSets, fit_hazards
from .regression import Regression
from .responses import LinearResponse, Scheme
from .schemes import EventNull, Null


class SurvivalResponse(LinearResponse):
    """`values` are times and event flags; the log hazard is linear in some terms."""

    spread, has_own_units = None, True

    def own_scheme(self, method: str) -> Scheme:
        return Scheme.FITTED_EVENTS

    def notes(self) -> list[str]:
        own = f"y is survival, with {self._events.sum():,.0f} events (Cox model)."
        return [own, *super().notes()]

    @property
    def why_constant(self) -> str:
        no_events = "y has no event with another row at risk"
        return super().why_constant if len(self.columns) else no_events

    @property
    def _events(self) -> np.ndarray:
        assert self.values is not None
        return self.values[:, 1]

    @cached_property
    def _risk_sets(self) -> RiskSets:
        assert self.values is not None
        return RiskSets(self.values[:, 0], self._events, self.strata)

    @cached_property
    def columns(self) -> np.ndarray:
        """The residuals without covariates; none if no event tells anything."""
        if not self._events.any():
            return np.empty((0, self.count))
        hazards = 1 / self._risk_sets.totals(np.ones(self.count))
        residuals = self._events - self._risk_sets.exposure(hazards)
        return standardised(residuals[:, None].round(12))

    @cached_property
    def _fits(self) -> dict[int, tuple[Regression, np.ndarray, np.ndarray]]:
        return {}

    def _cox(self, terms: np.ndarray) -> tuple[Regression, np.ndarray, np.ndarray]:
        """A linear fit, the expected events and the index. Terms are only added."""
        if len(terms) not in self._fits:
            fit = Regression(self.columns, terms, self.strata)
            fitted = fit_hazards(self._risk_sets, self._events, fit.basis)
            self._fits[len(terms)] = fit, *fitted
        return self._fits[len(terms)]

    def _scores(self, terms: np.ndarray) -> Iterator[tuple[Regression, np.ndarray]]:
        """The regression of a Newton step."""
        _, expected, index = self._cox(terms)
        variances = np.maximum(expected, 1e-4)
        steps = (self._events - expected)[None] / variances
        yield Regression(steps, terms, self.strata, variances**0.5, 1.0), index[None]

    @cached_property
    def terms(self) -> np.ndarray:  # type: ignore[override]
        if not self.is_flexible or self._adjustment is None:
            return self.adjusted_for
        return self._adjustment.terms(self._scores, self._events.sum())

    @property
    def residuals(self) -> np.ndarray:
        return (self._events - self._cox(self.terms)[1])[None]

    @cached_property
    def score_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._check_strata(1)
        fit, expected, _ = self._cox(self.terms)
        return self.residuals[0], expected, self._basis(fit)

    def _null(self, scheme: Scheme, seed: int) -> Null:
        _, expected, basis = self.score_terms
        self._weights(self._cox(self.terms)[0], basis)
        return EventNull(self._events.astype(int), expected, seed, basis)
