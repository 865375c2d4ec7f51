"""What a goodness-of-fit test needs of each kind of target distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special, stats
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .._engine.arrays import Array, to_device, to_host
from .._grid import grid_from_names
from .._sample import Sample, as_matrix, is_finite
from ..distributions import Measure


@dataclass(frozen=True)
class Target:
    """A target evaluated at the rows of a sample.

    Attributes
    ----------
    sample : Sample
        The rows that the kernel sees.
    drift : array of shape (n_rows, n_features)
        Minus the gradient of the log density, or its analogue for a measure on curves.
    distribution : object
        The distribution, fitted and frozen if it was a family.
    """

    sample: Sample
    drift: Array
    distribution: Any


def is_mixture(distribution: Any) -> bool:
    if not hasattr(distribution, "covariance_type"):
        return False
    from sklearn.mixture import GaussianMixture  # Slow to import.

    return isinstance(distribution, GaussianMixture)


def evaluate_target(
    distribution: Any, sample: Sample, gradients: Array | None, seed: int
) -> Target:
    sample.check_finite()
    X = sample.dense_matrix()
    sample = sample.with_matrix(X)
    if gradients is not None:
        return Target(sample, -gradients, None)
    if distribution is None:
        return Target(sample, X, None)
    if is_mixture(distribution):
        mixture = clone(distribution)
        if mixture.random_state is None:
            mixture.set_params(random_state=seed)
        # reg_covar is in X's units, and would swamp the variance of small numbers.
        variances = to_host(X).var(axis=0)
        unit = variances[variances > 0].min() if variances.any() else 1.0
        mixture.set_params(reg_covar=mixture.reg_covar * unit)
        distribution = FrozenEstimator(mixture.fit(to_host(X)))

    if isinstance(distribution, Measure):
        drift = _measure_drift(distribution, sample)
    elif is_mixture(getattr(distribution, "estimator", None)):
        drift = _mixture_drift(distribution.estimator, sample)
    elif (family := _scipy_name(distribution)) in (
        "multivariate_normal",
        "multivariate_t",
    ):
        drift = _elliptical_drift(distribution, family, to_host(X))
    elif _is_continuous_univariate(distribution):
        # The direct test needs a smooth density that vanishes at its ends; this does
        # not.
        drift = _normal_scores(distribution, to_host(X))
        sample = sample.with_matrix(to_device(drift, X))
    elif callable(distribution) and family is None:
        given = distribution(X * 1.0)
        gradients = check_gradients(given, sample, "The gradient function's output")
        return Target(sample, -gradients, distribution)
    else:
        raise ValueError(
            f"distribution={distribution!r} is not supported. Give a frozen continuous "
            "univariate SciPy distribution such as norm(0, 1), a frozen "
            "multivariate_normal or multivariate_t, a GaussianMixture, a measure on "
            "curves, or a function that maps X to the gradients of the log density."
        )
    return Target(sample, to_device(drift, X), distribution)


def describe_target(distribution: Any, has_gradients: bool) -> str:
    if distribution is None:
        return "given by its gradients" if has_gradients else "standard normal"
    if is_mixture(distribution) and distribution.n_components == 1:
        return "any normal distribution, fitted to the rows"
    if is_mixture(distribution):
        return (
            f"any mixture of {distribution.n_components} Gaussians, fitted to the rows"
        )
    if isinstance(distribution, FrozenEstimator):
        return f"a fixed mixture of {distribution.n_components} Gaussians"
    if hasattr(distribution, "dist"):
        keywords = (f"{name}={value}" for name, value in distribution.kwds.items())
        arguments = ", ".join([*map(str, distribution.args), *keywords])
        return f"{distribution.dist.name}({arguments})"
    if name := _scipy_name(distribution):
        return name
    return (
        repr(distribution)
        if isinstance(distribution, Measure)
        else "given by its gradient function"
    )


def check_gradients(gradients: Any, sample: Sample, name: str) -> Array:
    """Gradients with the shape of X, on its device."""
    expected = (sample.n_rows, int(sample.n_features[0]))
    shape = tuple(np.shape(gradients))
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape}, but X has shape {expected}. It must be the "
            "gradient of the log density at each row, not the log density itself."
        )
    if set(getattr(gradients, "columns", ())) == set(sample.labels):
        gradients = gradients[list(sample.labels)]
    gradients = sample.with_matrix(as_matrix(gradients, "gradients")).dense_matrix()
    if not is_finite(gradients):
        row, column = np.argwhere(~np.isfinite(to_host(gradients)))[0]
        raise ValueError(
            f"{name} contains NaN or infinity at row {row}, column {column}. Is that "
            "row outside the target's support?"
        )
    if isinstance(gradients, np.ndarray):
        return to_device(gradients, sample.values)
    return gradients


def _scipy_name(distribution: Any) -> str | None:
    """The name of a SciPy distribution's class, less any "_frozen"."""
    if not type(distribution).__module__.startswith("scipy.stats"):
        return None
    return type(distribution).__name__.removesuffix("_frozen")


def _is_continuous_univariate(distribution: Any) -> bool:
    if isinstance(distribution, stats.rv_continuous):
        return distribution.numargs == 0
    if isinstance(getattr(distribution, "dist", None), stats.rv_continuous):
        return True
    # The newer classes, such as stats.Normal, have no public base class.
    bases = {base.__name__ for base in type(distribution).__mro__}
    return hasattr(distribution, "logccdf") and "DiscreteDistribution" not in bases


def _check_dimension(dimension: int, X: np.ndarray) -> None:
    if X.shape[1] != dimension:
        raise ValueError(
            f"distribution has {dimension} dimensions, but X has {X.shape[1]} columns."
        )


def _normal_scores(distribution: Any, X: np.ndarray) -> np.ndarray:
    """``Φ⁻¹(F(x))``, which is standard normal where x follows F."""
    low, high = distribution.support()
    if np.isnan(low).any():
        raise ValueError("distribution has invalid parameters: its support is NaN.")
    if np.size(low) > 1:
        _check_dimension(np.size(low), X)
    if np.any(outside := (low > X) | (high < X)):
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"X has {X[row, column]:g} at row {row}, outside the support of "
            f"distribution, [{low}, {high}]. Such a row cannot come from it."
        )
    upper_tail = getattr(distribution, "logsf", None) or distribution.logccdf
    with np.errstate(divide="ignore"):
        below, above = distribution.logcdf(X), upper_tail(X)
    scores = special.ndtri_exp(np.minimum(below, above))
    # A value rounded onto an end of the support counts as the most extreme expected;
    # one whose tail underflows, as the most extreme that can be told.
    at_end = (low == X) | (high == X)
    scores[at_end] = special.ndtri(0.5 / len(X))
    scores[np.isinf(scores)] = special.ndtri(np.finfo(float).tiny)
    return np.where(below < above, scores, -scores)


def _elliptical_drift(distribution: Any, family: str, X: np.ndarray) -> np.ndarray:
    _check_dimension(distribution.dim, X)
    is_t = hasattr(distribution, "df")
    centre = distribution.loc if is_t else distribution.mean
    scatter = distribution.shape if is_t else distribution.cov
    deviations = X - centre
    try:
        drift = linalg.cho_solve(linalg.cho_factor(scatter), deviations.T).T
    except linalg.LinAlgError:
        raise ValueError(
            f"distribution is a singular {family}, which has no density. Drop the "
            "columns that the others determine."
        ) from None
    if is_t and np.isfinite(distribution.df):
        distances = np.vecdot(drift, deviations)[:, None]
        drift *= (distribution.df + distribution.dim) / (distribution.df + distances)
    return drift


def _mixture_drift(mixture: Any, sample: Sample) -> np.ndarray:
    X = to_host(sample.matrix())
    named = hasattr(mixture, "feature_names_in_")
    shares = mixture.predict_proba(sample.as_given(X) if named else X)
    drift = np.zeros_like(X)
    for k, mean in enumerate(mixture.means_):
        tied = mixture.covariance_type == "tied"
        precision = mixture.precisions_ if tied else mixture.precisions_[k]
        pull = (X - mean) @ precision if precision.ndim == 2 else (X - mean) * precision
        drift += shares[:, k, None] * pull
    return drift


def _measure_drift(measure: Measure, sample: Sample) -> np.ndarray:
    X, named = to_host(sample.matrix()), grid_from_names(sample.labels)
    _check_dimension(len(measure.grid), X)
    if named is not None and np.any(np.argsort(named) != np.argsort(measure.grid)):
        raise ValueError(
            "The column names of X are points in another order than the measure's "
            "grid. Reorder the columns, or build the measure on their grid."
        )
    return measure.drift(X)
