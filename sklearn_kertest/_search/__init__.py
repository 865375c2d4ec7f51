"""Kernel selection with a p-value that allows for it."""

from .estimator import KernelSearchCV

__all__ = ["KernelSearchCV"]
