"""What a goodness-of-fit test needs of each kind of target distribution."""

from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg, special, stats
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import validate_data

from .._data.features import Features, as_matrix, is_finite
from .._data.frames import Frame, column_labels, select_columns
from .._data.grid import grid_from_names
from .._engine.arrays import Array, on_host, to_device, to_host
from .._engine.seeds import Stream, child_seed
from .._matrices import Attributes
from ..distributions import Measure

#: Whatever the test takes as its `distribution`.
Distribution: TypeAlias = Any


@dataclass(frozen=True)
class Target:
    """A target evaluated at the rows of X.

    Attributes
    ----------
    features : Features
        The rows that the kernel sees.
    negative_score : array of shape (n_rows, n_features)
        Minus the gradient of the log density, or its analogue for a measure on curves.
    distribution : object
        The distribution, fitted and frozen if it was a family.
    """

    features: Features
    negative_score: Array
    distribution: Distribution


def is_mixture(distribution: Distribution) -> bool:
    if not hasattr(distribution, "covariance_type"):
        return False
    from sklearn.mixture import GaussianMixture  # Slow to import.

    return isinstance(distribution, GaussianMixture)


def evaluate_target(
    distribution: Distribution, features: Features, gradients: Array | None, seed: int
) -> Target:
    features.check_finite()
    X = features.dense_matrix()
    features = features.with_matrix(X)
    if gradients is not None:
        return Target(features, -gradients, None)
    if distribution is None:
        return Target(features, X, None)
    if is_mixture(distribution):
        mixture = clone(distribution)
        if mixture.random_state is None:
            mixture.set_params(random_state=seed)
        # reg_covar is in X's units, and would swamp the variance of small numbers.
        variances = to_host(X).var(axis=0)
        unit = variances[variances > 0].min() if variances.any() else 1.0
        mixture.set_params(reg_covar=mixture.reg_covar * unit)
        with on_host():
            distribution = FrozenEstimator(mixture.fit(to_host(X)))

    if isinstance(distribution, Measure):
        pull = _measure_pull(distribution, features)
    elif is_mixture(getattr(distribution, "estimator", None)):
        pull = _mixture_pull(distribution.estimator, features)
    elif (family := _scipy_name(distribution)) in (
        "multivariate_normal",
        "multivariate_t",
    ):
        pull = _elliptical_pull(distribution, family, to_host(X))
    elif _is_continuous_univariate(distribution):
        # The test needs a smooth density that vanishes at its ends, as the scores have.
        pull = _normal_scores(distribution, to_host(X))
        features = features.with_matrix(to_device(pull, X))
    elif callable(distribution) and family is None:
        given = distribution(X * 1.0)
        gradients = _check_gradients(given, features, "The gradient function's output")
        return Target(features, -gradients, distribution)
    else:
        raise ValueError(
            f"distribution={distribution!r} is not supported. Give a frozen continuous "
            "univariate SciPy distribution such as norm(0, 1), a frozen "
            "multivariate_normal or multivariate_t, a GaussianMixture, a measure on "
            "curves, or a function that maps X to the gradients of the log density."
        )
    return Target(features, to_device(pull, X), distribution)


def simulate_mixture(
    features: Features, fitted: Attributes, seed: int, draw: int
) -> Features:
    """As many rows from the fitted member of a family."""
    frozen: Distribution = fitted["distribution_"]
    seed = child_seed(seed, Stream.REFITS, draw)
    mixture = copy(frozen.estimator).set_params(random_state=seed)
    with on_host():
        rows = mixture.sample(features.n_rows)[0]
    # They come sorted by component, and the design may use only some of them.
    rows = np.random.default_rng(seed).permutation(rows)
    return features.with_matrix(to_device(rows, features.values))


def describe_target(distribution: Distribution, has_gradients: bool) -> str:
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


def read_gradients(
    gradients: Frame, distribution: Distribution, features: Features
) -> Array | None:
    """Those that were passed to `fit`."""
    if gradients is None:
        return None
    if distribution is not None:
        raise ValueError("Give either distribution or gradients, not both.")
    if len(np.shape(gradients)) == 1 and features.n_features[0] == 1:
        gradients = np.asarray(gradients)[:, None]
    return _check_gradients(gradients, features, "gradients")


def _check_gradients(gradients: Frame, features: Features, name: str) -> Array:
    """Gradients with the shape of X, on its device."""
    expected = (features.n_rows, int(features.n_features[0]))
    shape = tuple(np.shape(gradients))
    if shape != expected:
        raise ValueError(
            f"{name} has shape {shape}, but X has shape {expected}. It must be the "
            "gradient of the log density at each row, not the log density itself."
        )
    labels = column_labels(gradients) or []
    if set(labels) == set(features.labels) and labels != list(features.labels):
        gradients = select_columns(gradients, features.labels)
    gradients = features.with_matrix(as_matrix(gradients, "gradients")).dense_matrix()
    if not is_finite(gradients):
        row, column = np.argwhere(~np.isfinite(to_host(gradients)))[0]
        raise ValueError(
            f"{name} contains NaN or infinity at row {row}, column {column}. Is that "
            "row outside the target's support?"
        )
    if isinstance(gradients, np.ndarray):
        return to_device(gradients, features.values)
    return gradients


def _scipy_name(distribution: Distribution) -> str | None:
    """The name of a SciPy distribution's class, less any "_frozen"."""
    if not type(distribution).__module__.startswith("scipy.stats"):
        return None
    return type(distribution).__name__.removesuffix("_frozen")


def _is_continuous_univariate(distribution: Distribution) -> bool:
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


def _normal_scores(distribution: Distribution, X: np.ndarray) -> np.ndarray:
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


def _elliptical_pull(
    distribution: Distribution, family: str, X: np.ndarray
) -> np.ndarray:
    _check_dimension(distribution.dim, X)
    is_t = hasattr(distribution, "df")
    centre = distribution.loc if is_t else distribution.mean
    scatter = distribution.shape if is_t else distribution.cov
    deviations = X - centre
    try:
        pull = linalg.cho_solve(linalg.cho_factor(scatter), deviations.T).T
    except linalg.LinAlgError:
        raise ValueError(
            f"distribution is a singular {family}, which has no density. Drop the "
            "columns that the others determine."
        ) from None
    if is_t and np.isfinite(distribution.df):
        distances = np.vecdot(pull, deviations)[:, None]
        pull *= (distribution.df + distribution.dim) / (distribution.df + distances)
    return pull


def _mixture_pull(mixture: Distribution, features: Features) -> np.ndarray:
    X = to_host(features.matrix())
    named = features.as_given(X[:1]) if hasattr(mixture, "feature_names_in_") else X
    validate_data(mixture, named, reset=False, skip_check_array=True)
    # From its parameters, which may lie on any device.
    precisions, d = to_host(mixture.precisions_), X.shape[1]
    logs, pulls = [], []
    for k, mean in enumerate(to_host(mixture.means_)):
        precision = precisions if mixture.covariance_type == "tied" else precisions[k]
        if precision.ndim == 2:
            pull, log_det = (X - mean) @ precision, np.linalg.slogdet(precision)[1]
        else:
            pull, log_det = (X - mean) * precision, d * np.log(precision).mean()
        logs.append((log_det - np.vecdot(pull, X - mean)) / 2)
        pulls.append(pull)
    shares = special.softmax(logs + np.log(to_host(mixture.weights_))[:, None], axis=0)
    return np.einsum("kn,knd->nd", shares, pulls)


def _measure_pull(measure: Measure, features: Features) -> np.ndarray:
    X, named = to_host(features.matrix()), grid_from_names(features.labels)
    _check_dimension(len(measure.grid), X)
    if named is not None and np.any(np.argsort(named) != np.argsort(measure.grid)):
        raise ValueError(
            "The column names of X are points in another order than the measure's "
            "grid. Reorder the columns, or build the measure on their grid."
        )
    return measure.drift(X)
