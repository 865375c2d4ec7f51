"""Families of distributions: fitting a member to the rows, and drawing rows from it."""

import warnings
from copy import copy
from typing import Any, TypeAlias

import numpy as np
from scipy import stats
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._data.features import Features
from .._engine.arrays import on_host, to_device
from .._engine.seeds import Stream, child_seed
from .._matrices import Attributes

#: Whatever the test takes as its `distribution`.
Distribution: TypeAlias = Any


def is_mixture(distribution: Distribution) -> bool:
    if not hasattr(distribution, "covariance_type"):
        return False
    from sklearn.mixture import GaussianMixture  # Slow to import.

    return isinstance(distribution, GaussianMixture)


def is_family(distribution: Distribution) -> bool:
    """Whether it has parameters that are yet to be fitted."""
    if isinstance(distribution, stats.rv_continuous):
        # A histogram, or a user's own density without shapes, is one distribution.
        is_named = type(getattr(stats, distribution.name, None)) is type(distribution)
        return is_named or distribution.numargs > 0
    is_normal = isinstance(distribution, type(stats.multivariate_normal))
    return is_normal or is_mixture(distribution)


def fit_member(family: Distribution, X: np.ndarray, seed: int) -> Distribution:
    """The member of largest likelihood, frozen."""
    if is_mixture(family):
        return _fit_mixture(family, X, seed)
    if not np.ptp(X, axis=0).all():
        raise ValueError(
            f"Column {np.ptp(X, axis=0).argmin()} of X is constant, so no member of "
            "the family given as distribution fits it. Drop that column."
        )
    if isinstance(family, stats.rv_continuous):
        parameters = np.transpose([_fit_column(family, column) for column in X.T])
        return family(*(parameters[:, 0].tolist() if X.shape[1] == 1 else parameters))
    mean, covariance = family.fit(X)
    root = cholesky(covariance, "The normal distribution fitted to X")
    return family(mean, stats.Covariance.from_cholesky(root))


def _fit_column(family: Distribution, x: np.ndarray) -> list[float]:
    # SciPy's optimiser has absolute tolerances, and warns of points that it only tries.
    centre, spread = np.median(x), x.std()
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            *shapes, loc, scale = _fit_standardised(family, (x - centre) / spread)
    except (stats.FitError, ValueError) as error:
        raise ValueError(
            f"SciPy could not fit distribution={family.name} to a column of X, or of a "
            f"resample: {error} Choose another family, or freeze a fixed member."
        ) from error
    return [*shapes, centre + spread * loc, spread * scale]


def _fit_standardised(family: Distribution, x: np.ndarray) -> tuple[float, ...]:
    *shapes, loc, scale = found = family.fit(x)
    ends = family.support(*shapes)
    poles = np.isinf(family.pdf(ends, *shapes))
    # A pole that nears a row makes the likelihood infinite, and the optimiser stops
    # anywhere. Pin the pole to that row, and fit the other rows.
    low, high = np.where(poles, [x.min(), x.max()], loc + scale * np.array(ends))
    inside = x[(low < x) & (x < high)]
    if poles[1] and ends == (0, 1):
        return family.fit(inside, floc=low, fscale=high - low)
    for end, pole, place in zip(ends, poles, (low, high), strict=True):
        if pole and end == 0:
            return family.fit(inside, floc=place)
    return found


def _fit_mixture(family: Distribution, X: np.ndarray, seed: int) -> FrozenEstimator:
    mixture = clone(family)
    if mixture.random_state is None:
        mixture.set_params(random_state=seed)
    # reg_covar is in X's units, and would swamp the variance of small numbers.
    variances = X.var(axis=0)
    unit = variances[variances > 0].min() if variances.any() else 1.0
    mixture.set_params(reg_covar=mixture.reg_covar * unit)
    with on_host():
        return FrozenEstimator(mixture.fit(X))


def cholesky(scatter: np.ndarray, owner: str) -> np.ndarray:
    """The factor of a covariance, from its lower triangle, which SciPy reads too."""
    scale = np.sqrt(scatter.diagonal())
    # Rounding lets many a singular matrix be factored, so look at the spectrum.
    if (
        not scale.all()
        or np.linalg.eigvalsh(scatter / scale / scale[:, None])[0] < 1e-12
    ):
        raise ValueError(
            f"{owner} is singular, so it has no density. Drop the columns that the "
            "others determine."
        )
    return np.linalg.cholesky(scatter)


def simulate_member(
    features: Features, fitted: Attributes, seed: int, draw: int
) -> Features:
    """As many rows from the fitted member of a family."""
    member: Distribution = fitted["distribution_"]
    seed = child_seed(seed, Stream.REFITS, draw)
    rng, shape = np.random.default_rng(seed), (features.n_rows, features.n_features[0])
    if isinstance(member, FrozenEstimator):
        with on_host():
            rows = copy(member.estimator).set_params(random_state=seed).sample(shape[0])
        # They come sorted by component, and the design may use only some of them.
        X = rng.permutation(rows[0])
    else:
        size = shape[0] if hasattr(member, "dim") else shape
        X = member.rvs(size, random_state=rng).reshape(shape)
    return features.with_matrix(to_device(X, features.values))
