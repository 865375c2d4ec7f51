"""Kernel hypothesis tests as scikit-learn estimators."""

from . import datasets, distributions, functional, io, kernels, metrics, multitest, plot
from ._association import KernelAssociationTest
from ._depth import KernelDepth
from ._goodness_of_fit import KSDGoodnessOfFit
from ._scan import FeatureSetScan, kernel_association
from ._search import KernelSearchCV
from ._stacking import stack_samples
from ._two_sample import MMDTwoSample

__version__ = "0.1.0"

__all__ = [
    "FeatureSetScan",
    "KSDGoodnessOfFit",
    "KernelAssociationTest",
    "KernelDepth",
    "KernelSearchCV",
    "MMDTwoSample",
    "datasets",
    "distributions",
    "functional",
    "io",
    "kernel_association",
    "kernels",
    "metrics",
    "multitest",
    "plot",
    "stack_samples",
]
