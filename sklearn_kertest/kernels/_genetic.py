"""Kernels on genotypes, in which NaN is a missing call."""

from collections.abc import Hashable, Iterable
from numbers import Real

import numpy as np
from scipy import sparse, special

from .._data.calls import Calls, check_calls, imputed
from .._data.features import Features
from .._data.frames import Labels
from .._engine.arrays import (
    Array,
    to_device,
    to_host,
)
from .._engine.points import Pairs, Points, SparsePoints, make_points
from .._validation import check_number
from ._base import _BaseKernel


class Variants(_BaseKernel):
    """The kernel of SKAT and of burden tests, for sets of rare variants.

    It is ``(1 − ρ) Σ w_j² x_j y_j + ρ (Σ w_j x_j)(Σ w_j y_j)``, for counts of minor
    alleles. X holds genotypes or dosages from 0 to 2, of either allele, dense or
    sparse. NaN is a missing call, and takes the variant's mean. Frequencies are those
    among the rows at hand, and variants without a carrier are left out.

    A test keeps the diagonal of this kernel, where variants with one carrier are, and
    reads only the carriers' rows. See :doc:`/genetics`.

    Parameters
    ----------
    max_maf : float, default=None
        Variants whose minor allele is more frequent than this are left out.
    beta : pair of float, default=(1, 25)
        w is the density of this Beta distribution at the minor allele's frequency.
        ``(1, 1)`` gives equal weights.
    rho : float, default=0.0
        From 0, which is SKAT, to 1, which is the burden test.
    max_missing : float, default=0.15
        Variants with a larger share of missing calls are left out.

    References
    ----------
    S. Lee, M. Wu and X. Lin (2012). Optimal tests for rare variant effects in
    sequencing association studies. Biostatistics 13.

    Examples
    --------
    >>> from sklearn_kertest.kernels import Variants
    >>> Variants(beta=(1, 1))([[1, 2], [0, 2], [0, 1]])
    array([[1., 0., 0.],
           [0., 0., 0.],
           [0., 0., 1.]])
    """

    _takes_calls = True

    def __init__(
        self,
        max_maf: float | None = None,
        beta: tuple[float, float] = (1, 25),
        rho: float = 0.0,
        max_missing: float = 0.15,
    ) -> None:
        self.max_maf = max_maf
        self.beta = beta
        self.rho = rho
        self.max_missing = max_missing

    def _check(self) -> None:
        shares = {"rho": self.rho, "max_missing": self.max_missing}
        shares["max_maf"] = 1 if self.max_maf is None else self.max_maf
        for name, value in shares.items():
            if not (isinstance(value, Real) and 0 <= value <= 1):
                raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}.")
        if np.shape(self.beta) != (2,):
            raise ValueError(f"beta must be a pair of numbers; got {self.beta!r}.")
        for value in self.beta:
            check_number(value, "Each of beta")

    def _weights(
        self, calls: Calls, labels: Labels | None, columns: np.ndarray | None
    ) -> np.ndarray:
        """Of shape (n_sets, width); 0 for the variants that are left out."""
        self._check()
        is_used = calls.varies & (calls.missing <= self.max_missing)
        is_used &= calls.frequency <= (1 if self.max_maf is None else self.max_maf)
        (a, b), frequency = self.beta, np.where(is_used, calls.frequency, 0.5)
        logs = (a - 1) * np.log(frequency) + (b - 1) * np.log1p(-frequency)
        return np.exp(logs - special.betaln(a, b)) * is_used

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        calls = Calls.of(_as_given(points))
        weights = self._weights(calls, labels, columns)
        counts = sparse.diags_array(weights.ravel()) @ calls.counts
        own, shared = (1 - self.rho) ** 0.5, self.rho**0.5
        if isinstance(points, SparsePoints):
            burden = counts.sum(axis=0)[None, :, None]
            return SparsePoints(own * counts.T.tocsr()).with_columns(shared * burden)
        stack = counts.toarray().reshape(*weights.shape, -1).mT
        stack = np.dstack([own * stack, shared * stack.sum(axis=2)])
        return Points(to_device(stack, points.values), points.n_features)

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        return pairs.products + 0.0

    def _own(self, points: Points) -> np.ndarray | None:
        return to_host(points.norms)


class _OneVariant(Variants):
    """The variant that a search has chosen, by its name or its place in X."""

    beta, rho, max_maf, max_missing = (1, 1), 0.0, None, 1.0

    def __init__(self, column: Hashable = None) -> None:
        self.column = column

    def _weights(
        self, calls: Calls, labels: Labels | None, columns: np.ndarray | None
    ) -> np.ndarray:
        weights, place = super()._weights(calls, labels, columns), self.column
        if isinstance(place, str):
            place = list(() if labels is None else labels).index(place)
        places = np.arange(weights.shape[1]) if columns is None else columns
        return weights if place is None else weights * (places == place)


def used_variants(features: Features, kernels: Iterable[Variants]) -> np.ndarray:
    """Those that any of the kernels keeps, of shape (n_sets, width)."""
    known = features.calls, features.labels, features.columns
    return np.any([kernel._weights(*known) for kernel in kernels], axis=0)


def count_variants(
    features: Features, kernels: Iterable[Variants]
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of variants in use and of their carriers, in each set."""
    is_used = used_variants(features, kernels)
    return is_used.sum(axis=1), features.calls.n_carriers(is_used)


def _as_given(points: Points) -> Array:
    if isinstance(points, SparsePoints) and not points.origin.any():
        return points.values
    return to_host(points.dense())


class IBS(_BaseKernel):
    """Identity by state, ``1 − ‖x − y‖₁ / (2p)``, for genotypes or dosages in [0, 2].

    NaN is a missing call, and takes the variant's mean. For variants that under 5% of
    the rows carry, the diagonal enters the p-value, so that single carriers count.

    Examples
    --------
    >>> from sklearn_kertest.kernels import IBS
    >>> IBS()([[0, 1]], [[2, 1]])
    array([[0.5]])
    """

    _takes_calls = True

    def __init__(self) -> None:
        pass

    def is_stationary(self) -> bool:
        """Return True: the kernel depends on differences of rows alone."""
        return True

    def _prepare(
        self, points: Points, labels: Labels | None, columns: np.ndarray | None = None
    ) -> Points:
        if not check_calls(calls := _as_given(points)):
            return points
        filled = imputed(calls)
        if not sparse.issparse(filled):
            filled = to_device(filled, points.values)
        return make_points(filled, points.n_features)

    def _own(self, points: Points) -> np.ndarray | None:
        return points.rare_parts(power=1)

    def _evaluate(self, pairs: Pairs, length_scale: Array) -> Array:
        values = pairs.manhattan * (-0.5 / pairs.n_features)
        values += 1.0
        return values
