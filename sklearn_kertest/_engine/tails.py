"""Analytic approximations to the null distribution."""

import numpy as np
from scipy import special, stats

from .arrays import cast, namespace, to_device, to_host
from .forms import Form, total
from .gram import Gram
from .nulls import Statistic
from .spectral import decompose

SMALLEST = np.finfo(float).tiny


def normal_tail(snr: np.ndarray) -> np.ndarray:
    return np.maximum(special.ndtr(-snr), SMALLEST)


def pearson_tail(snr: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """The upper tail of the standardised gamma law of this skewness."""
    # A negatively skewed law ends at 2/|skewness|, but the statistic need not.
    end = 2 / np.maximum(-skewness, 1e-10)
    guard = normal_tail(np.maximum(snr, end))
    return np.maximum(stats.pearson3.sf(snr, skewness), guard)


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


def degrees_of_freedom(
    statistic: Statistic, energy: float, centres: bool
) -> np.ndarray:
    """Those of the chi-square that matches the form with its diagonal put back."""
    storage, n = statistic.form.storage, statistic.form.n_rows
    trace = storage.diagonal.sum(axis=0)
    if centres:
        trace = trace - storage.products[0].sum(axis=0) / (n - 1)
    return chi_square_df(trace * energy / n, statistic.precision)


def he_moments(
    statistic: Statistic, response: np.ndarray, shift: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """``z'K₁z``, its deviation and degrees of freedom, as in He et al. (2023).

    Their centring differs from U-centring in that it keeps a trace of the `shift`.
    Their variance is an expansion in 1/n, and NaN here where it is not positive.
    """
    storage, n, ones = statistic.form.storage, len(response), slice(0, 1)
    kernel = Form.of(storage, statistic.form.probes)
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
    factored = gram.factor is not None and gram.rank < gram.n_rows
    if gram.factor is not None:
        gram = Gram.from_factor(gram.factor())
    matrices = (
        gram.factor().features if gram.factor and factored else gram.whole("SKAT")
    )
    matrices = cast(matrices, "float64")
    xp = namespace(matrices)
    root, span, residuals = (to_device(a, matrices) for a in (root, span, residuals))

    def project(values: np.ndarray) -> np.ndarray:
        values = values * root[:, None]
        return values - span @ (span.mT @ values)

    loadings, half = residuals @ matrices, project(matrices)
    if factored:
        statistic, inner = xp.vecdot(loadings, loadings), half.mT @ half
    else:
        statistic, inner = loadings @ residuals, project(half.mT)
    weights = to_host(decompose("eigvalsh", inner))
    size = to_host(xp.max(xp.abs(matrices), axis=(1, 2))) ** (2 if factored else 1)
    weights = np.where(weights > 1e-13 * gram.n_rows * size[:, None], weights, 0.0)
    return to_host(statistic) / 2, weights / 2
