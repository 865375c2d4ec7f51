"""Reading regions of a genome from a UCSC BED file."""

import os
import re
from pathlib import Path

from .._data.genotypes import Region
from ._text import as_path, read_text

_HEADING = re.compile(r"#|(track|browser)\b")
_HEADER = re.compile(
    r"(chr|seq)\w*\s+\w*(start|begin)\w*\s+\w*(end|stop)", re.IGNORECASE
)


def read_regions(path: str | os.PathLike[str]) -> dict[str, Region | list[Region]]:
    r"""Read named regions, such as genes, from a UCSC BED file.

    Each line holds a chromosome, a start, an end and a name, separated by tabs or
    spaces. Further cells are ignored, and so are blank lines, comments, a header, and
    ``track`` and ``browser`` lines.

    Parameters
    ----------
    path : str or path-like
        A UTF-8 text file, compressed with gzip if its name ends in ``.gz``.

    Returns
    -------
    regions : dict
        ``(chromosome, start, end)`` for each name, for :meth:`Genotypes.sets`. As in
        the file, the start counts from 0 and the end is not included. A name on
        several lines, as of exons, has a list of those. A region without a name is
        called ``chromosome:start-end``.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_kertest.io import read_regions
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "genes.bed")
    ...     _ = path.write_text("chr2\t100\t250\tGENE1\n")
    ...     read_regions(path)
    {'GENE1': ('chr2', 100, 250)}
    """
    path = as_path(path)
    found: dict[str, list[Region]] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        plain = line.replace('"', "").strip()
        if not plain or _HEADING.match(plain) or (not found and _HEADER.match(plain)):
            continue
        # Names may hold spaces where tabs separate the cells.
        cells = plain.split("\t") if plain.count("\t") > 1 else plain.split()
        cells = [cell.strip() for cell in cells]
        region = _region(cells, path, number, line)
        name = (
            cells[3]
            if cells[3:4] not in ([], [""], ["."])
            else "{}:{}-{}".format(*region)
        )
        if region not in found.setdefault(name, []):
            found[name].append(region)
    if not found:
        raise ValueError(f"path '{path}' holds no regions.")
    return {name: parts if parts[1:] else parts[0] for name, parts in found.items()}


def _region(cells: list[str], path: Path, number: int, line: str) -> Region:
    # R writes 100000 as 1e+05.
    is_whole = re.compile(r"\d+(\.0*)?|\d(\.\d+)?e\+\d+").fullmatch
    if len(cells) < 3:
        cause = "is not a chromosome, a start and an end, separated by tabs or spaces"
    elif not all(map(is_whole, cells[1:3])):
        cause = "needs whole numbers, in plain digits, as its second and third cells"
    elif (start := int(float(cells[1]))) > (end := int(float(cells[2]))):
        cause = "ends before it starts"
    else:
        return cells[0], start, end
    raise ValueError(f"path '{path}': line {number} ({line.strip()[:60]!r}) {cause}.")
