"""Genotype calls as counts of minor alleles, which are mostly 0."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._engine.arrays import Array


@dataclass(frozen=True, eq=False)
class Calls:
    """The variants of a stack of sets. Arrays have shape (n_sets, width).

    Attributes
    ----------
    counts : sparse array of shape (n_sets × width, n_rows)
        With the variant's mean for a missing call.
    is_carrier : ndarray
        For each stored count, whether it was called and is over half an allele.
    frequency : ndarray
        That of the minor allele.
    missing : ndarray
        The share of the calls that are missing.
    varies : ndarray
    """

    counts: sparse.csr_array
    is_carrier: np.ndarray
    frequency: np.ndarray
    missing: np.ndarray
    varies: np.ndarray

    @classmethod
    def of(cls, values: Array) -> "Calls":
        """From a stack of shape (n_sets, n_rows, width), or a sparse matrix."""
        n_rows, width = values.shape[-2:]
        counts = _by_variant(values)
        check_calls(counts)
        means, n_missing = _means(counts)
        if len(major := np.flatnonzero(means > 1)):
            flipped = _by_variant((2 - counts[major].toarray()).T[None])
            order = np.arange(len(means))
            order[major] = len(means) + np.arange(len(major))
            counts = sparse.vstack([counts, flipped], format="csr")[order]
            means, n_missing = _means(counts)
        is_carrier, sizes = counts.data > 0.5, np.diff(counts.indptr)
        if n_missing.any():
            counts.data[np.isnan(counts.data)] = means.repeat(n_missing)
        varies = means > 0
        full = np.flatnonzero(varies & (sizes == n_rows))
        varies[full] = np.ptp(counts[full].toarray(), axis=1) > 1e-12
        known = means / 2, n_missing / n_rows, varies
        return cls(counts, is_carrier, *(a.reshape(-1, width) for a in known))

    def n_carriers(self, is_used: np.ndarray) -> np.ndarray:
        """For each set, the rows that have a minor allele of a variant in use."""
        (n_sets, width), counts = is_used.shape, self.counts
        kept = self.is_carrier & is_used.ravel().repeat(np.diff(counts.indptr))
        sets = np.arange(n_sets).repeat(np.diff(counts.indptr[::width]))
        has_any = np.zeros((n_sets, counts.shape[1]), dtype=bool)
        has_any[sets[kept], counts.indices[kept]] = True
        return np.count_nonzero(has_any, axis=1)


def _by_variant(values: Array) -> sparse.csr_array:
    """A new array of the cells that are not 0, read in the order of the memory."""
    if sparse.issparse(values):
        return sparse.csr_array(values.T, dtype=float, copy=True)
    by_rows = values.strides[2] < values.strides[1]
    cells = values.swapaxes(0, 1) if by_rows else values.mT
    cells = cells.reshape((values.shape[1], -1) if by_rows else (-1, values.shape[1]))
    found, (height, length) = np.flatnonzero(cells != 0), cells.shape
    ends = np.searchsorted(found, length * np.arange(height + 1))
    places = found - (length * np.arange(height)).repeat(np.diff(ends))
    data = cells.reshape(-1)[found].astype(float)
    matrix = sparse.csr_array((data, places, ends), cells.shape)
    return matrix.T.tocsr() if by_rows else matrix


def _means(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's mean over its calls, and the number that are missing."""
    n_variants, n_rows = counts.shape
    gaps = np.isnan(counts.data)
    n_missing = np.diff(np.searchsorted(np.flatnonzero(gaps), counts.indptr))
    variants = np.arange(n_variants).repeat(np.diff(counts.indptr))
    sums = np.bincount(variants, np.where(gaps, 0, counts.data), n_variants)
    return sums / (n_rows - n_missing).clip(1), n_missing


def check_calls(values: Array) -> bool:
    """Refuse what is no genotype; return whether any call is missing."""
    values = values.data if sparse.issparse(values) else values
    if len(wrong := values[(values < 0) | (values > 2)]):
        raise ValueError(
            f"Genotypes must be between 0 and 2, but X has the value {wrong[0]:g}. If "
            "it is a code for missing calls, as -9, -1, -127, 3 and 9 often are, "
            "replace it with NaN."
        )
    return bool(np.isnan(values).any())


def imputed(values: Array) -> Array:
    """A new stack or sparse matrix, with each missing call at its variant's mean."""
    if sparse.issparse(values):
        counts = _by_variant(values)
        means, n_missing = _means(counts)
        counts.data[np.isnan(counts.data)] = means.repeat(n_missing)
        return counts.T.tocsr()
    known = values == values
    sums = values.sum(axis=1, where=known, keepdims=True, dtype=float)
    return np.where(known, values, sums / known.sum(axis=1, keepdims=True).clip(1))
