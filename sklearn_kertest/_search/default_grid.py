"""The candidates that a search tries when it is given none."""

from sklearn.gaussian_process.kernels import Kernel

from .._base import BaseKernelTest, kernel_of
from .._data.scaling import TableScaler
from .._goodness_of_fit import KSDGoodnessOfFit
from .._independence import HSICIndependence
from .._stein.candidates import stein_kernels
from .._two_sample import MMDTwoSample
from ..kernels import Gaussian, Laplacian, NormGaussian, Variants
from ..kernels._base import _ScaledKernel
from ..kernels._scaled import _NarrowGaussian
from .grid import Params

# Beyond this many rows, an eigendecomposition costs more than all the resamples.
_EXACT_ROWS = 1000
_RANK = 200

# Each row is a kind of kernel, a multiple of the median distance, and its values of γ.
# The rows are few because each one raises the bar for the others; they were chosen for
# their mean power on the problems of benchmarks/power.py.
_Table = list[tuple[type, float, list[float | None]]]
_ASSOCIATION: _Table = [
    (Gaussian, 2.0, [0.001, 0.03]),
    (Laplacian, 4.0, [0.01, 0.1]),
    (Laplacian, 0.5, [None]),
]
_TWO_SAMPLE: _Table = [
    (Gaussian, 2.0, [0.003, 0.03]),
    (NormGaussian, 0.5, [None]),
    (Laplacian, 0.5, [0.003]),
    (_NarrowGaussian, 0.25, [0.003]),
    (_NarrowGaussian, 0.125, [None]),
    (_NarrowGaussian, 0.0625, [None]),
]
# The same for each kernel on y, chosen likewise on benchmarks/independence.py.
_INDEPENDENCE: list[tuple[tuple[type, float] | None, _Table]] = [
    (None, [(Gaussian, 1.0, [0.03]), (Laplacian, 2.0, [0.03])]),
    ((NormGaussian, 1.0), [(Gaussian, 0.5, [0.03]), (NormGaussian, 1.0, [None])]),
    ((_NarrowGaussian, 0.25), [(_NarrowGaussian, 0.125, [None])]),
]
# Given covariates, fine kernels have heavy tails under random signs.
_CONDITIONAL: list[tuple[tuple[type, float] | None, _Table]] = [
    (None, [(Gaussian, 1.0, [None]), (Gaussian, 0.5, [0.1])]),
    ((NormGaussian, 1.0), [(NormGaussian, 1.0, [None])]),
]
# Among fewer rows, the last pair has too few neighbours to earn its place.
_FINE_ROWS = 100
# For a kernel that the user has named.
_FACTORS = [0.125, 0.25, 0.5, 1.0, 2.0]
_REGULARIZATIONS = [0.1, 0.01, 0.001]
# From SKAT to the burden test.
_RHOS = [0.0, 0.04, 0.25, 1.0]


def subset_params(test: BaseKernelTest, n_rows: int) -> Params:
    """What else the test of a chosen subset has, besides its kernel."""
    if isinstance(test, KSDGoodnessOfFit) or isinstance(test.kernel, Variants):
        return {}
    # On a column or two, a kernel has no more rank than this.
    is_large = n_rows > _EXACT_ROWS and test.n_components is None
    return {"regularization": None} | ({"n_components": _RANK} if is_large else {})


def _scaled(kind: type, factor: float) -> Kernel:
    # Centring changes no distance, and gives NormGaussian its origin.
    return kind(factor=factor, transform=TableScaler(with_mean=True))


def _on_y(test: HSICIndependence, kernel: tuple[type, float] | None) -> Params:
    if test.response_kernel is not None or kernel is None:
        return {}
    return {"response_kernel": [_scaled(*kernel)]}


def default_grid(
    test: BaseKernelTest, n_rows: int, regularise: bool, has_covariates: bool = False
) -> list[Params]:
    """Kernels of several widths; around a named kernel, variations of that one."""
    stein = isinstance(test, KSDGoodnessOfFit)
    if test.kernel is None and stein:
        transform = getattr(kernel_of(test), "transform", None)
        return [{"kernel": [kernel]} for kernel in stein_kernels(transform)]
    if isinstance(test, HSICIndependence) and test.kernel is None:
        tables = _CONDITIONAL if has_covariates else _INDEPENDENCE
        rows = [
            ({"kernel": [_scaled(kind, factor)]} | _on_y(test, on_y), values)
            for on_y, table in tables[: 2 if n_rows < _FINE_ROWS else None]
            for kind, factor, values in table
        ]
    elif test.kernel is None:
        table = _TWO_SAMPLE if isinstance(test, MMDTwoSample) else _ASSOCIATION
        rows = [
            ({"kernel": [_scaled(kind, factor)]}, values)
            for kind, factor, values in table
        ]
    elif isinstance(test.kernel, Variants):
        return [{"kernel__rho": _RHOS}]
    elif isinstance(test.kernel, _ScaledKernel):
        rows = [
            (
                {"kernel__factor": [factor * test.kernel.factor]},
                [None, *_REGULARIZATIONS * (factor == 1)],
            )
            for factor in _FACTORS
        ]
    else:
        rows = [({}, [None, *_REGULARIZATIONS])]
    if stein:
        return [params for params, _ in rows]

    grid = []
    for params, values in rows:
        values = values if regularise else [None]
        if n_rows > _EXACT_ROWS and test.n_components is None and values != [None]:
            # The factor that serves the regularised kernels serves the plain one too.
            params = {**params, "n_components": [_RANK]}
        grid.append({**params, "regularization": values})
    return grid
