"""Genotypes that stay in their file until some are needed."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

#: A chromosome, a start that counts from 0, and an end that is not included.
Region: TypeAlias = tuple[str, int, int]

# PLINK's numbers for these chromosomes of humans.
_NUMBERS = {"X": "23", "Y": "24", "XY": "25", "MT": "26"}
_MOST_CALLS = 2**28


@dataclass(frozen=True, eq=False)
class BedFile:
    """Some rows and columns of a file of PLINK's."""

    path: Path
    rows: np.ndarray
    columns: np.ndarray
    n_samples: int
    n_variants: int

    def cells(self, columns: np.ndarray) -> np.ndarray:
        """Counts of the first allele, of shape (columns, rows); NaN if missing."""
        from bed_reader import open_bed

        if len(columns) * len(self.rows) > _MOST_CALLS:
            raise ValueError(
                f"Reading {len(columns):,} variants of {len(self.rows):,} samples at "
                f"once is beyond the limit of {_MOST_CALLS:,} calls. Select some, as "
                "in genotypes[:, names], or test smaller sets with FeatureSetScan."
            )
        bed = open_bed(self.path, self.n_samples, self.n_variants, num_threads=1)
        return bed.read((self.rows, self.columns[columns]), "float32", "F").T


@dataclass(frozen=True, eq=False, repr=False)
class Genotypes:
    """Samples by variants, as :func:`read_plink` returns them.

    ``genotypes[rows, columns]`` selects some, by position, mask or name, and reads
    nothing. ``numpy.asarray(genotypes)`` reads the counts of each variant's first
    allele, with NaN for missing calls.

    Attributes
    ----------
    samples, families : ndarray of shape (n_samples,)
        The IID and the FID of each sample.
    variants, chromosomes, positions : ndarray of shape (n_variants,)
        The name of each variant, and where it is. Positions count from 1.
    """

    _file: BedFile
    samples: np.ndarray
    families: np.ndarray
    variants: np.ndarray
    chromosomes: np.ndarray
    positions: np.ndarray
    #: Once the samples have been matched with a trait: how many, and why not all.
    _matched: str | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and of variants."""
        return len(self.samples), len(self.variants)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(np.asarray(self))

    def __repr__(self) -> str:
        return "<Genotypes: {:,} samples, {:,} variants>".format(*self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._file.cells(np.arange(self.shape[1])).T.astype(dtype or float)

    def __getitem__(self, key: Any) -> "Genotypes":
        rows, columns = key if isinstance(key, tuple) else (key, ...)
        rows = _places(rows, self.samples, "sample")
        columns, file = _places(columns, self.variants, "variant"), self._file
        return Genotypes(
            replace(file, rows=file.rows[rows], columns=file.columns[columns]),
            self.samples[rows],
            self.families[rows],
            self.variants[columns],
            self.chromosomes[columns],
            self.positions[columns],
            self._matched,
        )

    def sets(self, regions: Mapping[Hashable, Any]) -> dict[Hashable, list[str]]:
        """List the variants in each region.

        Parameters
        ----------
        regions : mapping
            ``(chromosome, start, end)`` for each name, or a list of those, as from
            :func:`read_regions`. "chr2" matches "2", and "X" PLINK's "23".

        Returns
        -------
        sets : dict
            The names of the variants with ``start < position <= end``, for
            :class:`~sklearn_kertest.FeatureSetScan`.
        """
        if not isinstance(regions, Mapping):
            raise TypeError(
                "regions must map names to (chromosome, start, end); got "
                f"{regions!r:.60}. To read a BED file, use read_regions."
            )
        ours = {name: _plain(name) for name in dict.fromkeys(self.chromosomes.tolist())}
        is_human = all(int(c) <= 26 for c in ours.values() if c.isdecimal())
        numbers = _NUMBERS if is_human else {}
        code_of = {numbers.get(c, c): k for k, c in enumerate(ours.values())}
        codes = {name: code_of[numbers.get(c, c)] for name, c in ours.items()}
        # One sorted line, on which each chromosome has a stretch of its own.
        line = (
            np.fromiter(map(codes.get, self.chromosomes), int) * 2**40 + self.positions
        )
        order = np.argsort(line, kind="stable")
        line, sets, theirs = line[order], {}, {}
        for name, parts in regions.items():
            found = [order[:0]]
            for chromosome, *ends in parts if np.ndim(parts[0]) else [parts]:
                plain = _plain(chromosome)
                theirs[chromosome] = code = code_of.get(numbers.get(plain, plain))
                if code is not None:
                    ends = code * 2**40 + np.clip(ends, -1, 2**39).astype(int)
                    found.append(order[slice(*np.searchsorted(line, ends, "right"))])
            sets[name] = self.variants[np.unique(np.concatenate(found))].tolist()
        if all(code is None for code in theirs.values()):
            raise ValueError(
                f"No region is on a chromosome of the genotypes. The regions are on "
                f"{[*theirs][:5]}, and the variants on {[*ours][:5]}."
            )
        return sets


def _plain(chromosome: object) -> str:
    name = str(chromosome).upper().removeprefix("CHR")
    return "MT" if name == "M" else name.lstrip("0") or name


def _places(key: Any, names: np.ndarray, noun: str) -> Any:
    if key is ... or isinstance(key, slice):
        return key
    key = np.atleast_1d(key)
    if key.dtype.kind not in "OUS":
        return key if key.size else key.astype(int)
    place = dict(zip(names.tolist(), range(len(names)), strict=True))
    try:
        return np.array([place[name] for name in key.tolist()], dtype=int)
    except KeyError as error:
        raise KeyError(f"The genotypes have no {noun} named {error}.") from None
