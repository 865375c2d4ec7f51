"""Checks and comparisons of parameters and arguments."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state

from ._data.frames import Labels, index_of

Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None


def check_number(
    value: object, name: str, besides: str = "", kind: type = Real
) -> None:
    """Require a positive finite number; `besides` names what else would have done."""
    valid = isinstance(value, kind) and not isinstance(value, bool)
    if not (valid and 0 < float(value) < np.inf):  # type: ignore[arg-type]
        noun = "integer" if kind is Integral else "number"
        raise ValueError(f"{name} must be {besides}a positive {noun}; got {value!r}.")


def check_level(value: object, name: str = "alpha") -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a number between 0 and 1; got {value!r}.")


def check_option(value: object, name: str, options: Collection[str]) -> None:
    if not (isinstance(value, str) and value in options):
        listed = ", ".join(map(repr, options))
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def check_rng(random_state: Seed) -> np.random.RandomState | np.random.Generator:
    """scikit-learn's `check_random_state`, which also lets a Generator through."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return check_random_state(random_state)


def check_auto_or_bool(value: object, name: str) -> None:
    is_auto = isinstance(value, str) and value == "auto"
    if not (is_auto or isinstance(value, bool | np.bool_)):
        raise ValueError(f'{name} must be "auto", True or False; got {value!r}.')


def draw_seed(*random_states: Seed) -> int:
    """One integer from the first of nested estimators' random states that is set."""
    rng = check_rng(next((state for state in random_states if state is not None), None))
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**31))
    return int(rng.randint(2**31 - 1))


@contextmanager
def fresh_fit(estimator: object) -> Iterator[None]:
    """Leave no fitted attribute of an earlier fit, nor of one that fails."""

    def forget() -> None:
        for name in [name for name in vars(estimator) if name.endswith("_")]:
            delattr(estimator, name)

    forget()
    try:
        yield
    except BaseException:
        forget()
        raise


def same_value(a: Any, b: Any) -> bool:
    """Compare parameters, which may be arrays or estimators, or hold them."""
    if a is b:
        return True
    if isinstance(a, Real) and isinstance(b, Real):
        return a == b
    if type(a) is not type(b) or isinstance(a, FunctionType | type):
        return False
    if isinstance(a, FrozenEstimator):
        return same_value(vars(a.estimator), vars(b.estimator))
    if hasattr(a, "get_params"):
        return same_value(a.get_params(deep=False), b.get_params(deep=False))
    if hasattr(a, "keys"):
        return set(a.keys()) == set(b.keys()) and all(
            same_value(a[key], b[key]) for key in list(a.keys())
        )
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same_value, a, b))
    if hasattr(a, "__dict__"):
        return same_value(vars(a), vars(b))
    return bool(np.array_equal(a, b))


def _weights_by_name(weights: Any, labels: Labels) -> dict[str, float]:
    """Weights under their labels as text, or none if they go by position."""
    index = index_of(weights)
    if index is None and not isinstance(weights, Mapping):
        return {}
    named = {str(label): weight for label, weight in weights.items()}
    matches = [str(label) in named for label in labels]
    is_default = index is not None and list(index) == list(range(len(index)))
    if is_default or isinstance(labels, range):
        is_complete = len(named) == len(labels)
        if not all(matches) or (isinstance(labels, range) and not is_complete):
            return {}
        if is_default and is_complete and [*named] != [*map(str, labels)]:
            warnings.warn(
                "weights has the index 0, 1, ..., which are also the names of the "
                "columns of X in another order. They are matched by name. Pass a dict "
                "to say so, or an array to match by position.",
                stacklevel=2,
            )
    elif index is not None and index.dtype.kind in "iu" and not any(matches):
        return {}
    if len(named) < len(weights):
        raise ValueError("weights repeats a label. Give each column one weight.")
    return named


def weights_by_column(
    weights: Any, width: int, labels: Labels | None, columns: np.ndarray | None
) -> np.ndarray:
    """A kernel's weights for each set, of shape (n_sets, width).

    `labels` name all columns of X, and `columns` are the sets' positions among them.
    """
    labels = range(width) if labels is None else labels
    if named := _weights_by_name(weights, labels):
        wanted = np.arange(len(labels))[None] if columns is None else columns
        try:
            found = [[named[str(labels[column])] for column in row] for row in wanted]
        except KeyError as error:
            raise ValueError(f"weights has no entry for the column {error}.") from None
        values, columns = np.array(found, dtype=float), None
    elif isinstance(weights, Mapping):
        raise ValueError("weights by name need X to be a data frame with those names.")
    else:
        values = np.array(weights, dtype=float)[None]
    expected = width if columns is None else len(labels)
    if values.shape[1:] != (expected,):
        raise ValueError(
            f"The kernel needs one number for each of the {expected} columns of X; "
            f"got shape {values.shape[1:]}."
        )
    if not np.isfinite(values).all():
        raise ValueError("The kernel's weights contain NaN or infinity.")
    return values if columns is None else values[0, columns]
