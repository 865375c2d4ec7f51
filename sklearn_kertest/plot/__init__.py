"""Plots of fitted tests, searches and scans. Drawing needs the ``plot`` extra."""

from ._feature import FeatureDisplay
from ._null import NullDisplay
from ._scan import ScanDisplay
from ._search import SearchDisplay
from ._witness import WitnessDisplay

__all__ = [
    "FeatureDisplay",
    "NullDisplay",
    "ScanDisplay",
    "SearchDisplay",
    "WitnessDisplay",
]
