"""Kernel hypothesis tests as scikit-learn estimators."""

import importlib
from typing import TYPE_CHECKING

from . import datasets, distributions, functional, kernels, metrics, multitest
from . import io as io
from ._association import KernelAssociationTest
from ._data.stacking import stack_samples
from ._depth import KernelDepth
from ._goodness_of_fit import KSDGoodnessOfFit
from ._independence import HSICIndependence
from ._search import KernelSearchCV
from ._two_sample import MMDTwoSample

if TYPE_CHECKING:
    from . import plot
    from ._scan import FeatureSetScan, kernel_association

__version__ = "0.1.0"

# Without io, which would hide the standard module of that name.
__all__ = [
    "FeatureSetScan",
    "HSICIndependence",
    "KSDGoodnessOfFit",
    "KernelAssociationTest",
    "KernelDepth",
    "KernelSearchCV",
    "MMDTwoSample",
    "datasets",
    "distributions",
    "functional",
    "kernel_association",
    "kernels",
    "metrics",
    "multitest",
    "plot",
    "stack_samples",
]


def __getattr__(name: str) -> object:
    # These need sklearn.feature_selection, which imports much of scikit-learn.
    if name == "plot":
        return importlib.import_module(".plot", __name__)
    if name in ("FeatureSetScan", "kernel_association"):
        return getattr(importlib.import_module("._scan", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "io"]
