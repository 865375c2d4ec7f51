"""The non-linear terms of the covariates that a response needs, and its spread.

The first few terms are always taken, unless the rows are so many that they cost time.
A term that is left out does harm through the residuals' component along it. So any
other is taken once that is about two standard deviations, where it could matter.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .._data.columns import indicators
from .._engine.arrays import spans, standardised
from .._engine.storage import DENSE_ROWS
from .regression import Regression

#: Fits these terms, and yields a regression and its linear predictor for each class.
Model = Callable[[np.ndarray], Iterator[tuple[Regression, np.ndarray]]]
#: Candidate terms, and the chi-square that each must reach.
Offer = tuple[np.ndarray, np.ndarray]

# The chi-square that lets in a term of the mean, and that shows the spread is uneven.
_BAR, _SPREAD_BAR = 3.0, 6.5
# So much beyond their bars is no chance, and starts a wider look.
_CLEAR = 8.0
# A column with few values gets their indicators, and one with more may.
_FEW_VALUES, _MOST_VALUES = 32, 256
_MOST_FACTORS, _MOST_FREE, _MOST_ADDED = 24, 16, 150
# No row's standard deviation is put below this share of the mean.
_SPREAD_FLOOR = 0.3


class Adjustment:
    """Candidate terms of some covariates, which are standardised rows.

    `features` are some columns of X.
    """

    def __init__(
        self,
        covariates: np.ndarray,
        strata: np.ndarray | None,
        features: np.ndarray | None,
    ) -> None:
        self.strata, self.features = strata, features
        self.n_rows = n = covariates.shape[1]
        # A column that the others determine adds no candidates, and so changes nothing.
        triangle = np.asarray(np.linalg.qr(covariates[: n - 1].T, "r"))
        own = np.abs(triangle.diagonal()) > 1e-6 * n**0.5
        self.linear, self.factors = covariates, covariates[: n - 1][own]
        counts = 1 + np.count_nonzero(np.diff(np.sort(self.factors)), axis=1)
        self.variables, self.counts = self.factors[counts > 2], counts[counts > 2]
        if strata is not None and strata.max() < 8:
            self.factors = np.r_[self.factors, standardised(indicators(strata))[1:]]
        # Among few rows, a term that enters by chance takes much of the signal along.
        self.bar = _BAR + 220 / n

    def terms(self, model: Model, information: float) -> np.ndarray:
        """The covariates and what else the model needs of them.

        `information` is the number of rows, or for classes that of the rarer.
        """
        terms = self.linear
        for is_wide in (False, True, True, True):
            excess = 0.0
            for fit, index in model(terms):
                fit.admit_all(terms[len(fit.terms) :], 1.0)
                if len(terms) == len(self.linear):
                    excess += self._admit_first(fit, information)
                    fit.admit_all(self._terms_of_x(information), 1.0)
                excess += self._improve(fit, index, is_wide, information)
                terms = fit.terms
            if excess < _CLEAR:
                break
        return terms

    def _admit_first(self, fit: Regression, information: float) -> float:
        """Take the terms that need little evidence or none; return their excess."""
        n_linear, few = len(self.factors), min(information / 6, _FEW_VALUES)
        for variable, count in zip(self.variables, self.counts, strict=True):
            if count <= few and len(fit.basis) < n_linear + information / 3:
                # Many values with a clear trend are a quantity, and no code for sites.
                trend = np.abs(standardised(fit.responses.T) @ variable).max(initial=0)
                is_code = count <= few / 3 or trend < 3 * self.n_rows**0.5
                has_room = len(fit.basis) + count <= n_linear + few + 2
                fit.admit_all(_values(variable), 1.0 if is_code and has_room else 0.1)

        free = min(information / 28 + 2, information / 9, _MOST_FREE) * (
            self.n_rows <= DENSE_ROWS
        )
        free, count = free - (len(fit.basis) - n_linear), len(self.variables)
        n_products = n_linear * (n_linear - 1) // 2
        if not 0 < count + n_products <= free:
            return fit.admit_all(self.variables[: count * (count <= free)] ** 2, 1.0)
        left, right = np.nonzero(np.tri(n_linear, k=-1, dtype=bool))
        n_curves = min(1 + int(free - count - n_products) // max(count, 1), 8)
        bends = curves(self.variables, 6)[:, :n_curves].reshape(-1, self.n_rows)
        products = self.factors[left] * self.factors[right]
        return fit.admit_all(np.concatenate([products, bends]), 1.0)

    def _terms_of_x(self, information: float) -> np.ndarray:
        """Products and sites that X clearly follows, which could hide in y's noise.

        This is double selection (Belloni, Chernozhukov and Hansen, 2014).
        """
        sites = self.variables[self._are_many(information / 3, self.n_rows)]
        if self.features is None or not (len(sites) or len(self.factors) > 3):
            return self.linear[:0]
        if not len(columns := standardised(self.features)):
            return self.linear[:0]
        fit = Regression(columns, self.linear, self.strata)
        room = len(fit.basis) + min(information / 20, 4)
        for terms, bars in self._products(fit):
            fit.admit(terms, bars + 2 * _CLEAR, room, room)
        found = [fit.terms[len(self.linear) :]]
        # A smooth dependence on a quantity needs no indicators.
        fit.admit_all(curves(sites, 4).reshape(-1, self.n_rows), 1.0)
        for variable in sites:
            values = _values(variable)
            if len(values) < information / 1.5 and fit.admit_all(values, 1e-4):
                found.append(values)
        return np.concatenate(found)

    def _are_many(self, information: float, most: float) -> np.ndarray:
        """The variables with too many values to get their indicators unasked."""
        is_many = self.counts > min(information / 6, _FEW_VALUES)
        return is_many & (self.counts <= min(most / 3, _MOST_VALUES))

    def _improve(
        self, fit: Regression, index: np.ndarray, is_wide: bool, information: float
    ) -> float:
        """Offer a fit each candidate once; return how far they were over their bars."""
        n_linear = len(self.factors)
        room = n_linear + information / 8, n_linear + min(information / 3, _MOST_ADDED)
        n_waves = min(round(2 * self.n_rows**0.3), 16) * (1 + is_wide)
        excess = sum(fit.admit(*offer, *room) for offer in self._products(fit))
        for offer in self._curves(fit, index, n_waves):
            excess += fit.admit(*offer, *room)
        for variable in self.variables[self._are_many(information, information)]:
            if len(fit.basis) < room[1]:
                fit.admit_all(_values(variable), 0.01)
        return excess

    def _products(self, fit: Regression) -> Iterator[Offer]:
        """Squares and products, also with the terms that were taken first."""
        factors = self.factors
        if len(factors) > _MOST_FACTORS:
            strength = np.abs(factors @ fit.responses.T).max(axis=1)
            factors = factors[np.sort(np.argsort(-strength)[:_MOST_FACTORS])]
        count = len(factors)
        taken = standardised(fit.terms[len(self.linear) :][:4].T)
        factors = np.concatenate([factors, taken])
        left, right = np.nonzero(np.tri(len(factors), count, dtype=bool))
        bars = np.log(np.where(left == right, count, len(left)).clip(3) / 3)
        bars += self.bar + 3 * (left >= count)
        for some in spans(0, len(left), 2**22 // self.n_rows):
            yield factors[left[some]] * factors[right[some]], bars[some]

    def _curves(
        self, fit: Regression, index: np.ndarray, n_waves: int
    ) -> Iterator[Offer]:
        """Curves and a step, for some variables at a time."""
        variables, n = self.variables, self.n_rows
        if len(self.factors) > 1:
            # Curves of the linear predictor make up for a wrong link, such as a log.
            variables = np.concatenate([variables, standardised(index.T).round(9)])
        bars = np.r_[2 * np.log(np.maximum(np.arange(-1, n_waves + 1) / 3, 1)), 2]
        bars += self.bar + np.log(max(len(variables) / 2, 1)) * 2
        for some in spans(0, len(variables), 2**22 // (n * len(bars))):
            steps = _best_steps(variables[some], fit.residuals[:8])
            terms = np.concatenate([curves(variables[some], n_waves), steps], axis=1)
            yield terms.reshape(-1, n), np.tile(bars, len(terms))

    def spread(self, mean: Regression) -> np.ndarray | None:
        """Each row's standard deviation over the mean one; None if that seems even."""
        sizes, n = _sizes(mean), self.n_rows
        fit = Regression(sizes, self.linear[:0])
        index = standardised(mean.fitted[:1].T)[: len(self.factors) > 1]
        plain = np.concatenate([self.factors, index])
        first = np.concatenate([plain, np.abs(self.variables), np.abs(index)])
        room = n / 16, min(n / 8, _MOST_ADDED)
        if not fit.admit(first, _SPREAD_BAR + np.log(max(len(first) / 4, 1)), *room):
            return None
        for _ in range(2):
            # Large sizes are noisy in proportion.
            fit = Regression(sizes, fit.terms, scale=1 / _shrunk(fit))
            fit.admit(plain, self.bar, *room)
            for offer in (*self._products(fit), *self._curves(fit, index, 6)):
                fit.admit(*offer, *room)
        return _shrunk(fit)


def _values(variable: np.ndarray) -> np.ndarray:
    """Indicators, which go in together since a site's effect is spread over them."""
    return indicators(np.unique(variable, return_inverse=True)[1]).T


def curves(variables: np.ndarray, n_waves: int) -> np.ndarray:
    """Squares, cubes, and cosines on a scale that draws in long tails."""
    n = variables.shape[1]
    ordered = np.sort(variables[:, :: 1 + n // 2**14] if n > 2**14 else variables)
    ends = np.arange(1, 4) * (ordered.shape[1] - 1) / 4
    low, middle, high = (ordered[:, ends.astype(int)].T)[..., None]
    angles = np.arcsinh((variables - middle) / np.maximum(high - low, 0.01))
    angles -= angles.min(axis=1, keepdims=True)
    angles *= np.pi / angles.max(axis=1, keepdims=True)
    terms = np.empty((len(variables), 2 + n_waves, n))
    terms[:, 0] = variables * variables
    terms[:, 1] = terms[:, 0] * variables
    # In single precision a cosine is several times quicker, and as good a term.
    orders = np.arange(1, n_waves + 1, dtype=np.float32)[:, None]
    terms[:, 2:] = np.cos(orders * angles[:, None].astype(np.float32))
    return terms


def _best_steps(variables: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each variable, the side of the threshold that best parts the residuals."""
    order, below = np.argsort(variables), np.arange(1, variables.shape[1])
    sums = np.abs(np.cumsum(residuals[:, order], axis=2)[..., :-1]).max(axis=0)
    ordered = np.take_along_axis(variables, order, axis=1)
    # Near an end, a step would only fit an outlier.
    is_inner = np.minimum(below, below[::-1]) >= max(3, len(below) / 50)
    sums *= (ordered[:, 1:] > ordered[:, :-1]) * is_inner / np.sqrt(below * below[::-1])
    cuts = ordered[np.arange(len(order)), sums.argmax(axis=1)]
    return (variables > cuts[:, None])[:, None]


def _sizes(mean: Regression) -> np.ndarray:
    """The residuals' sizes, about 1. Those of a row that is fitted exactly are 1."""
    residuals, strata = mean.residuals, mean.strata
    left = 1 - np.einsum("kn,kn->n", mean.basis, mean.basis)
    left -= 1 / len(left) if strata is None else 1 / np.bincount(strata)[strata]
    squares = residuals * residuals
    squares /= squares.sum(axis=1, keepdims=True) + 1e-300
    sizes = np.sqrt(squares.sum(axis=0) / np.maximum(left, 0.1))
    sizes /= sizes.mean()
    if strata is not None:
        # Rows are permuted within strata, which may each have a spread of their own.
        sizes /= ((np.bincount(strata, sizes) + 5) / (np.bincount(strata) + 5))[strata]
    return np.where(left > 0.1, sizes, 1.0)[None]


def _shrunk(fit: Regression) -> np.ndarray:
    """Fitted sizes over their mean, drawn towards it by 1 − 1/F."""
    fitted, centred = fit.fitted[0], fit.centred(fit.responses)
    left = np.vdot(fit.residuals, fit.residuals)
    noise = left / fit.freedom * len(fit.basis)
    share = max(0.0, 1 - noise / max(np.vdot(centred, centred) - left, 1e-300))
    relative = fitted / fit.responses.mean()
    return np.maximum(1 + share * (relative - 1), _SPREAD_FLOOR)
