"""Serial dependence between rows, as in the output of a Markov chain."""

import math

import numpy as np
from scipy import fft, special

from .._engine.arrays import spans, standardised

# The share of independent samples that are mistaken for chains.
_FALSE_ALARMS = 0.01


def _series(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary and their squared deviations, as rows of norm 1."""
    levels = standardised(X)
    scale = (len(X) - 1) ** -0.5
    return levels * scale, standardised((levels * levels).T) * scale


def _column_blocks(X: np.ndarray) -> list[np.ndarray]:
    return [X[:, columns] for columns in spans(0, X.shape[1], 2**17 // len(X))]


def is_autocorrelated(X: np.ndarray) -> bool:
    """Whether neighbouring rows are alike, in one column or a little in all."""

    def z_scores(products: np.ndarray) -> np.ndarray:
        # Self-normalised, which tolerates heavy tails and correlated columns.
        return products.sum(axis=-1) / np.sqrt(np.vecdot(products, products) + 1e-300)

    pooled, largest = np.zeros((2, len(X) - 1)), -math.inf
    for block in _column_blocks(X):
        for kind, series in enumerate(_series(block)):
            products = series[:, 1:] * series[:, :-1]
            pooled[kind] += products.sum(axis=0)
            largest = z_scores(products).max(initial=largest)
    share = _FALSE_ALARMS / 4
    return bool(
        z_scores(pooled).max() > -special.ndtri(share)
        or largest > -special.ndtri(share / X.shape[1])
    )


def autocorrelations(X: np.ndarray) -> tuple[float, float]:
    """The largest correlation at lag 1, and the largest integrated time."""
    n, closest, longest = len(X), 0.0, 1.0
    length = fft.next_fast_len(2 * n, real=True)
    for block in _column_blocks(X):
        spectrum = fft.rfft(np.concatenate(_series(block)), length)
        correlation = fft.irfft(np.abs(spectrum) ** 2, length)[:, :n]
        # Sokal's window: the first lag that is five times the estimate.
        times = 2 * np.cumsum(correlation, axis=1) - 1
        window = np.argmax(np.arange(n) >= 5 * times, axis=1)
        windowed = times[np.arange(len(times)), window]
        # Noise can hold that window open, and the largest of many columns finds such
        # noise. Geyer's initial monotone sequence does not run away with it.
        pairs = correlation[:, :-1:2] + correlation[:, 1::2]
        monotone = 2 * np.minimum.accumulate(pairs, axis=1).clip(0).sum(axis=1) - 1
        closest = correlation[:, 1].max(initial=closest)
        longest = np.minimum(windowed, monotone).max(initial=longest)
    return closest, longest


def separated_blocks(n_rows: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Keep `length` rows, drop as many, and so on: the rows and their block."""
    stretch = np.arange(n_rows) // length
    rows = np.flatnonzero(stretch % 2 == 0)
    return rows, stretch[rows] // 2
