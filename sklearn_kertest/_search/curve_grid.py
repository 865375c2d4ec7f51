"""The candidates that a search tries on curves when it is given none."""

from .._base import BaseKernelTest
from .._data.features import Features
from .._data.scaling import TableScaler
from .._data.smoothness import neighbours_agree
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
    if not neighbours_agree(curves):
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
