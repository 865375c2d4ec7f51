"""Whether neighbouring rows are alike, and over how many rows.

Series are the rows of an array, each with mean 0.
"""

import math

import numpy as np
from scipy import fft, special

from .._engine.arrays import spans

# A slow part under much noise shows against the sum of this many earlier rows.
_WINDOW = 16
# Interleaved chains are looked for in so many rows of so many series.
_MOST_ROWS, _MOST_SERIES = 2**12, 8


def centred(series: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The series that vary within groups, less the groups' means and of norm 1."""
    before = np.vecdot(series, series)
    if groups is None:
        series = series - series.mean(axis=1, keepdims=True)
    else:
        sizes, order = np.bincount(groups), np.argsort(groups, kind="stable")
        sums = np.add.reduceat(series.take(order, 1), np.cumsum(sizes) - sizes, axis=1)
        series = series - (sums / sizes).take(groups, axis=1)
    norms = np.vecdot(series, series)
    varies = norms > 1e-24 * before
    return series[varies] / np.sqrt(norms[varies, None])


def _tails(products: np.ndarray) -> tuple[float, float]:
    """P-values of the products' sums: of all series pooled, and of the largest."""
    products = np.concatenate([products.sum(axis=0, keepdims=True), products])
    # Self-normalised, which tolerates heavy tails and correlated columns.
    z = products.sum(axis=1) / np.sqrt(np.vecdot(products, products) + 1e-300)
    largest = z.max(initial=-math.inf, where=np.arange(len(z)) > 0)
    return special.ndtr(-z[0]), special.ndtr(-largest) * max(len(z) - 1, 1)


def chance(*kinds: np.ndarray) -> float:
    """A p-value for rows being no more like those before them than like others."""
    tails: list[float] = []
    for series in kinds:
        earlier = np.cumsum(series[:, :-1], axis=1)
        earlier[:, _WINDOW:] -= earlier[:, :-_WINDOW].copy()
        tails += _tails(series[:, 1:] * series[:, :-1]) + _tails(
            series[:, 1:] * earlier
        )
    # Half of the level goes to what matters most, a little likeness in all columns.
    return float(min(2 * tails[0], 2 * len(tails[1:]) * min(tails[1:]), 1.0))


def _correlations(series: np.ndarray) -> np.ndarray:
    length = fft.next_fast_len(2 * series.shape[1], real=True)
    spectrum = fft.rfft(series, length)
    return fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[:, : series.shape[1]]


def interleaving(levels: np.ndarray) -> tuple[int, float]:
    """How many chains seem to take turns in the rows, and a p-value for that."""
    some = levels[:: -(-len(levels) // _MOST_SERIES) or 1, :_MOST_ROWS]
    n_lags = some.shape[1] // 3
    if n_lags < 3 or not len(some):
        return 1, 1.0
    pooled = _correlations(some.astype(np.float32))[:, 1 : n_lags + 1].sum(axis=0)
    # Slow chains are about as alike at each multiple of their number.
    lag = 1 + int(np.argmax(pooled >= 0.9 * pooled.max()))
    if lag == 1 or pooled[0] > pooled.max() / 2:
        return 1, 1.0
    return lag, min(1.0, 4 * n_lags * min(_tails(levels[:, lag:] * levels[:, :-lag])))


def memory(series: np.ndarray) -> float:
    """``2 Σ k ρ_k / τ`` of the slowest series: for AR(1), about its decay length.

    τ is the integrated autocorrelation time. The variance of a long sum lacks this
    many rows' worth where pairs across its ends are left out.
    """
    count, n = series.shape
    if not count:
        return 0.0
    pieces = [_correlations(series[some]) for some in spans(0, count, 2**20 // n)]
    correlations = np.concatenate([piece[:, : n // 2 + 1] for piece in pieces])
    pooled, time = _moments(correlations.mean(axis=0, keepdims=True), 0.0)
    # The largest of many estimates is mostly noise, so each is lowered by its share.
    noise = math.sqrt(2 * math.log(count) * time[0] / n)
    return float(max(pooled[0], _moments(correlations, noise)[0].max()))


def _moments(correlations: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The memory and τ, from Geyer's (1992) initial monotone sequence."""
    pairs = correlations[:, :-1:2] + correlations[:, 1::2] - noise
    pairs = np.minimum.accumulate(pairs, axis=1).clip(0)
    time = np.maximum(2 * pairs.sum(axis=1) - 1, 1)
    lags = 2 * np.arange(1, pairs.shape[1]) + 0.5
    summed = 2 * ((pairs[:, 0] - 1).clip(0) + pairs[:, 1:] @ lags) / time
    # Centring cuts short the correlations of a slow series, but hardly the first.
    first = correlations[:, 1].clip(0, 1 - 1e-9)
    first = (first - noise * np.sqrt((1 - first**2) / time)).clip(0)
    return np.maximum(summed, 2 * first / (1 - first**2)), time
