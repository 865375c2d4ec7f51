"""Data frames of any library, through narwhals.

narwhals needs distinct column names, and curves repeat theirs in each channel. So
frames are read by position, and get pandas' labels and index back where they are made.
"""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

#: A data frame of any library; or an array, where a function says so.
Frame: TypeAlias = Any
Labels: TypeAlias = Sequence[Hashable]


def _is_plain(data: Frame) -> bool:
    """Asking narwhals about such data would take a tenth of a small fit."""
    return data is None or isinstance(data, np.ndarray | list)


def _is_pandas(data: Frame) -> bool:
    return not _is_plain(data) and is_pandas_like_dataframe(data)


def _wrapped(data: Frame) -> "nw.DataFrame[Frame] | None":
    if _is_plain(data):
        return None
    if _is_pandas(data):
        data = data.set_axis(list(map(str, range(data.shape[1]))), axis=1)
    frame = nw.from_native(data, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def column_labels(data: Frame) -> list[Hashable] | None:
    """The column names of a data frame, and None for anything else."""
    if _is_pandas(data):
        return data.columns.tolist()
    frame = _wrapped(data)
    return None if frame is None else list(frame.columns)


def library_of(data: Frame) -> nw.Implementation | None:
    """The library of a data frame, and None for anything else."""
    if _is_pandas(data):
        data = data.iloc[:0, :0]
    frame = _wrapped(data)
    return None if frame is None else frame.implementation


def has_plain_numbers(data: Frame) -> bool:
    """Whether this is a frame of pandas with NumPy's numbers in every column."""
    return _is_pandas(data) and all(
        isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in set(data.dtypes)
    )


def count_rows(data: Frame) -> int:
    return (data.shape if hasattr(data, "shape") else np.asarray(data).shape)[0]


def index_of(data: Frame) -> Frame:
    """The row labels of a frame or series that has some."""
    labelled = not _is_plain(data) and (_is_pandas(data) or is_pandas_like_series(data))
    return data.index if labelled else None


def series_of(data: Frame) -> "list[nw.Series[Frame]] | None":
    """The columns of a frame, a series by itself, and None for anything else."""
    if (frame := _wrapped(data)) is not None:
        return list(map(frame.get_column, frame.columns))
    series = _is_plain(data) or nw.from_native(
        data, allow_series=True, pass_through=True
    )
    return [series] if isinstance(series, nw.Series) else None


def make_frame(
    values: np.ndarray,
    labels: Labels,
    library: nw.Implementation | None,
    index: Frame = None,
) -> Frame:
    """A copy of a matrix, as a frame of the library if there is one."""
    if library is None:
        return values.copy()
    if library.is_pandas_like():
        pandas = library.to_native_namespace()
        return pandas.DataFrame(values, index=index, columns=labels, copy=True)
    columns = dict(zip(map(str, labels), values.T.copy(), strict=True))
    return nw.from_dict(columns, backend=library).to_native()  # type: ignore[arg-type]


def select_columns(data: Frame, labels: Labels) -> Frame:
    """A frame's columns in the order of these distinct names."""
    place = {label: j for j, label in enumerate(column_labels(data) or ())}
    return nw.from_native(data)[:, [place[label] for label in labels]].to_native()


def concat_frames(natives: Sequence[Frame]) -> Frame:
    """Frames of one library, with the same columns, one under another."""
    frames = [frame for frame in map(_wrapped, natives) if frame is not None]
    if not frames[0].implementation.is_pandas_like():
        # Only pandas finds a common type by itself.
        common = [
            nw.col(name).cast(nw.Float64 if dtype.is_numeric() else nw.String)
            for name, dtype in frames[0].schema.items()
            if any(frame.schema[name] != dtype for frame in frames)
        ]
        return nw.concat([frame.with_columns(common) for frame in frames]).to_native()
    stacked = nw.maybe_reset_index(nw.concat(frames)).to_native()
    return stacked.set_axis(natives[0].columns, axis=1)


def check_aligned(**arguments: object) -> None:
    """Refuse pandas objects that hold the same rows in different orders."""
    indexed = [(k, i) for k, a in arguments.items() if (i := index_of(a)) is not None]
    for position, (name, index) in enumerate(indexed):
        for other_name, other in indexed[:position]:
            if index.equals(other) or len(index) != len(other):
                continue
            # As objects, labels are equal whatever their dtype or time zone.
            ours, theirs = (i.to_flat_index().astype(object) for i in (index, other))
            if ours.equals(theirs):
                continue
            # A fresh RangeIndex shares labels with a filtered one by chance.
            shared = ours.isin(theirs)
            if (shared.all() and theirs.isin(ours).all()) or (
                shared.mean() > 0.5
                and index.dtype.kind not in "iu"
                and not ours[shared].equals(theirs[shared])
            ):
                raise ValueError(
                    f"{other_name} and {name} have the same index labels in a "
                    "different order. Align them, as in "
                    f"{name}.loc[{other_name}.index], or pass arrays to match rows by "
                    "position."
                )
