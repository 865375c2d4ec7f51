"""Evening out how groups of curves were observed, before a test reconstructs them."""

from collections.abc import Iterator

from sklearn.frozen import FrozenEstimator

from ._data.features import Features, is_finite
from ._engine.arrays import to_device, to_host
from ._engine.seeds import Stream, generator
from ._nulls.design import Design
from .functional import GPReconstruction
from .functional._thinning import match_counts


def nested(estimator: object) -> Iterator[object]:
    """An estimator or kernel, and all that are among its parameters."""
    yield estimator
    if hasattr(estimator, "get_params"):
        for value in estimator.get_params(deep=True).values():
            if isinstance(value, FrozenEstimator):
                yield from nested(value.estimator)
            else:
                yield value


def reconstructs(estimators: list[object]) -> bool:
    """Whether any of these kernels or pipelines fills in the gaps of curves."""
    steps = (step for estimator in estimators for step in nested(estimator))
    return any(isinstance(step, GPReconstruction) for step in steps)


def evened_out(
    features: Features, design: Design, estimators: list[object]
) -> Features:
    """The features, with points dropped if that is needed for the null to hold."""
    classes, rows = design.response.classes, design.units.all_rows()
    if classes is None or features.is_sparse or not reconstructs(estimators):
        return features
    if is_finite(features.values):
        return features
    curves = to_host(features.matrix()).copy()
    rng = generator(design.seed, Stream.THINNING, 1)
    curves[rows] = match_counts(curves[rows], classes[design.units.labels()], rng)
    return features.with_matrix(to_device(curves, features.values))
