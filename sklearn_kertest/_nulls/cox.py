"""The Cox model with strata, and Efron's rule for tied events."""

import numpy as np

from .arrangements import ranks_within

# This slight penalty only keeps a category without events from diverging.
_RIDGE = 1e-9


class RiskSets:
    """The rows that are at risk at each event."""

    def __init__(
        self, times: np.ndarray, events: np.ndarray, strata: np.ndarray | None
    ) -> None:
        strata = np.zeros(len(times), int) if strata is None else strata
        # From the last time to the first, so that a risk set is a running sum.
        self._order = order = np.lexsort([-times, strata])
        times, strata, self._is_event = times[order], strata[order], events[order] > 0
        is_new = np.r_[True, (np.diff(times) != 0) | (np.diff(strata) != 0)]
        self._moment_of, self._starts = np.cumsum(is_new) - 1, np.flatnonzero(is_new)
        self._breaks = np.flatnonzero(np.diff(strata[self._starts])) + 1
        self._at = self._moment_of[self._is_event]
        # Each of d tied events sees the others leave in steps of 1/d.
        self._gone = ranks_within(self._at) / np.bincount(self._at)[self._at]

    def _running(self, values: np.ndarray, step: int = 1) -> np.ndarray:
        """Sums over the moments, anew in each stratum so that no digits cancel."""
        parts = np.split(values, self._breaks, axis=-1)
        return np.hstack([np.cumsum(p[..., ::step], -1)[..., ::step] for p in parts])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each event, the sums of these rows over its risk set."""
        values = values[..., self._order]
        at_risk = self._running(np.add.reduceat(values, self._starts, axis=-1))
        tied = np.add.reduceat(values * self._is_event, self._starts, axis=-1)
        return at_risk[..., self._at] - self._gone * tied[..., self._at]

    def exposure(self, hazards: np.ndarray) -> np.ndarray:
        """For each row, the sum of the events' hazards while it is at risk."""
        whole, missed = (
            np.bincount(self._at, weights, len(self._starts))
            for weights in (hazards, hazards * self._gone)
        )
        found = np.empty(len(self._order))
        found[self._order] = (
            self._running(whole, -1)[self._moment_of]
            - self._is_event * missed[self._moment_of]
        )
        return found


def fit_hazards(
    risk_sets: RiskSets, events: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's expected number of events and its log hazard ratio, by Newton."""
    ridge = _RIDGE / len(events)

    def evaluate(coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        index = coefficients @ basis
        index = np.maximum(index - index.max(), -300)
        totals = risk_sets.totals(np.exp(index))
        penalty = ridge * (coefficients @ coefficients) / 2
        return np.log(totals).sum() - events @ index + penalty, index, totals

    coefficients = np.zeros(len(basis))
    loss, index, totals = evaluate(coefficients)
    for _ in range(100):
        risks = np.exp(index)
        expected = risks * risk_sets.exposure(1 / totals)
        gradient = basis @ (events - expected) - ridge * coefficients
        means = risk_sets.totals(basis * risks) / totals
        hessian = (basis * expected) @ basis.T - means @ means.T
        step = np.linalg.solve(
            hessian + max(ridge, 1e-14) * np.eye(len(basis)), gradient
        )
        if gradient @ step < 1e-12:
            break
        while (trial := evaluate(coefficients + step))[0] > loss + 1e-10 * abs(loss):
            step /= 2
        coefficients, (loss, index, totals) = coefficients + step, trial
    return expected, index
