"""Transformers for curves, for a kernel's `transform` or a pipeline.

Each row of X is a curve and each column a point of the grid. The Euclidean distance
between two outputs is the L² distance between the mapped curves, except for
:class:`GPReconstruction`, whose output is again curves.
"""

from ._fpca import FPCA
from ._kernels import curve_kernels
from ._maps import L2, CosineExponential, Derivative, InverseCovariance, Square
from ._reconstruction import GPReconstruction

__all__ = [
    "FPCA",
    "L2",
    "CosineExponential",
    "Derivative",
    "GPReconstruction",
    "InverseCovariance",
    "Square",
    "curve_kernels",
]
