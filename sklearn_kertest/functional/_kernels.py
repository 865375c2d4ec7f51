"""The kernels on curves that Wynne and Duncan compare."""

from numpy.typing import ArrayLike
from sklearn.gaussian_process.kernels import Kernel

from ..kernels import Gaussian, Polynomial
from ._fpca import FPCA
from ._maps import L2, CosineExponential, Square


def curve_kernels(grid: ArrayLike | None = None) -> list[Kernel]:
    """List the five kernels on curves of Wynne and Duncan, for a search.

    No kernel is best against every alternative. Pass
    ``param_grid={"kernel": curve_kernels()}`` to a search for one valid p-value.

    Parameters
    ----------
    grid : array-like of shape (n_points,), default=None
        The point of each column. None is the column names of X where all are
        numbers or times, else even points on [0, 1].

    Returns
    -------
    kernels : list of Kernel
        ID, CEXP, SQR and FPCA, which are Gaussian kernels after :class:`L2`,
        :class:`CosineExponential`, :class:`Square` and :class:`FPCA`; then COV, the
        squared inner product, which compares second moments.

    Examples
    --------
    >>> from sklearn_kertest.functional import curve_kernels
    >>> [kernel.transform for kernel in curve_kernels()]
    [L2(), CosineExponential(), Square(), FPCA(), L2()]
    """
    return [
        Gaussian(transform=L2(grid)),
        Gaussian(transform=CosineExponential(grid)),
        # Each part already has its own median; a second one would widen the kernel.
        Gaussian(length_scale=1.0, transform=Square(grid)),
        Gaussian(transform=FPCA(grid)),
        Polynomial(degree=2, transform=L2(grid)),
    ]
