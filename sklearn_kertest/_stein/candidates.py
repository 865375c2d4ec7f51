"""The kernels that a search of goodness of fit tries when it is given none."""

from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel

from ..kernels import IMQ, Gaussian


def stein_kernels(transform: BaseEstimator | None) -> list[Kernel]:
    """`transform` is that of the test's default kernel."""
    return [
        kind(factor=factor, transform=transform)
        for kind, factor in [(IMQ, 8.0), (Gaussian, 0.4), (IMQ, 0.18)]
    ]
