"""Evening out how groups of curves were observed, before a test reconstructs them."""

from collections.abc import Iterator

import numpy as np
from sklearn.frozen import FrozenEstimator

from ._data.features import Features, is_finite
from ._data.grid import check_grid, grid_from_names
from ._engine.arrays import to_device, to_host
from ._engine.seeds import Stream, generator
from ._nulls.design import Design
from .functional import GPReconstruction
from .functional._thinning import even_out


def nested(estimator: object) -> Iterator[object]:
    """An estimator or kernel, and all that are among its parameters."""
    yield estimator
    if hasattr(estimator, "get_params") and not isinstance(estimator, type):
        for value in estimator.get_params(deep=True).values():
            if isinstance(value, FrozenEstimator):
                yield from nested(value.estimator)
            else:
                yield value


def reconstructs(estimators: list[object]) -> GPReconstruction | None:
    """The first step of these kernels or pipelines that fills in the gaps of curves."""
    steps = (step for estimator in estimators for step in nested(estimator))
    return next((step for step in steps if isinstance(step, GPReconstruction)), None)


def evened_out(
    features: Features, design: Design, estimators: list[object]
) -> Features:
    """The features, with points dropped if that is needed for the null to hold."""
    response, units = design.response, design.units
    y = response.values if response.classes is None else response.classes.astype(str)
    if y is None or features.is_sparse or not (step := reconstructs(estimators)):
        return features
    if is_finite(features.values):
        return features
    curves, order = to_host(features.matrix()).copy(), np.argsort(units.all_rows())
    rows, grid = units.all_rows()[order], _grid(step, features)
    rng = generator(design.seed, Stream.THINNING, 1)
    thinned = even_out(given := curves[rows], y[units.labels()[order]], grid, rng)
    if thinned is given:
        return features
    curves[rows] = thinned
    # A channel that some group lacks is left with no point to fit, so it is made flat.
    lost = np.isnan(thinned).all(axis=0).reshape(-1, grid.size).all(axis=1)
    curves[:, lost.repeat(grid.size)] = 0
    return features.with_matrix(to_device(curves, features.values))


def _grid(step: GPReconstruction, features: Features) -> np.ndarray:
    """The step's grid, or the order of the columns if it sees only some of them."""
    grid = grid_from_names(features.labels) if step.grid is None else step.grid
    try:
        return check_grid(grid, len(features.labels))
    except ValueError:
        return check_grid(None, len(features.labels))
