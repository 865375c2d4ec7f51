"""Opening the binary files of PLINK 1."""

import importlib.util
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from sys import intern

import numpy as np

from .._data.genotypes import BedFile, Genotypes
from ._text import as_path, read_text

_SUFFIXES = ".bed", ".bim", ".fam"
# The last byte says that the calls are stored variant by variant.
_MAGIC = b"\x6c\x1b\x01"


def read_plink(path: str | os.PathLike[str]) -> Genotypes:
    """Open the genotypes of a PLINK 1 binary file set, without reading the calls.

    This needs bed-reader, which the extra ``genetics`` installs.

    Parameters
    ----------
    path : str or path-like
        The .bed, .bim or .fam file, or their common name without a suffix.

    Returns
    -------
    genotypes : Genotypes
        X for a test, a search or a scan. A variant whose ID is "." or is repeated
        gets the name ``chromosome:position:allele:allele``.

    Raises
    ------
    ValueError
        If a file is not what its name says, or the three do not belong together.

    Examples
    --------
    >>> from sklearn_kertest.io import read_plink
    >>> genotypes = read_plink("exome")  # doctest: +SKIP
    """
    if importlib.util.find_spec("bed_reader") is None:
        raise ImportError(
            "read_plink needs bed-reader. Install it, or this package's extra "
            "'genetics'."
        )
    path = as_path(path).absolute()
    stem = path.with_suffix("") if path.suffix in (*_SUFFIXES, ".pgen") else path
    bed, bim, fam = (Path(f"{stem}{suffix}") for suffix in _SUFFIXES)
    if not bed.exists() and Path(f"{stem}.pgen").exists():
        raise ValueError(
            f"'{stem}' is in the format of PLINK 2. Convert it: plink2 --make-bed."
        )
    with open(bed, "rb") as file:
        if file.read(3) != _MAGIC:
            raise ValueError(
                f"path '{bed}' is not a binary file of PLINK 1, with one variant after "
                "another. Write one with plink --make-bed. For a BED file of regions, "
                "use read_regions."
            )
    people = np.array([cells[:2] for _, cells in _lines(fam)], dtype=object)
    names, chromosomes, positions = _read_variants(bim)
    size = len(_MAGIC) + len(names) * -(-len(people) // 4)
    if bed.stat().st_size != size or size == len(_MAGIC):
        raise ValueError(
            f"path '{bed}' has {bed.stat().st_size:,} bytes, but the {len(people):,} "
            f"samples of its .fam and the {len(names):,} variants of its .bim need "
            f"{size:,}. A file is cut short, has a header, or is of another set."
        )
    return Genotypes(
        BedFile(
            bed, np.arange(len(people)), np.arange(len(names)), len(people), len(names)
        ),
        people[:, 1],
        people[:, 0],
        np.array(names, dtype=object),
        np.array(chromosomes, dtype=object),
        np.array(positions),
    )


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    # Not bed-reader's parser, which pads every cell to the longest allele.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not (cells := line.split()):
            continue
        if len(cells) < 6:
            raise ValueError(
                f"path '{path}': line {number} ({line[:60]!r}) has {len(cells)} "
                "cell(s). It needs six, separated by tabs or spaces."
            )
        yield number, cells


def _read_variants(path: Path) -> tuple[list[str], list[str], list[int]]:
    names, chromosomes, positions = [], [], []
    seen = Counter(["."])
    for number, (chromosome, name, _, position, first, second, *_) in _lines(path):
        if not position.removeprefix("-").isdecimal():
            raise ValueError(
                f"path '{path}': line {number} has {position!r} where the position "
                "belongs, which must be a whole number."
            )
        if name in seen:
            name = f"{chromosome}:{position}:{second}:{first}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
        chromosomes.append(intern(chromosome))
        positions.append(int(position))
    return names, chromosomes, positions
