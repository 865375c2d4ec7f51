"""Reading a table of numbers, categories, times and missing cells into one matrix.

Times become seconds, categories their codes, and what is missing NaN.
"""

import math
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array

from .columns import is_categorical
from .frames import Frame, has_plain_numbers, series_of

# Text with at most so many kinds of word, such as "n/a", may be numbers with gaps.
_MOST_WORDS = 3
# Amounts as a spreadsheet writes them: "$1,234.50", "12.5%" and "1.234,50 €".
_POINT_AMOUNT = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d+)?")
_COMMA_AMOUNT = re.compile(r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?")
_UNIT = re.compile(r"\s*[$€£¥₹%]\s*")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


@dataclass(frozen=True)
class Schema:
    """Which columns are not numbers, by their positions."""

    #: The categories that repeat. Any other has the next code, and is called rare.
    levels: Mapping[int, tuple[Hashable, ...]] = field(default_factory=dict)
    dates: frozenset[int] = frozenset()


#: Asks a reader to find the kind of each column.
INFER = Schema()


def read_table(X: Frame, schema: Schema) -> tuple[Frame, Schema]:
    """X as numbers, with its schema. A table of numbers is returned as it is."""
    if isinstance(X, np.ma.MaskedArray) and X.dtype.kind in "fiub":
        X = np.ma.filled(X.astype(float), np.nan)
    if (columns := _columns(X, bool(schema.levels))) is None:
        return X, Schema() if schema is INFER else schema
    matrix, levels, dates = np.empty((len(columns[0]), len(columns))), {}, set()
    for j, column in enumerate(columns):
        known = schema.levels.get(j)
        if known is None and (numbers := _typed_numbers(column)) is not None:
            matrix[:, j], is_date = numbers
        else:
            cells, codes = _distinct(column, j)
            counts = np.bincount(codes, minlength=len(cells))
            is_open = schema is INFER and not is_categorical(column)
            parsed = None
            if is_open or (known is None and schema is not INFER):
                parsed = _parsed(cells, lenient=not is_open)
            if parsed is None:
                levels[j] = _repeated(cells, counts) if known is None else known
                parsed = _codes(cells, levels[j]), False
            matrix[:, j], is_date = parsed[0][codes], parsed[1]
        if is_date:
            dates.add(j)
    return matrix, Schema(levels, frozenset(dates)) if schema is INFER else schema


def _columns(X: Frame, has_categories: bool) -> list[Frame] | None:
    """The columns of a frame or of an array of objects, unless all are numbers."""
    if has_plain_numbers(X) and not has_categories:
        return None
    if len(getattr(X, "shape", ())) == 2 and (series := series_of(X)) is not None:
        are_numbers = all(column.dtype.is_numeric() for column in series)
        return None if (are_numbers and not has_categories) or not len(X) else series
    if not isinstance(X, np.ndarray | list | tuple):
        return None
    kind = np.asarray(X).dtype.kind
    if kind not in "OUSMm" and not has_categories:
        return None
    # NumPy would turn the numbers in a list of mixed rows into strings.
    X = np.asarray(X, dtype=object if kind in "US" else None)
    return list(check_array(X, dtype=None, ensure_all_finite=False, input_name="X").T)


def _typed_numbers(column: Frame) -> tuple[np.ndarray, bool] | None:
    """The values of a column whose type is one of numbers or times; and if dates."""
    if isinstance(column, nw.Series):
        if column.dtype.is_numeric() or column.dtype == nw.Boolean:
            return column.cast(nw.Float64).to_numpy(), False
        if not isinstance(column.dtype, nw.Datetime | nw.Date | nw.Duration):
            return None
        column = column.to_numpy()
    if (kind := column.dtype.kind) in "Mm":
        elapsed = column - np.datetime64(0, "s") if kind == "M" else column
        return elapsed / np.timedelta64(1, "s"), kind == "M"
    return (column, False) if kind in "fiub" else None


def _distinct(column: Frame, place: int) -> tuple[list[Hashable], np.ndarray]:
    """The distinct cells, with None for a missing one, and which each row has."""
    cells = column.to_list() if isinstance(column, nw.Series) else column.tolist()
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:
        if sum(isinstance(cell, Hashable) for cell in cells) < len(cells) / 2:
            raise TypeError(
                f"The cells in column {place} of X are collections. Give each of their "
                "elements a column of its own."
            ) from None
        cells = [cell if isinstance(cell, Hashable) else str(cell) for cell in cells]
        distinct = dict.fromkeys(cells)
    code_of = {cell: code for code, cell in enumerate(distinct)}
    codes = np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells))
    plain = (c.item() if isinstance(c, np.generic) else c for c in distinct)
    # Comparing pandas' NA gives NA.
    return [cell if (cell == cell) is True else None for cell in plain], codes


def _number(cell: object) -> tuple[float, bool] | None:
    """A cell as a number, and whether it is a date; None for a word."""
    if cell is None:
        return math.nan, False
    if isinstance(cell, str):
        # float() would read an identifier such as "10_2" as 102.
        with suppress(ValueError):
            return None if "_" in cell else (float(cell), False)
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell.replace("Z", "+00:00"))
    # A period of pandas.
    cell = getattr(cell, "start_time", cell)
    if isinstance(cell, datetime):
        cell = cell if cell.tzinfo else cell.replace(tzinfo=timezone.utc)
        return (cell - _EPOCH).total_seconds(), True
    if isinstance(cell, date):
        return (cell - _EPOCH.date()).total_seconds(), True
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell, None) - datetime.min
    if isinstance(cell, complex):
        raise ValueError(f"Complex data not supported: X holds {cell}.")
    if isinstance(cell, timedelta):
        return cell.total_seconds(), False
    with suppress(TypeError, ValueError):
        return float(cell), False  # type: ignore[arg-type]
    return None


def _with_amounts(cells: list[Hashable]) -> list[Hashable]:
    """Amounts as numbers, by the one decimal sign that suits most of the column."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    if not re.search(r"[,$€£¥₹%]", "".join(texts)):
        return cells
    by_point, by_comma = {}, {}
    for text in texts:
        plain, n_units = _UNIT.subn("", text.strip())
        if n_units <= 1 and _POINT_AMOUNT.fullmatch(plain):
            by_point[text] = float(plain.replace(",", ""))
        # Without a unit, "1,2" may be a list of codes.
        if n_units == 1 and _COMMA_AMOUNT.fullmatch(plain):
            by_comma[text] = float(plain.replace(".", "").replace(",", "."))
    # Where both fit, as in "1.234 €", a euro sign at the end goes with a comma.
    has_comma = len(by_comma) + texts[0].endswith("€") / 2 > len(by_point)
    amounts: Mapping[Any, float] = by_comma if has_comma else by_point
    return [amounts.get(cell, cell) for cell in cells]


def _parsed(cells: list[Hashable], lenient: bool) -> tuple[np.ndarray, bool] | None:
    """The cells as numbers, and whether they are dates; None if they are categories."""
    values, words, is_date = np.full(len(cells), np.nan), [], False
    for code, cell in enumerate(_with_amounts(cells)):
        if (found := _number(cell)) is not None:
            values[code], is_date = found[0], is_date or found[1]
            continue
        words.append(code)
        if len(words) > _MOST_WORDS and not lenient:
            return None
    # A few numbers among words, as in "1", "2" and "3+", are names too.
    if words and not lenient and np.count_nonzero(values == values) < 10:
        return None
    return values, is_date


def _repeated(cells: list[Hashable], counts: np.ndarray) -> tuple[Hashable, ...]:
    # Codes in order of appearance would rise along the rows, and look like a series.
    kept = (cells[code] for code in np.flatnonzero(counts > 1))
    return tuple(sorted((cell for cell in kept if cell is not None), key=str))


def _codes(cells: list[Hashable], levels: tuple[Hashable, ...]) -> np.ndarray:
    code_of = {None: math.nan} | {level: code for code, level in enumerate(levels)}
    return np.array([code_of.get(cell, len(levels)) for cell in cells], dtype=float)
