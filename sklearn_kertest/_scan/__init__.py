"""Testing many sets of features against one response."""

from .estimator import FeatureSetScan
from .score_function import kernel_association

__all__ = ["FeatureSetScan", "kernel_association"]
