"""A parameter grid, arranged so that its candidates share their work."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from .._base import BaseKernelTest, regularization_value
from .._binding import is_precomputed
from .._design import Needs
from .._routing import split_pipeline

# These say how the p-value is found or judged, so all candidates must agree on them.
_COMMON = ("method", "n_resamples", "alpha", "serial", "distribution", "random_state")


@dataclass(frozen=True)
class Group:
    """Candidates that differ in `regularization` alone."""

    estimator: Any
    #: Equal for groups whose steps before the test are the same.
    head_key: Any
    #: In increasing order, with infinity for None.
    regularization: np.ndarray
    #: Where these candidates stand among those of all groups.
    span: slice

    @property
    def test(self) -> BaseKernelTest:
        return split_pipeline(self.estimator)[1]


class SearchGrid:
    """The candidates, numbered group by group.

    Attributes
    ----------
    params : list of dict
        The candidates in the order of `ParameterGrid`.
    position : ndarray
        For each candidate in this class's numbering, its place in `params`.
    """

    def __init__(self, estimator: Any, param_grid: Any) -> None:
        self.estimator, self.params = estimator, list(ParameterGrid(param_grid))
        if not self.params:
            raise ValueError("param_grid has no candidates.")
        _, test, prefix = split_pipeline(estimator)
        self._check_common(prefix)
        name = f"{prefix}regularization" if hasattr(test, "regularization") else None

        members: dict[Any, list[int]] = {}
        for position, params in enumerate(self.params):
            key = tuple(
                (k, _identity(v)) for k, v in sorted(params.items()) if k != name
            )
            members.setdefault(key, []).append(position)
        self.groups: list[Group] = []
        order: list[int] = []
        for key, positions in members.items():
            default = getattr(test, "regularization", None)
            values = np.array(
                [
                    regularization_value(self.params[p].get(name, default))
                    for p in positions
                ]
            )
            ranks = np.argsort(values, kind="stable")
            head_key = tuple(item for item in key if not item[0].startswith(prefix))
            span = slice(len(order), len(order) + len(positions))
            configured = self.configured(positions[0])
            self.groups.append(Group(configured, head_key, values[ranks], span))
            self.groups[-1].test._check_parameters()
            order += [positions[rank] for rank in ranks]
        self.position = np.array(order)
        sizes = [len(group.regularization) for group in self.groups]
        self.group_of = np.repeat(np.arange(len(sizes)), sizes)
        self.regularization = np.concatenate([g.regularization for g in self.groups])
        if len({is_precomputed(group.test.kernel) for group in self.groups}) > 1:
            raise ValueError('param_grid cannot mix "precomputed" with other kernels.')

    def _check_common(self, prefix: str) -> None:
        for name in sorted({name for params in self.params for name in params}):
            own = (
                name.removeprefix(prefix).split("__")[0]
                if name.startswith(prefix)
                else ""
            )
            values = {_identity(params.get(name, self)) for params in self.params}
            if name == prefix[:-2] or (own in _COMMON and len(values) > 1):
                raise ValueError(
                    f"param_grid cannot vary {name!r}: the candidates share one null "
                    "hypothesis and one set of resamples. Set it on the estimator."
                )

    def configured(self, position: int) -> Any:
        """A new estimator with the parameters at a place in `params`."""
        return clone(self.estimator).set_params(
            **clone(self.params[position], safe=False)
        )

    def needs(self, unit_weights: bool) -> Needs:
        ranks = tuple(group.test.n_components for group in self.groups)
        return Needs(bool(np.isfinite(self.regularization).any()), ranks, unit_weights)


def _identity(value: Any) -> Any:
    if value is None or isinstance(value, Real | str):
        return type(value), value
    return id(value)


def parameter_columns(params: list[dict[str, Any]]) -> dict[str, np.ma.MaskedArray]:
    """A ``param_<name>`` column for each parameter, masked where it was not set."""
    columns = {}
    for name in sorted({name for candidate in params for name in candidate}):
        column = columns[f"param_{name}"] = np.ma.masked_all(len(params), dtype=object)
        values = np.fromiter(
            (c.get(name) for c in params), dtype=object, count=len(params)
        )
        column.data[:], column.mask = values, [name not in c for c in params]
    return columns
