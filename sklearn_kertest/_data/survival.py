"""Telling a survival time with its event flag from other responses."""

import re

import numpy as np

from .columns import Column, read_columns
from .frames import Frame, column_labels

_TIMES = {"time", "times", "duration", "futime", "stime", "survtime", "tte", "stop"}
_TIMES |= {"followup", "follow", "days", "weeks", "months", "years", "survival", "t"}
_EVENTS = {"event", "events", "status", "fustat", "dead", "death", "died", "deceased"}
_EVENTS |= {"observed", "relapse", "recurrence", "progression", "failure", "e"}
_EVENTS |= {"os", "pfs", "pfi", "dfs", "dfi", "dss", "rfs"}
# Whether 1 means censored there, or an event as in several classic data sets, is open.
_UNCLEAR = {"cens", "censor", "censored", "censoring"}
_WAY_OUT = (
    "For survival, pass just two columns, named 'time' and 'event', with 1 or True for "
    "an event and 0 or False for censoring. For several outcomes, pass an array."
)


def read_survival(y: Frame, n_rows: int) -> np.ndarray | None:
    """Columns of times and of event flags, if y is that; ask if it may be."""
    if (fields := getattr(getattr(y, "dtype", None), "names", None)) is not None:
        labels = list(fields)
        columns = [read_columns(y[f], f"y, field {f!r},", n_rows)[0] for f in fields]
    elif len(labels := column_labels(y) or []) > 1:
        columns = read_columns(y, "y", n_rows)
    else:
        return None
    words = [_words(label) for label in labels]
    flags = [_as_flag(column) for column in columns]
    is_time = [
        c.levels is None and len(np.unique(c.values)) > 2 and c.values.min() >= 0
        for c in columns
    ]
    times = [j for j, own in enumerate(words) if is_time[j] and own & _TIMES]
    is_coded = [len(np.unique(c.values)) <= 3 for c in columns]
    events = [
        j
        for j, own in enumerate(words)
        if is_coded[j] and j not in times and own & (_EVENTS | _UNCLEAR)
    ]
    if len(columns) == 2:
        for time, event in (0, 1), (1, 0):
            is_named = fields is not None or (time in times and event in events)
            is_flag = flags[event] is not None and not words[event] & _UNCLEAR
            is_bool = fields is not None and y.dtype[event].kind == "b"
            if is_named and (is_flag or is_bool) and flags[time] is None:
                return _checked(columns[time], flags[event])
        may_be = (times and any(is_coded)) or (events and any(is_time))
    else:
        may_be = times and events
    if may_be or fields is not None:
        raise ValueError(
            f"y has the columns {labels}, which look like survival, but do not say "
            f"plainly which rows had an event. {_WAY_OUT}"
        )
    return None


def _words(label: object) -> set[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    return set(re.findall(r"[a-z]+", parted.lower()))


def _as_flag(column: Column) -> np.ndarray | None:
    values = column.values if column.levels is None else column.levels[column.values]
    is_flag = values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
    return values.astype(float) if is_flag else None


def _checked(time: Column, event: np.ndarray | None) -> np.ndarray:
    if time.levels is not None or time.values.min() < 0:
        raise ValueError("The survival times in y must be numbers, and not negative.")
    assert event is not None
    return np.c_[time.values, event]
