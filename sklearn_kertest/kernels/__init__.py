"""Kernels for the tests, which are also scikit-learn kernels.

With x and y the rows after the kernel's `transform`, ``d = x − y`` and p columns:

=================  =====================================
`Gaussian`         ``exp(−‖d‖² / (2ℓ²))``
`NormGaussian`     `Gaussian` of ``(x, 2‖x‖)``
`IMQ`              ``(1 + ‖d‖² / ℓ²)^(−1/2)``
`Laplacian`        ``exp(−‖d‖₁ / ℓ)``
`Linear`           ``Σ w_j² x_j y_j / p``
`Polynomial`       ``(x·y / p + coef0)^degree``
`HeExponential`    ``exp(−(‖x‖² + 3‖d‖² + ‖y‖²) / p)``
`Energy`           ``(‖x‖ + ‖y‖ − ‖d‖) / 2``
`IBS`              ``1 − ‖d‖₁ / (2p)``
`Variants`         SKAT's, on weighted counts of alleles
`Distance`         ``1 − distance(x, y)² / 2``
=================  =====================================
"""

from ._genetic import IBS, Variants
from ._plain import Distance, Energy, HeExponential, Linear, Polynomial
from ._scaled import IMQ, Gaussian, Laplacian, NormGaussian, RadialKernel

__all__ = [
    "IBS",
    "IMQ",
    "Distance",
    "Energy",
    "Gaussian",
    "HeExponential",
    "Laplacian",
    "Linear",
    "NormGaussian",
    "Polynomial",
    "RadialKernel",
    "Variants",
]
