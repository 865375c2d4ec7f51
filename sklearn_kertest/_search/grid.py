"""A parameter grid, arranged so that its candidates share their work."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.gaussian_process.kernels import Kernel
from sklearn.model_selection import ParameterGrid
from sklearn.preprocessing import StandardScaler

from .._base import BaseKernelTest, kernel_spec, regularization_value
from .._data.frames import Labels
from .._data.scaling import TableScaler
from .._goodness_of_fit import KSDGoodnessOfFit
from .._matrices import KernelSpec, Subsets, is_precomputed
from .._routing import split_pipeline
from ..kernels import IMQ, Gaussian
from ..kernels._genetic import _OneVariant

Params = dict[str, Any]
#: What `GridSearchCV` takes.
ParamGrid = Params | Sequence[Params]

# These say how the p-value is found or judged, so all candidates must agree on them.
_COMMON = (
    *("method", "n_resamples", "alpha", "random_state"),
    *("adjustment", "serial", "distribution", "bounds"),
)


@dataclass(frozen=True)
class RegularizationPath:
    """Candidates that differ in `regularization` alone."""

    estimator: BaseEstimator
    #: Equal for paths whose steps before the test are the same.
    head_key: Hashable
    #: With its values of γ in increasing order.
    spec: KernelSpec
    #: Where these candidates stand among those of all paths.
    span: slice

    @property
    def test(self) -> BaseKernelTest:
        return split_pipeline(self.estimator)[1]


class SearchGrid:
    """The candidates, numbered path by path.

    Attributes
    ----------
    params : list of dict
        The candidates in the order of `ParameterGrid`.
    position : ndarray
        For each candidate in this class's numbering, its place in `params`.
    specs : list of KernelSpec
        Those of the paths that are kernels. Any subsets come last, as one candidate.
    """

    def __init__(
        self, estimator: BaseEstimator, param_grid: ParamGrid, subsets: Params | None
    ) -> None:
        self.estimator, self.params = estimator, list(ParameterGrid(param_grid))
        if not self.params:
            raise ValueError("param_grid has no candidates.")
        _, test, prefix = split_pipeline(estimator)
        self._check_common(prefix)
        self._kernel = f"{prefix}kernel"
        if subsets is not None:
            common = {
                k: v
                for k, v in self.params[0].items()
                if k.removeprefix(prefix).split("__")[0] in _COMMON
            }
            own = {prefix + name: value for name, value in subsets.items()}
            self.params.append({**common, **own, self._kernel: Subsets()})
        name = f"{prefix}regularization" if hasattr(test, "regularization") else None

        members: dict[tuple[tuple[str, Hashable], ...], list[int]] = {}
        for position, params in enumerate(self.params):
            key = tuple(
                (k, _identity(v)) for k, v in sorted(params.items()) if k != name
            )
            members.setdefault(key, []).append(position)
        self.paths: list[RegularizationPath] = []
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
            configured = self.configured(self.params[positions[0]])
            spec = kernel_spec(split_pipeline(configured)[1])
            spec = replace(spec, regularization=values[ranks])
            self.paths.append(RegularizationPath(configured, head_key, spec, span))
            order += [positions[rank] for rank in ranks]
        self.position = np.array(order)
        specs = [path.spec for path in self.paths]
        self.specs = [spec for spec in specs if not spec.is_subsets]
        self.has_subsets = subsets is not None
        sizes = [len(spec.regularization) for spec in specs]
        self.path_of = np.repeat(np.arange(len(sizes)), sizes)
        self.regularization = np.concatenate([spec.regularization for spec in specs])
        if len({is_precomputed(spec.kernel) for spec in self.specs}) > 1:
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

    def configured(self, params: Params) -> BaseEstimator:
        """A new estimator with these parameters."""
        return clone(self.estimator).set_params(**clone(params, safe=False))

    def as_tested(self, params: Params) -> BaseEstimator:
        """The same, with the common parameters that the search has settled on."""
        estimator, settled = self.configured(params), self.paths[0].test.get_params()
        common = {name: settled[name] for name in _COMMON if name in settled}
        split_pipeline(estimator)[1].set_params(**common)
        return estimator

    def on_subset(self, labels: Labels, places: Sequence[int]) -> Params:
        """The parameters of the last candidate, for a kernel on these columns."""
        return {**self.params[-1], self._kernel: self.kernel_on(labels, places)}

    def kernel_on(self, labels: Labels, places: Sequence[int]) -> Kernel:
        """The test's default kind of kernel on these places; those below 0 are none."""
        is_named = all(isinstance(label, str) for label in labels)
        is_named = is_named and len(set(labels)) == len(labels)
        columns: list[Hashable] = [
            labels[j] if is_named else int(j) for j in places if j >= 0
        ]
        if all(spec.is_plain_variants for spec in self.specs):
            return _OneVariant(*columns[:1])
        if not isinstance(self.paths[-1].test, KSDGoodnessOfFit):
            return Gaussian(transform=TableScaler(columns or None))
        if not columns:
            return IMQ(transform=StandardScaler())
        return IMQ(transform=ColumnTransformer([("scale", StandardScaler(), columns)]))


def _identity(value: object) -> Hashable:
    if value is None or isinstance(value, Real | str):
        return repr(value)
    return id(value)


def parameter_columns(params: Sequence[Params]) -> dict[str, np.ma.MaskedArray]:
    """A ``param_<name>`` column for each parameter, masked where it was not set."""
    columns = {}
    for name in sorted({name for candidate in params for name in candidate}):
        column = columns[f"param_{name}"] = np.ma.masked_all(len(params), dtype=object)
        values = np.fromiter(
            (c.get(name) for c in params), dtype=object, count=len(params)
        )
        column.data[:], column.mask = values, [name not in c for c in params]
    return columns
