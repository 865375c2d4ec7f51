"""Weighted least squares within strata, which takes in the terms that it needs."""

import numpy as np
from scipy import sparse, special

from .._engine.caching import cached_property

# What a term must add to its bar once the lenient ones have used up their room.
_CROWDED = 8


def principal(rows: np.ndarray) -> np.ndarray:
    """Directions that combine `rows` into orthogonal ones."""
    directions, norms, _ = np.linalg.svd(rows, full_matrices=False)
    # Leave out what collinear columns would add in rounding, even of float32.
    return directions[:, norms > 1e-7 * norms[:1]].T


def orthonormal(rows: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """Orthonormal rows with the same span."""
    if not rows.any():
        return rows[:0]
    _, norms, directions = np.linalg.svd(rows, full_matrices=False)
    return directions[norms > max(1e-7 * norms[0], floor)]


class Regression:
    """Some responses on some terms, with an intercept for each stratum.

    Parameters
    ----------
    responses : ndarray of shape (n_responses, n_rows)
    terms : ndarray of shape (n_terms, n_rows)
    strata : ndarray of shape (n_rows,), optional
    scale : ndarray of shape (n_rows,), optional
        One over each row's standard deviation. `basis` and `residuals` are times this.
    variance : float, optional
        That of the scaled errors, where the model knows it.
    """

    def __init__(
        self,
        responses: np.ndarray,
        terms: np.ndarray,
        strata: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        variance: float | None = None,
    ) -> None:
        self.responses, self.terms, self.strata = responses, terms, strata
        self.scale, self.variance = scale, variance
        self.basis = orthonormal(self.centred(terms))
        self.residuals = self._off_basis(centred := self.centred(responses))
        self._rounding = 1e-14 * np.vecdot(centred, centred) + 1e-300

    @cached_property
    def intercepts(self) -> np.ndarray | sparse.csr_array:
        """An orthonormal row for each stratum."""
        n = self.responses.shape[1]
        scale = np.ones(n) if self.scale is None else self.scale
        if self.strata is None:
            return scale[None] / np.sqrt(scale @ scale)
        norms = np.sqrt(np.bincount(self.strata, scale**2))[self.strata]
        return sparse.csr_array((scale / norms, (self.strata, np.arange(n))))

    @property
    def freedom(self) -> int:
        n_strata, n_rows = self.intercepts.shape
        return n_rows - n_strata - len(self.basis)

    @property
    def fitted(self) -> np.ndarray:
        return self.responses - self.residuals / (
            1 if self.scale is None else self.scale
        )

    def centred(self, rows: np.ndarray) -> np.ndarray:
        """A new array of the rows times the scale, less their intercepts."""
        rows = rows if self.scale is None else rows * self.scale
        rows = rows - (rows @ self.intercepts.T) @ self.intercepts
        # What is constant within strata must not leave its rounding as a direction.
        return rows if self.strata is None else np.where(abs(rows) < 1e-12, 0.0, rows)

    def _off_basis(self, rows: np.ndarray) -> np.ndarray:
        return rows - (rows @ self.basis.T) @ self.basis

    def _ratios(self, gains: np.ndarray, n_terms: int) -> np.ndarray:
        """Chi-squares for these falls in each response's sum of squares."""
        if self.variance is not None:
            return gains / self.variance
        left = np.vecdot(self.residuals, self.residuals) - gains
        return gains * (self.freedom - n_terms) / np.maximum(left, self._rounding)

    def _add(self, terms: np.ndarray, directions: np.ndarray) -> None:
        self.terms = np.concatenate([self.terms, terms])
        self.basis = np.concatenate([self.basis, directions])
        self.residuals = self.residuals - (self.residuals @ directions.T) @ directions

    def admit_all(self, terms: np.ndarray, level: float) -> float:
        """Take terms if together they are significant; return their excess."""
        if not len(terms):
            return 0.0
        directions = orthonormal(self._off_basis(self.centred(terms)), floor=1e-7)
        if not 0 < len(directions) < self.freedom - 1:
            return 0.0
        gains = np.square(self.residuals @ directions.T).sum(axis=1)
        count, left = len(directions), self.freedom - len(directions)
        ratio = self._ratios(gains, count).max() / count
        if min(len(gains) * special.fdtrc(count, left, ratio), 1) > level:
            return 0.0
        self._add(terms, directions)
        return max(0.0, (ratio - 2) * count)

    def admit(
        self, terms: np.ndarray, bars: np.ndarray | float, lenient: float, most: float
    ) -> float:
        """Take the best term while its chi-square is over its bar; return the excess.

        Bars rise once the model has `lenient` terms, and it gets no more than `most`.
        """
        candidates = self.centred(terms)
        floor = 1e-9 * np.vecdot(candidates, candidates) + 1e-20
        candidates = self._off_basis(candidates)
        sizes, total = np.vecdot(candidates, candidates), 0.0
        bars = bars + 2 * np.log(len(self.residuals))
        while len(terms) and len(self.basis) < most and self.freedom > 3:
            gains = np.square(candidates @ self.residuals.T)
            gains /= np.where(sizes > floor, sizes, np.inf)[:, None]
            excess = self._ratios(gains, 1).max(axis=1) - bars
            best = excess.argmax()
            if excess[best] <= _CROWDED * (len(self.basis) >= lenient):
                break
            direction = self._off_basis(candidates[best, None])
            direction /= np.linalg.norm(direction)
            self._add(terms[best, None] / np.abs(terms[best]).max(), direction)
            sizes, total = (
                sizes - (candidates @ direction[0]) ** 2,
                total + excess[best],
            )
        return total
