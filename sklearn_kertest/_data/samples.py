"""Matching a trait, covariates and kinship to the samples of some genotypes."""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from .columns import are_missing
from .frames import Frame, column_labels, count_rows, index_of, select_columns
from .genotypes import Genotypes

_SAMPLE_COLUMNS = "iid", "sample", "sample_id", "sampleid", "id"


def matched(
    X: Frame, y: Frame, metadata: dict[str, Frame]
) -> tuple[Frame, Frame, dict[str, Frame]]:
    """With `Genotypes`, the complete samples in their order. Else all as given."""
    if not isinstance(X, Genotypes) or X._matched is not None or y is None:
        return X, y, metadata
    given = {k: v for k, v in {"y": y, **metadata}.items() if v is not None}
    located = {name: _locate(data, name, X) for name, data in given.items()}
    _check_one_order(given, located, len(X))
    is_kept, left_out = np.ones(len(X), dtype=bool), []
    for name, (data, rows) in located.items():
        gaps = are_missing(data)[rows] if name != "kinship" else rows < 0
        for is_lost, why in (rows < 0, "not in"), (gaps, "incomplete in"):
            if count := np.count_nonzero(is_kept & is_lost):
                left_out.append(f"{count:,} {why} {name}")
            is_kept &= ~is_lost
    text = f"{is_kept.sum():,} of {len(X):,} genotyped"
    text += f"; left out: {', '.join(left_out)}" * bool(left_out)
    if not is_kept.any():
        raise ValueError(f"No sample is complete: {text}.")
    for name, (data, rows) in located.items():
        rows = rows[is_kept]
        if name == "kinship":
            given[name] = data[rows][:, rows]
        else:
            data = _safe_indexing(data, rows)
            given[name] = (
                data if index_of(data) is None else data.reset_index(drop=True)
            )
    return replace(X[is_kept], _matched=text), given.pop("y"), metadata | given


def _check_one_order(
    given: dict[str, Frame],
    located: dict[str, tuple[Frame, np.ndarray]],
    n_samples: int,
) -> None:
    """Rows without IDs could be in the order of the genotypes, or of another table."""
    bare = [k for k in given if k != "kinship" and _split_ids(given[k])[1] is None]
    for name, (data, rows) in located.items():
        if (
            bare
            and count_rows(data) == n_samples
            and np.any(np.diff(rows[rows >= 0]) < 0)
        ):
            raise ValueError(
                f"{name} has sample IDs in another order than the genotypes, and "
                f"{bare[0]} has none, so its order is unclear. Give {bare[0]} the IDs "
                "too, as its index or in a column named IID."
            )


def _as_matrix(
    kinship: Frame, ids: list[np.ndarray] | None, X: Genotypes
) -> tuple[Frame, list[np.ndarray] | None]:
    """With its columns in the order of its rows; their names may be its only IDs."""
    labels = [str(label) for label in column_labels(kinship) or ()]
    matrix = kinship.tocsr() if sparse.issparse(kinship) else np.asarray(kinship)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"kinship must be a square matrix; got shape {matrix.shape}.")
    if ids is None:
        return matrix, None if set(labels).isdisjoint(X.samples) else [np.array(labels)]
    place, rows = {label: j for j, label in enumerate(labels)}, ids[-1].astype(str)
    if len(place) == len(rows) and place.keys() == set(rows):
        matrix = matrix[:, [place[row] for row in rows]]
    return matrix, ids


def _locate(given: Frame, name: str, X: Genotypes) -> tuple[Frame, np.ndarray]:
    """The data without their IDs, and the row of each sample there, or -1."""
    data, ids = _split_ids(given)
    if name == "kinship":
        data, ids = _as_matrix(data, ids, X)
    if ids is None:
        if count_rows(data) != len(X):
            raise ValueError(
                f"{name} has {count_rows(data):,} rows and no sample IDs, and the "
                f"genotypes have {len(X):,} samples. Give it the IDs as its index or "
                "in a column named IID, or a row for each sample in their order."
            )
        return data, np.arange(len(X))
    # Only where IIDs repeat does the family tell who is meant.
    n_parts = (
        1 if all(len(set(i)) == len(i) for i in (X.samples, ids[-1])) else len(ids)
    )
    ids, ours = ids[-n_parts:], [X.families, X.samples][-n_parts:]
    theirs = list(zip(*(_keys(own, own) for own in ids), strict=True))
    wanted = list(zip(*map(_keys, ours, ids), strict=True))
    for keys, where in (theirs, name), (wanted, "The .fam file"):
        key, count = Counter(keys).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"{where} has the sample ID {key[-1]!r} {count} times. Keep one row "
                f"for each sample; if families share IDs, give {name} both FID and IID."
            )
    row_of = dict(zip(theirs, range(len(theirs)), strict=True))
    rows = np.array([row_of.get(key, -1) for key in wanted])
    if rows.max() < 0:
        raise ValueError(_no_match(name, ids[-1], X.samples))
    if data is given and (index := index_of(given)) is not None:
        _check_not_row_numbers(index, name, len(X))
    return data, rows


def _check_not_row_numbers(index: Frame, name: str, n_samples: int) -> None:
    is_bare = index.name is None and index.dtype.kind in "iu"
    if is_bare and index.min() < 2 * max(n_samples, len(index)):
        raise ValueError(
            f"The index of {name}, {index[:3].tolist()}, looks like row numbers and "
            "not like sample IDs. Read the table with index_col='IID', or name the "
            "index 'IID' if it is that, or pass an array in the order of the genotypes."
        )


def _no_match(name: str, theirs: np.ndarray, ours: np.ndarray) -> str:
    return (
        f"No sample ID of {name} matches the genotypes. It has {theirs[:3].tolist()}, "
        f"and they have {ours[:3].tolist()}. Give it the IDs as its index or in a "
        "column named IID, or pass an array in the order of the genotypes."
    )


def _split_ids(data: Frame) -> tuple[Frame, list[np.ndarray] | None]:
    """The data, and their FIDs and IIDs or their IIDs alone."""
    labels, index = column_labels(data) or [], index_of(data)
    plain = {str(label).lower().lstrip("#"): label for label in labels}
    has_own_index = index is not None and (
        any(index.names) or index.dtype.kind not in "iu"
    )
    found = [
        plain[key]
        for key in _SAMPLE_COLUMNS[: 1 if has_own_index else None]
        if key in plain
    ][:1]
    if not found and index is None:
        return data, None
    family = [plain["fid"]] if "fid" in plain else []
    ids = [
        np.asarray(nw.from_native(data).get_column(c).to_numpy())
        for c in family + found
    ]
    if not found:
        levels = sorted(range(index.nlevels), key=lambda k: index.names[k] == "IID")
        ids += [index.get_level_values(k).to_numpy() for k in levels]
    if family or found:
        # With nothing else beside them, the families are what is meant.
        data = select_columns(
            data, [c for c in labels if c not in family + found] or family or found
        )
    return data, ids[-2:]


def _keys(ids: np.ndarray, like: np.ndarray) -> list[Hashable]:
    """As text; or as numbers where a reader has made numbers of the IDs `like`."""

    def number(value: Hashable) -> Hashable:
        with suppress(ValueError):
            return int(value) if isinstance(value, str) else value
        return value

    is_numeric = like.dtype.kind in "iuf"
    return [number(v) if is_numeric else str(v).strip() for v in ids.tolist()]
