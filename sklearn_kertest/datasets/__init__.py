"""Generators for the simulation studies of the papers behind this package."""

from ._association import make_gene_sets, make_he_regression
from ._goodness_of_fit import (
    make_brownian,
    make_ornstein_uhlenbeck,
    make_sine_diffusion,
)
from ._two_sample import make_higher_order, make_mean_shift, make_variance_shift

__all__ = [
    "make_brownian",
    "make_gene_sets",
    "make_he_regression",
    "make_higher_order",
    "make_mean_shift",
    "make_ornstein_uhlenbeck",
    "make_sine_diffusion",
    "make_variance_shift",
]
