"""The candidates that a search tries on curves when it is given none."""

import numpy as np

from .._base import BaseKernelTest
from .._data.features import Features, is_finite
from .._data.grid import grid_from_names
from .._data.layout import Layout
from .._data.scaling import TableScaler
from .._engine.arrays import to_host
from .._two_sample import MMDTwoSample
from ..functional import CosineExponential, Derivative, Square
from ..kernels import Gaussian, NormGaussian
from .default_grid import default_grid, subset_params
from .grid import Params


def curve_grid(
    curves: Features, test: BaseKernelTest, n_rows: int, regularise: bool
) -> list[Params]:
    """Kernels on maps of the curves, beside some that scale each column.

    The choice looks at X alone, so a permutation test stays exact.
    """
    curves.check_finite()
    smoothed = Gaussian(factor=2.0, transform=CosineExponential())
    slopes = NormGaussian(factor=0.5, transform=Derivative())
    scaled, grid = TableScaler(with_mean=True), default_grid(test, n_rows, regularise)
    rows: list[tuple[object, list[float | None]]]
    # A shift in the mean often lies where curves vary little, which takes a small γ.
    if not _neighbours_agree(curves):
        # Curves drowned in noise, or a table whose columns are numbered.
        rows = [(smoothed, [0.03])]
    elif not isinstance(test, MMDTwoSample):
        rows = [(smoothed, [0.0003, 0.003, 0.03]), (slopes, [0.03])]
    else:
        # Two of the kernels for tables are enough for channels in different units.
        grid = []
        rows = [
            (smoothed, [0.0003, 0.003, None]),
            (slopes, [0.03, None]),
            (Gaussian(length_scale=1.0, transform=Square()), [None]),
            (Gaussian(factor=2.0, transform=scaled), [0.003]),
            (NormGaussian(factor=0.5, transform=scaled), [None]),
        ]
    low_rank = {name: [value] for name, value in subset_params(test, n_rows).items()}
    for kernel, values in rows:
        values = values if regularise else [None]
        shared = {} if values == [None] else low_rank
        grid.append({**shared, "kernel": [kernel], "regularization": values})
    return grid


def are_on_grid(features: Features) -> bool:
    """Whether the columns are points of curves, and not identifiers in sorted order."""
    if not features.are_curves:
        return False
    names = np.unique(np.asarray(grid_from_names(features.labels)))
    steps = np.diff(names)
    # Days of visits may look like identifiers too, but their values do not.
    is_suspect = np.all(names % 1 == 0) and steps.std() > steps.mean() / 2
    if not is_suspect or not is_finite(features.dense_matrix()):
        return True
    return _neighbours_agree(features)


def _neighbours_agree(curves: Features) -> bool:
    """Whether a point is clearly more like the next than like any of its channel."""
    some = curves.take_rows(np.arange(0, curves.n_rows, 1 + curves.n_rows // 1000))
    values = to_host(some.dense_matrix())
    values = values[:, Layout.of(curves.labels, values.shape[1]).columns]
    spread = values.std(axis=0)
    values = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    of_any_pair = 2 * values.var(axis=2, ddof=1).mean()
    return bool(np.mean(np.diff(values) ** 2) < 0.8 * of_any_pair)
