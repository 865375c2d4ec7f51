"""Data from the studies of He, Zhong, Cui and Mandrekar (2023)."""

from numbers import Integral

import numpy as np
from scipy.stats import rankdata
from sklearn.utils import check_scalar

from .._validation import Seed, check_option, check_rng
from ._base import check_count

_SCENARIOS = {"null": (0, 0, 0), "S3": (0.1, 100, 0.1), "S4": (1.5, 0.0015, 0.0015)}


def make_he_regression(
    n_samples: int = 60,
    n_features: int = 1500,
    *,
    design: str = "dependent",
    scenario: str = "S4",
    errors: str = "normal",
    alternating: bool = True,
    random_state: Seed = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Generate the regression y = h(x) + ε of He et al. (2023), section 5.

    With sums over the first 100 of the p features, and H₂(u) = u² − 1,

    h(x) = c₁ Σ (−1)ᵏ xₖ + c₂ Σ exp(−xₖ²/p) H₂(xₖ/p) + c₃ (x₁x₃ + cos x₃²),

    less its sample mean.

    Parameters
    ----------
    n_samples : int, default=60
        The number of rows.
    n_features : int, default=1500
        The number of columns, at least 3.
    design : {"dependent", "functional", "uniform"}, default="dependent"
        "dependent" is the empirical distribution function of normal columns with
        correlation 0.6^|i − j|. "functional" is a Fourier series of 200 terms with
        variances 20(k + 1.5)⁻³, at sorted uniform times that all rows share.
        "uniform" is independent columns on (0, 1), as in section 5.2, which has 60
        rows, 200 columns, scenario "S3" and Laplace errors.
    scenario : {"null", "S3", "S4"}, default="S4"
        (c₁, c₂, c₃) is zero, (0.1, 100, 0.1) or (1.5, 0.0015, 0.0015).
    errors : {"normal", "laplace"}, default="normal"
        The law of ε, which has unit variance.
    alternating : bool, default=True
        Whether to keep the factor (−1)ᵏ. The paper prints it, but its powers for
        "S4" are reached only without it.
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The covariates.
    y : ndarray of shape (n_samples,)
        The response.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_he_regression
    >>> X, y = make_he_regression(40, 1500, scenario="null", random_state=0)
    >>> X.shape, y.shape
    ((40, 1500), (40,))
    """
    check_count(n_samples, "n_samples")
    check_count(n_features, "n_features", 3)
    check_option(design, "design", ["dependent", "functional", "uniform"])
    check_option(scenario, "scenario", _SCENARIOS)
    check_option(errors, "errors", ["normal", "laplace"])
    rng = check_rng(random_state)

    if design == "dependent":
        Z = rng.standard_normal((n_features, n_samples))
        for j in range(1, n_features):
            Z[j] = 0.6 * Z[j - 1] + 0.8 * Z[j]
        X = rankdata(Z.T, axis=0) / n_samples
    elif design == "functional":
        angles = (
            2 * np.pi * np.outer(np.arange(1, 101), np.sort(rng.random(n_features)))
        )
        basis = np.stack([np.cos(angles), np.sin(angles)], axis=1).reshape(200, -1)
        variances = 20 * (np.arange(1, 201) + 1.5) ** -3
        X = (rng.standard_normal((n_samples, 200)) * np.sqrt(2 * variances)) @ basis
    else:
        X = rng.random((n_samples, n_features))

    x = X[:, :100]
    signs = (-1 if alternating else 1) ** np.arange(1, x.shape[1] + 1)
    terms = [
        x @ signs,
        (np.exp(-(x**2) / n_features) * ((x / n_features) ** 2 - 1)).sum(axis=1),
        x[:, 0] * x[:, 2] + np.cos(x[:, 2] ** 2),
    ]
    h = np.array(_SCENARIOS[scenario]) @ terms
    if errors == "normal":
        return X, h - h.mean() + rng.standard_normal(n_samples)
    return X, h - h.mean() + rng.laplace(0, np.sqrt(0.5), n_samples)


def make_gene_sets(
    n_samples: int = 24,
    n_features: int = 24_123,
    *,
    n_sets: int = 6176,
    n_large: int = 560,
    max_size: int = 5158,
    n_informative: int = 0,
    effect: float = 1.0,
    random_state: Seed = None,
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Generate expression data and gene sets shaped as in He et al. (2023), section 6.

    Only the sizes follow the paper. Genes are independent and standard normal, but
    for a planted effect, and each set is a random draw of genes.

    Parameters
    ----------
    n_samples : int, default=24
        The number of rows.
    n_features : int, default=24123
        The number of genes.
    n_sets : int, default=6176
        The number of sets.
    n_large : int, default=560
        How many sets have more than 24 genes. Their sizes have the quartiles 37, 60
        and 125, and a Pareto tail. The other sets have 2 to 24 genes, with a
        frequency inverse to the size, for which the paper gives no figures.
    max_size : int, default=5158
        The size of the largest of the large sets. No set has more genes than this,
        or than `n_features`.
    n_informative : int, default=0
        The genes of this many sets, the first ones, depend on y. So does any other
        set that shares one of those genes.
    effect : float, default=1.0
        Such a gene is (effect·y + ε) / √(1 + effect²).
    random_state : int, RandomState, Generator or None, default=None
        The source of randomness.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The expression levels.
    y : ndarray of shape (n_samples,)
        A standard normal trait.
    sets : dict of str to ndarray
        The sorted column indices of each set.

    Examples
    --------
    >>> from sklearn_kertest.datasets import make_gene_sets
    >>> X, y, sets = make_gene_sets(24, 500, n_sets=40, n_large=0, random_state=0)
    >>> X.shape, len(sets)
    ((24, 500), 40)
    """
    check_count(n_samples, "n_samples")
    check_count(n_features, "n_features")
    check_count(n_sets, "n_sets")
    check_count(max_size, "max_size")
    check_scalar(n_large, "n_large", Integral, min_val=0, max_val=n_sets)
    check_scalar(n_informative, "n_informative", Integral, min_val=0, max_val=n_sets)
    # Generator.choice draws a few of many without shuffling them all.
    rng = np.random.default_rng(list(check_rng(random_state).bytes(16)))

    small = np.arange(2, 25)
    sizes = np.concatenate(
        [
            _large_sizes(n_large, max_size),
            rng.choice(small, n_sets - n_large, p=1 / small / np.sum(1 / small)),
        ]
    )
    sizes = rng.permutation(sizes).clip(max=min(max_size, n_features))
    members = [np.sort(rng.choice(n_features, size, replace=False)) for size in sizes]

    X = rng.standard_normal((n_samples, n_features))
    y = rng.standard_normal(n_samples)
    if n_informative:
        genes = np.unique(np.concatenate(members[:n_informative]))
        X[:, genes] = (effect * y[:, None] + X[:, genes]) / np.hypot(1, effect)
    return X, y, {f"set_{i}": genes for i, genes in enumerate(members)}


def _large_sizes(count: int, largest: int) -> np.ndarray:
    """Join the published quantiles by Pareto pieces: straight lines on log scales."""
    ranks = np.arange(count, 0, -1)
    knots = 1 + max(count - 1, 1) * np.array([0, 0.25, 0.5, 0.75, 1])
    sizes = np.interp(np.log(ranks), np.log(knots), np.log([largest, 125, 60, 37, 25]))
    return np.exp(sizes).round().astype(int)
