"""What a goodness-of-fit test needs of each kind of target distribution."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import validate_data

from .._data.features import Features
from .._data.frames import Frame
from .._data.grid import grid_from_names
from .._engine.arrays import Array, to_device, to_host
from .._nulls.design import Design
from ..distributions import Measure
from .bounds import Bounds, unconstrained
from .edges import infer_bounds
from .families import Distribution, cholesky, fit_member, is_family, is_mixture
from .gradients import apply_gradient, check_gradients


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
    bounds : Bounds
        Where they are finite, the rows and the score are on an unconstrained scale.
    was_fitted : bool
        Whether it was a family.
    """

    features: Features
    negative_score: Array
    distribution: Distribution
    bounds: Bounds
    was_fitted: bool


def evaluate_target(
    distribution: Distribution,
    features: Features,
    gradients: Array | None,
    bounds: Bounds | None,
    design: Design,
) -> Target:
    """The target at the rows of the design. Bounds that are None are inferred."""
    features.check_finite()
    X = features.dense_matrix()
    features, function = features.with_matrix(X), None
    if was_fitted := is_family(distribution):
        distribution = fit_member(distribution, to_host(X), design.seed)

    if _is_gradient_function(distribution):
        gradients, function = apply_gradient(distribution, features)
    if bounds is None and gradients is not None:
        bounds = infer_bounds(
            to_host(X), to_host(gradients), function, design.units.count
        )
    bounds = bounds or Bounds.none(X.shape[1])
    limits = bounds.limits

    if gradients is not None:
        pull = -gradients
    elif _is_continuous_univariate(distribution):
        # The test needs a smooth density that vanishes at its ends, as the scores have.
        scores = _normal_scores(distribution, to_host(X), was_fitted)
        if len(bounds.columns):
            limits = _limits_of_scores(distribution, limits)
        X = pull = to_device(scores, X)
    elif distribution is None:
        pull = X
    else:
        pull = to_device(_pull(distribution, features), X)

    if len(columns := Bounds(limits).columns):
        rows, pull = to_host(X).copy(), to_host(pull).copy()
        rows[:, columns], pull[:, columns] = unconstrained(
            rows[:, columns], pull[:, columns], limits[columns]
        )
        X, pull = to_device(rows, X), to_device(pull, X)
    return Target(features.with_matrix(X), pull, distribution, bounds, was_fitted)


def _pull(distribution: Distribution, features: Features) -> np.ndarray:
    if isinstance(distribution, Measure):
        return _measure_pull(distribution, features)
    if is_mixture(getattr(distribution, "estimator", None)):
        return _mixture_pull(distribution.estimator, features)
    if _scipy_name(distribution) in ("multivariate_normal", "multivariate_t"):
        return _elliptical_pull(distribution, to_host(features.matrix()))
    raise ValueError(
        f"distribution={distribution!r} is not supported. Give a continuous univariate "
        "SciPy distribution such as norm(0, 1) or its family norm, "
        "multivariate_normal, a frozen multivariate_t, a GaussianMixture, a measure on "
        "curves, or a function that maps X to the gradients of the log density."
    )


def describe_target(distribution: Distribution, has_gradients: bool) -> str:
    if distribution is None:
        return "given by its gradients" if has_gradients else "standard normal"
    if is_family(distribution):
        size = getattr(distribution, "n_components", 1)
        kind = "normal distribution" if size == 1 else f"mixture of {size} Gaussians"
        if isinstance(distribution, stats.rv_continuous):
            kind = f"{distribution.name} distribution in each column"
        return f"any {kind}, fitted to the rows"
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
    return check_gradients(gradients, features, "gradients")


def _scipy_name(distribution: Distribution) -> str | None:
    """The name of a SciPy distribution's class, less any "_frozen"."""
    if not type(distribution).__module__.startswith("scipy.stats"):
        return None
    return type(distribution).__name__.removesuffix("_frozen")


def _is_gradient_function(distribution: Distribution) -> bool:
    # SciPy's families and classes can be called too.
    is_law = isinstance(distribution, stats.rv_continuous | type)
    return callable(distribution) and not (is_law or _scipy_name(distribution))


def _is_continuous_univariate(distribution: Distribution) -> bool:
    if isinstance(getattr(distribution, "dist", distribution), stats.rv_continuous):
        return True
    # The newer classes, such as stats.Normal, have no public base class.
    bases = {base.__name__ for base in type(distribution).__mro__}
    return (
        hasattr(type(distribution), "logccdf") and "DiscreteDistribution" not in bases
    )


def _check_dimension(dimension: int, X: np.ndarray) -> None:
    if X.shape[1] != dimension:
        raise ValueError(
            f"distribution has {dimension} dimensions, but X has {X.shape[1]} columns."
        )


def _normal_scores(
    distribution: Distribution, X: np.ndarray, was_fitted: bool = False
) -> np.ndarray:
    """``Φ⁻¹(F(x))``, which is standard normal where x follows F."""
    low, high = distribution.support()
    if np.isnan(low).any():
        raise ValueError("distribution has invalid parameters: its support is NaN.")
    if np.size(low) > 1:
        _check_dimension(np.size(low), X)
    if was_fitted:
        # A fit may put an end of the support at the last row, give or take rounding.
        X = X.clip(low, high)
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


def _limits_of_scores(distribution: Distribution, limits: np.ndarray) -> np.ndarray:
    low, high = distribution.support()
    cuts = (low < limits.T) & (high > limits.T)
    scores = _normal_scores(distribution, limits.T.clip(low, high))
    return np.where(cuts.T, scores.T, Bounds.none(len(limits)).limits)


def _elliptical_pull(distribution: Distribution, X: np.ndarray) -> np.ndarray:
    _check_dimension(distribution.dim, X)
    is_t = hasattr(distribution, "df")
    centre = distribution.loc if is_t else distribution.mean
    scatter = distribution.shape if is_t else distribution.cov
    root = cholesky(scatter, "The matrix of distribution")
    deviations = X - centre
    pull = linalg.cho_solve((root, True), deviations.T).T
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
