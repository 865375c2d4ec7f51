"""The data of a search, as each candidate's test gets to see them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from .._base import Metadata, read_x
from .._data.curves import flatten_curves
from .._data.features import Features, as_matrix
from .._data.frames import Frame
from .._data.tables import INFER, read_table
from .._engine.arrays import to_host
from .._routing import split_pipeline
from .grid import RegularizationPath, SearchGrid


@dataclass(frozen=True)
class View:
    """What the steps before a test make of X."""

    features: Features
    head: BaseEstimator | None = None
    #: The steps' output, before it was validated.
    output: Frame = None
    learns_from_y: bool = False


@dataclass(frozen=True)
class SearchData:
    """A view for each distinct head of the grid's pipelines."""

    views: dict[Hashable, View]
    X: Frame = None
    y: Frame = None
    head_params: Metadata = field(default_factory=dict)
    metadata: Metadata = field(default_factory=dict)

    @classmethod
    def read(
        cls,
        grid: SearchGrid,
        X: Frame,
        y: Frame,
        seed: int,
        head_params: Metadata,
        metadata: Metadata,
    ) -> "SearchData":
        views = {}
        for path in grid.paths:
            if path.head_key not in views:
                views[path.head_key] = _first_view(path, grid, X, y, seed, head_params)
        return cls(views, X, y, head_params, metadata)

    @property
    def first(self) -> Features:
        return next(iter(self.views.values())).features

    @property
    def learns_from_y(self) -> bool:
        return any(view.learns_from_y for view in self.views.values())

    def refitted(
        self, grid: SearchGrid, fit: Callable[[BaseEstimator], Frame]
    ) -> "SearchData":
        """Renew the views that learn from y; ``fit(head)`` gives a head's output."""
        views = dict(self.views)
        tests = {path.head_key: path.test for path in grid.paths}
        for key, view in self.views.items():
            if view.learns_from_y:
                head = clone(view.head)
                output = fit(head)
                views[key] = View(
                    read_x(tests[key], output, grid.specs), head, output, True
                )
        return replace(self, views=views)

    def learnt_on(self, grid: SearchGrid, rows: np.ndarray | None) -> "SearchData":
        """The views of all rows, with steps that learn from y fitted to some or all."""

        def fit(head: BaseEstimator) -> Frame:
            if rows is None:
                return head.fit_transform(self.X, self.y, **self.head_params)
            X, y = take_rows(self.X, rows), take_rows(self.y, rows)
            return head.fit(X, y, **self.restrict(self.head_params, rows)).transform(
                self.X
            )

        return self.refitted(grid, fit)

    def restrict(self, params: Metadata, rows: np.ndarray) -> Metadata:
        """Metadata for some rows: those with an entry for each row are indexed."""
        n = self.first.n_rows
        return {
            name: take_rows(value, rows) if np.shape(value)[:1] == (n,) else value
            for name, value in params.items()
        }


def take_rows(data: Frame, rows: np.ndarray) -> Frame:
    if data is None:
        return None
    return _safe_indexing(data.tocsr() if sparse.issparse(data) else data, rows)


def _first_view(
    path: RegularizationPath,
    grid: SearchGrid,
    X: Frame,
    y: Frame,
    seed: int,
    params: Metadata,
) -> View:
    head = split_pipeline(path.estimator)[0]
    if head is None:
        return View(read_x(path.test, X, grid.specs), None, X)
    head = clone(head)
    unseeded = [
        k
        for k, v in head.get_params().items()
        if k.endswith("random_state") and v is None
    ]
    head.set_params(**dict.fromkeys(unseeded, seed))
    blind = clone(head)
    output = head.fit_transform(X, y, **params)
    learns = y is not None and not _gives(blind, X, params, output)
    return View(read_x(path.test, output, grid.specs), head, output, learns)


def _numbers(output: Frame) -> Frame:
    return as_matrix(read_table(flatten_curves(output)[0], INFER)[0])


def _gives(head: BaseEstimator, X: Frame, params: Metadata, output: Frame) -> bool:
    """Whether the steps give this output without y. No tag says so reliably."""
    try:
        found = _numbers(head.fit_transform(X, None, **params))
    except Exception:  # A step that needs y may fail in any way without it.
        return False
    expected = _numbers(output)
    if found.shape != expected.shape or sparse.issparse(found) != sparse.issparse(
        expected
    ):
        return False
    if sparse.issparse(found):
        return (found != expected).nnz == 0
    found, expected = to_host(found), to_host(expected)
    # Threads may add up in another order from one fit to the next.
    rounding = 1e-10 * np.nanmax(np.abs(expected - expected[0]), axis=0, initial=0)
    return bool(np.allclose(found, expected, rtol=0, atol=rounding, equal_nan=True))
