"""Telling a survival time with its event flag from other responses."""

import re

import numpy as np

from .columns import Column, read_columns
from .frames import Frame, column_labels

_TIME = re.compile(
    r"time.*|.*times?|duration|tte|stop|follow(up)?|(day|week|month|year)s?|survival|t|aval|lenfol"
)
_EVENT = re.compile(
    r".*(event|stat|status)s?|dead|death|died|deceased|observed|relapse|recur(rence)?|"
    r"progression|failure|arrest|e|os|pfs|pfi|dfs|dfi|dss|rfs"
)
# Under these names 1 may mean no event, though several classic data sets have it so.
_UNCLEAR = re.compile(r"cens.*|cnsr|free|alive|survived|no|not")
_FILLER = re.compile(r"to|in|of|up|is|overall|surv|vital|free|last")
_WAY_OUT = (
    "For survival, pass just two columns, named 'time' and 'event', with 1 or True for "
    "an event and 0 or False for censoring. For several outcomes, pass an array."
)


def read_survival(y: Frame, n_rows: int) -> np.ndarray | None:
    """Columns of times and of event flags, if y is that; ask if it may be."""
    if (fields := getattr(getattr(y, "dtype", None), "names", None)) is not None:
        labels = list(fields)
        columns = [read_columns(y[f], f"y, field {f!r},", n_rows)[0] for f in fields]
    elif len(labels := column_labels(y) or []) > 1 and any(
        _has(_words(label), _TIME, _EVENT, _UNCLEAR) for label in labels
    ):
        columns = read_columns(y, "y", n_rows)
    else:
        return None
    words = [_words(label) for label in labels]
    is_coded = [c.levels is not None or len(np.unique(c.values)) <= 3 for c in columns]
    times = [
        j for j, c in enumerate(columns) if c.levels is None and _has(words[j], _TIME)
    ]
    events = [
        j for j, own in enumerate(words) if is_coded[j] and _has(own, _EVENT, _UNCLEAR)
    ]
    may_be = any(time != event for time in times for event in events)
    for time, event in ((0, 1), (1, 0)) if len(columns) == 2 else ():
        flags = _as_flag(columns[event])
        if fields is not None and y.dtype[event].kind == "b":
            # scikit-survival's own data sets name their event flags "cens".
            is_plain = not words[event] & {"censored", "alive", "free"}
        else:
            is_plain = flags is not None and not _has(words[event], _UNCLEAR)
            is_plain &= fields is not None or (time in times and event in events)
            is_plain &= fields is not None or all(
                _has({word}, _TIME, _EVENT, _FILLER) for word in words[0] | words[1]
            )
        if is_plain and _as_flag(columns[time]) is None:
            return _checked(columns[time], flags)
        may_be |= time in times and is_coded[event]
        may_be |= (
            event in events and not is_coded[time] and columns[time].values.min() >= 0
        )
    if may_be or fields is not None:
        raise ValueError(
            f"y has the columns {labels}, which look like survival, but do not say "
            f"plainly which rows had an event. {_WAY_OUT}"
        )
    return None


def _words(label: object) -> set[str]:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(label))
    return set(re.findall(r"[a-z]+", parted.lower()))


def _has(words: set[str], *kinds: re.Pattern[str]) -> bool:
    return any(kind.fullmatch(word) for kind in kinds for word in words)


def _as_flag(column: Column) -> np.ndarray | None:
    values = column.values if column.levels is None else column.levels[column.values]
    is_flag = values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()
    return values.astype(float) if is_flag else None


def _checked(time: Column, event: np.ndarray | None) -> np.ndarray:
    if time.levels is not None or time.values.min() < 0:
        raise ValueError("The survival times in y must be numbers, and not negative.")
    assert event is not None
    return np.c_[time.values, event]
