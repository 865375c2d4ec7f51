"""The output of a sampler with several chains, as rows and their chains."""

from itertools import product

import narwhals.stable.v2 as nw
import numpy as np

from .._engine.arrays import Array, is_on_device, namespace, to_host
from .frames import Frame, make_frame


class Chains(np.ndarray):
    """Labels of clusters that are known to be Markov chains, each in its order."""


def flatten_chains(X: Frame, gradients: Frame) -> tuple[Frame, Frame, Chains | None]:
    """Rows for each draw of each chain. A matrix is returned as it is, with no chains.

    X is (chain, draw, column), (draw, chain, column), or has xarray's named dimensions.
    """
    names, columns, X, gradients = None, None, _posterior(X), _posterior(gradients)
    if {"chain", "draw"} <= set(getattr(X, "dims", ())):
        names, like, columns = X["chain"].to_numpy(), X, _column_names(X)
        X = _by_name(X, like)
        gradients = None if gradients is None else _by_name(gradients, like)
    elif hasattr(X, "shape"):
        if len(X.shape) != 3:
            return X, gradients, None
    elif not (isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) == 2):
        return X, gradients, None
    if gradients is not None and np.shape(gradients) != np.shape(X):
        raise ValueError(
            f"gradients has shape {np.shape(gradients)}, but X has {np.shape(X)}. "
            "Give the gradient at each draw, laid out as X is."
        )
    X = X if is_on_device(X) else np.asarray(X)
    axis = 0 if names is not None else _axis_of_chains(to_host(X))
    labels = np.arange(X.shape[axis]) if names is None else names
    chains = np.repeat(labels, X.shape[1 - axis]).view(Chains)
    X = _rows(X, axis)
    X = X if columns is None else make_frame(X, columns, nw.Implementation.PANDAS)
    return X, None if gradients is None else _rows(gradients, axis), chains


def _posterior(X: Frame) -> Frame:
    """The draws in the objects of ArviZ, which is no dependency."""
    if hasattr(type(X), "groups") and "posterior" in X:
        group = X["posterior"]
        return group.to_dataset() if hasattr(type(group), "groups") else group
    if hasattr(type(X), "data_vars") and "sample" in X.dims and "chain" in X.coords:
        # These may be any of the draws, so they are taken end to end.
        X = X.reset_index("sample", drop=True).rename(sample="draw")
        return X.expand_dims(chain=[0])
    return X


def _column_names(data: Frame) -> list[str] | None:
    """Those of a Dataset's variables, such as "mu" and "beta[0]"."""
    if not hasattr(data, "data_vars"):
        return None
    names = []
    for name, variable in data.data_vars.items():
        axes = [variable[d].values for d in variable.dims if d not in ("chain", "draw")]
        cells = (", ".join(map(str, cell)) for cell in product(*axes))
        names += [f"{name}[{cell}]" if axes else str(name) for cell in cells]
    return names


def _by_name(data: Frame, like: Frame) -> np.ndarray:
    """An xarray object, or an array laid out `like` one, as (chain, draw, column)."""
    if hasattr(like, "data_vars"):
        if not hasattr(data, "data_vars"):
            return np.asarray(data)
        return np.dstack([_by_name(data[name], like[name]) for name in like.data_vars])
    if hasattr(data, "dims"):
        data = data.transpose(*like.dims)
    elif np.shape(data) != like.shape:
        return np.asarray(data)
    axes = like.get_axis_num(("chain", "draw"))
    values = np.moveaxis(np.asarray(data), axes, (0, 1))
    return values.reshape(*values.shape[:2], -1)


def _axis_of_chains(X: np.ndarray) -> int:
    """The axis along which neighbours are less alike; if neither, the shorter."""
    shorter = int(X.shape[1] < X.shape[0])
    if min(X.shape) == 0 or X.shape[shorter] == 1:
        return shorter
    signs = np.median(X, axis=(0, 1)) < X
    changes = [np.diff(signs, axis=axis).mean() for axis in (0, 1)]
    by_chance = 4 / (X.shape[0] * X.shape[1]) ** 0.5
    return int(np.argmax(changes)) if np.ptp(changes) > by_chance else shorter


def _rows(values: Array, axis: int) -> Array:
    values = values if is_on_device(values) else np.asarray(values)
    xp = namespace(values)
    by_chain = xp.permute_dims(values, (axis, 1 - axis, 2))
    return xp.reshape(by_chain, (values.shape[0] * values.shape[1], values.shape[2]))
