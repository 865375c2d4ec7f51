"""Reading gene sets from files."""

import os
import re
import warnings
from pathlib import Path

from ._text import as_path, read_text

#: The cells of each line, by its number.
_Rows = dict[int, list[str]]

_LAYOUT = (
    "Each line of a GMT file holds a name, a description and the genes, all "
    "separated by tabs. Save the file as tab-delimited text."
)
_SEPARATORS = {",": "commas", ";": "semicolons", "|": "vertical bars", " ": "spaces"}
# A cell in well-formed spreadsheet quotes, or else anything up to the next tab.
_CELL = re.compile(r'\t *(?:"((?:[^"]|"")*)" *(?=\t|$)|([^\t]*))')
# Enrichr writes "TP53,1.0". A name such as "fructose 1,6" has no decimal point.
_DECIMAL_WEIGHT = re.compile(r"(?<=.), ?[-+]?\d+\.\d+(e[-+]?\d+)?$", re.IGNORECASE)
_WHOLE_WEIGHT = re.compile(r"(?<=.), ?[-+]?\d+$")
_HEADER = re.compile(
    r"(gene.?set|set|pathway|term|name|id)(.?name|.?id)?\t([^\t]*\t)?"
    r"(gene|member|symbol)",
    re.IGNORECASE,
)


def read_gmt(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    r"""Read gene sets from a GMT (gene matrix transposed) file.

    Each line holds a name, a description and the genes, separated by tabs. The
    description may be empty, and is not returned. Blank lines, comments (lines that
    start with ``#`` and have no tab), empty cells, and spaces or spreadsheet quotes
    around a cell are ignored. So are a title and a header above the first set, and
    Enrichr's weights, as in ``TP53,1.0``. A file may lack the descriptions if its
    second cells are clearly genes, since other sets list them.

    Parameters
    ----------
    path : str or path-like
        A UTF-8 text file, compressed with gzip if its name ends in ``.gz``.

    Returns
    -------
    sets : dict of str to list of str
        The genes of each set, once each, in the order of the file. Sets without
        genes are kept. Where a name is repeated, the later sets get the suffixes
        ``_2``, ``_3`` and so on, with a warning.

    Raises
    ------
    ValueError
        If the file is not UTF-8 text, is not separated by tabs, has a set without a
        name, or has second cells that could be descriptions as well as genes.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn_kertest.io import read_gmt
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "sets.gmt")
    ...     _ = path.write_text("GLYCOLYSIS\tenzymes\tHK1\tPKM\nHYPOXIA\t\tVEGFA\n")
    ...     read_gmt(path)
    {'GLYCOLYSIS': ['HK1', 'PKM'], 'HYPOXIA': ['VEGFA']}
    """
    path = as_path(path)
    rows = {
        number: _split_cells(line)
        for number, line in enumerate(read_text(path).split("\n"), start=1)
        if "\t" in line or not line.startswith("#")
    }
    rows = _without_heading({n: cells for n, cells in rows.items() if any(cells)})
    rows = _without_weights(rows, _DECIMAL_WEIGHT)
    _check_rows(rows, path)
    if all(_WHOLE_WEIGHT.search(gene) for gene in _genes(rows)):
        rows = _without_weights(rows, _WHOLE_WEIGHT)
    first = 2 if _has_descriptions(rows, path) else 1

    names = _unique_names([cells[0] for cells in rows.values()], path)
    return {
        name: [gene for gene in dict.fromkeys(cells[first:]) if gene]
        for name, cells in zip(names, rows.values(), strict=True)
    }


def _split_cells(line: str) -> list[str]:
    # Not the csv module: GMT has no quoting of its own, and there a stray quote in a
    # description would swallow the genes and the lines that follow.
    return [
        (quoted.replace('""', '"') or plain).strip()
        for quoted, plain in _CELL.findall("\t" + line)
    ]


def _genes(rows: _Rows) -> set[str]:
    return {gene for cells in rows.values() for gene in cells[2:]} - {""}


def _without_weights(rows: _Rows, weight: re.Pattern[str]) -> _Rows:
    return {
        number: [name, *(weight.sub("", c) if "," in c else c for c in cells)]
        for number, (name, *cells) in rows.items()
    }


def _without_heading(rows: _Rows) -> _Rows:
    """The rows from the first set on."""
    genes, remaining = _genes(rows), dict(rows)
    for number, cells in rows.items():
        # A line that ends in a gene is a set with the wrong separator.
        last_word = re.split("[,;| ]", cells[0])[-1]
        is_title = not any(cells[1:]) and last_word not in genes
        if not (is_title or _HEADER.match("\t".join(cells))):
            return remaining
        del remaining[number]
    return rows


def _has_descriptions(rows: _Rows, path: Path) -> bool:
    """Whether the second cells are descriptions, and not each set's first gene."""
    genes = _genes(rows)
    seconds = {n: cells[1] for n, cells in rows.items() if any(cells[1:])}
    # A description may be a placeholder, or repeat the name of a set of targets.
    telling = {
        cell
        for number, cell in seconds.items()
        if cell.upper() not in ("NA", "NULL", "NONE") and cell not in rows[number][0]
    }
    if not genes or 2 * len(telling) <= len(set(seconds.values())):
        return True
    if "" not in seconds.values():
        # Counts and serial numbers meet numeric identifiers by chance.
        if 3 * sum(not cell.isdigit() for cell in telling & genes) > len(telling):
            return False
        if _look_alike(telling, genes):
            number, cell = next(item for item in seconds.items() if item[1] in telling)
            raise ValueError(
                f"path '{path}': the second cells, such as {cell!r} in line {number}, "
                "look like genes, but stand where the description belongs. If they are "
                "genes, insert an empty column before them. If not, empty them."
            )
    return True


def _look_alike(cells: set[str], genes: set[str]) -> bool:
    """Whether cells are written as the genes are."""

    def patterns(names: set[str]) -> set[str]:
        return {re.sub(r"\d+", "0", name) for name in names}

    own, known = patterns(cells), patterns(genes)
    if own <= known:
        return True
    # Accession numbers share one pattern, and symbols only their case.
    return len(own) > 1 and any(
        all(re.fullmatch(symbol, cell) for cell in own - known)
        and 2 * sum(bool(re.fullmatch(symbol, gene)) for gene in known) > len(known)
        for symbol in (r"[A-Z][A-Z0-9-]+(orf0)?", r"[A-Z][a-z0-9-]+")
    )


def _check_rows(rows: _Rows, path: Path) -> None:
    """Refuse the layouts that would otherwise be read as the wrong sets."""
    if not rows:
        raise ValueError(f"path '{path}' holds no gene sets. {_LAYOUT}")
    # Names of metabolites may hold commas and spaces. A gene's cell is taken for a
    # list only if no line of the file has tabs between its genes.
    tabs_between_genes = any(any(cells[3:]) for cells in rows.values())
    any_tab = any(len(cells) > 1 for cells in rows.values())

    for number, cells in rows.items():
        last = next(filter(None, reversed(cells)))
        suspect = len(cells) == 1 or (any(cells[2:]) and not tabs_between_genes)
        separator = max(_SEPARATORS, key=last.count)
        if suspect and separator in last:
            cause = f"is separated by {_SEPARATORS[separator]}, not tabs. {_LAYOUT}"
        elif not any_tab:
            cause = f"has no tab. {_LAYOUT}"
        elif not cells[0]:
            cause = "has no name in its first cell. Name the set or remove the line."
        elif last.startswith('"') and last.count('"') % 2:
            cause = "ends inside quotes. Remove the line break or quote in that cell."
        else:
            continue
        start = "\t".join(cells).rstrip()[:60]
        raise ValueError(f"path '{path}': line {number} ({start!r}) {cause}")


def _unique_names(names: list[str], path: Path) -> list[str]:
    """Add a suffix to repeated names, avoiding those that the file already has."""
    taken = set(names)
    last_suffix: dict[str, int] = {}
    unique = []
    for name in names:
        new_name, suffix = name, last_suffix.get(name, 1)
        while name in last_suffix and new_name in taken:
            suffix += 1
            new_name = f"{name}_{suffix}"
        last_suffix[name] = suffix
        taken.add(new_name)
        unique.append(new_name)

    repeated = [name for name, suffix in last_suffix.items() if suffix > 1]
    if repeated:
        warnings.warn(
            f"'{path}' repeats {len(repeated)} set name(s), such as {repeated[0]!r}. "
            "Every set is kept; the later ones have a suffix: '_2', '_3' and so on.",
            stacklevel=3,
        )
    return unique
