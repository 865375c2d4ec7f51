"""Reading gene sets, genotypes and regions from files."""

from .._data.genotypes import Genotypes
from ._gmt import read_gmt
from ._plink import read_plink
from ._regions import read_regions

__all__ = ["Genotypes", "read_gmt", "read_plink", "read_regions"]
