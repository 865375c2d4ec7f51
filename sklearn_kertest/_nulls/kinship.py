"""A trait of relatives: a linear mixed model, whose whitened residuals are permuted."""

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils.validation import check_array

from .._data.frames import Frame
from .._engine.arrays import Array, standardised
from .._engine.caching import cached_property
from .._engine.cores import parallel_blas
from .._engine.gram import MAX_DENSE_ROWS
from .._engine.spectral import eigh
from .regression import Regression, orthonormal
from .responses import LinearResponse, NoResidualError, Scheme
from .schemes import Null, PermutationNull, SignNull

_MOST_HERITABLE = 0.999


def read_kinship(kinship: Frame, n_rows: int) -> Array:
    """A symmetric matrix with a mean of 1 on its diagonal."""
    matrix = check_array(
        kinship, accept_sparse="csr", dtype=float, input_name="kinship"
    )
    if matrix.shape != (n_rows, n_rows):
        raise ValueError(
            f"kinship must have a row and a column for each of the {n_rows:,} rows of "
            f"X; got shape {matrix.shape}."
        )
    if abs(matrix - matrix.T).max() > 1e-4 * abs(matrix).max():
        raise ValueError(
            "kinship must be symmetric, with its columns in the order of its rows. If "
            "it is one triangle, add its mirror image."
        )
    if matrix.diagonal().min() <= 0:
        raise ValueError(
            "kinship must be positive on its diagonal, where each sample is related to "
            "itself: 0.5 for kinship coefficients, 1 for a relationship matrix."
        )
    matrix = sparse.csr_array(matrix) if sparse.issparse(matrix) else matrix
    return matrix / matrix.diagonal().mean()


def _eigensystem(kinship: Array) -> tuple[np.ndarray, Array]:
    """Eigenvalues, and eigenvectors as columns. Unrelated families are taken apart."""
    n = kinship.shape[0]
    is_sparse = sparse.issparse(kinship) or np.count_nonzero(kinship) < n * n / 4
    labels = np.zeros(n, int)
    if is_sparse:
        kinship = sparse.csr_array(kinship)
        labels = connected_components(kinship != 0, directed=False)[1]
    sizes = np.bincount(labels)
    if sizes.max() > MAX_DENSE_ROWS:
        raise ValueError(
            f"kinship links {sizes.max():,} samples with each other, and the limit is "
            f"{MAX_DENSE_ROWS:,}. Set small entries to 0 (say, those of relatives "
            "beyond the third degree), and pass principal components as covariates."
        )
    if not is_sparse:
        return eigh(kinship)
    order = np.lexsort([labels, sizes[labels]])
    kinship, values, blocks, start = kinship[order][:, order], [], [], 0
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        own = slice(start, start := start + size * count)
        entries, stack = kinship[own, own].tocoo(), np.zeros((count * size, size))
        stack[entries.row, entries.col % size] = entries.data
        found, vectors = eigh(stack.reshape(count, size, size))
        values.append(found.ravel())
        blocks.append(
            sparse.bsr_array((vectors, np.arange(count), np.arange(count + 1)))
        )
    vectors = sparse.block_diag(blocks, format="csr")[np.argsort(order)]
    return np.concatenate(
        values
    ), vectors.toarray() if vectors.nnz > n * n / 30 else vectors


def _heritability(values: np.ndarray, y: np.ndarray, terms: np.ndarray) -> float:
    """The REML estimate. y and the terms are in the coordinates of the eigenvectors."""

    def loss(share: float) -> float:
        variances = share * values + 1 - share
        whitened = np.vstack([terms, y]) / np.sqrt(variances)
        pivots = np.log(np.abs(np.linalg.qr(whitened.T, "r").diagonal()))  # type: ignore[attr-defined]
        freedom = len(y) - len(terms)
        return np.log(variances).sum() / 2 + pivots[:-1].sum() + freedom * pivots[-1]

    # The likelihood can have more than one peak.
    grid = np.linspace(0, _MOST_HERITABLE, 11)
    best = int(np.argmin([loss(share) for share in grid]))
    ends = grid[max(best - 1, 0)], grid[min(best + 1, 10)]
    return optimize.minimize_scalar(loss, bounds=ends, options={"xatol": 1e-7}).x


class RelatedResponse(LinearResponse):
    """Numbers of covariance ``h·kinship + (1 − h)·I``, times any uneven spread."""

    has_own_units = True

    def own_scheme(self, method: str) -> Scheme:
        return Scheme.SIGNS if method == "wild" else Scheme.PERMUTATION

    def notes(self) -> list[str]:
        if not len(self.columns):
            return []
        own = f"Kinship explains {self.heritability:.0%} of the variance (REML)."
        return [own, *super().notes()]

    @property
    def heritability(self) -> float:
        return self._model[0]

    @cached_property
    def _model(self) -> tuple[float, Array, np.ndarray, np.ndarray]:
        """h, the whitening matrix, a basis of the terms after it, and the residuals."""
        self._check_strata(1)
        fit, n = self._fit, self.count
        scale = np.ones(n) if self.spread is None else 1 / self.spread
        fit = Regression(self.columns, fit.terms, self.strata, scale)
        terms = np.vstack([sparse.csr_array(fit.intercepts).toarray(), fit.basis])
        if not self._is_left(fit) or n - len(terms) < 3:
            raise NoResidualError(n)
        values, vectors = _eigensystem(self.kinship)
        y = fit.residuals[0]
        share = _heritability(values, y @ vectors, terms @ vectors)
        # The symmetric root leaves each residual with its own sample, as far as can be.
        with parallel_blas(n > 1000):
            root = (vectors * (share * values + 1 - share) ** -0.5) @ vectors.T
        basis = orthonormal(np.vstack([np.full(n, n**-0.5), terms @ root]))
        y = y @ root
        root = root * scale[:, None]
        root = root.tocsr() if sparse.issparse(root) else root
        return share, root, basis, standardised((y - basis @ y @ basis)[:, None])

    @property
    def residuals(self) -> np.ndarray:
        return self._model[3]

    def _null(self, scheme: Scheme, seed: int) -> Null:
        _, whitening, basis, weights = self._model
        if scheme is Scheme.SIGNS:
            return SignNull(self.count, seed, weights, basis, whitening)
        return PermutationNull(weights, seed, basis, self.strata, whitening)

    @cached_property
    def score_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (_, _, basis, (weights,)), n = self._model, self.count
        return weights * np.sqrt((n - len(basis)) / (n - 1)), np.ones(n), basis
