"""Analytic approximations to the null distribution."""

import numpy as np
from scipy import special, stats

from .._engine.forms import Form, total
from .._engine.gram import Gram
from .._engine.spectral import decompose

SMALLEST = np.finfo(float).tiny


def normal_tail(snr: np.ndarray) -> np.ndarray:
    return np.maximum(special.ndtr(-snr), SMALLEST)


def pearson_tail(snr: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """The upper tail of the standardised gamma law of this skewness."""
    # A negatively skewed law ends at 2/|skewness|, but the statistic need not.
    end = 2 / np.maximum(-skewness, 1e-10)
    guard = normal_tail(np.maximum(snr, end))
    return np.maximum(stats.pearson3.sf(snr, skewness), guard).clip(max=1)


def chi_square_tail(snr: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Satterthwaite's approximation: the statistic as a scaled chi-square."""
    value = np.maximum(df + snr * np.sqrt(2 * df), 0)
    return np.maximum(special.chdtrc(df, value), SMALLEST)


def power(snr: np.ndarray, df: np.ndarray, alpha: float) -> np.ndarray:
    """He et al.'s estimate of the power against an effect of the observed size."""
    critical = special.chdtri(df, alpha)
    return special.chdtrc(df, np.maximum(critical - snr * np.sqrt(2 * df), 0))


def chi_square_df(mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
    df = 2 * (mean * precision) ** 2
    return np.where(df > 1e-3, df, 1.0)


def he_moments(
    form: Form, response: np.ndarray, shift: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``z'K₁z``, its deviation and degrees of freedom, as in He et al. (2023).

    Their centring differs from U-centring in that it keeps a trace of the `shift`.
    Their variance is an expansion in 1/n, and NaN here where it is not positive.
    """
    storage, n, ones = form.storage, len(response), slice(0, 1)
    kernel = Form.of(storage, form.probes)
    shift = np.broadcast_to(storage.shift + shift, storage.diagonal.shape)
    row_sums = kernel.times(ones) + (n - 2) * shift + shift.sum(axis=0)
    right = row_sums / (n - 1) - row_sums.sum(axis=1) / (2 * n * (n - 1)) - shift
    centred = kernel.minus(ones, right)

    # G = H K₁ H, through the row sums of K₁.
    sums = centred.times(ones)[0]
    trace = -sums.sum(axis=0) / n
    norm = centred.squared_norm - 2 * total(sums, sums) / n + trace**2
    diagonal = -(2 * sums + trace) / n
    excess = np.mean(response**4) - 3
    variance = (
        (2 - 12 / (n - 1) + 6 * excess / n) * norm
        - (2 / (n - 1) + excess / n) * trace**2
        + excess * total(diagonal, diagonal)
    )
    deviation = np.sqrt(np.where(variance > 0, variance, np.nan))
    mean = (n - 1) * (storage.diagonal - 2 * right[0]).mean(axis=0)
    return centred.at(slice(1, 2)), deviation, chi_square_df(mean, 1 / deviation)


def score_statistic(
    gram: Gram, residuals: np.ndarray, variances: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """SKAT's ``Q = r'Kr / 2`` and the weights of its mixture of chi-squares."""
    root = np.sqrt(variances)
    span = np.linalg.qr((basis * root).T)[0]
    factor = None if gram.factor is None else gram.factor()
    is_factored = 0 < gram.rank < gram.n_rows
    if factor is not None and is_factored:
        matrices = factor.features.astype(float, copy=False)
    else:
        matrices = (gram if factor is None else Gram.from_factor(factor)).whole("SKAT")

    def project(values: np.ndarray) -> np.ndarray:
        values = values * root[:, None]
        return values - span @ (span.T @ values)

    loadings, half = residuals @ matrices, project(matrices)
    if is_factored:
        statistic, inner = np.vecdot(loadings, loadings), half.mT @ half
    else:
        statistic, inner = loadings @ residuals, project(half.mT)
    weights = decompose(np.linalg.eigvalsh, inner)
    size = np.abs(matrices).max(axis=(1, 2)) ** (2 if is_factored else 1)
    weights = np.where(weights > 1e-13 * gram.n_rows * size[:, None], weights, 0.0)
    return statistic / 2, weights / 2
